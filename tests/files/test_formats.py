"""Parquet, Feather, Stata, workbooks and compressed text give the table that was written, or an error if damaged."""

import datetime as dt
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import close, needs

import jaxols

XY = {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.2, 7.8, 10.0]}
ROWS = [list(XY), *zip(*XY.values(), strict=True)]
WRITERS = {
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "dta": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "old.dta": lambda frame, path: frame.to_stata(path, write_index=False, version=114),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, engine=needs("openpyxl").__name__),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "csv.zst": lambda frame, path: path.write_bytes(pa.compress(frame.to_csv(index=False).encode(), "zstd")),
}


@pytest.fixture
def frame(rng):
    days = pd.date_range("2024-01-01", periods=300)
    return pd.DataFrame({"shop": ["007", "7", "Café"] * 100, "day": days, "x": range(300), "y": rng.normal(size=300)})


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = needs("openpyxl").Workbook(write_only=True)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_format_gives_what_was_written(frame, table, tmp_path, suffix):
    WRITERS[suffix](frame, path := tmp_path / f"data.{suffix}")
    got = table(path, keys=["shop"])
    assert (got["shop"], got["x"]) == (frame["shop"].tolist(), frame["x"].tolist())
    assert pd.to_datetime(got["day"]).tolist() == frame["day"].tolist()
    close(got["y"], frame["y"], 1e-15)
    slopes = [np.polyfit(rows["x"], rows["y"], 1)[0] for _, rows in frame.groupby("shop")]
    close(jaxols.fit("y ~ x", path, by="shop").tidy()["coef"][1::2], slopes)
    assert jaxols.Files(path).paths == [path]


@pytest.mark.parametrize("lost", [1, 9, 0.5, 0.99])
@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_that_is_cut_short_is_named(frame, table, tmp_path, suffix, lost):
    WRITERS[suffix](frame, path := tmp_path / f"data.{suffix}")
    whole = path.read_bytes()
    path.write_bytes(whole[: -(lost if lost >= 1 else int(lost * len(whole)))])
    with pytest.raises(ValueError, match=rf"data\.{suffix}' is cut short"):
        table(path)


def test_a_wrong_checksum_is_an_error(table, save, tmp_path):
    text = b"x,y\n" + b"1,2\n" * 20_000 + b"3,4\n"
    pq.write_table(pa.table(XY), tmp_path / "a", compression="none", write_statistics=False, write_page_checksum=True)
    # A zstd frame with a checksum, which pyarrow does not write, around the uncompressed text x,y / 1,2 / 3,4.
    zstd = bytes.fromhex("28b52ffd0458610000782c790a312c320a332c340a593553e4")
    for name, content, value, wrong in [
        ("a.gz", gzip.compress(text, compresslevel=0), b"3,4", b"3,5"),
        ("a.zst", zstd, b"3,4", b"3,5"),
        ("a.parquet", (tmp_path / "a").read_bytes(), np.float64(6.2).tobytes(), np.float64(6200).tobytes()),
    ]:
        assert list(table(save(content, name))) == ["x", "y"]
        with pytest.raises(ValueError, match=f"{name}' is cut short, damaged"):
            table(save(content.replace(value, wrong), name))


def test_a_section_is_checked_to_the_end_of_its_file(table, save):
    text = b"x,y\n1,2\n3,4\n\nLater\nx,y\n" + b"1,2\n" * 100_000
    with pytest.raises(ValueError, match="damaged"):
        table(save(gzip.compress(text, compresslevel=0).replace(b"3,4", b"3,5")), section=1)


def test_a_workbook_with_a_wrong_checksum(workbook, table):
    path = workbook(Data=ROWS)
    content = bytearray(path.read_bytes())
    content[content.rindex(b"xl/worksheets/sheet1.xml") - 30] ^= 1  # the checksum in the archive's directory
    path.write_bytes(content)
    with pytest.raises(ValueError, match="a checksum is wrong"):
        table(path)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
