"""A classical fit of arrays on an accelerator, as one program.

There, each dispatch and each wait costs as much as reading a few hundred megabytes. So this program goes from
the rows to the results as callers see them, and the host waits once, to learn whether any fit needs more.
"""

import jax

from jaxols.inference.basis import Model, Units
from jaxols.inference.estimates import Estimates, estimate, estimate_at_once, with_p_values
from jaxols.inference.fitted import Fitted
from jaxols.inference.status import Status
from jaxols.layouts import responses
from jaxols.layouts.dense_device import DeviceDense
from jaxols.runtime.context import Array, cached_partial, compiled
from jaxols.runtime.unrolling import unrolled
from jaxols.solver.state import FirstPass, Solution


def _program(shares_design: bool, layout: DeviceDense, units: Units | None) -> tuple[Fitted, Array]:
    spec, weighted = layout.spec, layout.batch.weights is not None
    state: FirstPass | Solution
    found: Estimates
    if shares_design:
        state = responses.start_at_once(layout)
        found = with_p_values(
            unrolled(cached_partial(estimate, spec, weighted), spec.columns)(Model(state, None, units))
        )
    else:
        state = layout.first_pass()
        found = estimate_at_once(spec, state, units)
    ready = {name: getattr(found, name).T for name in ("coef", "std_error", "p_value")}
    return Fitted(found, state, None, units, ready), found.status.max(initial=0)


def attempt(layout: DeviceDense, shares_design: bool, units: Units | None) -> tuple[Fitted, bool]:
    """The fits after their first pass, and whether that settled them all."""
    fitted, worst = compiled(cached_partial(_program, shares_design))(layout, units)
    return fitted, bool(jax.device_get(worst) < Status.UNSETTLED)
