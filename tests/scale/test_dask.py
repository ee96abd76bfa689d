"""What Dask is asked to do, and where."""

from collections import Counter

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import close, needs, statsmodels_fit

import jaxols
from jaxols.runtime.context import chosen_device

READS = Counter()
DEVICES = set()


def part(number):
    READS[number] += 1
    x, noise = np.random.default_rng(number).normal(size=(2, 5))
    return pd.DataFrame({"x": x, "y": x + noise, "g": np.arange(5) % 2})


def in_parts(count):
    return needs("dask.dataframe").from_map(part, range(count), meta=part(0)[:0])


@pytest.mark.parametrize("is_shared", [False, True])
def test_case_74_one_pass_reads_each_partition_once(is_shared):
    whole, frame = pd.concat(map(part, range(200))), in_parts(200)
    if is_shared:
        whole, frame = (table.assign(x=table.x - table.x.mean()) for table in (whole, frame))
    READS.clear()
    frame[["x", "y"]].compute()
    by_dask_itself = READS.copy()
    READS.clear()
    close(jaxols.fit("y ~ x", frame).coef[0], statsmodels_fit(whole.x, whole.y).params)
    assert by_dask_itself == READS


def noting_the_device(values):
    DEVICES.add(chosen_device())
    return np.tanh(values)


def test_case_74_an_empty_first_partition_and_the_chosen_device():
    whole, device = pd.concat(map(part, range(1, 4))), jax.devices("cpu")[-1]
    frame = needs("dask.dataframe").from_map(lambda i: part(i)[: 5 * bool(i)], range(4))
    with jax.default_device(device):
        fit = jaxols.fit("y ~ noting_the_device(x)", frame)
    close(fit.coef[0], statsmodels_fit(np.tanh(whole.x), whole.y).params)
    assert {device} == DEVICES


def test_the_index_and_integer_labels():
    whole = pd.concat(map(part, range(4))).rename(columns={"x": 0}).set_index("g").sort_index()
    fit = jaxols.fit("y ~ .", needs("dask.dataframe").from_pandas(whole, npartitions=2), by="g")
    close(fit.coef[1], statsmodels_fit(whole.loc[1, 0], whole.y[1]).params)
