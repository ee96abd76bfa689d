"""Which fits `shrink` draws towards a common mean."""

from collections.abc import Sequence

import numpy as np

from jaxols.layouts.sources import Labels
from jaxols.messages import quoted, some
from jaxols.results.table_labels import TableLabels
from jaxols.tables import keys


def pools_of(labels: TableLabels, fits: int, within: str | Sequence[str] | None) -> Labels:
    """The pool of each fit: those that agree in the keys named by `within` share one.

    Responses are different quantities, and are pooled only where there is nothing else to pool over.
    """
    request = labels.request
    names = [] if within is None else list(map(str, within if isinstance(within, list | tuple) else [within]))
    group, response = request.stacking.group_and_response(np.arange(fits))
    has_responses = request.stacking.responses > 1
    choices = [*request.by, "response"] if has_responses else list(request.by)
    for name in names:
        if name not in choices:
            advice = f"one of {some(choices)}" if choices else "there are none"
            raise ValueError(f"within must name a key of the fits ({advice}), not {quoted(name)}; add it to by")
    if set(choices) <= set(names):
        raise ValueError("shrink needs several fits to pool, but there is only one for each value of within or by")
    (codes, count), _, _ = keys.groups_of(labels.keys.value, [name for name in names if name in request.by])
    pools = Labels(codes[group] if count > 1 else np.zeros(fits, np.int32), max(count, 1))
    if has_responses and not set(request.by) <= set(names):
        return keys.combined([pools, Labels(response, request.stacking.responses)])
    return pools
