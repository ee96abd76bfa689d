"""What jaxols relies on in formulaic, and that its own algebra of terms gives formulaic's."""

import formulaic
import numpy as np
import pytest
from helpers import close
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import BSpline

from jaxols.formulas import adapter, parsing


def test_contrast_tables():
    names, table = adapter.contrast_table("g", ["a", "b", "c"], None, True)
    assert (names, table.tolist()) == (["g[T.b]", "g[T.c]"], [[0, 1, 0], [0, 0, 1]])
    names, table = adapter.contrast_table("g", ["b", "a"], None, False)
    assert (names, table.tolist()) == (["g[b]", "g[a]"], [[1, 0], [0, 1]])
    names, table = adapter.contrast_table("g", [1, 2, 3], adapter.builtin("contr").sum, True)
    assert (names, table.tolist()) == (["g[S.1]", "g[S.2]"], [[1, 0, -1], [0, 1, -1]])


def test_full_rank_products():
    assert adapter.full_rank_products([[0], [1]], False, [True, True]) == [[(0, False)], [(1, True)]]
    assert adapter.full_rank_products([[0, 1]], True, [True, False]) == [[(0, False), (1, False)]]
    assert adapter.full_rank_products([[1], [0, 1]], True, [True, False]) == [[(1, False)], [(0, True), (1, False)]]


def test_a_transform_learns_once_and_names_its_columns():
    x, state = np.linspace(0, 1, 21), {}
    basis = adapter.transform("bs", x, [], {"df": 4}, state)
    want = BSpline.design_matrix(x, [0] * 4 + [0.5] + [1] * 4, 3).toarray()[:, 1:]
    close(np.column_stack(list(basis.values.values())), want, atol=1e-12)
    again = adapter.transform("bs", x[:3], [], {"df": 4}, state)
    close(np.column_stack(list(again.values.values())), want[:3], atol=1e-12)
    assert adapter.transform("bs", x, [], {"df": 4, "include_intercept": True}, {}).spans_intercept
    assert list(adapter.transform("poly", x, [2], {}, {}).fields) == ["1", "2"]


def test_stateful_transforms_are_recognised():
    assert adapter.learns(formulaic.transforms.center)
    assert not adapter.learns(np.log)


def test_linear_forms():
    weights, constant = adapter.linear_form("2 * (a - b / 4) + 3", ["a", "b"])
    assert (weights.tolist(), constant) == ([2, -0.5], 3)
    for text in ("a * b", "1 / a", "a / 0", "a +", "a, b"):
        assert adapter.linear_form(text, ["a", "b"]) is None


SIDES = st.recursive(
    st.sampled_from("abcde"),
    lambda inner: (
        st.tuples(inner, st.sampled_from(["+", "+", "*", ":", "/", "-"]), inner).map(" ".join)
        | inner.map("({})".format)
        | inner.map("({}) ** 2".format)
    ),
    max_leaves=6,
)


@settings(max_examples=500)
@given(SIDES)
def test_terms_are_formulaics_or_are_refused(side):
    try:
        terms = parsing.parse(f"y ~ {side}", list("yabcde"), [], {}).terms
    except ValueError as error:
        assert "for arithmetic write I(" in str(error)
        return
    want = [{factor.expr for factor in term.factors} for term in formulaic.Formula(side)][1:]
    assert [{factor.name for factor in term} for term in terms] == want


def test_a_formula_that_explodes_is_refused_before_it_does():
    names = [f"x{i}" for i in range(20)]
    with pytest.raises(ValueError, match="over 10,000 terms"):
        parsing.parse("y ~ " + " * ".join(names), ["y", *names], [], {})
