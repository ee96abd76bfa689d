"""`check` and `check_groups` pass right answers and fail wrong ones, whatever the data."""

import json

import jax
import numpy as np
import pytest

from jaxols import theory
from jaxols.theory import examination

ON_COEFFICIENTS = {
    "∇SSR(β) = 0 at the fit",
    "coefficients = QR solution",
    "ŷ = Py",
    "Xᵀe = 0",
    "‖y‖² = ‖ŷ‖² + ‖e‖²",
    "Rβ = Qᵀy at the fit",
}


def ordinary(*batch, rows=30):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(*batch, rows, 3))
    X[..., 0] = 1
    return X, X @ [1.0, 2.0, -0.5] + rng.normal(size=(*batch, rows))


def solved(X, y):
    return (np.linalg.pinv(X) @ y[..., None])[..., 0]


def verdicts(report):
    return {check.name: check.verdict for check in report.checks}


def assert_all_hold(report):
    assert report.passed and all(c.passed and not c.inconclusive for c in report.checks), report


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_ordinary_data_passes(dtype):
    X, y = (array.astype(dtype) for array in ordinary(100))
    assert_all_hold(theory.check(X, y))
    assert_all_hold(theory.check(X, y, solved(X, y)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("term", range(3))
def test_a_coefficient_wrong_by_a_thousandth_fails_and_is_located(dtype, term):
    X, y = (array.astype(dtype) for array in ordinary(5, 20))
    coef = solved(X, y)
    coef[4, 7, term] *= 1.001
    report = theory.check(X, y, coef)
    assert not report.passed and not report and "FAILED in 1 of 100" in str(report)
    assert {check.name for check in report.failures} == ON_COEFFICIENTS
    assert {check.worst for check in report.failures} == {"[4, 7]"}


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300, 0.0])
def test_absurd_coefficients_fail(value):
    assert not theory.check(*ordinary(), coef=np.full(3, value)).passed


