"""Plain data as JSON: a formula's constants, what its transforms have learnt, and columns of pandas.

Numbers, text and lists are JSON's own. Any other value is an object with one key, which names its type.
"""

import datetime
import decimal
import math
import uuid
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxols.formulas.expressions import restricting
from jaxols.formulas.expressions.learning import Moments
from jaxols.formulas.reach import Reach
from jaxols.results.storage.archive import Json, Reader, Writer
from jaxols.tables.frames import to_pandas

_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "float": float,
    "bytes": bytes.fromhex,
    "decimal": decimal.Decimal,
    "uuid": uuid.UUID,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "missing": {"<NA>": pd.NA, "NaT": pd.NaT}.__getitem__,
    "known": restricting.known_value,
}
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


class NotPlain(TypeError):
    """A value is not plain data, so no file can hold it."""


def encode(value: object, writer: Writer) -> Json:
    """The JSON for a value. Its arrays go to the `writer`."""

    def each(items: object) -> list[Json]:
        return [encode(item, writer) for item in items]  # type: ignore[attr-defined]

    if value is None or type(value) in (bool, int, str):
        return value
    if value is pd.NA or value is pd.NaT:
        return {"missing": str(value)}
    match value:
        case float():
            return float(value) if math.isfinite(value) else {"float": str(value)}
        case Moments():
            return {"moments": each((int(value.count), value.mean, value.squares))}
        case Reach():
            return {"reach": [flag.name for flag in value]}
        case list():
            return each(value)
        case dict() if type(value) is dict:
            return {"dict": [each(pair) for pair in value.items()]}
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case np.ndarray() if value.dtype == object:
            return {"objects": each(value.tolist())}
        case np.ndarray() | np.generic():
            return {"array": writer.array(value)}
        case pd.Series():
            return {"series": [encode_column(value, writer), encode(value.index, writer)]}
        case pd.Index() if value.nlevels == 1:
            return {"index": encode_column(value.to_series(), writer)}
        case datetime.datetime() | datetime.timedelta() | pd.Period() | pd.Interval():
            return {"only": encode_column(pd.Series([value]), writer)}
        case bytes():
            return {"bytes": value.hex()}
        case decimal.Decimal() | uuid.UUID() | datetime.date() | datetime.time():
            return {type(value).__name__.lower(): str(value)}
    if type(value) in _COLLECTIONS.values():
        return {type(value).__name__: each(value)}
    if (name := restricting.known_name(value)) is not None:
        return {"known": name}
    raise NotPlain(f"a {type(value).__name__} is not plain data")


def decode(saved: Json, reader: Reader) -> object:
    """The value that `encode` was given."""

    def each(items: Json) -> list[Json]:
        return [decode(item, reader) for item in items]

    if not isinstance(saved, dict):
        return each(saved) if isinstance(saved, list) else saved
    ((kind, content),) = saved.items()
    match kind:
        case "moments":
            count, mean, squares = each(content)
            return Moments(count, np.float64(mean), np.float64(squares))
        case "reach":
            return Reach(sum(Reach[name].value for name in content))
        case "dict":
            return dict(each(content))
        case "range":
            return range(*content)
        case "objects":
            return np.array(each(content), object)
        case "array":
            return reader.array(content)[()]
        case "series":
            return decode_column(content[0], reader).set_axis(decode(content[1], reader))
        case "index":
            return pd.Index(decode_column(content, reader))
        case "only":
            return decode_column(content, reader).iloc[0]
    return _COLLECTIONS[kind](each(content)) if kind in _COLLECTIONS else _FROM_TEXT[kind](content)


def encode_column(series: pd.Series, writer: Writer) -> Json:
    """The JSON for a column of pandas, with its type and without its index."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = writer.array(series.cat.codes.to_numpy())
        return {"codes": codes, "categories": encode(dtype.categories, writer), "ordered": bool(dtype.ordered)}
    if isinstance(dtype, pd.PeriodDtype):
        return {"ordinals": writer.array(series.array.asi8), "type": str(dtype)}
    if isinstance(dtype, pd.IntervalDtype):
        ends = [encode(end, writer) for end in (series.array.left, series.array.right)]
        return {"ends": ends, "closed": dtype.closed}
    if isinstance(dtype, pd.SparseDtype):
        return encode_column(series.sparse.to_dense(), writer)
    if pd.api.types.is_object_dtype(dtype) and pd.api.types.infer_dtype(series, skipna=False) != "string":
        return {"objects": [_object(value, writer) for value in series]}
    name = "arrow" if isinstance(dtype, pd.ArrowDtype) else str(dtype)
    return {"values": writer.column(pa.array(series, from_pandas=True)), "type": name}


def _object(value: object, writer: Writer) -> Json:
    """A fit matches the objects that Arrow does not know by their text, so that is what a file keeps of them."""
    try:
        return encode(value, writer)
    except NotPlain:
        return str(value)


def decode_column(saved: Json, reader: Reader) -> pd.Series:
    """The column that `encode_column` was given."""
    if "codes" in saved:
        categories = decode(saved["categories"], reader)
        return pd.Series(pd.Categorical.from_codes(reader.array(saved["codes"]), categories, saved["ordered"]))
    if "ordinals" in saved:
        return pd.Series(pd.arrays.PeriodArray(reader.array(saved["ordinals"]), dtype=pd.PeriodDtype(saved["type"])))
    if "ends" in saved:
        left, right = (decode(end, reader) for end in saved["ends"])
        return pd.Series(pd.arrays.IntervalArray.from_arrays(left, right, saved["closed"]))
    if "objects" in saved:
        return pd.Series(decode(saved["objects"], reader), dtype=object)
    values = reader.column(saved["values"])
    if saved["type"] == "arrow":
        return pd.Series(pd.arrays.ArrowExtensionArray(values))
    series = to_pandas(pa.table({"values": values}))["values"].rename(None)
    # Before pandas 3, "str" would turn a missing value into text. Arrow's own choice is right in every version.
    is_chosen = saved["type"] == "str" or pa.types.is_temporal(values.type)
    return series if is_chosen else series.astype(saved["type"])
