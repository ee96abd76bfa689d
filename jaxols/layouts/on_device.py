"""Chooses the layout of a batch that is on one device, or is one device's share."""

from collections.abc import Hashable

from jaxols.layouts.dense import Batch
from jaxols.layouts.dense_device import DeviceDense
from jaxols.layouts.shared.device import SharedOnDevice
from jaxols.layouts.shared.starting import shares_design
from jaxols.layouts.textbook import Textbook
from jaxols.runtime.context import is_partitioned
from jaxols.solver.state import Spec


def device_layout(
    spec: Spec, batch: Batch, traced: bool, textbook: bool, row_axes: tuple[Hashable, ...] = ()
) -> DeviceDense:
    if textbook:
        return Textbook(batch, spec, row_axes, in_one_program=True)
    is_shared = shares_design(batch) and not row_axes and not is_partitioned(batch)
    return (SharedOnDevice if is_shared else DeviceDense)(batch, spec, row_axes, in_one_program=traced)