@pytest.mark.parametrize(("of_X", "of_y"), [(1e200, 1e200), (1e-200, 1e-200), (1e150, 1e-100), (1e-9, 1e12), (1, 0)])
def test_units_do_not_matter(of_X, of_y):
    X, y = ordinary(4)
    coef, units = solved(X, y), np.array([1, of_X, 1])
    assert_all_hold(theory.check(X * units, y * of_y))
    assert theory.check(X * units, y * of_y, 1.001 * coef * of_y / units).passed == (of_y == 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_years_and_perfect_fits_pass(dtype):
    X, y = ordinary(8)
    X[..., 1] = np.arange(1990, 2020)
    for response in (y, X @ [-3980, 2, 0.5], np.full_like(y, 7)):
        assert_all_hold(theory.check(X.astype(dtype), response.astype(dtype)))


def nist(reference, name):
    certified = json.loads((reference / "nist" / "certified.json").read_text())[name]
    table = np.loadtxt(reference / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    y, X = table[:, 0], table[:, 1:]
    if certified["degree"]:
        X = X ** np.arange(1, certified["degree"] + 1)
    return np.column_stack([np.ones(len(y))] * certified["intercept"] + [X]), y, np.array(certified["coef"])


@pytest.mark.parametrize("name", ["Longley", "Pontius", "NoInt1", "NoInt2", *(f"Wampler{i}" for i in "12345")])
def test_nist_passes_and_a_wrong_coefficient_does_not(reference, name):
    X, y, certified = nist(reference, name)
    assert_all_hold(theory.check(X, y))
    assert_all_hold(theory.check(X, y, certified))
    one_wrong = certified * (1 + 1e-3 * np.eye(len(certified)))
    assert max(check.failures for check in theory.check(X, y, one_wrong).checks) == len(certified)


def test_filip_passes_but_its_normal_equations_are_inconclusive(reference):
    X, y, _ = nist(reference, "Filip")
    report = theory.check(X, y)
    assert report.passed and "Inconclusive" in str(report)
    assert verdicts(report)["autodiff normal equations = QR solution"] == "inconclusive"
    assert verdicts(report)["ŷ = Py"] == "ok"


def test_an_ill_conditioned_fit_is_counted_apart():
    X, y = ordinary(3)
    X[1, :, 2] = X[1, :, 1] + 1e-8 * X[1, :, 2]
    report = theory.check(X, y)
    assert report.passed and "ok; inconclusive in 1 of 3" in str(report)


def test_degenerate_fits_neither_fail_nor_hide_a_failure():
    X, y = ordinary(7)
    X[1, :5, 1], y[1, 5:8] = np.nan, np.inf
    X[2, :, 2] = 2 * X[2, :, 1]
    X[3, :, 1:] = 0
    y[4], y[5, 2:], y[6, 3:] = np.nan, np.nan, np.nan
    report = theory.check(X, y)
    assert_all_hold(report)
    assert report.fits == 7 and report.skipped >= 1 and "aliased" in str(report)

    used = np.isfinite(X).all(-1) & np.isfinite(y)
    least_norm = solved(np.where(used[..., None], X, 0), np.where(used, y, 0))
    assert_all_hold(theory.check(X, y, least_norm))
    least_norm[2, 2] *= 1.001
    assert {check.worst for check in theory.check(X, y, least_norm).failures} == {"[2]"}


def test_nothing_to_check_is_not_a_pass():
    X, y = ordinary(2)
    for report in (
        theory.check(X, y * np.nan),
        theory.check(X[:, :0], y[:, :0]),
        theory.check(X[:0], y[:0]),
        theory.check_groups(X[0], y[0], np.full(30, -1)),
    ):
        assert not report.passed and not report.failures and "NOT CHECKED" in str(report)


def test_many_rows_of_repeated_values_pass_without_a_matrix_of_rows_by_rows():
    X, y = ordinary(rows=500_000)
    assert_all_hold(theory.check(0.1 * (X > 0), y))


def ragged():
    groups = np.random.default_rng(3).permutation(np.repeat([-1, 0, 5, 9, 10**9], [6, 100, 20, 1, 12]))
    X, y = ordinary(rows=len(groups))
    weights = np.linspace(0, 5, len(groups))
    return X, y, groups, weights


def test_groups_of_any_size_make_one_report(monkeypatch):
    shapes, run = [], examination._cases
    monkeypatch.setattr(examination, "_cases", lambda X, *rest: shapes.append(X.shape[1]) or run(X, *rest))
    report = theory.check_groups(*ragged())
    assert_all_hold(report)
    assert report.fits == 4 and shapes == [32, 128]


def test_a_wrong_group_is_named_safely(monkeypatch):
    def wrong_on_twenty_rows(X, y, weights, used):
        coef = solved(np.where(used[..., None], X, 0), np.where(used, y, 0))
        return coef * np.where(used.sum(1) == 20, 1.001, 1)[:, None]

    monkeypatch.setattr(examination, "_fitted_coef", wrong_on_twenty_rows)
    X, y, groups, _ = ragged()
    kept = groups != 9
    report = theory.check_groups(X[kept], y[kept], groups[kept], labels=lambda code: f"é{code}\x1b[2J\n")
    assert {(check.worst, check.failures) for check in report.failures} == {("é5\x1b[2J\n", 1)}
    assert r"é5\x1b[2J\n" in str(report) and "\x1b" not in str(report)


def test_a_solver_that_ignores_the_weights_fails(monkeypatch):
    fit = examination._fitted_coef
    monkeypatch.setattr(examination, "_fitted_coef", lambda X, y, weights, used: fit(X, y, None, used))
    assert not theory.check_groups(*ragged()).passed


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda X, y: theory.check(X, y, np.ones(4)), ValueError, "no intercept is added"),
        (lambda X, y: theory.check(X[:, :0], y), ValueError, "no columns"),
        (lambda X, y: jax.jit(theory.check)(X, y), TypeError, "under jit"),
        (lambda X, y: theory.check_groups(X, y, [0]), ValueError, r"groups must be \(30,\)"),
        (lambda X, y: theory.check_groups(X, y, y), TypeError, "integer codes"),
        (lambda X, y: theory.check_groups(X, y, [-2] * 30), ValueError, "-1 for a row"),
        (lambda X, y: theory.check_groups(X, y, [0] * 30, -abs(y)), ValueError, "negative"),
    ],
)
def test_mistakes_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(*ordinary())
