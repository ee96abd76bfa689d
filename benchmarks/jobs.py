"""What jaxols is timed on: always with standard errors, p-values and R², unless it says otherwise."""

import numpy as np

import jaxols


def statistics(fit):
    return fit.coef, fit.std_error, fit.p_value, fit.r2


def ols(*arguments, **options):
    return lambda: statistics(jaxols.ols(*arguments, **options))


def tidy(*arguments, **options):
    def run():
        fit = jaxols.fit(*arguments, **options)
        return fit.tidy(), fit.r2

    return run


def tidy_answer(result):
    table, r2 = result
    return [np.asarray(table[name]).reshape(len(r2), -1) for name in ("coef", "std_error", "p_value")]


def rolling(*arguments, **options):
    """Coefficients, standard errors and R²."""

    def run():
        fit = jaxols.rolling(*arguments, **options)
        return fit.coef, fit.std_error, fit.r2

    return run
