"""Turns XLA's report that a device is full, which can run to pages, into one line."""

import re

_IS_FULL = re.compile(r"RESOURCE_EXHAUSTED.*(memory|allocat)|INTERNAL.*out.of.memory", re.IGNORECASE | re.DOTALL)
_REQUEST = re.compile(r"allocat\w+ (?:of )?([\d.]+) ?(bytes|B|[KMGT]i?B?)")


class DeviceMemoryError(MemoryError):
    """The device that was fitting had too little memory left."""


def raise_if_device_is_full(error: BaseException) -> None:
    """Raise a `DeviceMemoryError` in place of XLA's own `error`. Any other is left alone."""
    report = str(error) if isinstance(error, RuntimeError | ValueError) else ""
    if not _IS_FULL.match(report):
        return
    wanted = ""
    if request := _REQUEST.search(report):
        power = "BKMGT".index(request[2][0].upper())
        wanted = f" when {float(request[1]) * 1024**power / 1e9:,.2f} GB more was needed"
    raise DeviceMemoryError(
        f"the device ran out of memory{wanted}. Pass NumPy arrays, which go to it in chunks, fit a part of the batch "
        "at a time, or free other arrays on it."
    ) from None
