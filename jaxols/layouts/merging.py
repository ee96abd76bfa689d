"""Adds up the first passes of a table's parts, each of which chose its own shift."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, Tree, cached_partial
from jaxols.runtime.trees import grown, take_fits
from jaxols.solver import small
from jaxols.solver.state import FirstPass, Scaling, Spec, Sums


def _count(sums: Sums) -> Array:
    return sums.gram.reshape(-1, sums.gram.shape[-1])[0] if sums.nobs is None else sums.nobs


def _merge(spec: Spec, whole: FirstPass, bound: Array, part: FirstPass) -> tuple[FirstPass, Array]:
    """Add `part` to `whole`, in the shift of whichever first had rows. `bound` adds up the parts' own norms."""
    shift = jnp.where(_count(whole.sums) > 0, whole.scaling.shift, part.scaling.shift)
    gap = jnp.where(_count(part.sums) > 0, part.scaling.shift - shift, 0)
    gram = small.unpack(part.sums.gram)
    bound += small.diagonal(gram)
    gram += gap[:, None] * gram[0] + gram[0][:, None] * gap + gap[:, None] * gap * gram[0, 0]
    if part.sums.gram.ndim == 2:
        gram = jnp.stack([gram[pair] for pair in small.pairs(spec.columns)])
    moved = part.sums._replace(gram=gram, magnitude=part.sums.magnitude + jnp.abs(gap) * _count(part.sums))
    return FirstPass(Scaling(shift), jax.tree.map(jnp.add, whole.sums, moved)), bound


def _checked(spec: Spec, whole: FirstPass, bound: Array) -> FirstPass:
    """Where moving a part's shift cancelled digits, a NaN sends the fit to another pass."""
    lost = small.any_of(bound > spec.trusted * small.diagonal(small.unpack(whole.sums.gram)))
    return whole._replace(
        sums=whole.sums._replace(gram=jnp.where(lost, jnp.nan, whole.sums.gram), nobs=_count(whole.sums))
    )


class FirstPasses:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._total: Tree = None

    def add(self, fits: np.ndarray, part: FirstPass) -> None:
        if self._total is None:
            self._total = jax.tree.map(lambda a: np.zeros((*a.shape[:-1], 2)), (part, part.scaling.shift))
        self._total = grown(self._total, int(fits.max(initial=0)) + 1)
        merged = map_fits(
            cached_partial(_merge, self.spec), *take_fits(self._total, fits, len(fits)), part, columns=self.spec.columns
        )
        for whole, values in zip(jax.tree.leaves(self._total), jax.tree.leaves(merged), strict=True):
            whole[..., fits] = values

    def result(self, fits: np.ndarray) -> FirstPass:
        total = grown(self._total, int(fits.max(initial=0)) + 1)
        return map_fits(
            cached_partial(_checked, self.spec), *take_fits(total, fits, len(fits)), columns=self.spec.columns
        )
