"""JAX's threads do not survive a fork, so a forked worker that computes would wait for them for ever."""

import os

_was_used = False
_is_forked = False


def check_not_forked() -> None:
    """Call this before work that needs JAX or the pool of threads. It fails in a fork of a process that did some."""
    global _was_used
    if _is_forked:
        raise RuntimeError(
            "this process was forked from one that had already used jaxols, and JAX cannot run in it. Start workers "
            'with "spawn": multiprocessing.get_context("spawn").Pool(), or pass that context to '
            "ProcessPoolExecutor as mp_context."
        )
    _was_used = True


def _note_fork() -> None:
    global _is_forked
    _is_forked = _was_used


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_note_fork)
