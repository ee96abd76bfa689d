"""The commands, and the one line that a mistake ends in."""

import atexit
import dataclasses
import errno
import gc
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import jaxols
from jaxols.cli import jobs, options, terminal
from jaxols.runtime.exhaustion import DeviceMemoryError

_HELP = """Least squares for every group of a table, with standard errors and p-values.

For a first result, name a file, a formula of its columns, and a column to group by:

jaxols fit sales.csv "qty ~ price" --by shop -o coefficients.csv

Without --by there is one fit. jaxols COMMAND --help lists a command's options.
"""

# Newer versions of typer carry their own copy of click, and export no name for its exceptions' base.
_UsageError: Any = next(kind for kind in typer.BadParameter.__mro__ if kind.__name__ == "ClickException")

app = typer.Typer(
    help=_HELP,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jaxols {jaxols.__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Holds the options that belong to no command."""


def _execute(job: options.Job, protected: Sequence[Path] = ()) -> None:
    with terminal.progress() as report:
        from jaxols.cli import commands

        outcome = commands.execute(job, protected, report)
    terminal.show(outcome.text, outcome.notes)
    if not outcome.passed:
        raise typer.Exit(1)


def _command(kind: type[options.Job]) -> Callable[..., None]:
    """A function that has the fields of `kind` as its parameters, for typer to read."""

    def command(**given: Any) -> None:
        _execute(kind(**{name: value for name, value in given.items() if value is not None}))

    def parameter(field: dataclasses.Field[Any]) -> inspect.Parameter:
        default = field.default
        if default is dataclasses.MISSING:
            default = inspect.Parameter.empty if jobs.is_required(field) else None
        return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=field.type)

    reading = {field.name for field in dataclasses.fields(options.Reading)}
    fields = sorted(dataclasses.fields(kind), key=lambda field: field.name in reading)
    command.__signature__ = inspect.Signature([parameter(field) for field in fields])  # type: ignore[attr-defined]
    command.__annotations__ = {field.name: field.type for field in fields}
    command.__doc__ = kind.__doc__
    return command


for _name, _kind in options.COMMANDS.items():
    app.command(_name)(_command(_kind))


@app.command()
def run(
    job: Annotated[Path, typer.Argument(metavar="JOB.toml", help="The job file.", show_default=False)],
    output_dir: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the job's files here instead.", show_default=False)
    ] = None,
) -> None:
    """Run a job saved in a TOML file.

    Its keys are command (fit by default), data, formula and that command's flags.
    Paths are relative to the job file.
    """
    loaded = jobs.load(job, output_dir)
    for path in jobs.outputs(loaded).values():
        path.parent.mkdir(parents=True, exist_ok=True)
    _execute(loaded, [job])


@app.command()
def info(
    check: Annotated[
        bool,
        typer.Option(
            "--check", help="Run each layout and covariance on the device, and compare with NumPy. It takes a minute."
        ),
    ] = False,
    device: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The device to check: cpu, gpu, tpu or gpu:1.", show_default=False),
    ] = None,
) -> None:
    """Show the devices, their precision, and versions.

    With --check, the exit status is 1 if the device disagrees with NumPy.
    """
    import jax

    from jaxols.cli import devices

    if device is not None and not check:
        raise ValueError("--device chooses the device for --check; add that")
    chosen = devices.find(device)
    terminal.show(devices.describe())
    if check:
        with jax.default_device(chosen):
            report = jaxols.check_device()
        terminal.show(f"\n{report}")
        if not report.passed:
            raise typer.Exit(1)


def _fail(message: str, status: int) -> NoReturn:
    terminal.complain("error", message)
    sys.exit(status)


def _collect_garbage_rarely() -> None:
    """Searching JAX's and pandas's objects, while they load and at exit, would take a tenth of a short run."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command in `arguments`, or else the process's own, and exit with its status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    terminal.replace_closed_streams()
    terminal.tolerate_any_text()
    _collect_garbage_rarely()
    try:
        with warnings.catch_warnings(), terminal.stopping_cleanly():
            warnings.showwarning = lambda message, *_, **__: terminal.complain("warning", str(message))
            sys.exit(typer.main.get_command(app).main(arguments, "jaxols", standalone_mode=False) or 0)
    except _UsageError as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "jaxols")
        _fail(f"{error.format_message()} See {command} --help.", 2)
    except typer.Abort:
        sys.exit(130)
    except OSError as error:
        if error.errno == errno.EBADF:
            _fail("standard output is closed; write the results with -q -o FILE", 1)
        _fail(f"{error.strerror}: '{os.fsdecode(error.filename)}'" if error.filename else str(error), 1)
    except DeviceMemoryError:
        _fail("the device ran out of memory; use fewer terms, or --device cpu", 1)
    except MemoryError:
        _fail("out of memory; use fewer terms, responses or rows", 1)
    except (ValueError, TypeError, ImportError) as error:
        _fail(str(error), 1)
    finally:
        terminal.drop_unwritten_output()
