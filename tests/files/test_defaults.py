"""What is fitted under default settings, where a cell or a row could be read in two ways."""

import bz2
import gzip
import lzma
import pickle
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import close, needs

from jaxols import Cluster, Files, fit

CLEAN = "x,y\n1,2\n2,3.5\n3,3\n4,5\n"
NAMED = "id,x,y\na,1,2\nb,2,3.5\nc,3,3\nd,4,5\n"


def check(source, formula="y ~ x"):
    close(fit(formula, source).tidy()["coef"], [1.25, 0.85])


def test_skip_does_not_hide_a_note(save, table):
    path = save("Missing data are -99.99.\n\n" + CLEAN + "5,-99.990\n")
    check(Files(path, skip=2))
    check(Files(path, missing="n.d."))
    assert table(path, missing="")["y"][-1] == -99.99


@pytest.mark.parametrize(
    "note", ["Note: -999 indicates missing data", "\nValues of -999 are missing", "# -999: missing"]
)
def test_a_note_below_the_table(save, note):
    check(save(f"{CLEAN}5,-999\n{note}\n"))


@pytest.mark.parametrize("missing", [-999, "-999", "-999.0"])
@pytest.mark.parametrize("cell", ["-999", "-999.00", "-9.99e+02"])
def test_missing_numbers_match_by_value(save, missing, cell):
    check(Files(save(f"{CLEAN}{cell},7\n7,{cell}\n"), missing=[missing]))


@pytest.mark.parametrize("missing", ["-999,-99", "98,99", "NA, -9"])
def test_a_list_in_one_missing_is_refused(save, missing):
    with pytest.raises(ValueError, match="repeat --missing"):
        Files(save(CLEAN), missing=missing)


@pytest.mark.parametrize(
    "texts",
    [
        ["x\ty\tchoices\n1.234\t10\t1,2\n2.345\t21\t3\n3.456\t29\t1,3\n"],
        ["x\ty\tchoices\n1,234\t10\t1,2\n2,345\t21\t3\n"],
        ["x;y;choices\n1.234;10;3,1\n2.345;21;3\n"],
        ["x;y;lat\n1,234;1;48.85\n2,345;2;52.52\n"],
        ["x\ty\n1.234\t2\n2.345\t3\n", "x\ty\n3,5\t2\n4,5\t3\n"],
        ["x\ty\n3.5\t2\n", "x\ty\n1,234\t2\n2,345\t3\n"],
        ["x\ty\n1\t0,5\n", "x\ty\n1.234\t2\n"],
    ],
)
def test_weak_evidence_of_thousands_is_refused(save, texts):
    with pytest.raises(ValueError, match="decimals or thousands"):
        fit("y ~ x", [save(text, f"{n}.csv") for n, text in enumerate(texts)])


@pytest.mark.parametrize(
    "text", ["x;y;z\n1.234;1;12,5\n", "x\ty\tz\n1.234\t1\t0,5\n", "x\ty\n1.234\t1,5\n", "x\ty\tz\n1,234\t1\t0.5\n"]
)
def test_clear_evidence_of_thousands(save, table, text):
    assert table([save(text, name) for name in "ab"], ["x", "y"])["x"] == [1234] * 2


@pytest.mark.parametrize(
    ("first", "second", "na", "rows"),
    [
        ("a", "b", "NA", 6),
        ("YES", "NO", "NA", 6),
        ("WT", "KO", "NA", 6),
        ('"US"', '"ZA"', "NA", 6),
        ('"US"', '"ZA"', '"NA"', 8),
        ("US", "ZA", "NA", 8),
    ],
)
def test_na_is_the_same_in_every_role_but_by(save, first, second, na, rows):
    levels = [first] * 3 + [na] * 2 + [second] * 3
    path = save("g,x,y\n" + "".join(f"{g},{x},{x * x % 7}\n" for x, g in enumerate(levels)))
    fits = [fit(formula, path) for formula in ("y ~ x + g", "y ~ x + C(g)", "y ~ x | g")]
    assert [one.nobs for one in (*fits, fit("y ~ x", path, cov=Cluster("g")))] == [rows] * 4
    assert "NA" in fit("y ~ 1", path, by="g").tidy()["g"].tolist()


