"""The absorbed effects and first stages of a fit, in a file."""

import numpy as np

from jaxols.formulas.columns import Levels
from jaxols.inference.linear import Test
from jaxols.results.deferred import Deferred
from jaxols.results.effects import AbsorbedFactor, Effects
from jaxols.results.storage import trees
from jaxols.results.storage.archive import Json, Reader, Writer
from jaxols.results.table_labels import Projection

_PER_FIT = ("r2_within", "absorbed_rank", "singletons")
_PER_FIT_AND_COLUMN = ("origins", "ticks", "rounding")


def encode(projection: Projection, writer: Writer) -> Json:
    """The JSON for a projection."""
    saved: dict[str, Json] = {name: writer.array(getattr(projection, name), f"projection/{name}") for name in _PER_FIT}
    saved["first_stages"] = [
        trees.encode(test, writer, f"projection/first_stages/{i}") for i, test in enumerate(projection.first_stages)
    ]
    if projection.effects is not None:
        saved["effects"] = _encode_effects(projection.effects.value, writer)
    return saved


def _encode_effects(effects: Effects, writer: Writer) -> Json:
    def levels(found: Levels) -> Json:
        occurring, codes = np.unique(found.codes, return_inverse=True)
        return {"codes": writer.array(codes.astype(np.int32)), "labels": writer.column(found.labels.take(occurring))}

    factors = [
        {
            "fit": writer.array(factor.fit),
            "levels": list(map(levels, factor.levels)),
            "of_columns": writer.array(baselined),
            "free": writer.array(free),
        }
        for factor, baselined, free in zip(effects.factors, effects.baselined.value, effects.free.value, strict=True)
    ]
    return {"factors": factors, **{name: writer.array(getattr(effects, name)) for name in _PER_FIT_AND_COLUMN}}


def decode(saved: Json, reader: Reader, fits: int) -> Projection:
    """The projection that `encode` was given."""
    effects = _decode_effects(saved["effects"], reader) if "effects" in saved else None
    factors = [] if effects is None else effects.factors
    return Projection(
        **{name: trees.per_fit(saved[name], reader, fits) for name in _PER_FIT},
        level_counts=[np.bincount(factor.fit, minlength=max(fits, 1)) for factor in factors],
        first_stages=[trees.decode(Test, test, reader, fits) for test in saved["first_stages"]],
        effects=None if effects is None else Deferred.known(effects),
    )


def _decode_effects(saved: Json, reader: Reader) -> Effects:
    """Effects against baselines have the same sum in every row as the fit's own, so they serve for both."""
    factors = [
        AbsorbedFactor(
            reader.array(factor["fit"]),
            [Levels(reader.array(part["codes"]), reader.column(part["labels"])) for part in factor["levels"]],
            reader.array(factor["of_columns"]),
        )
        for factor in saved["factors"]
    ]
    return Effects(
        factors,
        **{name: reader.array(saved[name]) for name in _PER_FIT_AND_COLUMN},
        baselined=Deferred.known([factor.of_columns for factor in factors]),
        free=Deferred.known([reader.array(factor["free"]) for factor in saved["factors"]]),
    )
