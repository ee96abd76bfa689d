"""Results go to standard output; progress, notes and errors to standard error."""

import io
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from jaxols.messages import printable


def tolerate_any_text() -> None:
    """A key that the terminal's encoding lacks is spelt out, and is no error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def replace_closed_streams() -> None:
    """Python has no stream for one that was closed at the start. Messages are then dropped, and results refused."""
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")


def drop_unwritten_output() -> None:
    """Python would try again at exit to write what a stream has refused, and print a traceback."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """A request to terminate unwinds the stack as Ctrl-C does, so that drafts and temporary copies are removed."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _tell(line: str) -> None:
    with suppress(OSError):  # nobody is listening
        print(line, file=sys.stderr)


def complain(kind: str, message: str) -> None:
    """Tell of an error or a warning, on one line of standard error."""
    _tell(f"{kind}: {printable(' '.join(message.splitlines()))}")


def show(text: str, notes: Sequence[str] = ()) -> None:
    """Print a result on standard output, and its notes on standard error."""
    if text:
        print(text, flush=True)
    for note in notes:
        _tell(note)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A function that names the current step. In a terminal it shows with a clock, until the end."""
    if not sys.stderr.isatty():
        yield lambda step: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("Starting", total=None)
        yield lambda step: display.update(task, description=step)
