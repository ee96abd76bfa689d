"""The fixed shapes on a GPU, in float64. The peers give coefficients only."""

import importlib.util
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


def smaller(count):
    """The full shapes, with the peers' copies, need 32 GB. A smaller card gets a quarter of the fits, a CPU few."""
    limit = (jax.devices()[0].memory_stats() or {}).get("bytes_limit")
    return count // (256 if limit is None else 4 if limit < 30e9 else 1)


def has_torch():
    return bool(importlib.util.find_spec("torch")) and importlib.import_module("torch").cuda.is_available()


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


def _torch_peers(design, y):
    if not has_torch():
        return {}
    share = 1 if design.shape[-1] <= 8 else max(1 / 16, 1 / len(design))
    return {
        "torch lstsq": _torch(lambda t, X, y: t.linalg.lstsq(X, y[..., None])[0], design, y, share=share),
        "torch normal equations": _torch(
            lambda t, X, y: t.linalg.solve_ex(X.mT @ X, X.mT @ y[..., None])[0], design, y
        ),
        "torch Cholesky": _torch(_torch_cholesky, design, y),
    }


def _batch(fits, rows, terms):
    fits = smaller(fits)
    return f"dense {fits:,} × {rows:,} × {terms}", _normal(0, fits, rows, terms - 1), _normal(1, fits, rows)


def _against_targets(row, terms):
    """Three times as fast as torch's lstsq; twice the best normal equations up to 8 terms, and two thirds beyond."""
    normal = min(seconds for name, seconds in row.peers.items() if name != "torch lstsq")
    targets = {"the normal equations": normal / row.seconds >= (2 if terms <= 8 else 1 / 1.5)}
    if "torch lstsq" in row.peers:
        targets["lstsq"] = row.peers["torch lstsq"] / row.seconds >= 3
    return ", ".join(f"{'meets' if is_met else 'MISSES'} the target against {name}" for name, is_met in targets.items())


def gpu(rng):
    """Data on the device. `torch.linalg.lstsq` is timed on a sixteenth of the wide batches, scaled up."""
    with eager_x64():
        for shape in SHAPES["gpu"]:
            name, X, y = _batch(*shape)
            design = jnp.concatenate([jnp.ones_like(y)[..., None], X], -1)
            others = _torch_peers(design, y)
            others["JAX normal equations"] = partial(jax.jit(partial(peers.normal_equations, xp=jnp)), design, y)
            row = compare(name, jobs.ols(X, y), others, partial(_read, X, y))
            del others, design, X, y
            if "torch lstsq" in row.peers:
                importlib.import_module("torch").cuda.empty_cache()
            yield noted(row, _against_targets(row, shape[-1]))


def gpu_variants(rng):
    """The same batches under `jit`, and some with other data or covariances."""
    with eager_x64():
        for shape in SHAPES["gpu"]:
            name, X, y = _batch(*shape)
            plain = compare(name, jobs.ols(X, y))
            twins = {"under jit": partial(jax.jit(lambda X, y: jobs.statistics(jaxols.ols(X, y))), X, y)}
            if shape[-1] in (4, 16):
                twins["float32"] = jobs.ols(X.astype("float32"), y.astype("float32"))
                twins["HC1"] = jobs.ols(X, y, cov="HC1")
            if shape[-1] == 4:
                twins["years"] = jobs.ols(2010 + 7 * X, y)
                twins["5% missing"] = jobs.ols(X, jnp.where(_normal(2, *y.shape) > 1.645, jnp.nan, y))
            for variant, job in twins.items():
                twin = compare(f"{name}, {variant}", job)
                yield noted(twin, f"{twin.seconds / plain.seconds:.1f}× the plain one")


def gpu_responses(rng):
    """One design against many responses, on the device."""
    with eager_x64():
        for count, rows, terms in SHAPES["gpu_responses"]:
            count = smaller(count)
            X, Y = _normal(0, rows, terms - 1), _normal(1, count, rows)
            lstsq = jax.jit(lambda X, Y: (jnp.linalg.lstsq(X, Y)[0],))
            peer = Peer(
                partial(lstsq, jnp.c_[jnp.ones(rows), X], jax.block_until_ready(Y.T)), lambda result: [result[0].T]
            )
            yield compare(
                f"{count:,} responses × {rows} × {terms}", jobs.ols(X, Y), {"jnp.linalg.lstsq": peer}, partial(_read, Y)
            )


def gpu_from_host(rng):
    """NumPy arrays in and out. The target is 25 GB/s."""
    fits = smaller(2**19)
    X, y = rng.standard_normal((2048, 256, 7)), rng.standard_normal((2048, 256))
    peer = Peer(partial(peers.normal_equations, peers.with_ones(X), y), share=len(X) / fits)
    X, y = np.resize(X, (fits, 256, 7)), np.resize(y, (fits, 256))
    row = compare(f"dense {fits:,} × 256 × 8, from the host", jobs.ols(X, y), {"NumPy normal equations": peer})
    yield noted(row, f"{(X.nbytes + y.nbytes) / row.seconds / 1e9:.1f} GB/s")
