"""Text files as people save them. Each must give the clean file's values, or a message that says why not."""

import datetime as dt
import gzip
import unicodedata

import pyarrow as pa
import pytest

from jaxols.files import Files

CLEAN = "shop,day,price\nCafé,2024-01-05,1234.5\nNorth,2024-02-23,-0.25\n"
VALUES = {"shop": ["Café", "North"], "day": [dt.date(2024, 1, 5), dt.date(2024, 2, 23)], "price": [1234.5, -0.25]}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, names=tuple(VALUES), keys=("shop",), numeric=(), **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        batches = Files(path, **options).batches({name: name for name in names}, keys, numeric)
        return pa.concat_tables(batches).to_pydict()

    return read


@pytest.fixture
def column(read):
    def column(cells, role=None, separator="\t", **options):
        text = f"n{separator}v\n" + "".join(f"1{separator}{cell}\n" for cell in cells)
        return read(text, ["v"], ["v"] * (role == "key"), ["v"] * (role == "numeric"), **options)["v"]

    return column


def with_days(first, second):
    return CLEAN.replace("2024-01-05", first).replace("2024-02-23", second)


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": EUROPEAN,
    "points between thousands": EUROPEAN.replace("1234", "1.234"),
    "spaces between thousands": EUROPEAN.replace("1234", "1\u202f234"),
    "commas between thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "minus sign": CLEAN.replace("-0.25", "−0.25"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.strip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Sales 2024\n\n" + CLEAN,
    "padded title": "Sales,,\r\n,,\r\n\r\n" + CLEAN.replace("\n", "\r\n"),
    "title with commas above semicolons": "Sales, by shop, in euros, 2024\n" + EUROPEAN,
    "metadata": "Report\nExported by,Jane\n\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\nNorth", "\n\n,,\n  \nNorth") + ",,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "header case and spaces": CLEAN.replace("shop,day,price", " Shop ,DAY,Price\u00a0"),
    "spaces after separators": CLEAN.replace(",", ", "),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "line break in another column": CLEAN.replace("price\n", "price,note\n").replace("5\n", '5,"a\n""b"""\n'),
    "day first": with_days("5/1/2024", "23/2/2024"),
    "month first": with_days("01/05/24", "02/23/24"),
    "dotted dates": with_days("05.01.2024", "23.02.2024"),
    "year first": with_days("2024/01/05", "2024/2/23"),
    "month names": with_days("5-Jan-2024", '"February 23, 2024"'),
    "midnight": with_days("2024-01-05 00:00:00", "2024-02-23T00:00:00Z"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_clean_values(read, form):
    assert read(FORMS[form], numeric=["price"]) == VALUES


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(read, encoding):
    with pytest.raises(ValueError, match=r"not UTF-8.*--encoding.*Files\(\.\.\., encoding="):
        read(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding) == VALUES


def test_skip_and_separator_can_be_given(read):
    assert read("a:b:c\n" + CLEAN.replace(",", ":"), skip=1, separator=":") == VALUES


def test_markers_among_numbers_are_missing(column):
    assert column(["1.5", "NA", "#N/A", "", "null", "-", "#DIV/0!", "2"]) == [1.5, *[None] * 6, 2.0]
    assert column(["1.5", "-99", "n.d."], missing=["-99", "n.d."]) == [1.5, None, None]


def test_markers_among_words(column):
    assert column(["low", "NA", "None", "#N/A", "-"]) == ["low", None, "None", None, "-"]
    assert column(["ZA", "NA"]) == ["ZA", "NA"]


def test_numbers_are_exact(column):
    cells = ["0.1", "2.2250738585072014e-308", "1.7976931348623157E+308", "0.30000000000000004", "-inf"]
    assert column(cells) == list(map(float, cells))
    assert column(["9007199254740993"]) == [9007199254740993]
    assert column(["TRUE", "false"], "numeric") == [True, False]


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "7"],
        ["7", "007", "0x10"],
        ["0", "-0"],
        ["Jan-21", "Feb-21"],
        ["1.10", "1.1"],
        ["1", "1.0"],
        ["NA", "Chad"],
        ["1e3", "1000"],
        ["#1", "'a", "=1+1"],
        ["1.2.3", "1.2.10"],
        ["12345678901234567890123", "12345678901234567890124"],
    ],
)
def test_keys_stay_as_typed(column, cells):
    assert column(cells, "key") == cells


def test_a_no_break_space_makes_no_new_key(column):
    assert column(["New\u00a0York", "New York"], "key") == ["New York"] * 2


def test_keys_become_numbers_when_nothing_is_lost(column):
    assert column(["10", "9", "NA"], "key") == [10, 9, None]
    assert column(["10", "0.5"], "key") == [10.0, 0.5]


