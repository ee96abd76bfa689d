"""The tables of a summary: R's for one fit, a row for each of a few, and the spread of many."""

from collections.abc import Sequence

import numpy as np

from jaxols.inference.linear import Test
from jaxols.messages import counted
from jaxols.results.display import wording
from jaxols.results.display.document import Paragraph, Table
from jaxols.results.display.wording import number
from jaxols.results.labelled import Labelled

MOST_TERMS = 60
FIRST_LISTED = 5
_MOST_TERMS_ACROSS = 5
_MOST_RESPONSES_APART = 4
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
LEGEND = "Signif. codes: " + ", ".join(f"{stars} p < {limit}" for limit, stars in _STARS)


def more_terms(terms: Sequence[str]) -> list[str]:
    """A line that counts the terms which a table has no room for, if there are any."""
    return [f"... and {counted(len(terms) - MOST_TERMS, 'more term')}"] if len(terms) > MOST_TERMS else []


def estimates(terms: Sequence[str], coef: np.ndarray, error: np.ndarray, t: np.ndarray, p: np.ndarray) -> Table:
    """R's table of coefficients, from arrays with a value for each term."""
    rows = []
    for j, term in enumerate(terms[:MOST_TERMS]):
        t_text = f"{t[j]:.2f}" if abs(t[j]) < 1e6 else number(t[j])
        stars = next((stars for limit, stars in _STARS if p[j] < limit), "")
        rows.append([term, number(coef[j]), number(error[j]), t_text, wording.p_value(p[j]), stars])
    return Table(["", "Estimate", "Std. Error", "t value", "Pr(>|t|)", ""], rows, left=(0, 5))


def first_stages(fit: Labelled) -> list[tuple[str, Test]]:
    """Each instrumented term, with the test of its instruments in every fit."""
    projection = fit._labels.projection
    count = fit._labels.coding.instrumented
    if projection is None or not count:
        return []
    return list(zip(fit.terms[-count:], projection.first_stages, strict=True))


def within_r2(fit: Labelled) -> np.ndarray | None:
    """Each fit's R² within its absorbed effects, or None if it absorbs none."""
    projection = fit._labels.projection
    return None if projection is None or projection.effects is None else projection.r2_within


def listing(fit: Labelled, fits: np.ndarray) -> Table:
    """A row for each of some fits, with its first coefficients."""
    names = wording.key_names(fit)
    terms = fit.terms[:_MOST_TERMS_ACROSS]
    more = ["..."] if len(terms) < len(fit.terms) else []
    rows = [
        [*keys, *map(number, fit.coef[i, : len(terms)]), *more, number(fit.r2[i]), f"{fit.nobs[i]:,}"]
        for i, keys in zip(fits, wording.keys_of(fit, fits), strict=True)
    ]
    return Table([*names, *terms, *more, "R-squared", "rows"], rows, left=range(len(names)))


def spreads(fit: Labelled) -> list[Paragraph]:
    """The spread over all fits. A few responses are different quantities, and get a table each; many are pooled."""
    responses = fit.responses
    if 1 < len(responses) <= _MOST_RESPONSES_APART and len(fit.status) > len(responses):
        return [
            spread(fit, slice(start, None, len(responses)), f"Across fits of {name}:")
            for start, name in enumerate(responses)
        ]
    return [spread(fit, slice(None))]


def spread(fit: Labelled, fits: slice | np.ndarray, heading: str = "Across fits:") -> Paragraph:
    """The quartiles of each coefficient over some fits, and the share in which it is significant."""
    rows = [
        [term, *_quartiles(fit.coef[fits, j]), _share_significant(fit.p_value[fits, j])]
        for j, term in enumerate(fit.terms[:MOST_TERMS])
    ]
    rows.append(["R-squared", *_quartiles(fit.r2[fits]), ""])
    if (within := within_r2(fit)) is not None:
        rows.append(["Within R-squared", *_quartiles(within[fits]), ""])
    rows += [[f"First-stage F of {term}", *_quartiles(test.f_value[fits]), ""] for term, test in first_stages(fit)]
    return [
        heading,
        Table(["", "min", "25%", "median", "75%", "max", "fits", "p < 0.05"], rows),
        *more_terms(fit.terms),
    ]


def _quartiles(values: np.ndarray) -> list[str]:
    known = values[np.isfinite(values)]
    points = np.percentile(known, [0, 25, 50, 75, 100]) if len(known) else np.full(5, np.nan)
    return [*map(number, points), f"{len(known):,}"]


def _share_significant(p: np.ndarray) -> str:
    tested = np.count_nonzero(~np.isnan(p))
    return f"{np.count_nonzero(p < 0.05) / tested:.1%}" if tested else ""
