"""What the pipeline hands to the results."""

from typing import NamedTuple

from jaxols.inference.basis import Meat, Model, Prior, Units
from jaxols.inference.estimates import Estimates
from jaxols.runtime.context import Array
from jaxols.solver.deferred import LazySolution
from jaxols.solver.state import Spec


class Fitted(NamedTuple):
    """A batch of fits, as arrays with the fits on the last axis. It holds no rows."""

    estimates: Estimates
    state: LazySolution | None  # None for windows, which would take far more room than their rows
    meat: Meat | None = None
    units: Units | None = None
    ready: dict[str, Array] | None = None  # on a device, some estimates with the fits first, which saves a dispatch
    prior: Prior | None = None  # if the variances are moderated

    def model(self, spec: Spec) -> Model:
        """All that inference needs, with the solution worked out if it was put off."""
        if self.state is None:
            raise AttributeError("rolling fits keep no covariance matrices; fit the window's rows to get one")
        return Model(self.state.solved(spec), self.meat, self.units, self.prior)

    def with_estimates(self, estimates: Estimates) -> "Fitted":
        """The same fits with other `estimates`, and no copy of the old ones."""
        return self._replace(estimates=estimates, ready=None)
