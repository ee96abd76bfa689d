"""The library calls that each command's options stand for. Options that contradict each other are refused."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

import jaxols
from jaxols.cli import options
from jaxols.files import Files
from jaxols.inference import covariance
from jaxols.inference.multiple import adjust_p
from jaxols.messages import quoted, some
from jaxols.results.display import Summary
from jaxols.results.premia import FamaMacBeth
from jaxols.results.rolling_fit import RollingFit
from jaxols.results.table_fit import TableFit
from jaxols.tables.frames import DataFrame
from jaxols.tables.matrices import is_file_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Job = TypeVar("Job", bound=options.Fitting)
Result = TypeVar("Result", TableFit, RollingFit, FamaMacBeth)

_TABLES_OF_OPTION = {
    "adjust": ("tidy", "contrast", "test", "anova"),
    "hypothesis": ("test", "contrast", "anova"),
    "statistic": ("wide",),
    "suffix": ("wide",),
    "term": ("shrink", "permute"),
    "within": ("shrink",),
    "permutations": ("permute",),
    "seed": ("permute",),
}
_REQUIRED = ("hypothesis", "term")


class Model(Generic[Job, Result]):
    """What a command does with its options. Making one checks them."""

    tables: tuple[str, ...]  # that -o can write; the first is the default

    def __init__(self, job: Job) -> None:
        self.job: Job = job
        _check_outputs(job, self.tables)

    def fit(self, files: Files) -> Result:
        """The result for the rows in the files."""
        raise NotImplementedError

    def table(self, result: Result, option: str) -> DataFrame:
        """The table for an option that names a file: "output", "glance" or "augment"."""
        return getattr(result, option)() if option != "output" else _chosen_table(result, vars(self.job))

    def summary(self, result: Result) -> Summary:
        """What the terminal shows."""
        return result.summary(self.job.summary_group or None)

    def plot(self, result: Result) -> "Figure":
        """The figure for --plot."""
        job = self.job
        chosen = {} if job.plot_response is None else {"response": job.plot_response}
        return result.plot(job.plot_term or None, group=job.plot_group or None, level=job.level, **chosen)


def _check_outputs(job: options.Fitting, tables: tuple[str, ...]) -> None:
    """Each option that shapes a table must have its table, and that must be written."""
    settings = vars(job)
    table = vars(job)["table"]
    if table not in tables:
        raise ValueError(f"--table must be one of {some(tables, len(tables))}, not {quoted(table)}")
    if job.adjust is not None:
        adjust_p(np.ones(1), job.adjust)  # refuses an unknown method before the work
    given = [option for option in _TABLES_OF_OPTION if settings.get(option) not in (None, "", [])]
    for option, served in _TABLES_OF_OPTION.items():
        if option in given and table not in served:
            choices = " or ".join(name for name in served if name in tables)
            raise ValueError(f"--{option} goes with --table {choices}, not with {table}")
        if option in _REQUIRED and option not in given and table in served:
            raise ValueError(f"--table {table} needs --{option}")
    if job.output is None and (table != tables[0] or given):
        option = given[0] if table == tables[0] else "table"
        raise ValueError(f"--{option} shapes what -o writes; add -o FILE, or -o - to print it")
    if job.plot is None and (job.plot_term or job.plot_group or job.plot_response):
        raise ValueError("--plot-term, --plot-group and --plot-response need --plot FILE")


def _chosen_table(result: TableFit | RollingFit | FamaMacBeth, job: Mapping[str, Any]) -> DataFrame:
    """The result's method that --table names, called with the options that go with it."""
    table = job["table"]
    method = getattr(result, table)
    match table:
        case "tidy" | "contrast":
            return method(*job["hypothesis"], level=job["level"], adjust=job["adjust"])
        case "test":
            return method(*job["hypothesis"], adjust=job["adjust"])
        case "anova":
            return method(*job["hypothesis"], adjust=job["adjust"], context={})
        case "wide":
            return method(*job["statistic"], suffix=job["suffix"])
        case "shrink":
            return method(job["term"], job["within"] or None)
        case "permute":
            chosen = {name: job[name] for name in ("permutations", "seed") if job[name] is not None}
            return method(job["term"], progress=False, **chosen)
        case "periods":
            return method.tidy(job["level"])
    return method()


