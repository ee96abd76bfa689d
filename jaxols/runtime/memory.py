"""What a job will need, estimated before any work, so that one that is too large is refused and not killed."""

from jaxols.messages import counted
from jaxols.runtime.free_memory import available_memory

MAX_TERMS = 10_000
"""One such fit takes minutes, and 7 GB."""

ONE_MATRIX_COLUMNS = 40
"""A classical fit of up to so many columns keeps only its sums: a factorisation costs less to repeat than to store."""

_TOO_LITTLE_TO_ASK = 2**26
"""Bytes. Asking the system costs more than a small fit does."""

_SMALLER = "Use fewer terms, or fit a part of the batch at a time."


def require(needed: float, job: str, advice: str) -> None:
    """Refuse a `job`, such as "fitting 5 regressions", that needs more bytes than are available."""
    if needed > _TOO_LITTLE_TO_ASK and needed > (available := available_memory()):
        raise ValueError(f"{job} needs about {_size(needed)} of memory, and {_size(available)} is available. {advice}")


def _size(count: float) -> str:
    return f"{count / 1e6:,.0f} MB" if count < 1e9 else f"{count / 1e9:,.1f} GB"


def check_terms(terms: int, advice: str | None = None) -> None:
    if terms > MAX_TERMS:
        advice = advice or "If each column is a fit of its own, put the fits on the first axis."
        raise ValueError(f"the design is too large: it has {terms:,} terms, and the limit is {MAX_TERMS:,}. {advice}")


def check_fits(
    terms: int, fits: int, designs: int | None = None, robust: bool = False, copied: int = 0, advice: str | None = None
) -> None:
    """Refuse a batch that has too many terms, or is too large for the memory.

    Args:
        designs: how many different designs the fits have, if they share some.
        robust: whether the covariance is other than the classical one.
        copied: how many float64 values of the data will be copied besides.
        advice: the last sentence of the message.
    """
    check_terms(terms, advice)
    columns = terms + 1
    # The counts of matrices are measured: those that each design keeps, and six that are being worked on.
    kept = 3 if robust or columns > ONE_MATRIX_COLUMNS else 1
    matrices = kept * (fits if designs is None else designs) + 2 * fits * robust + 6
    values = matrices * columns**2 + 4 * fits * (columns + 1) + copied
    if 8 * values > _TOO_LITTLE_TO_ASK:
        require(8 * values, f"fitting {counted(fits, 'regression')} of {counted(terms, 'term')}", advice or _SMALLER)


def check_windows(terms: int, windows: int, matrices: int = 0, copied: int = 0, advice: str | None = None) -> None:
    """As `check_fits`, for rolling windows. Those keep no `matrices`, but so many are worked on at a time."""
    check_terms(terms, advice)
    values = windows * (2 * terms + 10) + matrices * (terms + 1) ** 2 + copied
    require(8 * values, f"fitting {counted(windows, 'window')} of {counted(terms, 'term')}", advice or _SMALLER)
