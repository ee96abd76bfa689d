"""Public data sets put more than a header and rows in a file. Only the observations may be fitted."""

import csv
import datetime as dt
import io
import pickle
from random import Random

import numpy as np
import pandas as pd
import pytest
from helpers import close

import jaxols

XY = {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.2, 7.8, 10.0]}


def rows(pattern):
    return "".join(pattern.format(x=x, y=y) + "\n" for x, y in zip(*XY.values(), strict=True))


CLEAN = "x,y\n" + rows("{x},{y}")
DATED = "day,x,y\n" + rows("2024-01-0{x},{x},{y}")
NAMED = "shop,x,y\n" + rows("s{x},{x},{y}")
SECTIONS = "Returns\n\n,x,y\n" + rows("20200{x},{x},{y}") + "\n Annual\n,x,y\n2020,15,31\n\nCopyright nobody\n"

FORMS = {
    "aligned": "   x      y\n" + rows("{x:4}{y:7}"),
    "aligned, with prose": "Two series\n\n  x    y\n" + rows("{x:3}{y:5} ") + "\nMade in 2020 by nobody\n",
    "single spaces": "x y\n" + rows("{x} {y}"),
    "spaces and decimal commas": "x y\n" + rows("{x} {y}").replace(".", ","),
    "spaces and quotes": "shop x y\n" + rows('"Smith, J. {x}" {x} {y}'),
    "row names": '"x" "y"\n' + rows('"{x}" {x} {y}'),
    "row names and tabs": '"x"\t"y"\n' + rows('"{x}"\t{x}\t{y}'),
    "row names and commas": '"x","y"\n' + rows('"{x}",{x},{y}'),
    "row names without quotes": "x\ty\n" + rows("gene{x}\t{x}\t{y}"),
    "comments": "# Made up\n# by me, for a test, today\n#\n" + CLEAN,
    "comments as wide as the table": "# by me, for a test, today\n#\n" + NAMED,
    "a long licence": "# Use it, or not\n" * 500 + CLEAN,
    "comments among the rows": CLEAN.replace("\n3", "\n# moved, in 2020\n#9,9\n3") + "# end\n",
    "header in a comment": "# Made up\n# x y\n" + rows("{x} {y}"),
    "header that starts with #": "#id,x,y\n" + rows("#{x},{x},{y}"),
    "title with a year": "Sales, 2024\n" + CLEAN,
    "notes with dates above": "Exported,2024-01-05\nVersion,3\n\n" + NAMED,
    "footer": CLEAN + "\nCopyright nobody\n",
    "footer with no gap": CLEAN + "Provisional figures\n",
    "padded footer with no gap": DATED + "Provisional figures,,\n",
    "source line": NAMED + "Source: nobody, 2024\n",
    "padded footers": NAMED + ",,\n,,\nData from a database,,\nLast Updated: 01/05/2024,,\n",
    "footers with commas": NAMED + "\nFigures are, as ever, provisional\nSee the notes, page, 3, or ask\n",
    "a database's count": NAMED + "(5 rows)\n",
    "code fence": "```csv\n" + NAMED + "```\n",
    "codes": "sasdate,x,y\nTransform:,5,5\n" + rows("{x}/13/2020,{x},{y}"),
    "two rows of codes": "sasdate,x,y\nfactors,0,1\ntransform,5,5\n" + rows("{x}/1/2020,{x},{y}"),
    "tickers": "Price,y,x\nTicker,7203.T,7203.T\nDate,,\n" + rows("2024-01-0{x},{y},{x}"),
    "units": NAMED.replace("y\n", "y\n,m2,kg\n", 1),
    "codes above words": NAMED.replace("y\n", "y\nTransform:,5,5\n", 1),
    "a survey's questions": DATED.replace("y\n2", "y\nStart date,How many of 5?,Rate it from 1 to 10\n2"),
    "names in NumPy's comment": "# x,y\n" + rows("{x},{y}"),
    "empty rows": NAMED.replace("\ns3", "\n\n,,\ns3") + "\n\n",
    "no units": NAMED.replace("y\n", "y\n,-,-\n", 1),
    "joined files": CLEAN.replace("\n3", "\nx,y\n3"),
    "double line ends": NAMED.replace("\n", "\r\r\n"),
    "old Mac line ends": NAMED.replace("\n", "\r"),
    "separators after the rows only": "x,y\n" + rows("{x},{y},"),
    "percentages": "x,y\n" + rows("{x},{y}%"),
    "inches": "size,x,y\n" + rows('{x}" nail,{x},{y}'),
    "quotes after spaces": "shop, x, y\n" + rows('"a, b" , "{x}", "{y}"'),
}