def _covariance(job: options.Fit | options.Rolling) -> covariance.Covariance:
    named = (job.cov or "").lower()
    if job.cluster and job.lags is None and named in ("", "cluster"):
        return jaxols.Cluster(*job.cluster)
    if job.lags is not None and not job.cluster and named in ("", "hac"):
        if job.lags != "auto" and not job.lags.isdecimal():
            raise ValueError(f"--lags must be a whole number of lags, 0 or more, or auto, not {quoted(job.lags)}")
        return jaxols.HAC("auto" if job.lags == "auto" else int(job.lags), job.time)
    if job.cluster or job.lags is not None:
        raise ValueError("--cov, --cluster and --lags each choose the standard errors; give only one")
    try:
        return covariance.checked(job.cov or "classical")
    except ValueError:
        raise ValueError(
            f"--cov must be classical, HC0, HC1, HC2 or HC3, not {quoted(job.cov)}; "
            "for clustered errors give --cluster COL, and for Newey-West --lags N"
        ) from None


def _responses(job: options.Regression) -> str | list[str] | None:
    return job.responses[0] if len(job.responses) == 1 else job.responses or None


def matrix_files(job: options.Job) -> dict[str, str]:
    """The files that --responses and --weights name, by option, if they name any."""
    if not isinstance(job, options.Fit):
        return {}
    given = {"responses": _responses(job), "weights": job.weights}
    return {option: str(value) for option, value in given.items() if is_file_name(value)}


class _Fit(Model[options.Fit, TableFit]):
    tables = (
        *("tidy", "wide", "glance", "augment", "diagnostics", "vif", "effects", "first_stage"),
        *("test", "contrast", "anova", "shrink", "permute"),
    )

    def __init__(self, job: options.Fit) -> None:
        super().__init__(job)
        if job.table == "anova" and len(job.hypothesis) > 1:
            raise ValueError("--table anova takes one --hypothesis, the smaller formula")
        self._cov = _covariance(job)

    def fit(self, files: Files) -> TableFit:
        job = self.job
        matrices = {
            option: Files(
                path, decimal=job.decimal, thousands=job.thousands, missing=job.missing, encoding=job.encoding
            )
            for option, path in matrix_files(job).items()
        }
        result = jaxols.fit(
            job.formula,
            files,
            job.by or None,
            matrices.get("weights", job.weights),
            self._cov,
            responses=matrices.get("responses", _responses(job)),
            unit=job.unit or None,
            time=job.time,
            min_obs=job.min_obs,
            context={},
        )
        has_use = job.lags is not None or job.table == "diagnostics" or result._labels.request.formula.may_follow_units
        if (job.time is not None or job.unit) and not has_use:
            raise ValueError(
                "--time and --unit order the rows for --lags, and for lag, lead and diff in the formula; "
                "add one of those, or for windows use jaxols rolling"
            )
        return result.moderate() if job.moderate else result


def _rows_or_duration(text: str | None) -> int | float | str | None:
    if text is None:
        return None
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


class _Rolling(Model[options.Rolling, RollingFit]):
    tables = ("wide", "tidy", "glance", "augment", "test", "contrast")

    def __init__(self, job: options.Rolling) -> None:
        super().__init__(job)
        if job.window is None and job.halflife is None:
            raise ValueError("give --window: a number of rows such as 60, a duration such as 90d, or expanding")
        self._cov = _covariance(job)

    def fit(self, files: Files) -> RollingFit:
        job = self.job
        return jaxols.rolling(
            job.formula,
            files,
            by=job.by or None,
            time=job.time,
            window=_rows_or_duration(job.window),
            min_obs=job.min_obs,
            weights=job.weights,
            cov=self._cov,
            responses=_responses(job),
            halflife=_rows_or_duration(job.halflife),
            lag=job.lag,
            unit=job.unit or None,
            context={},
        )


class _FamaMacBeth(Model[options.FamaMacBeth, FamaMacBeth]):
    tables = ("tidy", "glance", "test", "contrast", "periods")

    def __init__(self, job: options.FamaMacBeth) -> None:
        super().__init__(job)
        if job.plot_response is not None:
            raise ValueError("fama-macbeth takes one response, so there is none for --plot-response to choose")

    def fit(self, files: Files) -> FamaMacBeth:
        job = self.job
        return jaxols.fama_macbeth(
            job.formula,
            files,
            job.time,
            job.lags,
            job.weights,
            by=job.by or None,
            unit=job.unit or None,
            min_obs=job.min_obs,
            context={},
        )

    def table(self, result: FamaMacBeth, option: str) -> DataFrame:
        return result.periods.glance() if option == "glance" else super().table(result, option)


def of(job: options.Fitting) -> Model:
    """The model that a job's command stands for."""
    kinds: dict[type, type[Model]] = {options.Fit: _Fit, options.Rolling: _Rolling, options.FamaMacBeth: _FamaMacBeth}
    return kinds[type(job)](job)
