"""JAXOLS_PRETEND for a part of a test: the CPU takes the branches of a GPU or a TPU."""

from contextlib import contextmanager

import jax

from jaxols.runtime import switches

_PLATFORMS = (None, "gpu", "tpu")
_AT_START = _PLATFORMS.index(switches.PRETENDED)


def _choose(platform):
    switches.PRETENDED = platform
    # This option does nothing here, but JAX keys its traces by it in every thread, so each platform keeps its own.
    jax.config.update("jax_xla_profile_version", (_PLATFORMS.index(platform) - _AT_START) % len(_PLATFORMS))


@contextmanager
def pretending(platform):
    """Within this, the CPU counts as a "gpu" or a "tpu", or with "cpu" as itself, whatever JAXOLS_PRETEND says."""
    before = switches.PRETENDED
    _choose(None if platform == "cpu" else platform)
    try:
        yield
    finally:
        _choose(before)
