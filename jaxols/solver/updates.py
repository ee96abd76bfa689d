"""What each fit makes of a pass: a better solution, and a verdict on what it needs next."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxols.runtime import safe
from jaxols.solver import small
from jaxols.solver.compensated import power_of_two, summable_product
from jaxols.solver.elimination import Floors, eliminate
from jaxols.solver.passes import Misfit
from jaxols.solver.state import ALIASED, Factorisation, FirstPass, Limits, Response, Solution, Spec, Todo, beside

_FLOAT32_EPS = 2.0**-23


def _todo(*conditions: tuple[Array, Todo]) -> Array:
    """The first step whose condition holds."""
    todo = jnp.int8(Todo.NOTHING)
    for condition, step in reversed(conditions):
        todo = jnp.where(condition, jnp.int8(step), todo)
    return todo


def with_coefficients(design: Factorisation, response: Response, coef: Array, rss: Array) -> Response:
    intercept = coef[0] + response.shift * response.scale - small.total(design.shift * design.scale * coef)
    rss = jnp.where(design.rank >= design.room, 0, jnp.maximum(rss, 0))
    return response._replace(coef=coef, intercept=intercept, rss=rss)


def _means(spec: Spec, gram: Array) -> Array:
    """What centring would subtract from each column."""
    if not spec.intercept:
        return jnp.zeros_like(gram[0])
    return small.with_first(jnp.zeros_like(gram[0, 0]), gram[0] * safe.inverse(gram[0, 0], gram[0, 0] > 0))


def _noise(spec: Spec, limits: Limits, raw: Array, spread: Array) -> Array:
    """A bound on the squared norm of each column's rounding errors, from its `raw` and centred squared norms."""
    rounding = np.maximum(spec.rounding, limits.eps).astype(raw.dtype)[:, None]
    noise = (2 * rounding) ** 2 * raw
    if (is_half := rounding > _FLOAT32_EPS).any():
        # Ordinary data, such as years, may span few half-precision values. Rounding cannot make a constant vary.
        most = jnp.maximum(spread / 4, (2 * _FLOAT32_EPS) ** 2 * raw)
        noise = jnp.where(is_half, jnp.minimum(noise, most), noise)
    return jnp.minimum(noise, limits.huge**2)


def measure(spec: Spec, first: FirstPass) -> tuple[Factorisation, Response]:
    """What a pass with U = I says before any elimination: the scaling, counts and column norms."""
    scaling, sums = first.scaling, first.sums
    gram = small.unpack(sums.gram)
    limits = Limits.of(spec, gram.dtype)
    norms = small.diagonal(gram)
    mean = _means(spec, gram)
    zeros = jnp.zeros_like(norms)
    shift = zeros if scaling.shift is None else scaling.shift + zeros
    scale = 1 + zeros if scaling.scale is None else scaling.scale
    spread = norms - gram[0] * mean

    raw = norms
    if spec.intercept:
        raw = small.with_first(zeros[0], spread + norms[0] * (shift * scale + mean) ** 2)
    weight_scale = 1 + zeros[0] if scaling.weight_scale is None else scaling.weight_scale
    noise = _noise(spec, limits, raw, spread)[:-1]
    if first.absorbed is not None:
        noise = jnp.minimum(noise + (first.absorbed.noise * scale[:-1]) ** 2 * weight_scale, limits.huge**2)
    design = Factorisation(
        shift=shift[:-1],
        scale=scale[:-1],
        weight_scale=weight_scale,
        upper=small.identity(spec.terms, gram.dtype),
        norms=norms[:-1],
        spread=spread[:-1],
        noise=noise,
        nobs=norms[0] if sums.nobs is None else sums.nobs,
        log_weight=zeros[0] if sums.log_weight is None else sums.log_weight,
        absorbed=first.absorbed,
    )
    return design, Response(shift[-1], scale[-1], zeros[:-1], zeros[0], norms[-1], spread[-1])


def _rough(limits: Limits, design: Factorisation, response: Response, size: Array) -> Array:
    """Whether an RSS that is left from terms adding up to `size` has lost too many digits."""
    return ((design.rank < design.room) & (size > limits.trusted * response.rss)) | (size.dtype == jnp.float32)


