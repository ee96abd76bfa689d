"""The benchmarks' check of the answers must be able to fail."""

import numpy as np

from benchmarks.measuring import agree


def test_one_missing_or_wrong_answer_is_a_disagreement():
    theirs, is_first = np.arange(1.0, 1001), np.arange(1000) == 0
    assert agree([theirs * (1 + 1e-9)], [theirs])
    assert not agree([np.where(is_first, np.nan, theirs)], [theirs])
    assert not agree([theirs + is_first], [theirs])
    assert not agree([theirs], [theirs * np.nan])
    assert agree([np.ma.array(theirs + is_first, mask=is_first)], [theirs])
