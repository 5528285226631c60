"""The offsets that move a known ad's log-odds toward the previous version's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.smoothing import MAX_OFFSET, PreviousLists, ScoreSmoother, write_smoother
from tests.support import hypothesis_settings

AD_COUNT = 3
# Keyword 7 is a variant of keyword 6.
GROUPS = np.array([0, 1, 2, 3, 4, 5, 6, 6], np.int32)
EXEMPT_KEYWORD = 5


def build_row(log_odds):
    """Converts {keyword node: log-odds} to one row."""
    values = np.array(list(log_odds), np.int32)
    return RaggedArray.from_lengths(np.array([len(values)]), values, np.array(list(log_odds.values())))


def build_shard(ad_node, log_odds, bound, weight):
    return PreviousLists(np.array([ad_node]), build_row(log_odds), np.array([bound]), np.array([weight]))


def store_smoother(directory, shards):
    write_smoother(str(directory), shards, AD_COUNT, GROUPS, np.arange(len(GROUPS)) == EXEMPT_KEYWORD)
    return ScoreSmoother.load(str(directory))


def compute_offsets(smoother, ad_node, log_odds, own_keywords=()):
    own_row = RaggedArray.from_lists([list(own_keywords)])
    return smoother.compute_offsets(np.array([ad_node]), build_row(log_odds), own_row).tolist()


@pytest.fixture(scope="module")
def smoother(tmp_path_factory):
    shards = [
        build_shard(2, {4: np.nan, 0: -1, 6: -2, 1: -3, EXEMPT_KEYWORD: -3}, bound=-4, weight=0.5),
        build_shard(0, {1: -2}, bound=np.inf, weight=0.25),
    ]
    return store_smoother(tmp_path_factory.mktemp("smooth"), shards)


@pytest.mark.parametrize(
    ("ad_node", "log_odds", "expected"),
    [
        pytest.param(2, {0: -2, 1: -1}, [0.5, -1], id="listed"),
        pytest.param(0, {0: 3, 1: -4}, [0, 0.5], id="other shard, without a bound"),
        pytest.param(2, {2: -3, 3: -6}, [-0.5, 0], id="unlisted, above and below the bound"),
        pytest.param(2, {0: -9, 1: 9}, [1.5, -1.5], id="large changes"),
        pytest.param(2, {6: -5, 7: -3}, [0.5, 0.5], id="variants share the offset of the best"),
        pytest.param(2, {4: 0, EXEMPT_KEYWORD: 0, -1: 0}, [0, 0, 0], id="exempt, or not a node"),
        pytest.param(1, {0: -2}, [0], id="ad without a list"),
        pytest.param(-1, {0: -2}, [0], id="new ad"),
    ],
)
def test_offsets(smoother, ad_node, log_odds, expected):
    assert compute_offsets(smoother, ad_node, log_odds) == expected


def test_own_keywords_and_their_variants_have_no_offset(smoother):
    assert compute_offsets(smoother, 2, {0: 0, 1: -1, 6: 0}, own_keywords=[0, 7]) == [0, -1, 0]


@hypothesis_settings
@given(st.dictionaries(st.integers(-1, 7), st.floats(-30, 30, width=32), min_size=1))
def test_offsets_are_bounded_and_independent_of_the_batch(smoother, log_odds):
    expected = compute_offsets(smoother, 2, log_odds)
    candidates = RaggedArray.concat_rows([build_row({6: 5, 0: 1}), build_row(log_odds)])
    offsets = smoother.compute_offsets(np.array([0, 2]), candidates, RaggedArray.from_lists([[1], []]))
    assert offsets[2:].tolist() == expected
    assert np.abs(offsets).max() <= MAX_OFFSET


@pytest.mark.parametrize(("shards", "expected"), [([], [0]), ([build_shard(1, {0: -1}, -1, 0.5)], [1])])
def test_smoother_is_stored_in_object_store(store_url, shards, expected):
    assert compute_offsets(store_smoother(store_url, shards), 1, {0: -3}) == expected
