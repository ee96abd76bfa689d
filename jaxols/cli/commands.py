"""A job, carried out: checked first, then fitted, then written."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import jax
import pyarrow as pa

import jaxols
from jaxols.cli import devices, jobs, models, options
from jaxols.files import Files, writing
from jaxols.inference.intervals import check_level
from jaxols.messages import printable
from jaxols.results import plots
from jaxols.results.table_fit import TableFit
from jaxols.tables.frames import DataFrame

_PICTURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")


class Outcome(NamedTuple):
    """What a job has for standard output and for standard error, and whether it succeeded."""

    text: str
    notes: Sequence[str] = ()
    passed: bool = True


def execute(job: options.Job, protected: Sequence[Path], report: Callable[[str], None]) -> Outcome:
    """Carry out a job. `protected` are further files that must not be overwritten; `report` is told of each step."""
    with jax.default_device(devices.find(job.device)):
        if isinstance(job, options.Fitting):
            return _fit(job, protected, report)
        if isinstance(job, options.Predict):
            return _predict(job, protected, report)
        assert isinstance(job, options.Check)
        report("Checking")
        return _check(job)


def _open(job: options.Job) -> Files:
    return Files(job.data, **{f.name: getattr(job, f.name) for f in dataclasses.fields(options.Reading)})


def _check(job: options.Check) -> Outcome:
    if job.data and job.formula:
        from jaxols.cli.checking import check_table

        found = check_table(job.formula, _open(job), by=job.by or None, weights=job.weights)
    elif job.data or job.formula or job.by or job.weights:
        raise ValueError('give both data and a formula, as in: jaxols check sales.csv "qty ~ price"')
    else:
        found = jaxols.theory.demonstration()
    return Outcome(str(found), passed=found.passed)


def _opened_for(job: options.Written, outputs: Mapping[str, Path], protected: Sequence[Path]) -> Files:
    """The data, once it is certain that the outputs can be written and will destroy no input."""
    check_level(job.level)
    for name, path in outputs.items():
        if name == "plot":
            writing.check_destination(path, _PICTURE_SUFFIXES)
            plots.draw_to_files_only()
        elif name == "save":
            if path == writing.STANDARD_OUTPUT:
                raise ValueError("--save needs the name of a file, such as sales.jaxols")
            writing.check_destination(path, suffixes=[""])
        elif path != writing.STANDARD_OUTPUT:
            writing.check_destination(path, writing.TABLE_SUFFIXES)
    files = _open(job)
    writing.refuse_overwriting(list(outputs.values()), [*files.paths, *protected])
    return files


def _write(table: DataFrame, path: Path, report: Callable[[str], None]) -> list[str]:
    """Write a table of pandas, and return the note that says so, if one is due."""
    report(f"Writing {printable(path)}")
    writing.write_table(pa.Table.from_pandas(table, preserve_index=False), path)
    return [] if path == writing.STANDARD_OUTPUT else [f"Wrote {len(table):,} rows to {printable(path)}"]


def _fit(job: options.Fitting, protected: Sequence[Path], report: Callable[[str], None]) -> Outcome:
    model = models.of(job)
    outputs = jobs.outputs(job)
    report("Reading")
    files = _opened_for(job, outputs, [*protected, *map(Path, models.matrix_files(job).values())])
    report(f"Reading and fitting {files.size / 1e6:,.1f} MB")
    result = model.fit(files)

    # Everything is made before anything is written, so that a late mistake leaves no files behind.
    report("Summarising")
    summary = model.summary(result)
    tables = {name: model.table(result, name) for name in outputs if name not in ("plot", "save")}
    notes = []
    with ExitStack() as drafts:
        if "plot" in outputs:
            report("Drawing")
            plots.save(model.plot(result), drafts.enter_context(writing.replacing(outputs["plot"])))
            notes.append(f"Wrote the plot to {printable(outputs['plot'])}")
        if "save" in outputs:
            report("Saving")
            result.save(outputs["save"])
            notes.append(f"Saved the fit to {printable(outputs['save'])}")
    for name, table in tables.items():
        notes += _write(table, outputs[name], report)
    if job.quiet:
        return Outcome("")
    if writing.STANDARD_OUTPUT in outputs.values():
        return Outcome("", [str(summary), *notes])
    if not tables and summary.is_abridged:
        notes.append("For every result, add -o FILE.csv, or -o - to print them.")
    return Outcome(str(summary), notes)


def _predict(job: options.Predict, protected: Sequence[Path], report: Callable[[str], None]) -> Outcome:
    report("Loading")
    fit = jaxols.load(job.model)
    if not isinstance(fit, TableFit):
        raise ValueError(f"'{printable(job.model)}' holds Fama-MacBeth premia, which make no predictions")
    output = job.output or writing.STANDARD_OUTPUT
    files = _opened_for(job, {"output": output}, [*protected, Path(job.model).expanduser()])
    report(f"Reading and predicting {files.size / 1e6:,.1f} MB")
    notes = _write(fit.predict(files, job.interval, job.level), output, report)
    return Outcome("", [] if job.quiet else notes)