def test_thousands_or_decimals(column, read):
    with pytest.raises(ValueError, match=r"'1,234'.*--decimal.*decimal=','.*--thousands"):
        column(["1,234", "5"])
    assert column(["1,234", "5"], decimal=",") == [1.234, 5]
    assert column(["1,234", "5"], thousands=",") == [1234, 5]
    assert column(["1,234", "0,5"]) == [1.234, 0.5]
    assert column(["1.234", "5"]) == [1.234, 5]
    with pytest.raises(ValueError, match=r"'1\.234'.*--thousands"):
        column(["1.234", "5"], separator=";")
    assert read("a;b\n1.234;0,5\n", ["a"]) == {"a": [1234]}
    with pytest.raises(ValueError, match=r"'1\.234'.*--thousands"):
        read('a,b\n1.234,"0,5"\n', ["a"])
    with pytest.raises(ValueError, match=r"mixes.*'0\.5'.*'1,5'"):
        column(["0.5", "1,5"])
    with pytest.raises(ValueError, match=r"'0\.5'"):
        column(["0.5"], decimal=",")


def test_day_or_month(column):
    cells = ["01/02/2024", "03/02/2024"]
    with pytest.raises(ValueError, match=r"'01/02/2024'.*--date-format.*date_format='day-first'"):
        column(cells)
    assert column(cells, date_format="day-first") == [dt.date(2024, 2, 1), dt.date(2024, 2, 3)]
    assert column(cells, date_format="month-first") == [dt.date(2024, 1, 2), dt.date(2024, 3, 2)]
    assert column(cells, date_format="text") == cells
    assert column(["196307"], date_format="%Y%m") == [dt.date(1963, 7, 1)]
    assert column(["1-5-20"], date_format="%d-%m-%y") == [dt.date(2020, 5, 1)]
    with pytest.raises(ValueError, match="'soon'"):
        column(["2020_01", "2020_02", "soon"], date_format="%Y_%m")
    assert column(["10001"], date_format="%Y%m") == [10001]
    with pytest.raises(ValueError, match="'2024-02-30'"):
        column(["2024-01-30", "2024-02-30", "2024-03-30"])


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("01jan2020", "2020-01-01"),
        ("05mar2020 13:04:05", "2020-03-05 13:04:05"),
        ("2020m8", "2020-08-01"),
        ("2020M08", "2020-08-01"),
        ("2020q3", "2020-07-01"),
        ("2020-Q4", "2020-10-01"),
        ("Q2 2020", "2020-04-01"),
        ("2020h2", "2020-07-01"),
        ("2020w2", "2020-01-08"),
        ("2020-W02", "2020-01-06"),
        ("2024-01", "2024-01-01"),
        ("08/2020", "2020-08-01"),
        ("Jan 2024", "2024-01-01"),
        ("2020 SEPT", "2020-09-01"),
        ("Mar-99", "1999-03-01"),
        ("5-Mar-21", "2021-03-05"),
        ("Friday, January 5, 2024", "2024-01-05"),
        ("1/23/2024 12:30 AM", "2024-01-23 00:30"),
        ("23.01.2024 1:30:00 PM", "2024-01-23 13:30"),
        ("2024/01/23 10:00:00.25 +0130", "2024-01-23 08:30:00.25"),
        ("2024-01-23 10:00:00 UTC", "2024-01-23 10:00"),
    ],
)
def test_a_spelling_of_a_date(column, cell, moment):
    want = dt.datetime.fromisoformat(moment)
    assert column([cell, "NA"]) == [want if ":" in moment else want.date(), None]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["Jan-21", "Feb-21"], "a day or a year"),
        (["21-Jan", "21-Feb"], "a day or a year"),
        (["2024-01-05", "2024-01-06", *["unknown"] * 9], "'unknown'"),
        (["2024-01-05 10:00 EST"], "EST"),
        (["2024-01-05"] * 3 + ["7"], "'7'"),
        (["2024-01-05"] * 9 + ["unknown", "pending"], "'unknown'"),
        (["5 janv. 2020", "6 févr. 2020"], "may be a date"),
        (["2020-1", "2020-2"], "may be a date"),
        (["1-5-20", "1-25-20"], "may be a date"),
    ],
)
def test_dates_never_silently_become_a_factor(column, cells, message):
    with pytest.raises(ValueError, match=message):
        column(cells)


@pytest.mark.parametrize("cells", [["0x1F", "0x20"], ["12-34-56", "20-45-77"], ["MARCH1", "DEC1"], ["9:30", "10:30"]])
def test_codes_stay_text(column, cells):
    assert column(cells) == cells


def test_offsets_are_converted_to_utc(column):
    assert column(["2024-01-02T03:04:05+02:00"]) == [dt.datetime(2024, 1, 2, 1, 4, 5)]


