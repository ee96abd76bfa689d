"""An error's advice works when it is followed, as printed, in a shell and in Python."""

import ast
import io
import re
import shlex

import pandas as pd
import pytest
from helpers import close, needs

from jaxols import Files, fit

# With x as 1 to 5, or as five days in a row, these have the slope 1.97.
Y = [2.1, 3.9, 6.2, 7.8, 10.0]


def text(pattern="{x},{y}", header="x,y"):
    return header + "\n" + "".join(pattern.format(x=x, y=y) + "\n" for x, y in enumerate(Y, 1))


def by_days(*days):
    return pd.Series(Y).cov(pd.Series(days)) / pd.Series(days).var()


# The file, the formula, and the slope after each piece of advice. It is None where x is then a factor, and
# "absent" where that piece is meant for another kind of file.
CASES = {
    "encoding": (text("{x},{y},é", "x,y,z").encode("cp1252"), "y ~ x", [1.97]),
    "commas": ("x\ty\n1,000\t2\n2,000\t4\n", "y ~ x", [2, 0.002]),
    "points": ("x;y\n1.000;2\n2.000;4\n", "y ~ x", [2, 0.002]),
    "UTF-16": (text().encode("utf-16"), "y ~ x", ["absent", 1.97]),
    "word": (text() + "6,it's $HOME\n", "y ~ x", [1.97]),
    "dashed word": (text() + "6,--x\n", "y ~ x", [1.97]),
    "day or month": (text("0{x}/01/2024,{y}"), "y ~ x", [1.97, by_days(0, 31, 60, 91, 121)]),
    "day or year": (text("Jan-2{x},{y}"), "y ~ x", [by_days(0, 365, 730, 1095, 1461), None]),
    "perhaps dates": (text("2024-{x},{y}"), "y ~ x", [None]),
    "impossible date": (text("2024-02-0{x},{y}") + "2024-02-30,1\n", "y ~ x", [1.97, None]),
    "word for a label": (text("202{x},{x},{y}", "year,x,y").replace("2025", "unknown"), "y ~ x", [1.97]),
    "tables": (text() + "\nLater\nx,y\n1,1\n", "y ~ x", [1.97]),
    "no header": (text(header="").strip(), "column2 ~ column1", [1.97]),
    "numbers for names": (text(header="\n0.5,0.25"), "`0.25` ~ `0.5`", ["absent", 1.97]),
    "names in a second row": (text(header="Input,Output\nx,y"), "y ~ x", [1.97]),
}


def advice(message):
    """Each suggestion, as a shell's words and as Python's keywords."""
    found = re.findall(r"(--[a-z-]+(?: (?:(?!\(in ).)+)?) \(in Python, Files\(\.\.\., (\w+)=(.+?)\)\)", message)
    return [(shlex.split(flags), {name: ast.literal_eval(value)}) for flags, name, value in found]


def follow(jaxols, path, formula, slopes):
    message = jaxols("fit", path, formula, status=1).err
    suggestions = advice(message)
    for (flags, keywords), slope in zip(suggestions, slopes, strict=False):
        if slope == "absent":
            continue
        if slope is None:
            formula = "y ~ " + re.search(r"write (C\(x\))", message)[1]
        printed = pd.read_csv(io.StringIO(jaxols("fit", path, formula, *flags, "-o", "-").out))
        for tidy in (printed, fit(formula, Files(path, **keywords)).tidy()):
            if slope is None:
                assert tidy["term"][1].startswith("C(x)[T.")
            else:
                close(tidy["coef"][1], slope)
    assert len(suggestions) >= len(slopes)


@pytest.mark.parametrize("case", CASES)
def test_advice_about_a_text_file(jaxols, tmp_path, case):
    content, formula, slopes = CASES[case]
    (tmp_path / "a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    follow(jaxols, "a.csv", formula, slopes)


def test_advice_about_a_workbook(jaxols):
    needs("openpyxl")
    with pd.ExcelWriter("a.xlsx") as book:
        for name in ("Q1 (new)", "Q2"):
            pd.read_csv(io.StringIO(text())).to_excel(book, sheet_name=name, index=False)
    follow(jaxols, "a.xlsx", "y ~ x", [1.97])


def test_advice_after_a_wrong_encoding(jaxols, tmp_path):
    (tmp_path / "a.csv").write_bytes(text("{x},{y},\x81", "x,y,z").encode("latin-1"))
    flags, _ = advice(jaxols("fit", "a.csv", "y ~ x", "--encoding", "cp1252", status=1).err)[0]
    assert "1.97" in jaxols("fit", "a.csv", "y ~ x", *flags).out


def test_advice_that_leaves_the_value_to_the_user(jaxols, tmp_path):
    (tmp_path / "a.csv").write_text(text("{x}-1-24,{y}"))
    assert "such as %d-%m-%y" in jaxols("fit", "a.csv", "y ~ x", status=1).err
    assert "1.97" in jaxols("fit", "a.csv", "y ~ x", "--date-format", "%d-%m-%y").out
    (tmp_path / "b.csv").write_text("x,y\n" + "1,2\n" * 200 + text("{x},{y},0", "x,y,z"))
    assert "--skip N" in jaxols("fit", "b.csv", "y ~ x", status=1).err
    assert "1.97" in jaxols("fit", "b.csv", "y ~ x", "--skip", 201).out


def test_advice_about_a_key(jaxols, tmp_path):
    (tmp_path / "a.csv").write_text(text("2024-02-0{x},{y}") + "2024-02-30,1\n")
    arguments = ("fit", "a.csv", "y ~ 1", "--by", "x", "-o", "-")
    flags, _ = advice(jaxols(*arguments, status=1).err)[1]
    assert pd.read_csv(io.StringIO(jaxols(*arguments, *flags).out))["x"].iloc[-1] == "2024-02-30"


def test_advice_about_a_header_of_several_rows(jaxols, tmp_path):
    (tmp_path / "a.csv").write_text(text("2024-01-0{x},{y},{x},0", "Price,y,x,x\nTicker,A,A,B\nDate,,,"))
    assert "'x A', 'x B'" in jaxols("fit", "a.csv", "y ~ x", status=1).err
    assert "1.97" in jaxols("fit", "a.csv", "y ~ `x A`").out


def test_the_options_are_keys_of_a_job(jaxols, tmp_path):
    (tmp_path / "a.csv").write_text(text(header="").strip() + "\n\na,b\n1,1\n")
    (tmp_path / "a.toml").write_text('data = "a.csv"\nformula = "column2 ~ column1"\nno-header = true\nsection = 1\n')
    assert "1.97" in jaxols("run", "a.toml").out