@pytest.mark.parametrize("cells", ["<LOD,<LOD", "<5,n.d.", "1.5*,2.1*", "refused,refused", "ND,BDL", "<5 mg/L,<LOD"])
def test_a_first_observation_is_not_taken_for_units(save, cells):
    for text in (NAMED.replace("y\n", f"y\nz,{cells}\n"), CLEAN.replace("y\n", f"y\n{cells}\n")):
        with pytest.raises(ValueError, match=r"must be numbers|starts with a word"):
            fit("y ~ x", save(text))


@pytest.mark.parametrize("cells", ["cm,kg", "(years),(score)", "mg/L,%", "USD,persons"])
def test_units_are_passed_over(save, cells):
    check(save(CLEAN.replace("y\n", f"y\n{cells}\n")))


def test_a_row_that_is_commented_out(save):
    check(save(NAMED.replace("\nb", "\n# z,2,300\nb")))
    with pytest.raises(ValueError, match="'#z,2,300'"):
        fit("y ~ x", save(NAMED.replace("\nb", "\n#z,2,300\nb")))


@pytest.mark.parametrize(
    "text",
    [
        NAMED + "All,2.2,3.1\n",
        NAMED + ",2.5,3.38\n",
        "id,x,y\n" + "".join(f"s{n},{n},1\n" for n in range(200)) + ",99.5,1\n",
    ],
    ids=["margins", "unlabelled", "long"],
)
def test_a_row_of_means_is_refused(save, text):
    with pytest.raises(ValueError, match="row of totals"):
        fit("y ~ x", save(text))


@pytest.mark.parametrize(("writer", "name"), [("to_csv", "a.csv"), ("to_excel", "a.xlsx"), ("to_stata", "a.dta")])
def test_a_saved_index_is_no_term(save, tmp_path, writer, name):
    needs("openpyxl")
    getattr(pd.read_csv(save(CLEAN)).set_axis([7, 0, 3, 2]), writer)(tmp_path / name)
    check(tmp_path / name, "y ~ .")


def test_numbers_in_a_sheet_are_never_in_doubt(tmp_path, table):
    needs("openpyxl")
    pd.DataFrame({"x": [1.234, -999], "choices": ["1,2", "1,3"]}).to_excel(tmp_path / "a.xlsx", index=False)
    assert table(tmp_path / "a.xlsx", ["x"], missing="-999.0") == {"x": [1.234, None]}


@pytest.mark.parametrize("years", [["2007-08", "2008-09", "2009-10"], ["2010/11", "2011/12", "2012/13"]])
def test_fiscal_years_are_not_months(save, table, years):
    assert table(save("x,year\n" + "".join(f"1,{year}\n" for year in years)))["year"] == years


def test_bz2(save):
    check(save(bz2.compress(CLEAN.encode()), "a.csv.bz2"))


def test_other_formats_are_refused_by_name(save, tmp_path):
    np.save(tmp_path / "a.npy", [1])
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tar, zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        tar.add(save(CLEAN))
        archive.writestr("a.csv", CLEAN)
    pd.DataFrame({"x": [1]}).to_stata(tmp_path / "a.dta.gz")
    for path, name in [
        (tmp_path / "a.npy", "NumPy"),
        (tmp_path / "a.tar.gz", "a tar archive"),
        (tmp_path / "a.zip", "a zip archive"),
        (tmp_path / "a.dta.gz", "Stata"),
        (save(lzma.compress(b"x"), "a"), "xz"),
        (save(pickle.dumps(1), "b"), "pickle"),
        (save("$FL2@(#) IBM", "c"), "SPSS"),
        (save('{"x":1,"y":2}\n', "d"), "JSON"),
    ]:
        with pytest.raises(ValueError, match=f"' is [^']*{name}"):
            Files(path)


def test_sparks_empty_parts(save, tmp_path):
    for number, content in enumerate(["", CLEAN, gzip.compress(b"")]):
        save(content, f"part-0000{number}.csv")
    check(tmp_path / "*.csv")


def test_flagged_numbers_are_not_discarded(save, table):
    text = "unit,geo\\TIME_PERIOD\t2019 \t2020 \nPC,AT\t1.5 \t2.7 p\nPC,BE\t2.5 ep\t: c\nPC,DE\t3 \t4 \n"
    assert table(save(text), ["2019", "2020"]) == {"2019": [1.5, 2.5, 3], "2020": [2.7, None, 4]}
    with pytest.raises(ValueError, match=r"'2\.7 p'.*Remove the flags"):
        fit("y ~ x", save(CLEAN + "5,2.7 p\n"))
