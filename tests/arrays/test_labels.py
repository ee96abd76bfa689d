"""Labels and packing that an array carries."""

import numpy as np
import pandas as pd
import pytest
from helpers import close, needs

import jaxols


def test_series_in_different_orders_cannot_share_a_design(rng):
    x = rng.normal(size=30)
    with pytest.raises(ValueError, match="different orders"):
        jaxols.ols(np.c_[x], [pd.Series(x), pd.Series(x).sort_values()])


def test_a_prediction_refuses_a_replaced_column(rng):
    table = pd.DataFrame(rng.normal(size=(9, 3)), columns=["a", "b", "y"])
    with pytest.raises(ValueError, match="'y' where the fit has 'b'"):
        jaxols.ols(table[["a", "b"]], table.y).predict(table[["a", "y"]])


def test_a_packed_xarray_is_unpacked():
    attributes = {"scale_factor": 0.01, "add_offset": 5, "_FillValue": -1}
    y = needs("xarray").DataArray(np.int16([0, 200, -1, 600]), attrs=attributes)
    close(jaxols.ols(np.c_[np.arange(4)], y).coef, [5, 2])


def test_a_map_of_p_values_is_one_family():
    p = needs("xarray").DataArray(np.full((2, 25), 0.01), dims=["lat", "lon"])
    close(jaxols.adjust_p(p, "bonferroni"), 0.5)
    close(jaxols.adjust_p(p, "bonferroni", axis="lat"), 0.02)
    close(jaxols.adjust_p(p.rename(lat="term"), "bonferroni"), 0.25)
