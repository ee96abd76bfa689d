"""A progress bar for work that turns out to be long, in a terminal or a notebook. Elsewhere nothing is shown."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_PATIENCE = 2.0  # seconds before a bar appears
_INTERVAL = 0.2  # seconds between two drawings

Draw = Callable[[float], None]


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


@contextmanager
def _notebook_bar(label: str) -> Iterator[Draw]:
    from IPython.display import display

    handle = display({"text/plain": ""}, raw=True, display_id=True)

    def draw(share: float) -> None:
        bar = f'{html.escape(label)} <progress value="{share:.3f}"></progress> {share:.0%}'
        handle.update({"text/html": bar, "text/plain": f"{label} {share:.0%}"}, raw=True)

    try:
        yield draw
    finally:
        handle.update({"text/plain": ""}, raw=True)


@contextmanager
def _terminal_bar(label: str) -> Iterator[Draw]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False) as bars:
        task = bars.add_task(escape(label), total=1)
        yield lambda share: bars.update(task, completed=share, refresh=True)


@contextmanager
def progress_bar(label: str, wanted: bool = True) -> Iterator[Callable[[float], None]]:
    """A function to call with the share of the work that has been done since its last call."""
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    if not (wanted and (is_terminal or _in_notebook())):
        yield lambda share: None
        return
    done = 0.0
    due = time.monotonic() + _PATIENCE
    draw: Draw | None = None
    with ExitStack() as stack:

        def advance(share: float) -> None:
            nonlocal done, due, draw
            done = min(1.0, done + share)
            if time.monotonic() < due or (draw is None and done > 0.999):
                return
            draw = draw or stack.enter_context((_notebook_bar if _in_notebook() else _terminal_bar)(label))
            draw(done)
            due = time.monotonic() + _INTERVAL

        yield advance
