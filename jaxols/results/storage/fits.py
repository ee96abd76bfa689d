"""A whole fit in a file: its call, labels and arrays."""

from typing import NamedTuple

import numpy as np

from jaxols.formulas.parsing import Context, Formula
from jaxols.inference import covariance
from jaxols.inference.basis import Model
from jaxols.inference.covariance import HAC, Cluster, Covariance
from jaxols.inference.estimates import Estimates
from jaxols.inference.fitted import Fitted
from jaxols.layouts.stacked import Stacking
from jaxols.results.deferred import Deferred
from jaxols.results.storage import archive, formulas, frames, preparation, projection, trees
from jaxols.results.storage.archive import FilePath, Json
from jaxols.results.table_labels import TableLabels
from jaxols.runtime.context import platform
from jaxols.solver.state import Spec
from jaxols.tables.beside import MatrixResponses
from jaxols.tables.request import Request


class Stored(NamedTuple):
    """What a file holds."""

    labels: TableLabels
    fitted: Fitted
    premia_lags: int | None = None  # if the fits are the periods of a Fama-MacBeth regression


def write(path: FilePath, stored: Stored) -> None:
    """Write the file whole, or leave what was at `path` as it is."""
    labels, fitted, premia_lags = stored
    with archive.created(path) as writer:
        fields = {
            "formula": formulas.encode(labels.coding, labels.preparation.learnt, writer),
            "call": _encode_call(labels.request, labels.min_obs),
            "keys": frames.encode(labels.keys.value, writer),
            "sizes": writer.array(labels.sizes, "sizes"),
            "rounding": list(map(float, labels.spec.rounding)),
            "always_missing": list(labels.always_missing),
            "estimates": trees.encode(fitted.estimates, writer, "estimates"),
            "model": trees.encode(fitted.model(labels.spec), writer, "model"),
            "preparation": preparation.encode(labels.request, labels.preparation, writer),
        }
        if labels.projection is not None:
            fields["projection"] = projection.encode(labels.projection, writer)
        if premia_lags is not None:
            fields["fama_macbeth"] = {"lags": int(premia_lags)}
        writer.document(fields)


def read(path: FilePath, context: Context) -> Stored:
    """What `write` was given. The formula's expressions may use the functions and variables in `context`."""
    with archive.opened(path) as reader:
        saved = reader.document
        coding = formulas.decode(saved["formula"], reader, context)
        formula = coding.formula
        call = saved["call"]
        sizes = reader.array(saved["sizes"])
        fits = Stacking(len(formula.responses)).fit_count(len(sizes))
        labels = TableLabels(
            request=_decode_call(call, formula),
            coding=coding,
            spec=Spec(formula.intercept, tuple(map(float, saved["rounding"])), platform()),
            keys=Deferred.known(frames.decode(saved["keys"], reader)),
            min_obs=call["min_obs"],
            sizes=sizes,
            preparation=preparation.decode(formula, saved["preparation"], reader),
            projection=projection.decode(saved["projection"], reader, fits) if formula.is_projected else None,
            always_missing=tuple(saved["always_missing"]),
        )
        estimates = trees.decode(Estimates, saved["estimates"], reader, fits)
        model = trees.decode(Model, saved["model"], reader, fits)
        _check_sizes(labels, estimates, model, fits)
        lags = int(saved["fama_macbeth"]["lags"]) if "fama_macbeth" in saved else None
        return Stored(labels, Fitted(estimates, model.solution, model.meat, model.units, prior=model.prior), lags)


def _check_sizes(labels: TableLabels, estimates: Estimates, model: Model, fits: int) -> None:
    terms = len(labels.coding.terms)
    keys = labels.keys.value
    if keys.names != list(labels.request.by) or (keys.names and len(keys) != np.size(labels.sizes)):
        raise ValueError("its keys are not those of its fits")
    sizes = {len(labels.coding.owners()) or 1, terms or 1, labels.spec.terms, len(model.solution.design.upper)}
    if estimates.coef.shape != (terms, fits) or len(sizes) > 1:
        raise ValueError("its terms are not those of its estimates")


def _encode_call(request: Request, min_obs: int | None) -> Json:
    cov = {
        "name": request.errors.name,
        "lags": covariance.lags_of(request.cov),
        "columns": covariance.labels_of(request.cov),
    }
    return {
        "by": list(request.by),
        "weights": request.weights,
        "cov": cov,
        "time": request.time,
        "unit": list(request.unit),
        "names_unit": request.names_unit,
        "weight_matrix": request.weight_matrix,
        "min_obs": None if min_obs is None else int(min_obs),
    }


def _decode_covariance(saved: Json) -> Covariance:
    if saved["name"] == "Cluster":
        return Cluster(*saved["columns"])
    return HAC(saved["lags"], *saved["columns"]) if saved["name"] == "HAC" else covariance.checked(saved["name"])


def _decode_call(saved: Json, formula: Formula) -> Request:
    return Request(
        formula=formula,
        by=tuple(saved["by"]),
        weights=saved["weights"],
        cov=_decode_covariance(saved["cov"]),
        time=saved["time"],
        unit=tuple(saved["unit"]),
        names_unit=saved["names_unit"],
        response_matrix=isinstance(formula.responses, MatrixResponses),
        weight_matrix=saved["weight_matrix"],
    )
