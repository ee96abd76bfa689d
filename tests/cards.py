"""Compiles programs for NVIDIA cards on a machine that has none. That needs `ptxas` and JAX's CUDA plugin.

Tests use this through the `scratch_share` fixture, which also gives them the mark `cards`.
"""

import importlib.util
import shutil
from functools import cache

import jax
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from pretending import pretending

# From the cards' data sheets.
_ANY_CARD = {
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
CARDS = {
    "t4": {
        "core_count": 40,
        "fpus_per_core": 64,
        "clock_rate_ghz": 1.59,
        "threads_per_core_limit": 1024,
        "shared_memory_per_block_optin": 64 * 2**10,
        "shared_memory_per_core": 64 * 2**10,
        "l2_cache_size": 4 * 2**20,
        "device_memory_size": 15 * 2**30,
        "memory_bandwidth": 320 * 10**9,
        "cuda_compute_capability": "{ major: 7 minor: 5 }",
    },
    "h100": {
        "core_count": 132,
        "fpus_per_core": 128,
        "clock_rate_ghz": 1.98,
        "threads_per_core_limit": 2048,
        "shared_memory_per_block_optin": 227 * 2**10,
        "shared_memory_per_core": 228 * 2**10,
        "l2_cache_size": 50 * 2**20,
        "device_memory_size": 80 * 2**30,
        "memory_bandwidth": 3350 * 10**9,
        "cuda_compute_capability": "{ major: 9 }",
    },
}


def can_compile():
    return bool(shutil.which("ptxas") and importlib.util.find_spec("jax_cuda13_plugin"))


@cache
def _device(card):
    facts = " ".join(f"{name}: {value}" for name, value in (_ANY_CARD | CARDS[card]).items())
    config = f'gpu_device_info {{ {facts} }} platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 10 }}'
    return topologies.get_topology_desc(card, "cuda", target_config=config, topology="1x1x1").devices[0]


def compiled_for(card, function, *arguments):
    """`function` with a GPU's branches. The `arguments` are trees of anything that has a shape and a dtype."""
    place = NamedSharding(Mesh([_device(card)], "card"), PartitionSpec())
    specs = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=place), arguments)
    with pretending("gpu"):
        return jax.jit(function).lower(*specs).compile()


def scratch_share(card, function, *arguments):
    """The scratch memory of `function` on a card, as a share of the size of its arguments. Near 1 means a copy."""
    scratch = compiled_for(card, function, *arguments).memory_analysis().temp_size_in_bytes
    share = scratch / sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(arguments))
    print(f"on the {card}, scratch is {share:.2f} of the input")
    return share
