"""A job file, checked against the options of its command."""

import dataclasses
import difflib
import glob
import os
import tomllib
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from jaxols.cli.options import COMMANDS, Fit, Job, Predict
from jaxols.messages import printable, quoted, some

_EXPECTED = {str: "text", Path: "a path", int: "a whole number", float: "a number", bool: "true or false"}
_ACCEPTED = {str: (str, int, float), Path: (str,), int: (int,), float: (int, float), bool: (bool,)}


def is_required(field: dataclasses.Field[Any]) -> bool:
    """Whether an option has no default."""
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


def outputs(job: Job) -> dict[str, Path]:
    """The files that a job writes, by option."""
    return {name: value for name, value in vars(job).items() if isinstance(value, Path)}


def _converted(key: str, value: Any, kind: Any) -> Any:
    kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    if get_origin(kind) is list:
        return [_converted(key, item, str) for item in (value if isinstance(value, list) else [value])]
    if type(value) not in _ACCEPTED[kind]:
        expected = "a whole number, or auto" if (key, kind) == ("lags", str) else _EXPECTED[kind]
        raise ValueError(f"{key} must be {expected}, not {quoted(value)}")
    return kind(value)


def _parsed(settings: dict[str, Any]) -> Job:
    command = settings.pop("command", "fit")
    if not isinstance(command, str) or command not in COMMANDS:
        raise ValueError(f"command must be one of {some(list(COMMANDS))}, not {quoted(command)}")
    kinds = get_type_hints(COMMANDS[command])
    given = {}
    for key, value in settings.items():
        name = key.replace("-", "_")
        if name not in kinds:
            close = difflib.get_close_matches(name, [*kinds, "command"], 1)
            hint = f"did you mean {quoted(close[0])}?" if close else f"see jaxols {command} --help"
            raise ValueError(f"{quoted(key)} is not a key of a {command} job; {hint}")
        if name in given:
            raise ValueError(f"{quoted(key)} is given twice")
        given[name] = _converted(key, value, kinds[name])
    if absent := [f.name for f in dataclasses.fields(COMMANDS[command]) if is_required(f) and f.name not in given]:
        raise ValueError(f"a {command} job needs {some(absent)}")
    return COMMANDS[command](**given)


def _beside(folder: Path, pattern: str) -> str:
    """Only the job's own text may be a glob, not the name of its folder."""
    if pattern == "-" or "://" in pattern:
        return pattern
    pattern = os.path.expanduser(pattern)
    return str(folder / pattern) if (folder / pattern).exists() else os.path.join(glob.escape(str(folder)), pattern)


def _file_or_column(folder: Path, name: str) -> str:
    """The path of a matrix if there is such a file beside the job, and else the name as it is."""
    path = folder / os.path.expanduser(name)
    return str(path) if path.suffix and os.path.isfile(path) else name


def load(path: Path, output_dir: Path | None = None) -> Job:
    """The job in a file, with its paths relative to that file, or its outputs in `output_dir`."""
    try:
        job = _parsed(tomllib.loads(path.read_text("utf-8-sig")))
    except ValueError as error:
        raise ValueError(f"in '{printable(path)}': {error}") from None
    moved: dict[str, Any] = {
        name: output_dir / output.name if output_dir else path.parent / output.expanduser()
        for name, output in outputs(job).items()
        if str(output) != "-"
    }
    if isinstance(job, Predict):
        moved["model"] = str(path.parent / os.path.expanduser(job.model))
    if isinstance(job, Fit) and len(job.responses) == 1:
        moved["responses"] = [_file_or_column(path.parent, job.responses[0])]
        moved["weights"] = job.weights and _file_or_column(path.parent, job.weights)
    return dataclasses.replace(job, data=[_beside(path.parent, pattern) for pattern in job.data], **moved)
