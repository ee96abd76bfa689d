import tomllib

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, close, needs

JOB = 'data = "../panel.csv"\nformula = "y ~ x"\n'


@pytest.mark.parametrize("job", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.stem)
def test_each_job_in_configs_runs(jaxols, tmp_path, job):
    settings = tomllib.loads(job.read_text())
    if "plot" in settings:
        needs("matplotlib")
    assert " ok" in jaxols("run", job, "--output-dir", "out").out
    named = {settings[key].split("/")[-1] for key in ("output", "glance", "augment", "plot") if key in settings}
    assert {path.name for path in (tmp_path / "out").iterdir() if path.stat().st_size} == named


def test_paths_are_relative_to_the_job(jaxols, panel, tmp_path):
    folder = tmp_path / "jobs [1]"
    folder.mkdir()
    (folder / "a.toml").write_text(JOB.replace("panel", "pan*") + 'by = "g"\noutput = "results/a.csv"\n')
    jaxols("run", folder / "a.toml")
    slopes = [np.polyfit(rows["x"], rows["y"], 1)[0] for _, rows in panel.groupby("g")]
    close(pd.read_csv(folder / "results" / "a.csv").query("term == 'x'")["coef"], slopes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "weight = 'w'", "'weight' is not a key of a fit job; did you mean 'weights'?"),
        (JOB + "window = 5", "'window' is not a key of a fit job"),
        (JOB + "lags = true", "lags must be a whole number"),
        (JOB + "by = [['g']]", "by must be text"),
        (JOB + "command = 'run'", "command must be one of"),
        (JOB + "plot-term = 'x'\nplot_term = 'x'", "twice"),
        (JOB + "command = 'fama-macbeth'", "needs 'time'"),
        (JOB + "by = g", "line 3"),
    ],
)
def test_a_wrong_job_is_refused(jaxols, tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    (line,) = jaxols("run", "a.toml", status=1).err.splitlines()
    assert line.startswith("error: in 'a.toml'")
    assert message in line
