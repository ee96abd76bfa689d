"""From a table that has been opened to its labelled result."""

import numpy as np

from jaxols.inference.baselines import hide_shifted_terms
from jaxols.inference.status import Status, lacks_terms
from jaxols.inference.withholding import withheld
from jaxols.results.projected_fit import ProjectedFit
from jaxols.results.table_fit import TableFit
from jaxols.results.table_labels import labels_of_groups
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import cached_partial
from jaxols.runtime.trees import replace_fits, take_fits
from jaxols.tables.sources import Table


def fit_table(table: Table, min_obs: int | None) -> TableFit:
    """Fit each group of a table that has been opened, and label the result."""
    fitted = table.fit()
    spec = table.spec
    margins = table.coding.margins()
    index = np.flatnonzero(lacks_terms(fitted.estimates.status) & (fitted.estimates.rank > 0))
    if margins is not None and len(index):
        part = take_fits(fitted.estimates, index, len(index))
        hidden = map_fits(
            cached_partial(hide_shifted_terms, spec), take_fits(fitted.model(spec), index, len(index)), part, margins
        )
        whole = replace_fits(fitted.estimates, index, part, hidden, len(fitted.estimates.rank))
        fitted = fitted.with_estimates(whole)
    if min_obs is not None:
        fitted = withheld(spec, fitted, fitted.estimates.nobs < min_obs, Status.TOO_FEW_ROWS)
    labels = labels_of_groups(table, fitted.estimates, min_obs)
    return (TableFit if labels.projection is None else ProjectedFit)(labels, fitted, table)