def test_the_last_row_decides_too(column):
    assert column(["1"] * 50_000 + ["1.5"])[-2:] == [1.0, 1.5]
    with pytest.raises(ValueError, match=r"'v' must be numbers.*'oops'.*--missing"):
        column(["1"] * 50_000 + ["oops"], "numeric")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "South,2024-03", "2 in the row 'South,2024-03'"),
        (CLEAN + "South,2024-03-01,1,5\n", "4 in the row"),
        (CLEAN + "South,2024-03-01,1,,,7\n", r"data\.csv"),
        (CLEAN + CLEAN[15:] * 15_000 + "South,2024-03-01,1,,,7\n", r"data\.csv"),
        (CLEAN + '"South,2024-03-01,1\n' + CLEAN[15:], r"data\.csv"),
        (CLEAN + CLEAN[15:] * 15_000 + '"South,2024-03-01,1\n' + CLEAN[15:], r"data\.csv"),
        (gzip.compress((CLEAN + CLEAN[15:] * 15_000).encode())[:-100], r"data\.csv"),
        (CLEAN + "Total,,1234.25\n", "row of totals"),
        ("", "is empty"),
        (b"PK\x03\x04", "workbook"),
    ],
    ids=["short", "long", "longer", "late long", "quote", "late quote", "cut gzip", "total", "empty", "workbook"],
)
def test_no_row_is_lost_or_invented(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("label", ["TOtal", " grand totaLs:"])
def test_a_row_of_totals_is_refused_in_any_case(read, label):
    with pytest.raises(ValueError, match="row of totals"):
        read(CLEAN + f"{label},,1234.25\n")


def test_headers_that_differ_only_in_case(read):
    assert read("xa,XA\n1,2\n", ["XA", "xa"]) == {"XA": [2], "xa": [1]}
    with pytest.raises(ValueError, match="'Xa' could mean any of 'xa', 'XA'"):
        read("xa,XA\n1,2\n", ["Xa"])
    with pytest.raises(ValueError, match="several columns named 'x'"):
        read("x,x\n1,2\n", ["x"])


def test_quotes_in_names_and_markers_are_plain_text(read):
    text = ',"a""b",it\'s $path\n0,1,\'); --\n'
    expected = {"column1": [0], 'a"b': [1], "it's $path": [None]}
    assert read(text, list(expected), missing="'); --") == expected


@pytest.mark.parametrize(
    "options",
    [{"decimal": ";"}, {"decimal": ",", "thousands": ","}, {"date_format": "dmy"}, {"encoding": "x"}, {"skip": -1}],
)
def test_a_wrong_option_is_named(read, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        read(CLEAN, **options)


def test_thousands_of_columns(read, rng):
    values = {f"gene{i}": rng.normal(size=3).tolist() for i in range(2000)}
    rows = [values, *zip(*values.values(), strict=True)]
    assert read("".join(",".join(map(str, row)) + "\n" for row in rows), list(values)) == values


@pytest.mark.parametrize(("first", "later"), [("\n", "\r\n"), ("\r\n", "\n")])
def test_line_ends_that_change_late(read, first, later):
    text = f"n,shop{first}" + f"1,a{first}" * 30_000 + f"2,a{later}" * 3
    assert read(text, ["n", "shop"]) == {"n": [1] * 30_000 + [2] * 3, "shop": ["a"] * 30_003}


@pytest.fixture(params=["kept", "read again"])
def in_pieces(request, monkeypatch):
    """Pieces of a few hundred rows, so that early ones are parsed as decimals before a late cell is seen."""
    monkeypatch.setattr("jaxols.files.delimited.BLOCK_SIZE", 1000)
    monkeypatch.setattr("jaxols.files.text.KEPT_BYTES", 2**28 if request.param == "kept" else 100)


@pytest.mark.parametrize(
    ("early", "late", "values"),
    [
        ("0.50", "high", ["0.50", "high"]),
        ("0.5", "1,234", [0.5, 1234]),
        ("0.5", " NA", [0.5, None]),
        ("0.5", "−2", [0.5, -2]),
        ("0,5", "1.234", [0.5, 1234]),
        ("0,5", "1,234", [0.5, 1.234]),
        ("1.234", "0,5", [1234, 0.5]),
        ("7", "0.5", [7, 0.5]),
    ],
)
def test_a_late_cell_decides_how_early_pieces_are_read(in_pieces, column, early, late, values):
    assert column([early] * 5000 + [late]) == [values[0]] * 5000 + values[1:]


def test_pieces_that_disagree_are_refused(in_pieces, column):
    with pytest.raises(ValueError, match=r"mixes.*'0\.5'.*'1,5'"):
        column(["0.5"] * 2560 + ["1,5"] * 256)
    with pytest.raises(ValueError, match="may come first"):
        column(["01/01/2024"] * 5000 + ["01/02/2024"])


def test_a_late_line_break_in_a_cell_repeats_no_row(read):
    rows = 400_000
    text = "n,note\n" + "".join(f"{i}.5,{'a' * 80}\n" for i in range(rows)) + '0.25,"a\nb"\n'
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxols.files.delimited.BLOCK_SIZE", 2**18)
        assert read(text, ["n"])["n"] == [*(i + 0.5 for i in range(rows)), 0.25]


def test_one_column_as_a_number_and_then_as_a_key(tmp_path):
    (tmp_path / "a.csv").write_text("v,w\n1.10,0\n1.1,0\n")
    files = Files(tmp_path / "a.csv")
    assert next(files.batches({"v": "v"})).to_pydict() == {"v": [1.1, 1.1]}
    assert next(files.batches({"v": "v", "key": "v"}, ["key"])).to_pydict() == {"v": [1.1, 1.1], "key": ["1.10", "1.1"]}
