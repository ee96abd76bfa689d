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
}
_MODULES = ("distributions", "theory")
__all__ = [*_HOMES, *_MODULES]  # noqa: PLE0604

if TYPE_CHECKING:
    from jaxols import distributions as distributions
    from jaxols.arrays.ols import ols as ols
    from jaxols.arrays.result import Fit as Fit
    from jaxols.inference.covariance import HAC as HAC
    from jaxols.inference.covariance import Cluster as Cluster
    from jaxols.inference.multiple import adjust_p as adjust_p
    from jaxols.inference.status import Status as Status


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"jaxols.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxols' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"jaxols.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
