"""Many new rows are predicted by a shorter way, which must give what the careful one gives."""

import numpy as np
import pandas as pd
import pytest
from helpers import close, statsmodels_fit

import jaxols
from jaxols.inference import predictor
from jaxols.results import new_rows


@pytest.fixture
def predicted(monkeypatch):
    """Predicts by the short way, after checking that it was taken and that it agrees with the other."""

    def both_ways(fit, new):
        careful, made = fit.predict(new), []
        original = predictor.predictor_of
        with monkeypatch.context() as patch:
            patch.setattr(new_rows, "FEWEST_ROWS", 0)
            patch.setattr(predictor, "predictor_of", lambda *given: made.append(1) or original(*given))
            quick = fit.predict(new)
        assert made
        pd.testing.assert_frame_equal(quick, careful, rtol=1e-9, atol=1e-12)
        return quick

    return both_ways


def table(rng, regressors):
    data = pd.DataFrame(rng.normal(size=(900, regressors))).add_prefix("x")
    return data.assign(g=rng.integers(4, size=900), y=data.sum(axis=1) + rng.normal(size=900))


@pytest.mark.parametrize(("regressors", "cov"), [(2, "classical"), (2, "HC1"), (15, "classical")])
def test_against_statsmodels_beside_fits_that_lack_a_term(rng, predicted, regressors, cov):
    data = table(rng, regressors)
    data.loc[data.g == 3, "x1"] = 5.0
    fit = jaxols.fit("y ~ .", data, by="g", cov=cov)
    new = data.assign(x0=data.x0.where(data.index % 50 > 0), x1=data.x1.where(data.index % 7 > 0, 1.0))
    got = predicted(fit, new)
    own, other = data[data.g == 0], new[new.g == 0]
    theirs = statsmodels_fit(own.iloc[:, :regressors], own.y, cov_type=cov.replace("classical", "nonrobust"))
    want = theirs.get_prediction(np.c_[np.ones(len(other)), other.iloc[:, :regressors]])
    close(got.fitted[other.index], want.predicted_mean)
    close(got.std_error[other.index], want.se_mean)
    assert got.fitted[new.g == 3].notna().equals(((new.x1 == 5) & new.x0.notna())[new.g == 3])


@pytest.mark.parametrize(
    "formula",
    ["y + I(2 * y + x0) ~ x0 + x1", "I(y * 1e200) ~ I(x0 * 1e-200) + I(x1 + 1e6)", "y ~ day + x0", "y ~ x0 + x1 | k"],
)
def test_responses_extreme_units_times_and_effects(rng, predicted, formula):
    data = table(rng, 2).assign(k=rng.integers(5, size=900), day=pd.date_range("2024", periods=900, freq="s"))
    with pytest.warns(UserWarning, match="1 with a group"):
        got = predicted(jaxols.fit(formula, data, by="g"), data.assign(g=data.g.where(data.index > 0, 9)))
    assert got.fitted.isna().equals(got.g == 9)
