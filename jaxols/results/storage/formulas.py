"""A formula and its coding in a file. Each factor is written once, and elsewhere referred to by its position."""

import warnings
from collections.abc import Sequence
from typing import cast

from jaxols.formulas.coding import Coding, Part
from jaxols.formulas.expressions import restricting
from jaxols.formulas.expressions.restricting import Saved
from jaxols.formulas.factors import Factor
from jaxols.formulas.parsing import Context, Formula, Term
from jaxols.formulas.reach import Reach, Use
from jaxols.formulas.rows import Learnt
from jaxols.results.storage import values
from jaxols.results.storage.archive import Json, Reader, Writer
from jaxols.tables.beside import MatrixResponses


def factors_of(formula: Formula) -> list[Factor]:
    """Every factor of a formula but a matrix's responses, in the order in which a file lists them."""
    if isinstance(formula.responses, MatrixResponses):
        formula = formula._replace(responses=())
    return list(dict.fromkeys(formula.all_factors))


def predicting_factors(formula: Formula, learnt: Learnt) -> list[Factor]:
    """The factors that `predict` evaluates. There are none if it refuses the formula, whatever the new rows."""
    factors = [*formula._replace(instruments=()).factors, *formula.effect_factors]
    return [] if any(_reach(factor, learnt) & Use.PREDICTION.value for factor in factors) else factors


def _reach(factor: Factor, learnt: Learnt) -> Reach:
    """With the reach that the fit found for any opaque code."""
    reach = factor.reach
    for node in factor.node.walk() if factor.node else ():
        if node.is_opaque:
            reach |= learnt.get(node.text, Reach.OWN_ROW)
    return reach


def _encode_factor(factor: Factor, learnt: Learnt, predicts: bool, writer: Writer) -> Json:
    if factor.node is None:
        return factor.name
    variables = {}
    for name, value in factor.variables.items() if predicts else ():
        try:
            variables[name] = values.encode(value, writer)
        except values.NotPlain:
            continue  # the caller gives it again, as context
    if predicts and (obstacle := restricting.obstacle(factor, variables)) is not None:
        warnings.warn(f"the saved fit will have its tables and tests, but will not predict: {obstacle}", stacklevel=5)
    return {
        "name": factor.name,
        "source": factor.source,
        "columns": list(factor.columns),
        "is_factor_of_column": factor.is_factor_of_column,
        "reach": values.encode(_reach(factor, learnt), writer),
        "variables": variables,
    }


def _decode_factor(saved: Json, reader: Reader, context: Context) -> Factor:
    if isinstance(saved, str):
        return Factor.column(saved)
    name = str(saved["name"])
    source = str(saved["source"])
    columns = tuple(map(str, saved["columns"]))
    variables = {variable: values.decode(value, reader) for variable, value in saved["variables"].items()}
    reach = Reach(values.decode(saved["reach"], reader))
    node = Saved(name, source, columns, variables, context, reach=reach)
    return Factor(name, columns, node, bool(saved["is_factor_of_column"]), source, variables)


def encode(coding: Coding, learnt: Learnt, writer: Writer) -> Json:
    """The JSON for a coding and its formula."""
    formula = coding.formula
    position = {factor: i for i, factor in enumerate(factors_of(formula))}
    predicting = set(predicting_factors(formula, learnt))

    def terms(found: Sequence[Term]) -> Json:
        return [[position[factor] for factor in term] for term in found]

    def part(found: Part) -> Json:
        table = None if found.table is None else writer.array(found.table)
        return {"factor": position[found.factor], "names": list(found.names), "table": table, "skip": found.skip}

    responses: Sequence[Factor] = formula.responses
    is_matrix = isinstance(responses, MatrixResponses)
    factors = []
    for factor in position:
        factors.append(_encode_factor(factor, learnt, factor in predicting, writer))
    return {
        "text": formula.text,
        "factors": factors,
        "responses": [] if is_matrix else [position[factor] for factor in responses],
        "matrix_responses": [factor.name for factor in responses] if is_matrix else None,
        "intercept": formula.intercept,
        "terms": terms(formula.terms),
        "instrumented": formula.instrumented,
        "instruments": terms(formula.instruments),
        "effects": terms(formula.effects),
        "coding": {
            "names": coding.terms,
            "products": [list(map(part, product)) for product in coding.products],
            "levels": [[position[factor], writer.column(labels)] for factor, labels in coding.levels.items()],
            "instrumented": coding.instrumented,
            "instruments": [list(map(part, product)) for product in coding.instruments],
        },
    }


def decode(saved: Json, reader: Reader, context: Context) -> Coding:
    """The coding that `encode` was given. No expression is compiled until a prediction needs it."""
    factors = [_decode_factor(factor, reader, context) for factor in saved["factors"]]

    def terms(found: Json) -> tuple[Term, ...]:
        return tuple(tuple(factors[i] for i in term) for term in found)

    def part(found: Json) -> Part:
        table = None if found["table"] is None else reader.array(found["table"])
        if table is not None and (table.ndim != 2 or len(table) != len(found["names"])):
            raise ValueError("a factor's coding does not match its terms")
        return Part(factors[found["factor"]], list(map(str, found["names"])), table, int(found["skip"]))

    responses = tuple(factors[i] for i in saved["responses"])
    if saved["matrix_responses"] is not None:
        responses = cast(tuple[Factor, ...], MatrixResponses(saved["matrix_responses"]))
    formula = Formula(
        text=str(saved["text"]),
        responses=responses,
        intercept=bool(saved["intercept"]),
        terms=terms(saved["terms"]),
        instrumented=int(saved["instrumented"]),
        instruments=terms(saved["instruments"]),
        effects=terms(saved["effects"]),
    )
    coding = saved["coding"]
    return Coding(
        formula=formula,
        products=[list(map(part, product)) for product in coding["products"]],
        levels={factors[i]: reader.column(name) for i, name in coding["levels"]},
        terms=list(map(str, coding["names"])),
        instrumented=int(coding["instrumented"]),
        instruments=[list(map(part, product)) for product in coding["instruments"]],
    )
