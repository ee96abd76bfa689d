"""Files and Dask DataFrames give the table that the same rows give in memory."""

import os

import pandas as pd
import pytest
from helpers import close, needs

import jaxols
from jaxols.layouts import scattered
from jaxols.tables import sources
from jaxols.tables.streaming.table import Streamed

CALLS = {
    "plain": {"formula": "y ~ x + z", "by": "g"},
    "one fit": {"formula": "x ~ z", "weights": "w"},
    "robust": {"formula": "y ~ x + z", "by": "g", "weights": "w", "cov": "HC3"},
    "clustered": {"formula": "y ~ x + z", "by": "g", "cov": jaxols.Cluster("firm", "year")},
    "learnt": {"formula": "y ~ arm + scale(x) + poly(w, 2)", "by": "g"},
    "large integers": {"formula": "y + x ~ ns", "by": ["g", "arm"]},
}


def assert_same(got, want):
    assert list(got) == list(want)
    for name in want:
        if want[name].dtype.kind == "f":
            is_difference = name in ("resid", "fitted", "t_value", "r2", "adj_r2", "f_value")  # so it can be near 0
            close(got[name], want[name], 1e-10, 1e-12 * is_difference)
        else:
            labels = [[None if pd.isna(value) else value for value in table[name]] for table in (got, want)]
            assert labels[0] == labels[1]


@pytest.fixture
def folder(hard_table, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_VALUES", 1500)
    monkeypatch.setattr(scattered, "_FEWEST_ROWS", 350)  # some parts each way
    for i, rows in enumerate([slice(0, 0), slice(0, 1000), slice(1000, 1001), slice(1001, None)]):
        hard_table[rows].astype({"g": "string", "arm": "string"}).to_parquet(tmp_path / f"{i}.parquet", index=False)
    return tmp_path


@pytest.fixture(params=["parquet", "dask"])
def streamed(request, hard_table, folder):
    if request.param == "dask":
        return needs("dask.dataframe").from_pandas(hard_table, npartitions=5)
    return str(folder / "*.parquet")


@pytest.mark.parametrize("name", CALLS)
def test_equals_the_fit_in_memory(streamed, hard_table, name):
    got, want = jaxols.fit(data=streamed, **CALLS[name]), jaxols.fit(data=hard_table, **CALLS[name])
    assert isinstance(got._rows, Streamed)
    assert_same(got.tidy(), want.tidy())
    assert_same(got.glance(), want.glance())


def test_rows_predictions_and_anova(streamed, hard_table):
    got, want = (jaxols.fit("x ~ center(w) + year", data, by="g") for data in (streamed, hard_table))
    assert_same(got.augment(), want.augment())
    assert_same(got.predict(hard_table[:9], "prediction"), want.predict(hard_table[:9], "prediction"))
    assert_same(got.anova("x ~ year"), want.anova("x ~ year"))
    with pytest.raises(ValueError, match=r"diagnostics\(\) needs"):
        got.diagnostics()


def test_csv_streams_too(hard_table, folder):
    hard_table.to_csv(folder / "all.csv", index=False)
    got = jaxols.fit(data=folder / "all.csv", **CALLS["robust"])
    assert isinstance(got._rows, Streamed)
    assert_same(got.tidy(), jaxols.fit(data=hard_table, **CALLS["robust"]).tidy())


def test_a_part_that_starts_with_an_outlier_of_tiny_weight(hard_table, folder):
    hard_table.loc[1001, ["x", "w"]] = 1e9, 1e-20
    hard_table[1001:].to_parquet(folder / "3.parquet", index=False)
    call = {"formula": "w ~ x", "weights": "w"}
    assert_same(jaxols.fit(data=folder / "*.parquet", **call).tidy(), jaxols.fit(data=hard_table, **call).tidy())


def test_ordinary_data_is_read_once_and_hard_data_again(folder, monkeypatch):
    readings, batches = [], jaxols.Files.batches
    monkeypatch.setattr(jaxols.Files, "batches", lambda *arguments: readings.append(1) or batches(*arguments))
    jaxols.fit("w ~ x", folder / "*.parquet", by="g")
    assert len(readings) == 1
    jaxols.fit("w ~ x + z", folder / "*.parquet", by="g")
    assert len(readings) > 2


def test_a_file_that_changes_or_is_truncated_is_named(hard_table, folder):
    fit = jaxols.fit("w ~ x", folder / "*.parquet", by="g")
    hard_table[:10].to_parquet(folder / "1.parquet")
    with pytest.raises((OSError, ValueError), match=r"1\.parquet"):
        fit.augment()
    os.truncate(folder / "3.parquet", 5000)
    with pytest.raises((OSError, ValueError), match=r"3\.parquet"):
        jaxols.fit("w ~ x", folder / "*.parquet", by="g")


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ({"formula": "w ~ x", "cov": jaxols.HAC(2)}, "HAC"),
        ({"formula": "w ~ I(x - x.mean())"}, r"x\.mean"),
        ({"formula": "w ~ I(late - late.max())"}, r"late\.max"),
        ({"formula": "w ~ lag(x)"}, "lag"),
        ({"formula": "w ~ scale(I(center(x) ** 2))"}, "center"),
    ],
)
def test_what_needs_all_rows_is_loaded_from_files_and_refused_for_dask(hard_table, folder, call, name):
    assert_same(jaxols.fit(data=folder / "*.parquet", **call).tidy(), jaxols.fit(data=hard_table, **call).tidy())
    frame = needs("dask.dataframe").from_pandas(hard_table, npartitions=2)
    with pytest.raises(ValueError, match=name):
        jaxols.fit(data=frame, **call)
    with pytest.raises(ValueError, match="rolling needs"):
        jaxols.rolling("w ~ x", frame, window=9)


def test_a_cluster_of_two_processes_even_if_one_is_killed(hard_table, tmp_path):
    distributed, dask_frames = needs("distributed"), needs("dask.dataframe")
    marker = tmp_path / "killed"

    def die_once(part):
        if len(part) and part.index[0] > 1500 and not marker.exists():
            marker.write_text(str(os.getpid()))
            os._exit(1)
        return part

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(**options, worker_dashboard_address="127.0.0.1:0") as cluster,
        distributed.Client(cluster),
    ):
        frame = dask_frames.from_pandas(hard_table, npartitions=6)
        want = jaxols.fit(data=hard_table, **CALLS["clustered"]).tidy()
        assert_same(jaxols.fit(data=frame, **CALLS["clustered"]).tidy(), want)
        assert_same(
            jaxols.fit(data=frame.map_partitions(die_once, meta=frame._meta), **CALLS["clustered"]).tidy(), want
        )
    assert int(marker.read_text()) != os.getpid()
