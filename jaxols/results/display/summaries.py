"""What a summary says: R's table for a few fits, the spread of many, and which went wrong."""

from collections.abc import Collection
from numbers import Real
from typing import Any, TypeGuard

import numpy as np

from jaxols.formulas.factors import Numeric
from jaxols.formulas.reach import Reach
from jaxols.inference.covariance import HAC, Cluster
from jaxols.inference.linear import Test
from jaxols.inference.status import Status
from jaxols.messages import counted
from jaxols.results.display import labels
from jaxols.results.display.document import Paragraph, Summary, Table
from jaxols.results.display.labels import number
from jaxols.results.labelled import Labelled
from jaxols.results.projected_fit import ProjectedFit
from jaxols.results.table_fit import TableFit

_MOST_IN_FULL = 3  # fits that each get R's table
_MOST_LISTED = 20  # fits that each get a row
_FIRST_LISTED = 5
_MOST_TERMS = 60
_MOST_TERMS_ACROSS = 5
_MOST_NAMED = 8
_MOST_RESPONSES_APART = 4
_WARMING_UP = (Status.TOO_FEW_ROWS, Status.EMPTY)
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_LEGEND = "Signif. codes: " + ", ".join(f"{stars} p < {limit}" for limit, stars in _STARS)


def summary(fit: Labelled) -> Summary:
    return _of_groups(fit) if isinstance(fit, TableFit) else _of_windows(fit)


def _of_groups(fit: TableFit) -> Summary:
    count = len(fit.status)
    title = _title(fit, counted(count, "fit"))
    body: list[Paragraph]
    if count <= _MOST_IN_FULL:
        body = [_in_full(fit, index) for index in range(count)] + [[_LEGEND] * (count > 0)]
    else:
        listed = count if count <= _MOST_LISTED else _FIRST_LISTED
        heading = "Coefficients:" if listed == count else f"The first {listed} fits:"
        body = [[heading, _listing(fit, np.arange(listed))], *_spreads(fit)]
    is_abridged = count > _MOST_IN_FULL or len(fit.terms) > _MOST_TERMS
    return Summary([title, *body, [_rows_used(fit), *_without_values(fit), *_statuses(fit)]], is_abridged)


def _span(value: Any) -> str:
    is_rows = isinstance(value, Real) and not isinstance(value, np.timedelta64)
    return counted(value, "row") if is_rows else str(value)


def _of_windows(fit: Any) -> Summary:
    count, span = len(fit.status), "expanding" if fit.window is None else _span(fit.window)
    rule = f"Window: {span}" + f", in order of {fit.time}" * bool(fit.time)
    rule += f"; half-life: {_span(fit.halflife)}" * (fit.halflife is not None) + f"; lag: {fit.lag}" * bool(fit.lag)
    title = [*_title(fit, counted(count, "window")), rule]
    last = np.arange(max(count - _FIRST_LISTED, 0), count)
    listing: Paragraph = [f"The last {counted(len(last), 'row')}:", _listing(fit, last)]
    absent = fit._table.values.absent
    dropped = f"Rows: {0 if absent is None else absent.sum():,} dropped (missing, infinite or of weight 0)"
    expected = () if np.isin(fit.status, _WARMING_UP).all() else _WARMING_UP
    return Summary([title, listing, *_spreads(fit), [dropped, *_statuses(fit, expected)]], is_abridged=True)


def premia_summary(result: Any) -> Summary:
    """Of a Fama-MacBeth regression."""
    periods = result.periods
    errors = _errors(HAC(result.lags)) if result.lags else "from the spread over periods"
    title = [
        f"Fama-MacBeth: {periods.formula}",
        f"{counted(len(periods.status), 'period')} of {periods.by[0]}; standard errors: {errors}",
        *_panel_and_least(periods),
    ]
    table = _estimates(result.terms, result.coef, result.std_error, result.t_value, result.p_value)
    rows = [[*row, f"{count:,}"] for row, count in zip(table.rows, result.n_periods, strict=False)]
    body: Paragraph = [
        table._replace(header=[*table.header, "Periods"], rows=rows),
        *_more_terms(result.terms),
        _LEGEND,
    ]
    left_out = [f"Left out for too few rows: {counted(result.n_left_out, 'period')}"] * bool(result.n_left_out)
    return Summary(
        [title, body, [_rows_used(periods), *left_out, *_statuses(periods)]], len(result.terms) > _MOST_TERMS
    )


def _errors(cov: Any, sums_by_time: bool = False) -> str:
    if isinstance(cov, Cluster):
        return f"clustered by {' and '.join(cov.by)}"
    name = "Driscoll-Kraay" if sums_by_time else "Newey-West"
    return f"{name}, {counted(cov.lags, 'lag')}" if isinstance(cov, HAC) else cov


