"""Batched least squares in JAX: thousands or millions of regressions at once, with full inference."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that arrays do not pay for dataframes, nor `jaxols --help` for JAX.
_HOMES = {
    "ols": "api.ols",
    "Fit": "results.array_fit",
    "Cluster": "inference.covariance",
    "HAC": "inference.covariance",
    "Status": "inference.status",
    "adjust_p": "inference.multiple",
    "fit": "api.fit",
    "TableFit": "results.table_fit",
    "load": "api.loading",
    "Files": "files",
    "rolling": "api.rolling",
    "RollingFit": "results.rolling_fit",
    "rolling_ols": "api.rolling_ols",
    "RollingStatistics": "results.array_windows",
    "fama_macbeth": "api.fama_macbeth",
    "FamaMacBeth": "results.premia",
    "scan": "api.scan",
    "Scan": "results.scan",
    "check_device": "api.checkup",
}
_MODULES = ("distributions", "theory")
__all__ = [*_HOMES, *_MODULES]

if TYPE_CHECKING:
    from jaxols import distributions as distributions
    from jaxols import theory as theory
    from jaxols.api.checkup import check_device as check_device
    from jaxols.api.fama_macbeth import fama_macbeth as fama_macbeth
    from jaxols.api.fit import fit as fit
    from jaxols.api.loading import load as load
    from jaxols.api.ols import ols as ols
    from jaxols.api.rolling import rolling as rolling
    from jaxols.api.rolling_ols import rolling_ols as rolling_ols
    from jaxols.api.scan import scan as scan
    from jaxols.files import Files as Files
    from jaxols.inference.covariance import HAC as HAC
    from jaxols.inference.covariance import Cluster as Cluster
    from jaxols.inference.multiple import adjust_p as adjust_p
    from jaxols.inference.status import Status as Status
    from jaxols.results.array_fit import Fit as Fit
    from jaxols.results.array_windows import RollingStatistics as RollingStatistics
    from jaxols.results.premia import FamaMacBeth as FamaMacBeth
    from jaxols.results.rolling_fit import RollingFit as RollingFit
    from jaxols.results.scan import Scan as Scan
    from jaxols.results.table_fit import TableFit as TableFit


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"jaxols.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxols' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"jaxols.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