@pytest.fixture(params=[2**22, 1], ids=["one block", "a block a row"])
def blocks(request, monkeypatch):
    monkeypatch.setattr("jaxols.files.delimited.BLOCK_SIZE", request.param)


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_only_its_observations(blocks, save, table, form):
    assert table(save(FORMS[form]), ["x", "y"]) == XY


@pytest.mark.parametrize("form", ["row names", "separators after the rows only", "codes"])
def test_a_form_is_fitted(save, form):
    formula = "y ~ x" if form == "codes" else "y ~ ."
    close(jaxols.fit(formula, save(FORMS[form])).tidy()["coef"], [0.09, 1.97])


def test_row_names_can_be_asked_for(save):
    close(jaxols.fit("y ~ column1", save(FORMS["row names"])).tidy()["coef"], [0.09, 1.97])


def test_a_separator_outside_ascii(save, table):
    assert table(save(CLEAN.replace(",", "¦")), separator="¦") == XY


@pytest.mark.parametrize("mark", [": ", ": c", "***", "*****", "..", ".a", "(D)", "…"])
def test_agencies_marks_are_missing_even_if_they_are_most_cells(save, table, mark):
    text = "x\ty\n" + rows("{x} \t{y} ") + f"{mark}\t{mark}\n" * 6
    assert table(save(text)) == {name: values + [None] * 6 for name, values in XY.items()}


def test_the_missing_value_that_a_file_declares(save, table):
    text = "# Missing months are shown by -99.99 or -999.\nx,y\n1,  -99.99\n2,-999.00\n3,-99\n"
    assert table(save(text))["y"] == [None, None, -99]
    assert table(save(text + "\nLater\nx,y\n1,-99.99\n"), section=2)["y"] == [None]
    assert table(save(text.replace("Missing", "Cold")))["y"] == [-99.99, -999, -99]


