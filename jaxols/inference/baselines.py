"""Hides the terms that would change meaning in a fit that lacks a level of a factor.

Without its baseline, a factor's last dummy is aliased, and the solver measures the other levels against
that one. Those numbers answer another question than the same terms in other fits, so they become NaN.
"""

import jax.numpy as jnp

from jaxols.inference import basis
from jaxols.inference.basis import Model
from jaxols.inference.estimates import Estimates
from jaxols.inference.status import Status
from jaxols.runtime.context import Array
from jaxols.solver.state import Spec


def hide_shifted_terms(spec: Spec, model: Model, found: Estimates, margins: Array) -> Estimates:
    """`margins` is (p, p, 1): whether term i is among those that the dummy j is coded against, or beside.

    A dummy that depends on those alone is aliased by an absent level, and not by a coincidence in the data.
    """
    involved = basis.entangled(model, basis.unshifted_upper(spec, model))
    hidden = (involved & ~(involved & ~margins).any(0)).any(1) & ~jnp.isnan(found.coef)
    return found._replace(
        coef=jnp.where(hidden, jnp.nan, found.coef),
        std_error=jnp.where(hidden, jnp.nan, found.std_error),
        p_value=None if found.p_value is None else jnp.where(hidden, jnp.nan, found.p_value),
        status=jnp.where(hidden.any(0), jnp.maximum(found.status, jnp.int8(Status.MISSING_LEVEL)), found.status),
    )
