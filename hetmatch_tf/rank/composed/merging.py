"""Applies the eligibility policy to composed keywords, and merges them into the lists of logged ones.

Both kinds have a probability on the same scale, so one sort orders them.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
import scipy.special

from hetmatch_tf.core import ragged_ops, storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.matcher import AdBatch
from hetmatch_tf.policy.eligibility import Eligibility
from hetmatch_tf.rank.composed.composer import MIN_COMPOSED_SCORE, ComposedTexts, Composer
from hetmatch_tf.rank.composed.span_statistics import SpanStatistics
from hetmatch_tf.rank.new_keywords import TextLists
from hetmatch_tf.rank.ranking import RankedKeywords
from hetmatch_tf.rank.reasons import COMPOSED_REASON


class ComposedKeywords:
    """Composes the keywords that each ad may be offered. It is thread-safe.

    It never looks a text up among other ads' private queries, so one that equals such a query is treated as
    any other.

    Args:
        graph: The graph variant.
        composer: The fitted model.
        evidence_directory: The output of the evidence stage.
        min_score: The score at which the lists of logged keywords end.
        convert_log_odds: `Ranking.convert_log_odds`.
    """

    def __init__(
        self,
        graph: Graph,
        composer: Composer,
        evidence_directory: str,
        min_score: float,
        convert_log_odds: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> None:
        self._convert_log_odds = convert_log_odds
        self._graph = graph
        self._composer = composer
        self._statistics = SpanStatistics.load(
            storage.get_local_copy(f"{evidence_directory}/{graph.variant}")
        )
        self._min_log_odds = float(scipy.special.logit(max(min_score, MIN_COMPOSED_SCORE)))
        self._keyword_texts = graph.keywords["keyword"].rechunk()

    def compose_keywords(self, ads: AdBatch) -> ComposedTexts:
        """Composes keywords for a batch.

        Args:
            ads: The ads.

        Returns:
            The eligible keywords. None of them is shared by all ads, or is one of the ad's own queries.
        """
        composed = self._composer.compose_keywords(
            ads.titles, ads.nodes, self._statistics, self._min_log_odds
        )
        if composed.texts.is_empty():
            return composed
        log_odds = self._convert_log_odds(ads.nodes[composed.log_odds.row_indices], composed.log_odds.weights)
        composed = composed._replace(log_odds=composed.log_odds.replace_weights(log_odds))
        policy = self._graph.policy
        codes = policy.check_new_texts(ads.scope, composed.log_odds.row_indices, composed.texts)
        links = policy.get_excluded_history("seen").take_rows(ads.nodes)
        links = links.filter_values(~policy.is_shared[links.values])
        own_pairs = zip(links.row_indices.tolist(), self._keyword_texts[links.values], strict=True)
        return composed.filter_keywords(
            (codes == Eligibility.ELIGIBLE) & ~_find_pairs(composed, set(own_pairs))
        )


def remove_texts(composed: ComposedTexts, texts: TextLists) -> ComposedTexts:
    """Returns `composed` without the keywords that `texts` lists for the same ad."""
    return composed.filter_keywords(~_find_pairs(composed, _list_pairs(texts)))


def split_requested_texts(composed: ComposedTexts, texts: TextLists) -> tuple[ComposedTexts, TextLists]:
    """Finds the requested texts that were composed, so that they get the same score as in a list.

    Args:
        composed: The composed keywords of a batch.
        texts: The requested texts of each ad.

    Returns:
        The composed keywords that were requested, and the other texts.
    """
    requested = composed.filter_keywords(_find_pairs(composed, _list_pairs(texts)))
    pairs = set(zip(requested.log_odds.row_indices.tolist(), requested.texts, strict=True))
    return requested, [
        [text for text in row if (index, text) not in pairs] for index, row in enumerate(texts)
    ]


def merge_keywords(ranked: RankedKeywords, composed: ComposedTexts, top_k: int) -> RankedKeywords:
    """Merges composed keywords into ranked lists.

    Args:
        ranked: Lists whose scores are probabilities.
        composed: The composed keywords of the same ads.
        top_k: The maximum length of each list.

    Returns:
        The lists, best first. A composed keyword has node -1 and expected clicks of NaN. It loses a tie.
    """
    if composed.texts.is_empty():
        return ranked
    # A candidate source may have proposed the same new text.
    new_indices = np.flatnonzero(ranked.keywords.values == MISSING_INDEX)
    new_pairs = zip(ranked.keywords.row_indices[new_indices].tolist(), ranked.texts[new_indices], strict=True)
    composed = composed.filter_keywords(~_find_pairs(composed, set(new_pairs)))
    composed_count = len(composed.texts)
    ranked_count = len(ranked.texts)
    # The values index the concatenation of the two lists' attributes.
    composed_indices = RaggedArray(
        composed.log_odds.starts,
        np.arange(ranked_count, ranked_count + composed_count, dtype=np.int32),
        scipy.special.expit(composed.log_odds.weights),
    )
    ranked_indices = ranked.keywords.replace_values(np.arange(ranked_count))
    merged = ragged_ops.select_top_k(RaggedArray.concat_columns(ranked_indices, composed_indices), top_k)
    indices = merged.values

    def gather_values(values: np.ndarray, composed_value: float) -> np.ndarray:
        return np.concatenate([values, np.full(composed_count, composed_value, values.dtype)])[indices]

    return RankedKeywords(
        keywords=merged.replace_values(gather_values(ranked.keywords.values, MISSING_INDEX)),
        expected_clicks=None
        if ranked.expected_clicks is None
        else gather_values(ranked.expected_clicks, np.nan),
        reasons=ranked.reasons.extend_constant(COMPOSED_REASON, composed_count)[indices],
        texts=pl.concat([ranked.texts, composed.texts])[indices],
    )


def _list_pairs(texts: TextLists) -> set[tuple[int, str]]:
    return {(index, text) for index, row in enumerate(texts) for text in row}


def _find_pairs(composed: ComposedTexts, pairs: set[tuple[int, str]]) -> np.ndarray:
    """Marks the keywords whose (ad index, text) is in `pairs`."""
    if not pairs:
        return np.zeros(len(composed.texts), bool)
    composed_pairs = zip(composed.log_odds.row_indices.tolist(), composed.texts, strict=True)
    return np.array([pair in pairs for pair in composed_pairs], bool)
