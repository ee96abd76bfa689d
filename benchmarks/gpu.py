"""The fixed shapes on a GPU, in float64. The peers give coefficients only."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxols
from benchmarks import jobs, peers
from benchmarks.measuring import SHAPES, Peer, compare, noted
from jaxols.runtime.context import eager_x64

_read = jax.jit(lambda *arrays: [array.sum() for array in arrays])


def _normal(seed, *shape):
    return jax.random.normal(jax.random.key(seed), shape, float)


def _torch(function, *arrays, share=1.0):
    import torch

    tensors = [torch.from_dlpack(array)[: int(len(array) * share)] for array in arrays]

    def run():
        result = function(torch, *tensors)
        torch.cuda.synchronize()
        return result

    return Peer(run, lambda result: [result.cpu().numpy()[..., 0]], share)


def _torch_cholesky(torch, X, y):
    return torch.cholesky_solve(X.mT @ y[..., None], torch.linalg.cholesky_ex(X.mT @ X)[0])


def gpu(rng):
    """Data on the device. `torch.linalg.lstsq` is timed on a sixteenth of the wide batches, scaled up."""
    with eager_x64():
        for fits, rows, terms in SHAPES["gpu"]:
            X, y = _normal(0, fits, rows, terms - 1), _normal(1, fits, rows)
            design = jnp.concatenate([jnp.ones_like(y)[..., None], X], -1)
            others = {
                "torch lstsq": _torch(
                    lambda t, X, y: t.linalg.lstsq(X, y[..., None])[0], design, y, share=1 if terms <= 8 else 1 / 16
                ),
                "torch normal equations": _torch(
                    lambda t, X, y: t.linalg.solve_ex(X.mT @ X, X.mT @ y[..., None])[0], design, y
                ),
                "torch Cholesky": _torch(_torch_cholesky, design, y),
                "JAX normal equations": partial(jax.jit(partial(peers.normal_equations, xp=jnp)), design, y),
            }
            row = compare(f"dense {fits:,} × {rows:,} × {terms}", jobs.ols(X, y), others, partial(_read, X, y))
            yield row
            del others, design
            twins = {"under jit": partial(jax.jit(lambda X, y: jobs.statistics(jaxols.ols(X, y))), X, y)}
            if terms == 4:
                twins["float32"] = jobs.ols(X.astype("float32"), y.astype("float32"))
                twins["years"] = jobs.ols(2010 + 7 * X, y)
                twins["5% missing"] = jobs.ols(X, jnp.where(_normal(2, fits, rows) > 1.645, jnp.nan, y))
                twins["HC1"] = jobs.ols(X, y, cov="HC1")
            for name, job in twins.items():
                twin = compare(f"the same, {name}", job)
                yield noted(twin, f"{twin.seconds / row.seconds:.1f}× the plain one")


def gpu_responses(rng):
    """One design against many responses, on the device."""
    with eager_x64():
        for count, rows, terms in SHAPES["gpu_responses"]:
            X, Y = _normal(0, rows, terms - 1), _normal(1, count, rows)
            lstsq = jax.jit(lambda X, Y: (jnp.linalg.lstsq(X, Y)[0],))
            peer = Peer(
                partial(lstsq, jnp.c_[jnp.ones(rows), X], jax.block_until_ready(Y.T)), lambda result: [result[0].T]
            )
            yield compare(
                f"{count:,} responses × {rows} × {terms}", jobs.ols(X, Y), {"jnp.linalg.lstsq": peer}, partial(_read, Y)
            )


def gpu_from_host(rng):
    """NumPy arrays in and out."""
    X, y = (
        np.tile(rng.standard_normal((4096, 256, 7)), (128, 1, 1)),
        np.tile(rng.standard_normal((4096, 256)), (128, 1)),
    )
    peer = Peer(partial(peers.normal_equations, peers.with_ones(X[:4096]), y[:4096]), share=1 / 128)
    row = compare("dense 524,288 × 256 × 8, from the host", jobs.ols(X, y), {"NumPy normal equations": peer})
    yield noted(row, f"{(X.nbytes + y.nbytes) / row.seconds / 1e9:.1f} GB/s")
