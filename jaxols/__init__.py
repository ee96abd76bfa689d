"""Batched least squares in JAX: thousands or millions of regressions at once, with full inference."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that arrays do not pay for dataframes, nor `jaxols --help` for JAX.
_HOMES = {
    "ols": "arrays.ols",
    "Fit": "arrays.result",
    "Cluster": "inference.covariance",
    "HAC": "inference.covariance",
    "Status": "inference.status",
    "adjust_p": "inference.multiple",
    "fit": "tables.fitting",
    "TableFit": "tables.result",
    "Files": "files",
    "rolling": "tables.rolling",
    "RollingFit": "tables.rolling",
    "rolling_ols": "arrays.rolling",
    "fama_macbeth": "tables.fama_macbeth",
    "FamaMacBeth": "tables.fama_macbeth",
}
_MODULES = ("distributions", "theory")
__all__ = [*_HOMES, *_MODULES]

if TYPE_CHECKING:
    from jaxols import distributions as distributions
    from jaxols import theory as theory
    from jaxols.arrays.ols import ols as ols
    from jaxols.arrays.result import Fit as Fit
    from jaxols.arrays.rolling import rolling_ols as rolling_ols
    from jaxols.files import Files as Files
    from jaxols.inference.covariance import HAC as HAC
    from jaxols.inference.covariance import Cluster as Cluster
    from jaxols.inference.multiple import adjust_p as adjust_p
    from jaxols.inference.status import Status as Status
    from jaxols.tables.fama_macbeth import FamaMacBeth as FamaMacBeth
    from jaxols.tables.fama_macbeth import fama_macbeth as fama_macbeth
    from jaxols.tables.fitting import fit as fit
    from jaxols.tables.result import TableFit as TableFit
    from jaxols.tables.rolling import RollingFit as RollingFit
    from jaxols.tables.rolling import rolling as rolling


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"jaxols.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxols' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"jaxols.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
