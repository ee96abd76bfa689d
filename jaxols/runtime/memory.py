"""How much memory the host has."""

import os


def physical_memory() -> int:
    """In bytes. Windows does not say, so a roomy laptop's is assumed there."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2**35
