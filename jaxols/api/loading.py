"""A fit that was saved, read back."""

from jaxols.formulas.parsing import Context
from jaxols.results import storage
from jaxols.results.premia import FamaMacBeth
from jaxols.results.projected_fit import ProjectedFit
from jaxols.results.table_fit import TableFit
from jaxols.tables.request import context_or_callers


def load(path: storage.FilePath, *, context: Context | None = None) -> TableFit | FamaMacBeth:
    """Read a fit that `save` wrote. No code in the file is ever run.

    Args:
        path: the file.
        context: the functions of your own that the formula calls, by name, for `predict`. The formula can call
            whatever is given here, so give no more than it needs. Its numbers, lists and arrays are in the file.

    Returns:
        The fit, with the same tables, tests and predictions. It has no input rows, so `augment`, `anova` and
        `diagnostics` are refused.

    Raises:
        ValueError: if the file is damaged, or was written in a newer version of the format.

    >>> import jaxols, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jaxols.fit("y ~ log(x)", {"x": [1, 2, 4], "y": [1, 2, 3]}).save(f"{folder}/fit.jaxols")
    ...     load(f"{folder}/fit.jaxols").predict({"x": [8]})["fitted"].round(6).tolist()
    [4.0]
    """
    labels, fitted, premia_lags = storage.read(path, dict(context_or_callers({} if context is None else context)))
    fit = (TableFit if labels.projection is None else ProjectedFit)(labels, fitted)
    return fit if premia_lags is None else FamaMacBeth(fit, premia_lags)
