"""Which rows a value depends on. That alone decides whether it can be predicted, streamed or put in a window."""

from enum import Enum, Flag, IntEnum, auto

from jaxols.messages import quoted


class Reach(Flag):
    """What a value needs besides its own row."""

    OWN_ROW = 0
    LEARNT = auto()  # constants from the whole table, which its parts can supply: center(x)
    TABLE = auto()  # constants that need the whole table at once: the knots in bs(x, knots=[x.median()])
    EARLIER = auto()  # an earlier row of its unit: lag(x)
    LATER = auto()  # a later one: lead(x)
    RUNNING = auto()  # with one of those two, if it needs a whole stretch of such rows: x.cumsum()
    GROUP = auto()  # all the rows of its group: x.mean()
    HISTORY = auto()  # the earlier rows of its unit, in opaque code, which new rows cannot go on from
    POSITION = auto()  # its row's number in the table, to match an array of the caller's


class Use(Enum):
    """What values are computed for, and the reach that this rules out."""

    FIT = Reach.OWN_ROW
    WINDOWS = Reach.LEARNT | Reach.TABLE | Reach.LATER | Reach.GROUP
    PARTS = Reach.TABLE | Reach.EARLIER | Reach.LATER | Reach.GROUP | Reach.HISTORY | Reach.POSITION
    PREDICTION = Reach.GROUP | Reach.HISTORY | Reach.POSITION
    PREDICTION_WITHOUT_TIME = Reach.GROUP | Reach.HISTORY | Reach.POSITION | Reach.RUNNING


class Past(IntEnum):
    """How much of a unit's past an expression needs, in order to go on from it."""

    LAST_ROWS = auto()  # lag(x), x.rolling(12).mean()
    TOTAL = auto()  # one value that sums it up: x.cumsum()
    ALL_ROWS = auto()  # x.expanding().median()


class Refusal(ValueError):
    """An expression cannot mean what it says for this data or this use."""


class NeedsWholeTable(Refusal):
    """An expression cannot be computed a part of the table at a time."""


def _window_remedy(reach: Reach) -> str:
    if Reach.LATER in reach:
        return "Use earlier rows, as in y ~ lag(x)."
    if Reach.GROUP in reach:
        return "Use earlier rows, as x.expanding().mean() and x.rolling(12).mean() do, or compute it as a column."
    return (
        "Use the column itself, or give the constants, as in I(x - 50), poly(x, 2, raw=True) and "
        "bs(x, knots=[50], lower_bound=0, upper_bound=100)."
    )


def check(use: Use, text: str, reach: Reach) -> None:
    """Refuse the expression `text` if this `use` rules out its `reach`."""
    if not reach & use.value:
        return
    if use is Use.PARTS:
        raise NeedsWholeTable(f"{quoted(text)}, which depends on other rows,")
    if use is Use.WINDOWS:
        raise Refusal(
            f"{quoted(text)} depends on later rows, but a window sees nothing after its end. {_window_remedy(reach)}"
        )
    remedy = "Give the fit a time, or compute it" if Reach.RUNNING in reach else "Compute it"
    raise Refusal(
        f"{quoted(text)} depends on the other rows of the table, so it would mean something else for new ones. "
        f"{remedy} as a column of both tables."
    )