@pytest.mark.parametrize(
    ("text", "shops"),
    [
        (NAMED.replace("y\n", "y\ns0,NA,NA\n", 1), ["s0", "s1", "s2", "s3", "s4", "s5"]),
        (NAMED.replace("\ns3", "\n\ns0,,\ns3") + "s6,,\n", ["s1", "s2", "s0", "s3", "s4", "s5", "s6"]),
        ("shop,x,y\n" + "Total,1,2\nMen,2,3\n" * 2, ["Total", "Men"] * 2),
        ("shop,x,y\n1,1,2\n2,2,3\n3,2,3\nX,2,4\nMT,3,1\n", ["1", "2", "3", "X", "MT"]),
        ("shop,x,y\nPoor,1,2\nAverage,2,3\nNotes,3,5\n", ["Poor", "Average", "Notes"]),
        ("shop,ok\na,TRUE\n\nb,FALSE\n\nc,TRUE\n", ["a", "b", "c"]),
        ("shop,sex,y\na,m,1\nb,f,2\n\nc,m,\n", ["a", "b", "c"]),
        ("x,shop\n1,a\n2,b\n,\n,c\n3,d\n", ["a", "b", "c", "d"]),
        (NAMED + ",6,12\n", ["s1", "s2", "s3", "s4", "s5", None]),
        ('shop,x,y\n"a\n\n# b\nTotal",1,2\nc,2,3\n', ["a\n\n# b\nTotal", "c"]),
    ],
)
def test_odd_observations_are_kept(blocks, save, table, text, shops):
    assert table(save(text))["shop"] == shops


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DATED + "Average,3,6\n", "row of totals.*'Average,3,6'"),
        (DATED.replace("\n2024-01-03", "\nSubtotal,3,6\n2024-01-03") + "Subtotal,12,24\n", "row of totals"),
        (NAMED + "Mean,3,6\n", "row of totals"),
        (NAMED + "Mean,3,6\nSD,1.6,3.1\n,,\n,,\n,,\n", "row of totals.*Mean"),
        (NAMED + "Total (all shops),15,30\n", "row of totals"),
        (NAMED + "s5 Total,5,10\n", "row of totals"),
        (NAMED + ",15,30\n", "row of totals"),
        (NAMED + "All,15,30\n", "row of totals"),
        (DATED + "\n,,30\n", "row of totals"),
        (DATED + "SD,1.6,3.1\n", "starts with a word"),
        (DATED.replace("\n2024-01-02", "\nQ1 average,3,6\n2024-01-02"), "row of totals"),
        (DATED.replace("\n2024-01-02", "\nSo far,3,6\n2024-01-02"), "starts with a word"),
        (DATED + "Later,,\n" + DATED, "several tables"),
        (NAMED + "Later,,\n" + NAMED, "several tables"),
        (NAMED + "\ns6,6 kg,7 kg\n", "must be numbers.*'7 kg'"),
        (NAMED + "\ns6,n.d.,n.d.\ns7,1,2\n", r"must be numbers.*'n\.d\.'"),
        ("id,shop,x,y\n" + rows("{x},s{x},{x},{y}") + "6,Total,15,30\n", "row of totals"),
        (DATED + "Std. dev.,1.6,3.1\n", r"'Std\. dev\.,1\.6,3\.1'.*starts with a word"),
        (DATED.replace("y\n2", "y\nWeight,1,1\n2"), "'Weight,1,1'.*starts with a word"),
        (NAMED.replace("\ns3", "\n\nThe south\ns3"), "1 in the row 'The south'"),
        (NAMED + "s", "1 in the row 's'"),
        (NAMED + "\ns6,6", "2 in the row 's6,6'"),
        (NAMED.replace("2.1", "about 2"), "must be numbers.*'about 2'"),
        (NAMED.replace("2.1", "oops"), "must be numbers.*'oops'"),
        ("x,y\n" + rows("{x},{y}").replace(".", ","), "3 in the row '1,2,1'"),
        (CLEAN.replace("2.1", "2.1%"), "mixes percentages"),
        (SECTIONS, r"several tables \(1: 'Returns'; 2: 'Annual'\).*--section 1"),
        (CLEAN + "\na,b,c,d,e\n" + "1,2,3,4,5\n" * 9, r"several tables \(1: 'x,y'; 2: 'a,b,c,d,e'\)"),
        (NAMED + ",,\nLater,,\n" + NAMED, "several tables.*2: 'Later'"),
        (rows("{x},{y}"), "no header.*--no-header"),
        (rows("s{x},{x},{y}"), "no header"),
        (rows("2024-01-0{x},{x},{x}"), "no header"),
        ("Price,y,y,x,x\nTicker,A,B,A,B\nDate,,,,\n" + rows("2024-01-0{x},{y},1,{x},1"), "several rows.*'x A', 'x B'"),
    ],
)
def test_what_is_not_an_observation_is_never_fitted(blocks, save, table, text, message):
    with pytest.raises(ValueError, match=message):
        table(save(text), ["x", "y"], numeric=["y"])


@pytest.mark.parametrize("late", [0, 200], ids=["early", "late"])
@pytest.mark.parametrize(
    "notes",
    [['"a', "b", "c"], ['"a', '"b', "c"], ['"', '"', "c"], ['"5 inch', "b", '12"'], ["a", "b", '"c']],
    ids=["open", "two open", "ditto marks", "closed by inches", "cut"],
)
def test_a_stray_quote_swallows_no_rows(blocks, save, table, notes, late):
    text = "x,y,note\n" + "1,2,a\n" * late + "".join(f"1,2,{note}\n" for note in notes)
    with pytest.raises(ValueError, match=r"data\.csv' has a quote that is left open, in the row '1,2,"):
        table(save(text), ["x", "y"])


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_no_rule_about_notes_loses_a_row_of_a_sparse_table(save, table, monkeypatch, separator, quoting):
    random = Random(separator + str(quoting))
    words = ["New York", "ZA", "Smith, J", 'o"k', "two\nlines", "12 Main St", "a;b"]
    kinds = [words, [True, False], range(-5, 50), [0.5, -1.25], [dt.date(2024, 1, day) for day in (2, 30)]]
    for _ in range(25):
        columns = [random.choice(kinds) for _ in range(random.randint(1, 5))]
        columns.insert(random.randint(0, len(columns)), random.choice(kinds[1:]))
        cells = [[random.choice([None, random.choice(kind)]) for kind in columns] for _ in range(30)]
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, quoting=quoting)
        writer.writerows([[f"v{i}" for i in range(len(columns))], *cells])
        monkeypatch.setattr("jaxols.files.delimited.BLOCK_SIZE", random.choice([50, 2**22]))
        used = [i for i, kind in enumerate(columns) if kind is not words]
        got = zip(*table(save(text.getvalue()), [f"v{i}" for i in used]).values(), strict=True)
        want = (tuple(row[i] for i in used) for row in cells)
        assert [row for row in got if set(row) != {None}] == [row for row in want if set(row) != {None}]