def _title(fit: Labelled, extent: str) -> list[str]:
    weights, responses = fit._table.request.weights, len(fit.responses)
    extent += f" by {', '.join(fit.by)}" * bool(fit.by) + f", {responses:,} responses" * (responses > 1)
    weighted = f"; weights: {weights}" * bool(weights)
    errors = _errors(fit.cov, sums_by_time=fit._fitted.estimates.df_test is not None)
    errors += _clusters(fit) if isinstance(fit.cov, Cluster) else ""
    method = "Two-stage least squares" if fit._table.request.formula.instruments else "Least squares"
    title = [f"{method}: {fit.formula}", f"{extent}{weighted}; standard errors: {errors}", *_panel_and_least(fit)]
    return [*title, _absorbed(fit)] if _has_effects(fit) else title


def _clusters(fit: Labelled) -> str:
    counts = fit.df_test[fit.nobs > 0] + 1
    if not len(counts):
        return ""
    extent = _range(counts, "cluster")
    return f" ({extent}{' in the smaller way' * (len(fit.cov.by) > 1)})"


def _panel_and_least(fit: Labelled) -> list[str]:
    request = fit._table.request
    settings = {
        "unit": ", ".join(request.unit) * (request.unit != request.by),
        "time": request.time if isinstance(fit, TableFit) and request.time not in request.by else "",
        "min_obs": fit.min_obs,
    }
    if request.time is None and any(f.reach & (Reach.EARLIER | Reach.LATER) for f in request.formula.all_factors):
        settings["time"] = "none, so the rows are taken in input order"
    line = "; ".join(f"{name}: {value}" for name, value in settings.items() if value)
    return [line] * bool(line)


def _more_terms(terms: list[str]) -> list[str]:
    return [f"... and {counted(len(terms) - _MOST_TERMS, 'more term')}"] * (len(terms) > _MOST_TERMS)


def _estimates(terms: list[str], *columns: np.ndarray) -> Table:
    rows = [
        [term, number(coef), number(error), f"{t:.2f}" if abs(t) < 1e6 else number(t), labels.p_value(p), _stars(p)]
        for term, coef, error, t, p in zip(terms[:_MOST_TERMS], *columns, strict=False)
    ]
    return Table(["", "Estimate", "Std. Error", "t value", "Pr(>|t|)", ""], rows, left=(0, 5))


def _stars(p: float) -> str:
    return next((stars for limit, stars in _STARS if p < limit), "")


def _in_full(fit: TableFit, i: int) -> Paragraph:
    (keys,) = labels.keys_of(fit, [i])
    heading = ", ".join(f"{name} = {key}" for name, key in zip(labels.key_names(fit), keys, strict=True))
    lines: list[str | Table] = [heading] * bool(heading)
    lines += [
        _estimates(fit.terms, fit.coef[i], fit.std_error[i], fit.t_value[i], fit.p_value[i]),
        *_more_terms(fit.terms),
        f"Residual standard error: {number(fit.sigma[i])}"
        + (f" on {fit.df_resid[i]:,} degrees of freedom" if fit.rank[i] else ""),
        f"R-squared: {number(fit.r2[i])}, adjusted: {number(fit.adj_r2[i])}",
    ]
    if _has_effects(fit):
        lines[-1] = f"{lines[-1]}, within: {number(fit.r2_within[i])}"
    if not np.isnan(fit.f_value[i]):
        slopes, p = fit._slopes[i], labels.p_value(fit.f_p_value[i])
        lines.append(f"F-statistic: {number(fit.f_value[i])} on {slopes} and {fit.df_test[i]:,} DF, p-value: {p}")
    for term, test in _first_stages(fit):
        degrees, p = f"on {test.df_num[i]} and {test.df_den[i]:,} DF", labels.p_value(test.p_value[i])
        lines.append(f"First stage of {term}: F {number(test.f_value[i])} {degrees}, p-value: {p}")
    return lines


def _has_effects(fit: Labelled) -> TypeGuard[ProjectedFit]:
    return bool(fit._table.request.formula.effects)


def _first_stages(fit: Labelled) -> list[tuple[str, Test]]:
    """Each instrumented term, with its test in every fit."""
    if not isinstance(fit, ProjectedFit) or not (count := fit._table.coding.instrumented):
        return []
    return list(zip(fit.terms[-count:], map(Test._make, zip(*fit._first_stages, strict=True)), strict=True))


def _absorbed(fit: ProjectedFit) -> str:
    def extent(counts: np.ndarray) -> str:
        return _range(counts[counts > 0] if counts.any() else counts[:1], "level")

    effects = zip(fit._table.request.formula.effects, fit._table.used.factors, strict=True)
    named = (
        f"{':'.join(f.name for f in term)} ({extent(cells.in_each_fit(max(len(fit.status), 1)))})"
        for term, cells in effects
    )
    return f"Absorbed: {', '.join(named)}"


def _range(counts: np.ndarray, noun: str) -> str:
    return (f"{counts.min():,} to " if counts.min() < counts.max() else "") + counted(counts.max(), noun)


