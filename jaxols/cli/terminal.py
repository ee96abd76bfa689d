"""Results go to standard output; progress, notes and errors to standard error."""

import io
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from jaxols.messages import printable


def tolerate_any_text() -> None:
    """A key that the terminal's encoding lacks is spelt out, and is no error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def complain(kind: str, message: str) -> None:
    print(f"{kind}: {printable(' '.join(message.splitlines()))}", file=sys.stderr)


def show(text: str, notes: Sequence[str] = ()) -> None:
    if text:
        print(text, flush=True)
    for note in notes:
        print(note, file=sys.stderr)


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