def solve_first_pass(spec: Spec, first: FirstPass) -> Solution:
    """The solution from a pass with U = I, and the verdict on it."""
    gram = small.unpack(first.sums.gram)
    trial = first.trial
    limits = Limits.of(spec, gram.dtype)
    norms = small.diagonal(gram)
    design, response = measure(spec, first)
    floors = Floors(ALIASED**2 * design.spread, design.noise, design.room)
    found, rss = eliminate(limits, gram if trial is None else _with_last(gram, trial.products), floors)
    design = design._replace(upper=found.upper[:-1, :-1], norms=found.norms)
    coef = 0 - found.upper[:-1, -1]
    if trial is None:
        response = with_coefficients(design, response, coef, rss)
        rough = _rough(limits, design, response, norms[-1] + small.total(coef**2 * norms[:-1]))
    else:
        response = corrected(design, response._replace(coef=trial.coef), coef, rss)
        rough = jnp.asarray(False)
    centred = norms <= limits.trusted * beside(design.spread, response.tss)
    recentre = small.any_of(~(_ranges(limits, first, norms)[0] & centred)) & (design.nobs != 0)
    repeat = ~(found.growth <= limits.trusted)
    return Solution(design, response, _todo((recentre, Todo.RECENTRE), (repeat, Todo.REPEAT), (rough, Todo.REFINE)))


def _with_last(gram: Array, edge: Array) -> Array:
    """With another last row and column."""
    is_last = np.arange(len(gram))[:, None] == len(gram) - 1
    return jnp.where(is_last[:, None], edge[None], jnp.where(is_last[None], edge[:, None], gram))


def _ranges(limits: Limits, first: FirstPass, norms: Array) -> tuple[Array, Array]:
    """Which columns are finite and neither too large nor too small to square, and which are all zero."""
    if first.sums.magnitude is None:  # differences from a shift of ordinary size cannot underflow
        all_zero = (norms == 0) & (
            jnp.abs(0 if first.scaling.shift is None else first.scaling.shift) > limits.huge**-0.5
        )
    else:
        all_zero = first.sums.magnitude == 0
    return (norms < limits.huge) & ((norms > 1 / limits.huge) | all_zero), all_zero


def solve_and_plan_recentring(spec: Spec, first: FirstPass) -> Solution:
    """As `solve_first_pass`, for further passes: a fit that must RECENTRE holds the scaling to try next."""
    solution = solve_first_pass(spec, first)
    sums = first.sums
    gram = small.unpack(first.sums.gram)
    design, response, todo = solution
    shift, scale, weight_scale = solution.scaling
    in_range, all_zero = _ranges(Limits.of(spec, gram.dtype), first, small.diagonal(gram))
    recentre = todo == Todo.RECENTRE

    # NaN asks for a row of the fit's own data, which leaves exact zeros in a constant column.
    better_shift = safe.or_nan(in_range & (first.scaling.shift is not None), shift + _means(spec, gram) / scale)
    shift = jnp.where(recentre, better_shift, shift)
    if sums.magnitude is not None:
        rescale = recentre & ~in_range & ~all_zero
        scale = jnp.where(rescale, scale / power_of_two(sums.magnitude / design.nobs), scale)
    if sums.weight is not None:
        weight_scale = jnp.where(recentre, weight_scale / power_of_two(sums.weight / design.nobs), weight_scale)
    return Solution(
        design._replace(shift=shift[:-1], scale=scale[:-1], weight_scale=weight_scale),
        response._replace(shift=shift[-1], scale=scale[-1]),
        todo,
    )


def repeat(spec: Spec, solution: Solution, gram: Array) -> Solution:
    """Fold in the factor of (ZU)ᵀW(ZU)."""
    return _with_factor(spec, solution, gram)[0]


