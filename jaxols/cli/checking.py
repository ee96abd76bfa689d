"""The derivation's identities, checked on the groups of a table."""

from collections.abc import Sequence

import narwhals.stable.v2 as nw
import numpy as np

from jaxols import theory
from jaxols.files import Files
from jaxols.tables import sources
from jaxols.tables.frames import Data
from jaxols.tables.request import Call


def check_table(
    formula: str, data: Data | Files, by: str | Sequence[str] | None = None, weights: str | None = None
) -> theory.Report:
    """The report of `theory.check`, for the fits that `jaxols.fit` would make of the same arguments."""
    table = sources.load_plain("check", data, Call(formula, {}, by, weights))
    design = table.design
    spec = table.spec
    responses = table.request.formula.responses
    fits = design.fits(table.groups.labels).codes
    values = np.ones((spec.columns + design.weighted, len(fits)))
    design.fill(np.arange(len(fits)), fits, values[spec.intercept :])
    keys = nw.from_native(table.keys.native, eager_only=True)

    def label(fit: int) -> str:
        group, response = table.request.stacking.group_and_response(fit)
        parts = list(keys.row(int(group))) if table.request.by else []
        if len(responses) > 1:
            parts.append(responses[response].name)
        return ", ".join(map(str, parts)) or "all rows"

    X = values[: spec.terms].T
    y = values[spec.terms]
    return theory.check_groups(X, y, fits, values[-1] if design.weighted else None, label)
