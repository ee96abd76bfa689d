"""Arithmetic on counts."""


def ceil_div(count: int, size: int) -> int:
    """How many pieces of `size` it takes to hold `count` items."""
    return -(-count // size)