def _with_factor(spec: Spec, solution: Solution, gram: Array) -> tuple[Solution, Array]:
    """As `repeat`, and also the factor that the design's U was multiplied by."""
    design, response = solution.design, solution.response
    gram = small.unpack(gram)
    limits = Limits.of(spec, gram.dtype)
    least = jnp.where(design.kept, ALIASED**2 * design.spread, jnp.inf)
    noise = small.matvec(small.transpose(design.upper**2), design.noise)
    found, rss = eliminate(limits, gram, Floors(least, noise, design.room))
    upper = small.matmul(design.upper, found.upper[:-1, :-1])
    coef = response.coef - small.matvec(design.upper, found.upper[:-1, -1])

    # A column that eliminated others and now proves aliased must leave them, and they need a new pass.
    kept = found.norms > 0
    cleared = jnp.where(kept[:, None], upper, small.identity(spec.terms, gram.dtype))
    stale = (cleared != upper).any((0, 1)) | (~kept & (coef != 0)).any(0)
    unsettled = stale | ~(found.growth <= limits.trusted)
    better = Solution(
        design._replace(upper=cleared, norms=found.norms),
        response._replace(coef=jnp.where(kept, coef, 0), rss=rss),
        _todo((unsettled, Todo.REPEAT), (~unsettled, Todo.REFINE)),
    )
    return better, found.upper[:-1, :-1]


def solve_with_borrowed_factor(
    spec: Spec, first: FirstPass, todo: Array, upper: Array, gram: Array
) -> tuple[Solution, Array]:
    """The solution from a pass with a borrowed U, (k, k, fits), and the factor that took that U to its own.

    `todo` is the verdict on the `first` pass.
    A fit that this pass settles needs no refinement: it is as accurate as Householder's method.
    """
    design, response = measure(spec, first)
    borrowed = Solution(design._replace(upper=upper[:-1, :-1]), response._replace(coef=-upper[:-1, -1]), todo)
    (design, response, verdict), factor = _with_factor(spec, borrowed, gram)
    response = with_coefficients(design, response, response.coef, response.rss)
    rough = _rough(Limits.of(spec, gram.dtype), design, response, small.unpack(gram)[-1, -1])
    failed = (todo == Todo.RECENTRE) | (verdict == Todo.REPEAT) | rough
    return Solution(design, response, _todo((failed, Todo.RECENTRE))), factor


def _regress(design: Factorisation, effects: Array, squares: Array) -> tuple[Array, Array]:
    """The coefficients and the RSS of a column r, from (XU)ᵀWr and rᵀWr."""
    multiples = effects * safe.inverse(design.norms, design.kept)
    return small.matvec(design.upper, multiples), squares - small.total(multiples * effects)


def refine(solution: Solution, misfit: Misfit) -> Response:
    """One step of iterative refinement."""
    effects = small.matvec(small.transpose(solution.design.upper), misfit.high + misfit.low)
    return correct(solution, effects, misfit.rss)


def correct(solution: Solution, effects: Array, squares: Array) -> Response:
    """From (XU)ᵀWr and rᵀWr, for the residuals r."""
    return corrected(solution.design, solution.response, *_regress(solution.design, effects, squares))


def corrected(design: Factorisation, response: Response, change: Array, rss: Array) -> Response:
    """With a small `change` to the coefficients. The intercept keeps the digits that adding it rounds away."""
    one = jnp.ones_like(rss)
    origin = beside(small.with_first(one[:1], -design.shift * design.scale), response.shift * response.scale)
    coef, coef_low = beside(response.coef, one), beside(change, 0 * one)
    high, low = summable_product(origin, 0 * origin, coef, coef_low, small.total(jnp.abs(origin * coef)))
    refined = with_coefficients(design, response, response.coef + change, rss)
    return refined._replace(intercept=small.total(high) + small.total(low))


def project(spec: Spec, shared: Solution, shift: Array, effects: Array, norm: Array) -> tuple[Response, Array]:
    """Solve for responses that share a design, from (XU)ᵀW(y − shift) and the squared norm of y − shift."""
    design = shared.design
    limits = Limits.of(spec, effects.dtype)
    tss = norm - effects[0] ** 2 * safe.inverse(design.norms[0], design.kept[0]) if spec.intercept else norm
    unsolved = Response(shift, jnp.ones_like(norm), None, None, norm, tss)
    response = with_coefficients(design, unsolved, *_regress(design, effects, norm))
    in_scaling = (norm < limits.huge) & (norm > 1 / limits.huge) & (norm <= limits.trusted * tss)
    todo = _todo(
        (~in_scaling | (shared.todo > Todo.REFINE), Todo.RECENTRE),
        ((shared.todo == Todo.REFINE) | _rough(limits, design, response, norm), Todo.REFINE),
    )
    return response._replace(shift=safe.or_nan(in_scaling, shift)), todo
