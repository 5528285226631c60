"""The SavedModel's search ops, on keys that are small enough to rank by hand."""

import numpy as np

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.search import KeywordSearch
from hetmatch_tf.match.index import KeywordIndex

# The key of node n is [n + 1].
KEYS = np.arange(1, 7, dtype=np.float32)[:, np.newaxis]
MEMBERS = RaggedArray.from_lists([[0, 2, 3, 5], [1, 4], []])


def create_search():
    return KeywordSearch(KeywordIndex(MEMBERS, KEYS), top_k=2, with_scann=False)


def test_search_skips_each_ads_exclusions_and_pads_short_lists():
    queries = tf.constant([[1.0], [1.0], [-1.0], [1.0], [1.0], [1.0]])
    categories = tf.constant([0, 0, 0, 1, 2, -1])
    excluded = tf.ragged.constant([[], [5, 3, 5], [2], [4], [], []], tf.int32)
    nodes, scores = create_search().search_keywords(queries, categories, excluded)
    assert nodes.numpy().tolist() == [[5, 3], [2, 0], [0, 3], [1, -1], [-1, -1], [-1, -1]]
    assert scores.numpy().tolist() == [[6, 4], [3, 1], [-1, -4], [2, 0], [0, 0], [0, 0]]


def test_gather_keys_returns_zeros_for_missing_index():
    assert create_search().gather_keys(tf.constant([4, -1, 1])).numpy().tolist() == [[2], [0], [3]]
