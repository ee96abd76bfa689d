"""Teaches a formula's transforms, such as center and poly, from all the parts of a table."""

from collections.abc import Iterator
from typing import Any

from jaxols.formulas import reach as reaches
from jaxols.formulas.factors import Factor
from jaxols.formulas.parsing import Formula
from jaxols.formulas.reach import NeedsWholeTable, Reach, Use
from jaxols.formulas.rows import Learnt, Rows
from jaxols.tables import keys
from jaxols.tables.frames import Frame
from jaxols.tables.panels import Timeline
from jaxols.tables.request import Request
from jaxols.tables.streaming.parts import Parts


def _nodes(formula: Formula) -> Iterator[tuple[Factor, Any]]:
    for factor in (*formula.responses, *formula.factors):
        yield from ((factor, node) for node in factor.node.walk()) if factor.node else ()


def check(formula: Formula) -> None:
    """Refuse what is known to need the whole table."""
    if formula.is_projected:
        raise NeedsWholeTable("a fit with absorbed effects or instruments")
    for factor in (*formula.responses, *formula.factors):
        reaches.check(Use.PARTS, factor.name, factor.reach)


def untested(formula: Formula, frame: Frame) -> set[str]:
    """The factors with opaque code that this part cannot vouch for: x − x.min() looks row-wise where x is constant."""
    opaque = {factor for factor, node in _nodes(formula) if node.is_opaque}
    return {f.name for f in opaque if not all(keys.varies(name, frame.column(name)) for name in f.columns)}


def _learners(formula: Formula) -> dict[str, tuple[Factor, Any]]:
    return {node.text: (factor, node) for factor, node in _nodes(formula) if Reach.LEARNT in node.reach}


def _study(request: Request, frame: Frame) -> dict[str, Any]:
    from jaxols.formulas.expressions.evaluating import evaluating

    groups = keys.groups_of(frame, ()).labels
    rows = Rows(frame, groups, Timeline(request, frame, groups), Use.PARTS)
    found = {}
    for text, (factor, node) in _learners(request.formula).items():
        with evaluating(factor, rows):
            found[text] = node.study(rows)
    return found


def learn(request: Request, parts: Parts) -> Learnt:
    """This reads the table once, if any transform needs it."""
    learners = _learners(request.formula)
    studied = list(parts.map(_study, request)) if learners else []
    return {text: node.learn([part[text] for part in studied]) for text, (_, node) in learners.items()}
