"""What people do with a fit that they have kept."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import close

import jaxols


@pytest.fixture
def data(rng):
    x = rng.normal(size=40)
    years = pd.PeriodIndex(["2019", "2020"] * 20, freq="Y")
    return pd.DataFrame({"x": x, "y": x + rng.normal(size=40), "flag": np.arange(40) < 20, "year": years})


def test_a_loaded_fit_pickles(data, tmp_path):
    jaxols.fit("y ~ np.tanh(x)", data).save(tmp_path / "fit.jaxols")
    again = pickle.loads(pickle.dumps(jaxols.load(tmp_path / "fit.jaxols")))
    z = np.tanh(data.x)
    close(again.predict(data).fitted, np.polyval(np.polyfit(z, data.y, 1), z))


@pytest.mark.parametrize("key", ["flag", "year"])
def test_keys_that_a_text_file_spells_another_way(data, tmp_path, key):
    data.to_csv(tmp_path / "new.csv", index=False)
    want = data.groupby(key).y.transform("mean")
    close(jaxols.fit("y ~ 1", data, by=key).predict(tmp_path / "new.csv").fitted, want)
    close(jaxols.fit(f"y ~ C({key})", data).predict(tmp_path / "new.csv").fitted, want)


def test_saving_does_not_replace_a_table(data, tmp_path):
    data.to_csv(path := tmp_path / "data.csv", index=False)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="is not a table"):
        jaxols.fit("y ~ x", path).save(path)
    assert path.read_bytes() == before


def test_a_level_needs_an_interval(data):
    with pytest.raises(ValueError, match="level is that of an interval"):
        jaxols.fit("y ~ x", data).predict(data, level=0.5)
