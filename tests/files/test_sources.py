"""Globs, standard input and Parquet, and what `batches` promises."""

import io
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxols.files import Files

COLUMNS = {"key": "k", "x": "x"}


@pytest.fixture(params=["csv", "parquet"])
def save(request, tmp_path):
    def save(stem, **columns):
        path = tmp_path / f"{stem}.{request.param}"
        if request.param == "csv":
            rows = [columns, *zip(*columns.values(), strict=True)]
            path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        else:
            pq.write_table(pa.table(columns), path, row_group_size=700)
        return path

    return save


def whole(source):
    return pa.concat_tables(Files(source).batches(COLUMNS, ["key"])).to_pydict()


def test_a_glob_is_one_table_with_one_schema(save, tmp_path):
    second = save("b", X=[2.5], k=["b"])
    first = save("a", k=["a"], x=[1], other=[0])
    assert whole(tmp_path / "*") == {"key": ["a", "b"], "x": [1.0, 2.5]}
    assert whole([second, first, second])["key"] == ["b", "a"]
    files = Files(tmp_path / "*")
    assert files.names == ["k", "x", "other"]
    assert (files.match(" OTHER"), files.match("y")) == ("other", None)
    assert files.size == first.stat().st_size + second.stat().st_size
    with pytest.raises(ValueError, match=r"b\.\w+' has no column 'other'"):
        next(files.batches({"other": "other"}))


def test_batches_are_bounded_and_in_order(save):
    files = Files(save("a[1]", k=range(10_000), x=range(10_000)))
    for _ in range(2):
        batches = list(files.batches({"x": "x", "again": "x"}, rows=3000))
        assert max(map(len, batches)) <= 3000
        assert pa.concat_tables(batches)["again"].to_pylist() == list(range(10_000))


def test_no_rows_give_one_empty_batch(save):
    (batch,) = Files(save("a", k=[], x=[])).batches(COLUMNS)
    assert batch.to_pydict() == {"key": [], "x": []}


def test_a_file_that_changes_is_named(save):
    files = Files(save("a", k=range(5000), x=range(5000)))
    reading = files.batches(COLUMNS, rows=500)
    next(reading)
    save("a", k=[1], x=[1])
    for batches in (reading, files.batches(COLUMNS)):
        with pytest.raises(OSError, match=r"a\.\w+' changed"):
            list(batches)


def test_standard_input_can_be_read_twice(save, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(save("a", k=["a"], x=[1]).read_bytes())))
    files = Files("-")
    assert [next(files.batches(COLUMNS)).to_pydict() for _ in range(2)] == [{"key": ["a"], "x": [1]}] * 2
    (copy,) = files.paths
    del files
    assert not copy.exists()


def test_parquet_that_cannot_be_used(tmp_path):
    pq.write_table(pa.table({"k": ["007"], "x": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"k": [7], "x": [1]}), tmp_path / "b.parquet")
    with pytest.raises(TypeError, match=r"string in .*a\.parquet' but int64 in .*b\.parquet"):
        whole(tmp_path / "*")
    (tmp_path / "b.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"b\.parquet' is cut short"):
        whole(tmp_path / "*")


def test_sources_that_are_not_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="no file matches"):
        Files(tmp_path / "*.csv")
    with pytest.raises(IsADirectoryError, match="is a folder"):
        Files(tmp_path)
    with pytest.raises(ValueError, match="is an address"):
        Files(tmp_path.as_uri())