def _listing(fit: Labelled, fits: np.ndarray) -> Table:
    names, terms = labels.key_names(fit), fit.terms[:_MOST_TERMS_ACROSS]
    more = ["..."] * (len(terms) < len(fit.terms))
    rows = [
        [*keys, *map(number, fit.coef[i, : len(terms)]), *more, number(fit.r2[i]), f"{fit.nobs[i]:,}"]
        for i, keys in zip(fits, labels.keys_of(fit, fits), strict=True)
    ]
    return Table([*names, *terms, *more, "R-squared", "rows"], rows, left=range(len(names)))


def _quartiles(values: np.ndarray) -> list[str]:
    known = values[np.isfinite(values)]
    points = np.percentile(known, [0, 25, 50, 75, 100]) if len(known) else np.full(5, np.nan)
    return [*map(number, points), f"{len(known):,}"]


def _share_significant(p: np.ndarray) -> str:
    tested = np.count_nonzero(~np.isnan(p))
    return f"{np.count_nonzero(p < 0.05) / tested:.1%}" if tested else ""


def _spreads(fit: Labelled) -> list[Paragraph]:
    """A few responses are different quantities, and get a table each. Many are pooled."""
    responses = fit.responses
    apart = 1 < len(responses) <= _MOST_RESPONSES_APART and len(fit.status) > len(responses)
    step, paragraphs = len(responses) if apart else 1, []
    for start in range(step):
        fits = slice(start, None, step)
        rows = [
            [term, *_quartiles(fit.coef[fits, j]), _share_significant(fit.p_value[fits, j])]
            for j, term in enumerate(fit.terms[:_MOST_TERMS])
        ]
        rows.append(["R-squared", *_quartiles(fit.r2[fits]), ""])
        rows += [["Within R-squared", *_quartiles(fit.r2_within[fits]), ""]] if _has_effects(fit) else []
        rows += [[f"First-stage F of {term}", *_quartiles(test.f_value[fits]), ""] for term, test in _first_stages(fit)]
        table = Table(["", "min", "25%", "median", "75%", "max", "fits", "p < 0.05"], rows)
        paragraph: Paragraph = [f"Across fits{f' of {responses[start]}' * apart}:", table, *_more_terms(fit.terms)]
        paragraphs.append(paragraph)
    return paragraphs


def _rows_used(fit: TableFit) -> str:
    dropped, over = int(fit.n_dropped.sum()), " over all responses" * (len(fit.responses) > 1)
    singletons = int(fit.n_singletons.sum()) if _has_effects(fit) else 0
    reasons = [counted(singletons, "singleton")] if singletons else []
    if dropped > singletons:
        reasons.append(("the others " if singletons else "") + "missing, infinite or of weight 0")
    why = f" ({'; '.join(reasons)})" if reasons else ""
    return f"Rows{over}: {int(fit.nobs.sum()):,} used, {dropped:,} dropped{why}"


def _without_values(fit: TableFit) -> list[str]:
    """Where no row is usable, the factors that are missing throughout."""
    values = getattr(fit._table, "values", None)
    if values is None or fit.nobs.any() or not fit.n_dropped.any():
        return []
    absent = {
        f.name: found.parts[0].absent() if isinstance(found, Numeric) else found.levels.absent()
        for f, found in values.factors.items()
    }
    names = [name for name, mask in absent.items() if mask is not None and mask.all()]
    return [f"Missing in every row: {', '.join(names[:_MOST_NAMED])}"] if names else []


def _lost_terms(fit: Labelled, status: Status) -> list[str]:
    lost = np.isnan(fit.coef[fit.status == status]).sum(0)
    terms, is_one_fit = fit.terms, len(fit.status) == 1
    named = [terms[j] + ("" if is_one_fit else f" in {counted(lost[j], 'fit')}") for j in np.flatnonzero(lost)]
    more = f" and {counted(len(named) - _MOST_NAMED, 'more term')}" * (len(named) > _MOST_NAMED)
    return [f"    Not estimated: {'; '.join(named[:_MOST_NAMED])}{more}"] * bool(named)


def _statuses(fit: Labelled, expected: Collection[Status] = ()) -> list[str]:
    counts = np.bincount(fit.status, minlength=len(Status))
    present = [status for status in Status if counts[status]]
    lines = ["Status: " + (", ".join(f"{counts[s]:,} {s.label}" for s in present) or "no fits; the data has no rows")]
    for status in present:
        if status in expected:
            lines.append(f"  {status.label}: normal until a window has filled")
        elif status != Status.OK:
            lines.append(f"  {status.label}: {status.meaning}")
            names = labels.names_of(fit, np.flatnonzero(fit.status == status)[:_MOST_NAMED])
            more = f" and {counts[status] - len(names):,} more" * bool(counts[status] > len(names))
            lines += [f"    {'; '.join(names)}{more}"] * any(names)
            lines += _lost_terms(fit, status) if status in (Status.COLLINEAR, Status.MISSING_LEVEL) else []
    return lines
