import gc
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

# Before JAX starts: several CPU devices for the sharding tests, and one GPU shared between test processes.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_force_host_platform_device_count=4"
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")  # lowers faster

import cards
import jax
import numpy as np
import pytest
from helpers import REFERENCE
from hypothesis import settings
from pretending import pretending

gc.set_threshold(100_000, 50, 100)  # tracing makes many short-lived objects
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def reference() -> Path:
    """NIST's and R's results, which are not part of the project. CI sets the variable, so they cannot skip."""
    if not REFERENCE.is_dir():
        (pytest.fail if os.environ.get("JAXOLS_REQUIRE_REFERENCE") else pytest.skip)(f"no {REFERENCE}")
    return REFERENCE


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    with (jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64)(True):
        yield


@pytest.fixture
def pretend():
    """`pretend("gpu")`, or "tpu" or "cpu", makes the CPU take that platform's branches until the test ends."""
    with ExitStack() as stack:
        yield lambda platform: stack.enter_context(pretending(platform))


@pytest.fixture(params=cards.CARDS)
def card(request):
    """Each card in turn. A test picks one with `parametrize("card", ["t4"])`."""
    return request.param


@pytest.fixture
def scratch_share(card):
    """`scratch_share(function, *arguments)` compiles for the `card`, and gives scratch memory over the input's size."""
    if not cards.can_compile():
        missing = pytest.fail if os.environ.get("JAXOLS_REQUIRE_CUDA_COMPILER") else pytest.skip
        missing("needs ptxas, jax-cuda13-plugin and jax-cuda13-pjrt")
    return partial(cards.scratch_share, card)


def pytest_configure(config):
    config.addinivalue_line("markers", "cards: compiles for NVIDIA cards, which needs ptxas and JAX's CUDA plugin")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "scratch_share" in getattr(item, "fixturenames", ()):
            item.add_marker("cards")


@pytest.fixture(autouse=True, scope="module")
def room_for_programs():
    """Compiled programs take memory maps, and Linux stops a process at 65,530 of them."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 20_000:
        jax.clear_caches()
        gc.collect()
