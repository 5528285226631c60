"""Other tests rely on `assert_same_ranking`, so it must be able to fail."""

import pytest

from tests.support import assert_same_ranking

EXPECTED = {"a": 0.9, "b": 0.7, "c": 0.5}


@pytest.mark.parametrize("actual", [EXPECTED, {"a": 0.9002, "b": 0.7, "tied with c": 0.5}])
def test_assert_same_ranking_accepts_rounding_and_a_tie_at_the_cutoff(actual):
    assert_same_ranking(actual, EXPECTED)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ({}, {}),
        ({"x": 0.5, "y": 0.5}, {"a": 0.5, "b": 0.5}),
        ({"x": 0.9, "b": 0.7, "c": 0.5}, EXPECTED),
        ({"b": 0.9, "a": 0.7, "c": 0.5}, EXPECTED),
        ({"a": 0.9, "b": 0.7}, EXPECTED),
        ({"a": 0.9, "b": 0.7, "c": 0.4}, EXPECTED),
    ],
    ids=["empty", "disjoint", "other keyword", "swapped", "shorter", "other score"],
)
def test_assert_same_ranking_rejects_different_lists(actual, expected):
    with pytest.raises(AssertionError):
        assert_same_ranking(actual, expected)
