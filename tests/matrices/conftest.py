import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def samples():
    rng = np.random.default_rng(1)
    columns = {"group": list("abc") * 4, "age": rng.uniform(20, 70, 12).round(), "batch": [1] * 6 + [2] * 6}
    return pd.DataFrame(columns, pd.Index([f"S{i}" for i in range(12)], name="id"))


@pytest.fixture(scope="session")
def genes(samples):
    """Genes by samples, with a few gaps."""
    rng = np.random.default_rng(2)
    values = 8 + rng.normal(size=(40, 12)) * np.sqrt(4 / rng.chisquare(4, (40, 1)))
    values[[3, 7, 7], [0, 4, 9]] = np.nan
    return pd.DataFrame(values, pd.Index([f"g{i}" for i in range(40)], name="gene"), samples.index.tolist())


@pytest.fixture(scope="session")
def precision(genes):
    values = np.exp(np.random.default_rng(3).normal(size=genes.shape) / 2)
    values[[1, 2], [5, 6]] = 0, np.nan
    return pd.DataFrame(values, genes.index, genes.columns)


@pytest.fixture(scope="session")
def design(samples):
    """The regressors of "~ group + age"."""
    return np.c_[samples.group == "b", samples.group == "c", samples.age]
