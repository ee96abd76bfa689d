"""The devices that JAX can use."""

import platform
import re
from collections import Counter
from importlib import metadata

import jax

import jaxols
from jaxols.messages import quoted
from jaxols.runtime.context import Device

_PRECISION = {"tpu": "float64 is emulated, with about 14 digits and the range of float32"}
_LIBRARIES = ("jax", "jaxlib", "numpy", "pandas", "pyarrow", "python-calamine", "formulaic", "matplotlib")


def _present(kind: str) -> list[Device]:
    try:
        return jax.devices(kind)
    except RuntimeError:
        return []


def find(name: str | None) -> Device | None:
    """The device for "cpu", "gpu:1" and the like. None leaves the choice to JAX."""
    if name is None:
        return None
    if not (match := re.fullmatch(r"(cpu|gpu|cuda|tpu)(?::(\d+))?", name.lower())):
        raise ValueError(f"--device must be cpu, gpu or tpu, or one of several as gpu:1, not {quoted(name)}")
    kind = match[1].replace("cuda", "gpu")
    index = int(match[2] or 0)
    present = _present(kind)
    if not present:
        extra = "tpu" if kind == "tpu" else "cuda"
        raise ValueError(f"JAX finds no {kind.upper()} here; use --device cpu, or install jaxols's {extra} extra")
    if index >= len(present):
        raise ValueError(f"there is no {kind}:{index}; the last is {kind}:{len(present) - 1}")
    return present[index]


def _version(library: str) -> str:
    try:
        return f"{library} {metadata.version(library)}"
    except metadata.PackageNotFoundError:
        return f"{library} (not installed)"


def describe() -> str:
    lines = [
        f"jaxols {jaxols.__version__}, Python {platform.python_version()}",
        ", ".join(map(_version, _LIBRARIES)),
        "",
        "Devices:",
    ]
    for kind in ("cpu", "gpu", "tpu"):
        models = Counter(device.device_kind for device in _present(kind))
        found = ", ".join(f"{count} x {model}" for model, count in models.items())
        default = " (default)" if kind == jax.default_backend() else ""
        lines.append(
            f"  {kind}  {found}{default}; {_PRECISION.get(kind, 'native float64')}" if found else f"  {kind}  none"
        )
    return "\n".join([*lines, "", "Precision: files are fitted in float64, whether or not JAX's x64 flag is on."])
