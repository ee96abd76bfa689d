"""Every name and operator that is typed has an effect, or is refused with a spelling that works."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import close, statsmodels_fit, values_of

import jaxols


def test_case_25_the_left_side_is_arithmetic(line, data):
    close(jaxols.fit("y - rf ~ x", line).coef[0, 1], 2)
    growth = np.log(data.z) - np.log(data.z).shift()
    sides = {
        "y ** 2": data.y**2,
        "y^2": data.y**2,
        "log(z) - lag(log(z))": growth,
        "100 * y / z": 100 * data.y / data.z,
    }
    for text, values in {**sides, "-y": -data.y, "y > 0": data.y > 0}.items():
        close(jaxols.fit(f"{text} ~ x", data).coef[0], statsmodels_fit(data.x, values.astype(float)).params)
    assert jaxols.fit("y + z ~ x", line).responses == ["y", "z"]


@pytest.mark.parametrize("left", ["y + z - rf", "y + 1", "(y + z)"])
def test_case_25_a_sum_that_could_be_either_is_refused(line, left):
    with pytest.raises(ValueError, match=r"ambiguous: write I\("):
        jaxols.fit(f"{left} ~ x", line)


@pytest.mark.parametrize("square", ["x**2", "x^2", "x:x", "x*x"])
def test_case_26_a_square_that_adds_nothing_is_refused(line, square):
    with pytest.raises(ValueError, match=re.escape("I(x ** 2)")):
        jaxols.fit(f"y ~ x + {square}", line)


def test_case_26_a_power_of_a_sum_crosses_terms(line):
    assert jaxols.fit("y ~ (x + z) ** 2", line).terms == ["Intercept", "x", "z", "x:z"]


def test_case_27_spellings_of_r_and_stata_that_work(data):
    X = np.c_[data.k == 2, data.k == 3, data.x**2, np.log(data.z), np.where(data.x > 0, data.z, 0)]
    fit = jaxols.fit("y ~ factor(k) + I(x^2) + ln(z) + ifelse(x > 0, z, 0)", data)
    close(fit.coef[0], statsmodels_fit(X, data.y).params)
    close(values_of("x > 0 & !(z > 3) | k %in% [1]", data), (data.x > 0) & (data.z <= 3) | (data.k == 1), atol=1e-12)


HINTED = {
    "L.x": lambda d: d.x.shift(),
    "L2.x": lambda d: d.x.shift(2),
    "F.x": lambda d: d.x.shift(-1),
    "D2.x": lambda d: d.x.diff().diff(),
    "LD.x": lambda d: d.x.diff().shift(),
    "l(x)": lambda d: d.x.shift(),
    "c.x": lambda d: d.x,
    "i.k": lambda d: np.c_[d.k == 2, d.k == 3],
    "ib3.k": lambda d: np.c_[d.k == 1, d.k == 2],
    "as.factor(k)": lambda d: np.c_[d.k == 2, d.k == 3],
    "relevel(k, ref=2)": lambda d: np.c_[d.k == 1, d.k == 3],
    "x/100": lambda d: d.x / 100,
    "2*x": lambda d: 2 * d.x,
    "x - z": lambda d: d.x - d.z,
    "x + 3": lambda d: d.x + 3,
    "z^0.5": lambda d: d.z**0.5,
    "x > 0": lambda d: d.x > 0,
    "sin(x)": lambda d: np.sin(d.x),
    "pmax(x, 0)": lambda d: np.maximum(d.x, 0),
    "max(x, 0)": lambda d: np.maximum(d.x, 0),
    "rank(x)": lambda d: d.x.rank(),
    "cumsum(x * z)": lambda d: (d.x * d.z).cumsum(),
    "ceiling(z)": lambda d: np.ceil(d.z),
}


@pytest.mark.parametrize("typed", HINTED)
def test_case_27_a_hint_does_what_was_meant(data, typed):
    with pytest.raises(ValueError, match=r"[Ww]rite ") as error:
        jaxols.fit(f"y ~ {typed}", data, context={})
    spelling = re.search(r"[Ww]rite (.*?)\.?$", str(error.value))[1]
    want = statsmodels_fit(np.asarray(HINTED[typed](data), float), data.y)
    close(jaxols.fit(f"y ~ {spelling}", data, context={}).coef[0], want.params)


def test_case_27_an_offset_goes_on_the_left(data):
    with pytest.raises(ValueError, match=re.escape("y - (log(z)) ~")):
        jaxols.fit("y ~ x + offset(log(z))", data)
    close(jaxols.fit("y - (log(z)) ~ x", data).coef[0], statsmodels_fit(data.x, data.y - np.log(data.z)).params)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ . - RF", "Did you mean 'rf'"),
        ("y ~ x + x-lag", "write `x-lag`"),
        ("y ~ x + z - rf", "no such term"),
        ("y ~ 1 + x - 1", "both adds the intercept"),
        ("y ~ x z", r"put \+ between"),
        ("y ~ x +", "a term is missing"),
        ("y ~ log(x, 2)", "another base"),
        ("y ~ x##z", "a \\* b"),
        ("y ~ lag(x, 1.5)", "one whole number"),
        ("y ~ np.factor(k)", "numpy has no such name"),
        ("y ~ I(C(k) * 2)", "outermost"),
    ],
)
def test_case_28_what_would_be_ignored_is_refused(line, formula, message):
    with pytest.raises(ValueError, match=message):
        jaxols.fit(formula, line.assign(**{"x-lag": line.x.shift()}))


@pytest.mark.parametrize("labels", [["0", "1", "2"], [0, 1, 2]], ids=repr)
def test_case_29_columns_named_like_numbers_are_terms(rng, labels):
    X, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    table = pd.DataFrame(X, columns=labels).assign(y=y)
    close(jaxols.fit("y ~ .", table).coef[0], statsmodels_fit(X, y).params)
    one = jaxols.fit("y ~ `1`", table)
    close(one.coef[0], statsmodels_fit(X[:, 1], y).params)
    close(one.contrast("`1`").coef, one.coef[0, 1:])
    close(one.predict(table).fitted, statsmodels_fit(X[:, 1], y).fittedvalues)
    assert list(table) == [*labels, "y"]


def test_names_as_r_has_them(data):
    table = data.rename(columns={"x": "Sepal.Length", "z": "yield"})
    want = statsmodels_fit(np.c_[data.x, np.log(data.z), data.x**2], data.y)
    close(jaxols.fit("y ~ Sepal.Length + log(yield) + I(Sepal.Length^2)", table).coef[0], want.params)


def test_context_stands_in_for_the_callers_variables(line):
    step = 2  # noqa: F841
    close(jaxols.fit("y ~ I(x / step)", line).coef[0, 1], 6)
    close(jaxols.fit("y ~ I(x / step)", line, context={"step": 5}).coef[0, 1], 15)
    with pytest.raises(ValueError, match="'step', which is not a column"):
        jaxols.fit("y ~ I(x / step)", line, context={})


def test_case_37_a_variable_comes_before_a_header_in_another_case(line, tmp_path):
    line.assign(n=line.z + 1).to_csv(tmp_path / "line.csv", index=False)
    close(jaxols.fit("y ~ I(x / N)", tmp_path / "line.csv", context={"N": 100}).coef[0, 1], 300)
    want = statsmodels_fit(line.x / (line.z + 1), line.y)
    close(jaxols.fit("Y ~ I(X / N)", tmp_path / "line.csv", context={}).coef[0], want.params)
    assert jaxols.fit("Y ~ . - RF - n", tmp_path / "line.csv", by="K").terms == ["Intercept", "x", "z"]