def test_each_section_can_be_chosen(blocks, save, table):
    path = save(SECTIONS)
    assert table(path, ["x", "y"], section=1) == XY
    assert table(path, ["column1", "x", "y"], section=2) == {"column1": [2020], "x": [15], "y": [31]}
    with pytest.raises(ValueError, match=r"section is 3, but .* holds 2 tables"):
        table(path, section=3)


def test_without_a_header(save, table):
    assert table(save("\ufeffA title\n" + rows("{x},{y}")), no_header=True) == {"column1": XY["x"], "column2": XY["y"]}
    assert table(save("1,2,,,\n3,4,5,6,7\n"), no_header=True)["column2"] == [2, 4]


@pytest.mark.parametrize("header", ["shop,2023,2024", "shop,x,2024", ",0,1", "shop,2024-01-31,2024-02-29"])
def test_years_and_dates_can_be_names(save, table, header):
    assert list(table(save(header + "\n" + rows("s{x},{x},{y}"))).values())[-2:] == list(XY.values())


def test_a_header_of_several_rows_names_its_columns(save, table):
    text = "Price,Close,Close\nTicker,A,B\nDate,,\n2024-01-02,1.5,2.5\n"
    assert table(save(text)) == {"Date": [dt.date(2024, 1, 2)], "Close A": [1.5], "Close B": [2.5]}


def test_small_files_keep_their_own_layouts_and_names(save, table):
    texts = [NAMED, NAMED.strip(), NAMED + "\nA note\n", FORMS["units"], "y;x\n" + rows("{y};{x}"), NAMED]
    paths = [save(text, f"{number}.csv") for number, text in enumerate(texts)]
    assert table(paths, ["x", "y"]) == {name: values * 6 for name, values in XY.items()}
    files = pickle.loads(pickle.dumps(jaxols.Files(paths)))
    assert next(files.batches({"x": "x"}))["x"].to_pylist() == XY["x"] * 6
    with pytest.raises(ValueError, match=r"'oops' in '[^']*bad\.csv'"):
        table([paths[0], save(NAMED.replace("6.2", "oops"), "bad.csv"), paths[1]], numeric=["y"])
    with pytest.raises(ValueError, match="row of totals"):
        table([save(NAMED.replace("s3", "Total"), name) for name in "ab"])


@pytest.mark.parametrize(
    ("name", "sections", "formula"),
    [("F-F_Research_Data_5_Factors_2x3.CSV", 2, "SMB ~ `Mkt-RF`"), ("49_Industry_Portfolios.CSV", 8, "Soda ~ Food")],
)
def test_kenneth_frenchs_files_as_downloaded(reference, table, name, sections, formula):
    path = reference / "real" / name
    with pytest.raises(ValueError, match=f"several tables.*; {sections}: '[^;]*; choose"):
        jaxols.fit(formula, path)
    lines = [*path.read_text().splitlines(), ""]
    starts = [number for number, line in enumerate(lines) if line.startswith(",")]
    for section, start in enumerate(starts, 1):
        count = next(n for n, line in enumerate(lines[start + 1 :]) if not line.strip())
        want = pd.read_csv(path, skiprows=start, nrows=count).rename(columns=str.strip).replace(-99.99, np.nan)
        close(pd.DataFrame(table(path, section=section)), want.iloc[:, 1:], 1e-15)
        if section == 1:
            y, x = (want.dropna(subset=formula.split()[0])[name.strip("`")] for name in formula.split(" ~ "))
            close(jaxols.fit(formula, jaxols.Files(path, section=1)).tidy()["coef"], np.polyfit(x, y, 1)[::-1])
    months = table(path, ["column1"], section=1, date_format="%Y%m")["column1"]
    assert months[-1] == dt.date(2020, 6, 1)
