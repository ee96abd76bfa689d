"""A job, carried out: checked first, then fitted, then written."""

import dataclasses
from collections.abc import Callable, Sequence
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

_PICTURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")


class Outcome(NamedTuple):
    text: str
    notes: Sequence[str] = ()
    passed: bool = True


def execute(job: options.Job, protected: Sequence[Path], report: Callable[[str], None]) -> Outcome:
    """`protected` are files besides the data that must not be overwritten; `report` is told of each step."""
    with jax.default_device(devices.find(job.device)):
        if isinstance(job, options.Written):
            return _fit(job, protected, report)
        assert isinstance(job, options.Check)
        report("Checking")
        return _check(job)


def _open(job: options.Job) -> Files:
    return Files(job.data, **{f.name: getattr(job, f.name) for f in dataclasses.fields(options.Reading)})


def _check(job: options.Check) -> Outcome:
    if job.data and job.formula:
        from jaxols.api.checking import check_table

        found = check_table(job.formula, _open(job), by=job.by or None, weights=job.weights)
    elif job.data or job.formula or job.by or job.weights:
        raise ValueError('give both data and a formula, as in: jaxols check sales.csv "qty ~ price"')
    else:
        found = jaxols.theory.demonstration()
    return Outcome(str(found), passed=found.passed)


def _fit(job: options.Written, protected: Sequence[Path], report: Callable[[str], None]) -> Outcome:
    model, outputs = models.of(job), jobs.outputs(job)
    check_level(job.level)
    for name, path in outputs.items():
        if name == "plot":
            writing.check_destination(path, _PICTURE_SUFFIXES)
            plots.draw_to_files_only()
        elif path != writing.STANDARD_OUTPUT:
            writing.check_destination(path, writing.TABLE_SUFFIXES)
    report("Reading")
    files = _open(job)
    writing.refuse_overwriting(list(outputs.values()), [*files.paths, *protected])
    report(f"Reading and fitting {files.size / 1e6:,.1f} MB")
    result = model.fit(files)

    # Everything is made before anything is written, so that a late mistake leaves no files behind.
    report("Summarising")
    summary = result.summary()
    tables = {name: model.table(result, name) for name in outputs if name != "plot"}
    notes = []
    if "plot" in outputs:
        report("Drawing")
        with writing.replacing(outputs["plot"]) as draft:
            plots.save(model.plot(result), draft)
        notes.append(f"Wrote the plot to {printable(outputs['plot'])}")
    for name, table in tables.items():
        report(f"Writing {printable(outputs[name])}")
        writing.write_table(pa.Table.from_pandas(table, preserve_index=False), outputs[name])
        if outputs[name] != writing.STANDARD_OUTPUT:
            notes.append(f"Wrote {len(table):,} rows to {printable(outputs[name])}")
    if job.quiet:
        return Outcome("")
    if writing.STANDARD_OUTPUT in outputs.values():
        return Outcome("", [str(summary), *notes])
    if not tables and summary.is_abridged:
        notes.append("For every result, add -o FILE.csv, or -o - to print them.")
    return Outcome(str(summary), notes)
