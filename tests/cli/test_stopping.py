"""Signals and closed streams end a run without a traceback, and leave nothing behind."""

import os
import signal
import subprocess
import sys

import pyarrow.csv
import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these are POSIX's signals and shell")

FIT = ("fit", "panel.csv", "y ~ x")


@pytest.fixture
def in_the_foreground():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("in_the_foreground")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_the_writing_after_one_step(jaxols, panel, tmp_path, monkeypatch, number, status):
    written, write = [], pyarrow.csv.CSVWriter.write_table

    class Interrupted(pyarrow.csv.CSVWriter):
        def write_table(self, table):
            written.append(len(table))
            write(self, table)
            signal.raise_signal(number)

    monkeypatch.setattr("pyarrow.csv.CSVWriter", Interrupted)
    monkeypatch.setattr("jaxols.files.writing._STEP_CELLS", 20)
    assert jaxols(*FIT, "--augment", "rows.csv.gz", status=status).out == ""
    assert 0 < sum(written) < len(panel) / 4
    assert [path.name for path in tmp_path.iterdir()] == ["panel.csv"]


def run(folder, *arguments, redirect="", **streams):
    command = ["sh", "-c", f'exec "$@" {redirect}', "sh", sys.executable, "-m", "jaxols", *arguments]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.run(command, cwd=folder, text=True, check=False, **streams)


def test_closed_standard_error_leaves_the_results_alone(panel, tmp_path):
    done = run(tmp_path, *FIT, "-o", "-", redirect="2>&-")
    assert done.returncode == 0
    assert [line.split(",")[0] for line in done.stdout.splitlines()] == ['"term"', '"Intercept"', '"x"']


def test_closed_standard_output_is_one_line(panel, tmp_path):
    done = run(tmp_path, *FIT, "-o", "-", redirect=">&-")
    assert (done.returncode, done.stderr) == (
        1,
        "error: standard output is closed; write the results with -q -o FILE\n",
    )
    assert run(tmp_path, *FIT, "-q", "-o", "out.csv", redirect=">&-").returncode == 0
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 3


@pytest.mark.parametrize(("stream", "status"), [("stdout", 1), ("stderr", 0)])
def test_a_reader_that_has_gone(panel, tmp_path, stream, status):
    reader, writer = os.pipe()
    os.close(reader)
    done = run(tmp_path, *FIT, "-o", "-", **{stream: writer})
    os.close(writer)
    assert done.returncode == status
    assert not done.stderr