@pytest.mark.parametrize("name", [None, "id"])
def test_an_index_is_not_a_term(tmp_path, suffix, name):
    frame = pd.DataFrame(XY, index=pd.Index([9, 4, 7, 1, 3], name=name))
    WRITERS[suffix](frame, path := tmp_path / f"a.{suffix}")
    close(jaxols.fit("y ~ .", path).tidy()["coef"], [0.09, 1.97])
    assert jaxols.Files(path).match("id") == name
    if name:
        close(jaxols.fit("id ~ 1", path).tidy()["coef"], [4.8])
        assert jaxols.fit("y ~ 1", path, by="id").tidy()["id"].tolist() == [1, 3, 4, 7, 9]


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_a_treatments_sign_follows_its_categories(tmp_path, suffix):
    arms = pd.Categorical(["drug", "drug", "placebo", "placebo"], ["placebo", "drug"])
    WRITERS[suffix](pd.DataFrame({"arm": arms, "y": [5, 6, 1, 2]}), path := tmp_path / f"a.{suffix}")
    close(jaxols.fit("y ~ arm", path).tidy()["coef"], [1.5, 4])


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_categories_and_periods_are_as_pandas_held_them(tmp_path, suffix):
    frame = pd.DataFrame(
        {
            "arm": pd.Categorical(["drug", "placebo", "drug"], ["placebo", "drug"]),
            "dose": pd.Categorical([10, 20, 50]),
            "month": pd.PeriodIndex(["2020-01", None, "2020-03"], freq="M"),
        }
    )
    WRITERS[suffix](frame, path := tmp_path / f"a.{suffix}")
    (got,) = jaxols.Files(path).batches({name: name for name in frame})
    assert got["arm"].chunk(0).dictionary.to_pylist() == ["placebo", "drug"]
    assert got.field("arm").metadata == {b"jaxols.order": b"listed"}
    assert pa.types.is_dictionary(got["dose"].type)
    assert got["month"].to_pylist() == [dt.datetime(2020, 1, 1), None, dt.datetime(2020, 3, 1)]


def test_sparks_timestamps_do_not_wrap_around(table, tmp_path):
    ends = {"end": [dt.datetime(9999, 12, 31), dt.datetime(2024, 1, 2, 3, 4, 5, 6)]}
    pq.write_table(pa.table(ends), tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert table(tmp_path / "a.parquet") == ends


def test_statas_labels_and_years(table, tmp_path):
    frame = pd.DataFrame({"arm": np.int8([1, 1, 2, 2, 3, 3]), "y": [1.0, 2, 5, 6, 0, 1]})
    frame["age"], frame["year"] = np.int8([20, 30, 40, 50, 60, 89]), pd.date_range("2001", periods=6, freq="YS")
    frame["month"], frame["spare"] = frame["year"], frame["arm"]
    labels = {"arm": {1: "placebo", 2: "drug", 3: "both"}, "age": {89: "89 or more"}, "spare": {1: "a", 2: "a"}}
    path = tmp_path / "a.dta"
    frame.to_stata(path, write_index=False, value_labels=labels, convert_dates={"year": "ty", "month": "tm"})
    tidy = jaxols.fit("y ~ arm", path).tidy()
    assert tidy["term"].tolist() == ["Intercept", "arm[T.drug]", "arm[T.both]"]
    close(tidy["coef"], [1.5, 4, -1])
    assert table(path, ["arm", "age", "year", "month"], numeric=["arm"]) == {
        "arm": [1, 1, 2, 2, 3, 3],
        "age": [20, 30, 40, 50, 60, 89],
        "year": [*range(2001, 2007)],
        "month": [dt.datetime(year, 1, 1) for year in range(2001, 2007)],
    }


@pytest.mark.parametrize("writer", ["write_ipc", "write_parquet"])
def test_text_that_polars_wrote(tmp_path, writer):
    pl = needs("polars")
    arms = ["drug", "drug", "placebo", "placebo"]
    frame = pl.DataFrame({"arm": pl.Series(arms, dtype=pl.Enum(["placebo", "drug"])), "shop": arms, "y": [5, 6, 1, 2]})
    getattr(frame, writer)(path := tmp_path / "a")
    close(jaxols.fit("y ~ arm", path).tidy()["coef"], [1.5, 4])
    close(jaxols.fit("y ~ 1", path, by="shop").tidy()["coef"], [5.5, 1.5])


def test_a_spark_folder(table, tmp_path):
    folders = ["year=2023/shop=007", "year=2024/shop=a%2Fb", "year=__HIVE_DEFAULT_PARTITION__/shop=7"]
    for folder in [*folders, "_temporary/0/year=2024/shop=7"]:
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table(XY), tmp_path / folder / "part-0.parquet")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / folders[0] / ".part-0.parquet.crc").touch()
    partitions = {"year": [2023] * 5 + [2024] * 5 + [None] * 5, "shop": ["007"] * 5 + ["a/b"] * 5 + ["7"] * 5}
    assert table(tmp_path, keys=["shop"]) == {"x": XY["x"] * 3, "y": XY["y"] * 3, **partitions}
    assert table(tmp_path, ["year"]) == {"year": partitions["year"]}
    close(jaxols.fit("y ~ x", tmp_path, by="YEAR").tidy()["coef"], [0.09, 1.97] * 3)
    for pattern in ("**/*.parquet", "**"):
        assert table(tmp_path / pattern) == {"x": XY["x"] * 3, "y": XY["y"] * 3}
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta table"):
        table(tmp_path)


