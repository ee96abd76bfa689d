"""Arrays sharded over four CPU devices, and over two processes."""

import os
import re
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import close, statsmodels_fit
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxols
from jaxols.layouts import sharded

pytestmark = pytest.mark.usefixtures("x64")
LAYOUTS = {"fits": P(("a", "b")), "rows": P(None, ("a", "b")), "both": P("a", "b")}


def shard(arrays, spec, kind=AxisType.Auto):
    mesh = Mesh(np.array(jax.devices("cpu")[:4]).reshape(2, 2), ("a", "b"), axis_types=(kind, kind))
    return jax.device_put(arrays, NamedSharding(mesh, spec))


@pytest.fixture
def data(rng):
    X, y, w = rng.normal(size=(8, 2400, 2)), rng.normal(size=(8, 2400)), rng.uniform(size=(8, 2400))
    y[1, :1300], X[2, :, 1], X[3, :, 1] = np.nan, 1e6 + X[2, :, 0] + 1e-4 * X[2, :, 1], 2 * X[3, :, 0]
    return X, y, w


def exchanged(text):
    """The number of values in each array that the compiled program sends between devices."""
    lines = re.findall(r"= (.*?) (?:all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)\S*\(", text)
    return [
        int(np.prod([int(n) for n in re.findall(r"\d+", shape)]))
        for line in lines
        for shape in re.findall(r"\[(.*?)\]", line)
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sharded_arrays_equal_one_device_and_send_no_rows(data, layout, monkeypatch):
    programs = []

    def noting(function):
        return lambda *a: programs.append(jax.jit(function).lower(*a).compile()) or programs[-1](*a)

    monkeypatch.setattr(sharded, "compiled", lambda f: noting(f) if f.func is sharded.on_each_device else f)
    kind = AxisType.Explicit if layout == "both" else AxisType.Auto
    fit, want = jaxols.ols(*shard(data, LAYOUTS[layout], kind), cov="HC3"), jaxols.ols(*data, cov="HC3")
    for name in ("coef", "std_error", "p_value", "r2", "f_value", "status", "nobs"):
        close(getattr(fit, name), getattr(want, name), 1e-10)
    sizes = exchanged(programs[0].as_text())
    assert not sizes if layout == "fits" else 0 < max(sizes) <= 8 * 16


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("layout", ["fits", "rows"])
def test_under_jit_no_rows_are_gathered(data, layout, kind):
    arrays = shard(data, LAYOUTS[layout], kind)
    program = jax.jit(lambda *a: jaxols.ols(*a).std_error).lower(*arrays).compile()
    close(program(*arrays), jaxols.ols(*data).std_error, 1e-10)
    assert max(exchanged(program.as_text()), default=0) <= (1 if layout == "fits" else 8 * 16)


def test_a_shared_design_and_clusters_over_fits(data):
    X, y, _ = data
    firm = np.arange(2400) % 50
    fit = jaxols.ols(X[0], shard(y, LAYOUTS["fits"]), cov=jaxols.Cluster(firm))
    close(fit.std_error[7], statsmodels_fit(X[0], y[7], cov_type="cluster", cov_kwds={"groups": firm}).bse)


def test_what_needs_whole_fits_is_refused_by_name(data):
    arrays = shard(data, LAYOUTS["rows"])
    for options, name in (({"cov": jaxols.HAC(2)}, "HAC"), ({"method": "householder"}, "householder")):
        with pytest.raises(ValueError, match=name):
            jaxols.ols(*arrays, **options)
    with pytest.raises(ValueError, match="X may be sharded"):
        jaxols.ols(shard(data[0], P(None, None, "a")), data[1])


SCRIPT = """
import sys, jax, numpy as np, jaxols
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
address, me = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(address, 2, me, cluster_detection_method="deactivate", coordinator_bind_address=address)
rng = np.random.default_rng(0)
X, y = rng.normal(size=(4, 100, 2)) + 1e4, rng.normal(size=(4, 100))
y[:, :60] = np.nan
want = np.array([np.linalg.lstsq(np.c_[np.ones(40), a[60:] - 1e4], b[60:])[0][1:] for a, b in zip(X, y)])
for spec in (P("d"), P(None, "d")):
    sharding = NamedSharding(Mesh(np.array(jax.devices()), ("d",)), spec)
    fit = jaxols.ols(*(jax.make_array_from_callback(a.shape, sharding, a.__getitem__) for a in (X, y)))
    (mine,) = fit.coef.addressable_shards
    np.testing.assert_allclose(np.asarray(mine.data)[:, 1:], want[mine.index[0]], rtol=1e-10)
    assert np.isfinite(fit.p_value.addressable_shards[0].data).all()
"""


def test_two_processes_over_loopback():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {
        **os.environ,
        "XLA_FLAGS": "",
        "JAX_PLATFORMS": "cpu",
        "JAX_ENABLE_X64": "1",
        "JAX_ENABLE_COMPILATION_CACHE": "0",
    }
    processes = [subprocess.Popen([sys.executable, "-c", SCRIPT, address, str(i)], env=environment) for i in range(2)]
    try:
        assert [process.wait(240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
