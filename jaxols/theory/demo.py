"""The whole derivation, checked on built-in data."""

import numpy as np

from jaxols.theory.checking import check
from jaxols.theory.report import Report
from jaxols.theory.sampling import check_sampling, example_model


def demonstration(seed: int = 0) -> Report:
    """The identities on 16 seeded regressions, then the sampling properties."""
    X, beta = example_model(rows=30)
    y = X @ beta + np.random.default_rng([seed, 1]).normal(size=(16, len(X)))
    return check(X, y) + check_sampling(seed=seed)
