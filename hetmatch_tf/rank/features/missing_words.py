"""The feature family `missing_words`."""

import numpy as np

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.indexing import sample_evenly
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.context import RankingContext
from hetmatch_tf.rank.features.base import FeatureColumns, FeatureFamily

# Bounds on the pairs that are counted when a model loads.
_MAX_ADS = 20_000
_MAX_KEYWORDS_PER_AD = 10
# Added to the number of pairs whose title lacks a word, so that a rare word has a low penalty.
_PRIOR_MISS_COUNT = 1.0


class MissingWordFeatures(FeatureFamily):
    """Whether the keyword's words that the title lacks indicate another product.

    Ads that get clicks for "oven" nearly always have it in their title, and those that get clicks for "cheap"
    do not. A word's penalty is -log of the fraction of its keywords' pairs whose title lacks it. The features
    are the sum and the maximum over the words that the title lacks, and the sum over those that it has.
    """

    def __init__(self, context: RankingContext) -> None:
        """Computes each word's penalty from a sample of the pairs of the graph variant in `context`."""
        super().__init__(context)
        titles = context.lexicon.words["ad"]
        links = context.graph.get_edges("ad_link")
        ads = sample_evenly(np.flatnonzero((titles.lengths > 0) & (links.lengths > 0)), _MAX_ADS)
        keywords = links.take_rows(ads, _MAX_KEYWORDS_PER_AD)
        # A private query must not affect the score of another ad's text.
        keywords = context.graph.policy.filter_shared(keywords)
        words, is_missing = self._find_missing_words(
            titles.take_rows(ads), keywords, context.node_table.words
        )
        # New text uses one more word id, for the words that the vocabulary lacks.
        word_count = len(context.graph.vocabulary.words) + 1
        miss_counts = np.bincount(words.values[is_missing], minlength=word_count) + _PRIOR_MISS_COUNT
        match_counts = np.bincount(words.values[~is_missing], minlength=word_count)
        self._penalties = np.log1p(match_counts / miss_counts).astype(np.float32)

    @classmethod
    def list_feature_names(cls) -> list[str]:
        """See `FeatureFamily.list_feature_names`."""
        return ["terms/missing_penalty", "terms/max_missing_penalty", "terms/found_penalty"]

    def compute_features(self, candidates: Candidates) -> FeatureColumns:
        """See `FeatureFamily.compute_features`."""
        if not self.context.lexicon.has_ad_titles:
            return {}
        words, is_missing = self._find_missing_words(
            candidates.profiles.title_words, candidates.keywords, candidates.table.words
        )
        # The absence of a whole title is no evidence of another product.
        has_title = candidates.repeat_per_pair(candidates.profiles.title_words.lengths > 0)
        penalties = self._penalties[words.values] * has_title.repeat(words.lengths)
        missing_words = words.replace_weights(penalties * is_missing)
        found_words = words.replace_weights(penalties * ~is_missing)
        max_penalties = np.zeros(len(words), np.float32)
        np.maximum.at(max_penalties, missing_words.row_indices, missing_words.weights)
        return {
            "terms/missing_penalty": missing_words.sum_weights().astype(np.float32),
            "terms/max_missing_penalty": max_penalties,
            "terms/found_penalty": found_words.sum_weights().astype(np.float32),
        }

    def _find_missing_words(
        self, titles: RaggedArray, keywords: RaggedArray, keyword_words: RaggedArray
    ) -> tuple[RaggedArray, np.ndarray]:
        """Returns a row of words for each of `keywords.values`, and a mask of those that its title lacks."""
        words = keyword_words.take_rows(keywords.values)
        words_by_ad = RaggedArray(words.starts[keywords.starts], words.values, words.weights)
        return words, ragged_ops.find_values(words_by_ad, titles, self.context.id_count) < 0
