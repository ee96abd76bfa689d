"""Side-by-side tables in LaTeX, HTML and Word, through the plug-in protocol of the maketables package."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from jaxols.messages import printable
from jaxols.results import choosing
from jaxols.results.choosing import Group
from jaxols.results.display import coefficients, titles, wording
from jaxols.results.effects import factor_names
from jaxols.results.labelled import Labelled

if TYPE_CHECKING:
    import pandas as pd

Limits = Callable[[float], np.ndarray]
"""From a confidence level to the lower and upper limits of each fit and term, (fits, terms, 2)."""

_IN_LATEX = str.maketrans(
    {character: rf"\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


@dataclass(frozen=True)
class TableColumn:
    """One fit, as maketables reads it to make a column of a table."""

    heading: str
    terms: Sequence[str]
    estimates: Mapping[str, np.ndarray]  # by maketables' names, each with a value for each term
    statistics: Mapping[str, float | str]  # by maketables' names
    shown: Sequence[str]  # the statistics that a table has by default
    effects: Sequence[str]
    errors: str
    clusters: Sequence[str]

    def for_latex(self) -> "TableColumn":
        """The same column with its names escaped, as maketables writes them into LaTeX as they are."""

        def escaped(texts: Sequence[str]) -> list[str]:
            return [printable(text).translate(_IN_LATEX) for text in texts]

        heading, errors = escaped([self.heading, self.errors])
        names = {"terms": escaped(self.terms), "effects": escaped(self.effects), "clusters": escaped(self.clusters)}
        return replace(self, heading=heading, errors=errors, **names)  # type: ignore[arg-type]

    @property
    def __maketables_coef_table__(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(dict(self.estimates), index=pd.Index(self.terms, name="Coefficient"))

    def __maketables_stat__(self, key: str) -> float | str | None:
        return self.statistics.get(key)

    @property
    def __maketables_depvar__(self) -> str:
        return self.heading

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(self.effects) or None

    @property
    def __maketables_vcov_info__(self) -> dict[str, str | None]:
        return {"vcov_type": self.errors, "clustervar": "+".join(self.clusters) or None}

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return list(self.shown)

    @property
    def __maketables_stat_labels__(self) -> dict[str, str]:
        return {"n_periods": "Periods"}


class Publishable:
    """A result that `maketables.ETable` can take. One with several fits makes a column for each."""

    def to_list(self, group: Group | None = None, *, latex: bool = False) -> list[TableColumn]:
        """A column for each fit, to pass to `maketables.ETable`, which calls this itself if it is given the result.

        Args:
            group: the key of the one group to show, or a tuple if there are several `by` columns.
            latex: escape the characters in names and keys that LaTeX would read as code, such as _ and &.
        """
        columns = self._table_columns(group)
        return [column.for_latex() for column in columns] if latex else columns

    def _table_columns(self, group: Group | None) -> list[TableColumn]:
        raise NotImplementedError

    def _only_column(self) -> TableColumn:
        columns = self.to_list()
        if len(columns) != 1:
            raise AttributeError(f"there are {len(columns):,} fits, and so no one column; use to_list()")
        return columns[0]

    @property
    def __maketables_coef_table__(self) -> "pd.DataFrame":
        return self._only_column().__maketables_coef_table__

    def __maketables_stat__(self, key: str) -> float | str | None:
        return self._only_column().__maketables_stat__(key)

    @property
    def __maketables_depvar__(self) -> str:
        return self._only_column().__maketables_depvar__

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return self._only_column().__maketables_fixef_string__

    @property
    def __maketables_vcov_info__(self) -> dict[str, str | None]:
        return self._only_column().__maketables_vcov_info__


def estimates_of(arrays: Sequence[np.ndarray], limits: Limits) -> dict[str, np.ndarray]:
    """By maketables' names, from the coefficients, standard errors, t and p-values, each (fits, terms)."""
    found = dict(zip(("b", "se", "t", "p"), arrays, strict=True))
    for percent in (90, 95):
        found[f"ci{percent}l"], found[f"ci{percent}u"] = np.moveaxis(limits(percent / 100), -1, 0)
    return found


def heading_of(response: str, keys: Sequence[str]) -> str:
    """The response's name, with the group's keys if there are any. The protocol has no other place for those."""
    return f"{response} ({' / '.join(keys)})" if keys else response


def columns_of(fit: Labelled, group: Group | None) -> list[TableColumn]:
    """A column for each fit of a `group`, or of all."""
    request, projection = fit._labels.request, fit._labels.projection
    estimates = estimates_of((fit.coef, fit.std_error, fit.t_value, fit.p_value), fit.conf_int)
    statistics = {
        "N": fit.nobs,
        "r2": fit.r2,
        "adj_r2": fit.adj_r2,
        "rmse": fit.sigma,
        "fvalue": fit.f_value,
        "f_pvalue": fit.f_p_value,
        "ll": fit.loglik,
        "aic": fit.aic,
        "bic": fit.bic,
        "df_resid": fit.df_resid,
    }
    shown = ["N", "r2"]
    if request.clusters:
        statistics["n_clusters"] = np.where(fit.nobs > 0, fit.df_test + 1, 0)
    if (within := coefficients.within_r2(fit)) is not None:
        statistics["r2_within"] = within
        shown.append("r2_within")
    if projection is not None and len(projection.first_stages) == 1:
        statistics["fstat_1st"] = projection.first_stages[0].f_value
        shown.append("fstat_1st")
    fits = choosing.fits_of(fit, group, None)
    terms, responses = fit.terms, fit.responses
    return [
        TableColumn(
            heading=heading_of(responses[request.stacking.group_and_response(i)[1]], keys[: len(fit.by)]),
            terms=terms,
            estimates={name: values[i] for name, values in estimates.items()},
            statistics={name: values[i].item() for name, values in statistics.items()},
            shown=shown,
            effects=factor_names(request.formula),
            errors=titles.errors_of(fit),
            clusters=request.clusters,
        )
        for i, keys in zip(fits, wording.keys_of(fit, fits), strict=True)
    ]
