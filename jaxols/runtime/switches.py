"""Turns speed devices off, to measure what each one buys, or to get around one that a new JAX has made slow.

Name them in the environment before jaxols is imported: JAXOLS_OFF=unroller,trial. Results change only by rounding.

JAXOLS_PRETEND=gpu, or tpu, makes a CPU take that accelerator's branches, with JAX's arrays staying on the device.
"""

import os

DEVICES = {
    "unroller": "algebra on small matrices as arithmetic on their entries",
    "fusion": "on a CPU, the unrolled algebra in a few vectorised loops",
    "early_estimates": "estimates from the first pass, without storing a factorisation",
    "trial": "a cheap pass for fits whose R² is near 1, in place of refinement",
    "scattering": "sums of shuffled groups without a sort",
    "shared_design": "one factorisation for many responses",
    "packing": "small results fetched as one array",
    "host_options": "wide vectors, and no threads within a chunk",
}

_off = frozenset(name.strip() for name in os.environ.get("JAXOLS_OFF", "").split(",") if name.strip())
if _unknown := sorted(_off - set(DEVICES)):
    raise ValueError(f"JAXOLS_OFF names {', '.join(_unknown)}; it can name {', '.join(DEVICES)}")

ON = {name: name not in _off for name in DEVICES}

PRETENDED = os.environ.get("JAXOLS_PRETEND") or None
"""The accelerator that a CPU stands in for, if any. Read it through `context.platform`."""

if PRETENDED not in (None, "gpu", "tpu"):
    raise ValueError(f"JAXOLS_PRETEND must be gpu or tpu, not {PRETENDED!r}")
