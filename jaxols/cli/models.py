"""The library calls that each command's options stand for. Options that contradict each other are refused."""

from typing import Any

import numpy as np

import jaxols
from jaxols.cli import options
from jaxols.files import Files
from jaxols.inference import covariance
from jaxols.inference.multiple import adjust_p
from jaxols.messages import quoted, some

_WITH_HYPOTHESES = ("test", "contrast", "anova")


class Model:
    def __init__(self, job: Any) -> None:
        self.job = job

    def fit(self, files: Files) -> Any:
        raise NotImplementedError

    def table(self, result: Any, option: str) -> Any:
        """The table for --output, --glance or --augment."""
        raise NotImplementedError

    def plot(self, result: Any) -> Any:
        job = self.job
        return result.plot(
            job.plot_term or None, group=job.plot_group or None, response=job.plot_response, level=job.level
        )


def _check_outputs(job: options.Fit | options.Rolling, tables: tuple[str, ...]) -> None:
    """The first of `tables` is the default."""
    if job.table not in tables:
        raise ValueError(f"--table must be one of {some(tables, len(tables))}, not {quoted(job.table)}")
    if job.adjust is not None:
        adjust_p(np.ones(1), job.adjust)  # refuses an unknown method before the work
        if job.table not in ("tidy", "contrast"):
            raise ValueError(f"--adjust adds a column to --table tidy, not to {job.table}")
    if job.output is None and (job.table != tables[0] or job.adjust):
        raise ValueError("--table and --adjust shape what -o writes; add -o FILE, or -o - to print it")
    if job.plot is None and (job.plot_term or job.plot_group or job.plot_response):
        raise ValueError("--plot-term, --plot-group and --plot-response need --plot FILE")


class _Fit(Model):
    job: options.Fit

    def __init__(self, job: options.Fit) -> None:
        super().__init__(job)
        _check_outputs(
            job, ("tidy", "glance", "augment", "diagnostics", "vif", "effects", "first_stage", *_WITH_HYPOTHESES)
        )
        if bool(job.hypothesis) != (job.table in _WITH_HYPOTHESES):
            raise ValueError("--hypothesis and --table test, contrast or anova go together")
        if job.table == "anova" and len(job.hypothesis) > 1:
            raise ValueError("--table anova takes one --hypothesis, the smaller formula")
        self._cov = self._covariance()

    def _covariance(self) -> covariance.Covariance:
        job = self.job
        named = (job.cov or "").lower()
        if job.cluster and job.lags is None and named in ("", "cluster"):
            return jaxols.Cluster(*job.cluster)
        if job.lags is not None and not job.cluster and named in ("", "hac"):
            return jaxols.HAC(job.lags, job.time)
        if job.cluster or job.lags is not None:
            raise ValueError("--cov, --cluster and --lags each choose the standard errors; give only one")
        try:
            return covariance.checked(job.cov or "classical")
        except ValueError:
            raise ValueError(
                f"--cov must be classical, HC0, HC1, HC2 or HC3, not {quoted(job.cov)}; "
                "for clustered errors give --cluster COL, and for Newey-West --lags N"
            ) from None

    def fit(self, files: Files) -> Any:
        job = self.job
        responses = job.responses[0] if len(job.responses) == 1 else job.responses or None
        result = jaxols.fit(
            job.formula,
            files,
            job.by or None,
            job.weights,
            self._cov,
            responses=responses,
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
        return result

    def table(self, result: Any, option: str) -> Any:
        job = self.job
        if option != "output":
            return getattr(result, option)()
        if job.table == "anova":
            return result.anova(*job.hypothesis, context={})
        inference = {"level": job.level, "adjust": job.adjust} if job.table in ("tidy", "contrast") else {}
        return getattr(result, job.table)(*job.hypothesis, **inference)


def _rows_or_duration(text: str | None) -> int | float | str | None:
    if text is None:
        return None
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


class _Rolling(Model):
    job: options.Rolling

    def __init__(self, job: options.Rolling) -> None:
        super().__init__(job)
        _check_outputs(job, ("wide", "tidy", "glance"))
        if job.window is None and job.halflife is None:
            raise ValueError("give --window: a number of rows such as 60, a duration such as 90d, or expanding")
        if job.statistic and (job.table != "wide" or job.output is None):
            raise ValueError("--statistic adds columns to the wide table that -o writes")

    def fit(self, files: Files) -> Any:
        job = self.job
        return jaxols.rolling(
            job.formula,
            files,
            by=job.by or None,
            time=job.time,
            window=_rows_or_duration(job.window),
            min_obs=job.min_obs,
            weights=job.weights,
            cov=job.cov,
            halflife=_rows_or_duration(job.halflife),
            lag=job.lag,
            unit=job.unit or None,
            context={},
        )

    def table(self, result: Any, option: str) -> Any:
        job = self.job
        if option == "glance" or job.table == "glance":
            return result.glance()
        return result.wide(*job.statistic) if job.table == "wide" else result.tidy(job.level, job.adjust)


class _FamaMacBeth(Model):
    job: options.FamaMacBeth

    def fit(self, files: Files) -> Any:
        job = self.job
        return jaxols.fama_macbeth(
            job.formula, files, job.time, job.lags, job.weights, unit=job.unit or None, min_obs=job.min_obs, context={}
        )

    def table(self, result: Any, option: str) -> Any:
        return result.periods.glance() if option == "glance" else result.tidy(self.job.level)


def of(job: options.Written) -> Model:
    kinds: dict[type, type[Model]] = {options.Fit: _Fit, options.Rolling: _Rolling, options.FamaMacBeth: _FamaMacBeth}
    return kinds[type(job)](job)
