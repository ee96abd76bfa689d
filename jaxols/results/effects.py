"""The absorbed effects of a fit: as a table, and in the rows of a prediction."""

from typing import NamedTuple

import numpy as np

from jaxols.estimators.absorbing.absorption import against_baselines, undetermined
from jaxols.formulas import columns
from jaxols.formulas.columns import Levels
from jaxols.formulas.parsing import Formula
from jaxols.formulas.values import Values
from jaxols.inference.basis import Model
from jaxols.results.deferred import Deferred
from jaxols.tables import cells, keys
from jaxols.tables.frames import Picked
from jaxols.tables.projected import Projected

_DETERMINED = 1e-6  # of random effects of size 1


class AbsorbedFactor(NamedTuple):
    """One factor after the formula's bar. A cell is one of its levels in one fit."""

    fit: np.ndarray  # (cells,)
    levels: list[Levels]  # for each column that the factor crosses, the level of each cell
    of_columns: np.ndarray  # (cells, columns): the effects on each term, and last on the response


class Effects(NamedTuple):
    """What absorbing took out of a fit's columns. Its size follows the levels, and not the rows."""

    factors: list[AbsorbedFactor]
    origins: np.ndarray  # (fits, columns), as in `Units`
    ticks: np.ndarray  # (fits, columns)
    rounding: np.ndarray  # (fits, columns): what is left of a column in one row counts as 0 below this
    baselined: Deferred[list[np.ndarray]]  # each factor's `of_columns`, with a later factor's first level as 0
    free: Deferred[list[np.ndarray]]  # random effects that add up to 0 in every fitted row


def effects_of(table: Projected) -> Effects:
    """The effects of a table that has been fitted."""
    used, absorption = table.used, table.absorption
    shape = (table.fit_count, table.spec.columns)
    factors = []
    for number, (term, found) in enumerate(zip(table.request.formula.effects, used.factors, strict=True)):
        rows = cells.example_rows(used, number, len(table.frame))
        crossed = [table.values.effects[factor] for factor in term]
        levels = [Levels(part.codes[rows], part.labels) for part in crossed]
        of_columns = np.zeros((0, shape[1])) if absorption is None else absorption.effects[number][:, -shape[1] :]
        factors.append(AbsorbedFactor(found.fit, levels, of_columns))

    origins = np.zeros(shape)
    ticks = np.ones(shape)
    rounding = np.zeros(shape)
    if table.units is not None:
        origins = np.broadcast_to(table.units.origin.T, shape)
        ticks = np.broadcast_to(table.units.ticks.T, shape)
    if absorption is not None:
        with np.errstate(divide="ignore", invalid="ignore"):  # a fit may have no rows
            rounding = 10 * absorption.noise[:, -shape[1] :] / np.sqrt(absorption.weights)[:, None]

    def baselined() -> list[np.ndarray]:
        of_columns = [factor.of_columns for factor in factors]
        return of_columns if absorption is None else against_baselines(of_columns, used.factors)

    def free() -> list[np.ndarray]:
        if absorption is None or len(factors) == 1:
            return [np.zeros(len(factor.fit)) for factor in factors]
        drawn = undetermined([used.factors[j] for j in used.by_size], used.fit, table.fit_count)
        return [drawn[used.by_size.index(j)] for j in range(len(factors))]

    return Effects(factors, origins, ticks, rounding, Deferred(baselined), Deferred(free))


def factor_names(formula: Formula) -> list[str]:
    """The name of each absorbed factor, such as "region:week"."""
    return [":".join(factor.name for factor in term) for term in formula.effects]


def _level_names(factor: AbsorbedFactor) -> list[str]:
    parts = [
        np.array([keys.key_text(label) for label in levels.labels.to_pylist()], object)[levels.codes]
        for levels in factor.levels
    ]
    return list(parts[0] if len(parts) == 1 else map(":".join, zip(*parts, strict=True)))


def listed(formula: Formula, effects: Effects, model: Model) -> tuple[np.ndarray, dict[str, np.ndarray | Picked]]:
    """The fit of each row of the table that `effects()` gives, and that table's own columns."""
    design, response = model.solution.design, model.solution.response
    slopes = np.where(model.usable, response.coef * design.scale / response.scale, np.nan)
    multiples = np.c_[-slopes.T, np.ones(len(effects.origins))]
    values = []
    for number, (factor, of_columns) in enumerate(zip(effects.factors, effects.baselined.value, strict=True)):
        if number == 0:  # the first factor has the constant
            of_columns = of_columns + effects.origins[factor.fit]
        values.append((of_columns * multiples[factor.fit]).sum(1) / effects.ticks[factor.fit, -1])

    fit = np.concatenate([factor.fit for factor in effects.factors])
    order = np.argsort(fit, kind="stable")
    levels = [name for factor in effects.factors for name in _level_names(factor)]
    owner = np.repeat(np.arange(len(values)), list(map(len, values)))
    return fit[order], {
        "factor": Picked(factor_names(formula), owner[order]),
        "level": Picked(levels, order),
        "effect": np.concatenate(values)[order],
    }


class NewCells:
    """The cell of each new row in each factor. The rows are stacked, once for each response."""

    def __init__(self, formula: Formula, effects: Effects, model: Model, values: Values, fits: np.ndarray) -> None:
        """`fits` is (responses, rows), with −1 for an unknown group."""
        self._effects = effects
        self._fit = fits.reshape(-1)
        self._is_aliased = ~model.solution.design.kept
        self._cells = []
        for term, factor in zip(formula.effects, effects.factors, strict=True):
            parts = [(factor.fit, self._fit, len(effects.origins))]
            for column, known in zip(term, factor.levels, strict=True):
                new = columns.recoded(column.name, values.effects[column], known.labels)
                parts.append((known.codes, np.tile(new, len(fits)), len(known.labels)))
            self._cells.append(keys.find_among(parts))
        self.is_unseen = np.any([found < 0 for found in self._cells], 0)
        self.is_undetermined = np.zeros_like(self.is_unseen)
        if len(self._cells) > 1 and not self.is_unseen.all():
            sums = sum(free[found] for free, found in zip(effects.free.value, self._cells, strict=True))
            self.is_undetermined = ~self.is_unseen & (np.abs(sums) > _DETERMINED)

    def _sum(self, rows: np.ndarray | slice, column: int) -> np.ndarray:
        pairs = zip(self._effects.factors, self._cells, strict=True)
        return sum(factor.of_columns[found[rows], column] for factor, found in pairs)

    def take_out(self, rows: np.ndarray, regressors: np.ndarray) -> None:
        """Subtract the effects from the `regressors` of some rows, in place, as the fit did from its own."""
        rows = rows.clip(0, len(self._fit) - 1)
        fit = self._fit[rows]
        for term, is_aliased in enumerate(self._is_aliased):
            regressors[term] -= self._sum(rows, term)
            if is_aliased.any():  # then the row is determined only if nothing is left
                is_gone = np.abs(regressors[term]) <= self._effects.rounding[fit, term]
                regressors[term][is_aliased[fit] & is_gone] = 0

    def of_response(self) -> np.ndarray:
        """The part of each row's prediction that the effects on the response make."""
        effects = self._effects
        return (self._sum(slice(None), -1) + effects.origins[self._fit, -1]) / effects.ticks[self._fit, -1]
