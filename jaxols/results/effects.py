"""The absorbed effects of a fit: as a table, and in the rows of a prediction."""

from typing import Any

import numpy as np

from jaxols.estimators.absorbing.absorption import against_baselines, undetermined
from jaxols.formulas import columns
from jaxols.formulas.values import Values
from jaxols.inference.basis import Model
from jaxols.tables import cells, keys
from jaxols.tables.frames import Picked
from jaxols.tables.projected import Projected

_DETERMINED = 1e-6  # of random effects of size 1


def _origins_and_ticks(table: Projected) -> tuple[np.ndarray, np.ndarray]:
    """Of the terms and the response, as (fits, columns)."""
    shape, units = (table.fit_count, table.spec.columns), table.units
    if units is None:
        return np.zeros(shape), np.ones(shape)
    return np.broadcast_to(units.origin.T, shape), np.broadcast_to(units.ticks.T, shape)


def _level_names(table: Projected, effect: int) -> list[str]:
    rows, parts = cells.example_rows(table.used, effect, len(table.frame)), []
    for factor in table.request.formula.effects[effect]:
        codes, labels, _ = table.values.effects[factor]
        parts.append(np.array([keys.key_text(label) for label in labels.to_pylist()], object)[codes[rows]])
    return list(parts[0] if len(parts) == 1 else map(":".join, zip(*parts, strict=True)))


def listed(table: Projected, model: Model) -> tuple[np.ndarray, dict[str, Any]]:
    """The fit of each row of `effects()`, and its columns."""
    factors, names = table.used.factors, [":".join(f.name for f in term) for term in table.request.formula.effects]
    found = [np.zeros(0) for _ in factors]
    if table.absorption is not None:
        design, response, _ = model.solution
        slopes = np.where(model.usable, response.coef * design.scale / response.scale, np.nan)
        multiples, (origins, ticks) = np.c_[-slopes.T, np.ones(table.fit_count)], _origins_and_ticks(table)
        for j, (of_columns, factor) in enumerate(zip(table.absorption.effects, factors, strict=True)):
            of_columns = of_columns[:, -table.spec.columns :] + (origins[factor.fit] if j == 0 else 0)
            found[j] = (of_columns * multiples[factor.fit]).sum(1) / ticks[factor.fit, -1]
        found = against_baselines(found, factors)
    fit = np.concatenate([factor.fit for factor in factors])
    order, levels = np.argsort(fit, kind="stable"), [n for j in range(len(factors)) for n in _level_names(table, j)]
    which = np.repeat(np.arange(len(factors)), [len(factor.fit) for factor in factors])
    results = {"factor": Picked(names, which[order]), "level": Picked(levels, order)}
    return fit[order], {**results, "effect": np.concatenate(found)[order]}


class NewCells:
    """The cells of new rows, stacked for each response."""

    def __init__(self, table: Projected, model: Model, values: Values, fits: np.ndarray) -> None:
        """`fits` is (responses, rows), with −1 for an unknown group."""
        self._table, self._fit = table, fits.reshape(-1)
        self._is_aliased = ~model.solution.design.kept
        self._cells = [self._find(j, values, len(fits)) for j in range(len(table.used.factors))]
        self.is_unseen = np.any([found < 0 for found in self._cells], 0)
        self.is_undetermined = np.zeros_like(self.is_unseen)
        if len(self._cells) > 1 and not self.is_unseen.all():
            used = table.used
            drawn = undetermined([used.factors[j] for j in used.by_size], used.fit, table.fit_count)
            sums = np.sum([effects[self._cells[j]] for effects, j in zip(drawn, used.by_size, strict=True)], 0)
            self.is_undetermined = ~self.is_unseen & (np.abs(sums) > _DETERMINED)

    def _find(self, effect: int, values: Values, responses: int) -> np.ndarray:
        table = self._table
        rows = cells.example_rows(table.used, effect, len(table.frame))
        parts = [(table.used.factors[effect].fit, self._fit, table.fit_count)]
        for factor in table.request.formula.effects[effect]:
            codes, labels, _ = table.values.effects[factor]
            new = columns.recoded(factor.name, values.effects[factor], labels)
            parts.append((codes[rows], np.tile(new, responses), len(labels)))
        return keys.find_among(parts)

    def _sum(self, rows: np.ndarray | slice, column: int) -> np.ndarray:
        assert self._table.absorption is not None
        pairs = zip(self._table.absorption.effects, self._cells, strict=True)
        return np.sum([effects[found[rows], column] for effects, found in pairs], 0)

    def take_out(self, rows: np.ndarray, regressors: np.ndarray) -> None:
        """Leave of the `regressors` what the effects would have left in the fit."""
        absorption, terms = self._table.absorption, self._table.spec.terms
        assert absorption is not None
        rows = rows.clip(0, len(self._fit) - 1)
        fit = self._fit[rows]
        for term in range(terms):
            regressors[term] -= self._sum(rows, term - terms - 1)
            if self._is_aliased[term].any():  # then the row is determined only if nothing is left
                rounding = 10 * absorption.noise[fit, term - terms - 1] / np.sqrt(absorption.weights[fit])
                regressors[term][self._is_aliased[term, fit] & (np.abs(regressors[term]) <= rounding)] = 0

    def of_response(self) -> np.ndarray:
        """The part of each prediction that the response's own effects make."""
        origins, ticks = _origins_and_ticks(self._table)
        return (self._sum(slice(None), -1) + origins[self._fit, -1]) / ticks[self._fit, -1]
