import csv
import datetime as dt

import pandas as pd
import pyarrow as pa
import pytest

from jaxols.files import writing


def written(tmp_path, **columns):
    writing.write_table(pa.table(columns), tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream))


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.csv.gz", "a.parquet"])
def test_numbers_keep_every_digit(tmp_path, rng, name):
    values = rng.normal(size=200) * 10.0 ** rng.integers(-300, 300, 200)
    path = tmp_path / name
    writing.write_table(pa.table({"key": ['é,\t"\n'] * 200, "value": values}), path)
    separator = "\t" if "TSV" in name else ","
    back = pd.read_parquet(path) if "parquet" in name else pd.read_csv(path, sep=separator, converters={"value": float})
    assert back["value"].tolist() == values.tolist()
    assert set(back["key"]) == {'é,\t"\n'}
    assert list(tmp_path.iterdir()) == [path]


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    keys = ["=1+1", "@a", "+a", "-1+1", " =1", "-07", "a=b"]
    rows = written(tmp_path, **{"=key": pa.array(keys).dictionary_encode(), "value": [-1.5] * 7})
    assert [row[0] for row in rows] == ["'=key", "'=1+1", "'@a", "'+a", "'-1+1", "' =1", "-07", "a=b"]
    assert {row[1] for row in rows[1:]} == {"-1.5"}


def test_times_are_as_short_as_they_can_be(tmp_path):
    rows = written(tmp_path, day=[dt.datetime(2024, 1, 2)], time=[dt.datetime(2024, 1, 2, 3)])
    assert rows[1] == ["2024-01-02", "2024-01-02 03:00:00"]


def test_a_failure_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(pa.ArrowException):
        writing.write_table(pa.table({"lists": [[1]]}), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_an_input_is_known_under_another_name(tmp_path):
    source, link = tmp_path / "in.csv", tmp_path / "link.csv"
    source.touch()
    link.hardlink_to(source)
    with pytest.raises(ValueError, match="is an input"):
        writing.refuse_overwriting([link], [source])
