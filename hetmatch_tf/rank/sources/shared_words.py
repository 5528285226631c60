"""Applies a search of the lexicon's index "keywords" to texts that the index does not have."""

import numpy as np

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.context import RankingContext
from hetmatch_tf.rank.keyword_table import KeywordTable
from hetmatch_tf.rank.similarity import compute_row_max_and_mean
from hetmatch_tf.rank.walks import MEASURE_COUNT, PATH_COUNT, PROBABILITY, PROXIMITY, SUPPORT

_EPSILON = np.float32(1e-30)


def measure_shared_words(
    context: RankingContext,
    queries: RaggedArray,
    categories: np.ndarray,
    keywords: RaggedArray,
    table: KeywordTable,
) -> np.ndarray:
    """Computes the measures that `Lexicon.search_index` would give each keyword if it were indexed.

    Args:
        context: The data of the graph variant.
        queries: One row for each ad, from `Lexicon.find_posting_rows`.
        categories: [ads] The category of each ad.
        keywords: One row for each ad, of row indices of `table`.
        table: The keywords of the batch.

    Returns:
        [MEASURE_COUNT, pairs] float32 `WalkFrontier.measures`.
    """
    lexicon = context.lexicon
    ad_rows = keywords.row_indices
    # One row for each pair. Its entries are regrouped by ad, to be looked up in the ad's query.
    words = lexicon.find_posting_rows(table.words.take_rows(keywords.values), categories[ad_rows])
    words_by_ad = RaggedArray(words.starts[keywords.starts], words.values, words.weights)
    id_count = int(max(words.values.max(initial=0), queries.values.max(initial=0))) + 1
    query_indices = ragged_ops.find_values(words_by_ad, queries, id_count)
    words = words.filter_values(query_indices >= 0)
    query_indices = query_indices[query_indices >= 0]

    single_words = RaggedArray.from_lengths(np.ones(len(queries.values), np.int64), queries.values)
    degrees = lexicon.search_index("keywords", single_words, context.id_count).rows.lengths + 1
    max_weights, _ = compute_row_max_and_mean(queries, queries.weights)
    votes = (queries.weights / (max_weights[queries.row_indices] + _EPSILON)) ** 3 / degrees**0.25

    measures = np.empty((MEASURE_COUNT, len(words)), np.float32)
    measures[[PATH_COUNT, SUPPORT]] = words.lengths
    measures[PROBABILITY] = words.replace_weights(
        words.weights * queries.weights[query_indices]
    ).sum_weights()
    measures[PROXIMITY] = words.replace_weights(votes[query_indices]).sum_weights()
    return measures