def test_a_folder_that_pandas_partitioned(frame, tmp_path):
    frame = frame.assign(year=frame["x"] % 2 + 2023)
    frame.to_parquet(tmp_path / "out", partition_cols=["year"])
    want = np.linalg.lstsq(frame[["x", "year"]].assign(one=1.0), frame["y"])[0]
    close(jaxols.fit("y ~ x + year", tmp_path / "out").tidy()["coef"], np.roll(want, 1), 1e-7)


def test_a_category_that_became_folders_is_still_a_factor(tmp_path):
    frame = pd.DataFrame({"dose": pd.Categorical([5, 5, 20, 20, 50, 50]), "y": [1.0, 2, 5, 6, 0, 1]})
    frame.to_parquet(tmp_path / "out", partition_cols=["dose"])
    close(jaxols.fit("y ~ dose", tmp_path / "out").tidy()["coef"], [1.5, 4, -1])


def test_a_merged_cell_belongs_to_each_of_its_rows(table, tmp_path):
    book = needs("openpyxl").Workbook()
    for row in [["shop", "x"], ["a", 1], [None, 2], [None, 3], ["b", 4]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "a.xlsx")
    assert table(tmp_path / "a.xlsx")["shop"] == ["a", "a", None, "b"]


def test_a_sheet_is_read_as_people_lay_it_out(workbook, table):
    rows = [["Sales"], [], *([None, *row] for row in ROWS), [], [None, "Provisional figures"]]
    assert table(workbook(Notes=[["Read me"]], Data=rows)) == XY
    with pytest.raises(ValueError, match="row of totals"):
        table(workbook(Data=[["shop", "x"], ["a", 1], ["b", 2], ["Total", 3]]), ["x"])


def test_a_sheets_numbers_are_not_confused_with_those_typed_as_text(workbook, table):
    assert table(workbook(Data=[["x", "y"], [1, 1.234], [2, "0,5"], [3, "#N/A"]]))["y"] == [1.234, 0.5, None]
    assert table(workbook(Data=[["x", "y"], [1, 1.234], [2, "1.000"]]), decimal=",")["y"] == [1.234, 1000]
    with pytest.raises(ValueError, match=r"'3\.770'.*decimals or thousands"):
        table(workbook(Data=[["x", "y"], ["3.770", "0,5"], [551, "1,5"]]))


def test_one_of_several_sheets_must_be_chosen(workbook, table):
    path = workbook(Old=[["x", "y"], [0, 0]], New=ROWS)
    with pytest.raises(ValueError, match=r"sheets 'Old', 'New'.*--sheet Old"):
        table(path)
    assert table(path, sheet="New") == XY
    with pytest.raises(ValueError, match="no sheet 'Newer'; it has 'Old', 'New'"):
        table(path, sheet="Newer")


@pytest.mark.parametrize(
    ("suffix", "options"), [("csv.gz", {"sheet": "a"}), ("parquet", {"missing": "-99"}), ("xlsx", {"separator": ";"})]
)
def test_an_option_that_cannot_apply_is_refused(frame, tmp_path, suffix, options):
    WRITERS[suffix](frame, path := tmp_path / f"data.{suffix}")
    with pytest.raises(ValueError, match=f"{next(iter(options))} does not apply"):
        jaxols.Files(path, **options)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_periods_are_periods_in_keys_and_arithmetic(tmp_path, suffix):
    months = pd.period_range("2020-01", periods=6, freq="M")
    frame = pd.DataFrame({"m": months, "q": months.asfreq("Q"), "y": 2.0 * np.arange(6)})
    WRITERS[suffix](frame, path := tmp_path / f"a.{suffix}")
    fit = jaxols.fit("y ~ I(m - start)", path, by="q", context={"start": months[0]})
    close(fit.coef[:, 1], [2, 2])
    assert fit.keys.q.astype(str).tolist() == ["2020Q1", "2020Q2"]
