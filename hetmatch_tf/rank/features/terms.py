"""The feature family `terms`."""

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.features.base import FeatureColumns, FeatureFamily
from hetmatch_tf.rank.features.normalization import compute_ratio_to_best
from hetmatch_tf.rank.lexicon import compute_tf_idf
from hetmatch_tf.rank.similarity import WORD_ORDER_NAMES, compute_text_overlap, compute_word_order
from hetmatch_tf.rank.walks import multiply_sparse

_COMPARISONS = ("own_words", "own_terms", "title_words", "title_terms")
_SUFFIXES = ("cosine", "relative", "coverage")


class TermFeatures(FeatureFamily):
    """The words and terms that the keyword shares with the ad's title and with the ad's own keywords."""

    @classmethod
    def list_feature_names(cls) -> list[str]:
        """See `FeatureFamily.list_feature_names`."""
        overlap_names = [f"{comparison}_{suffix}" for comparison in _COMPARISONS for suffix in _SUFFIXES]
        return [f"terms/{name}" for name in (*overlap_names, *WORD_ORDER_NAMES)]

    def compute_features(self, candidates: Candidates) -> FeatureColumns:
        """See `FeatureFamily.compute_features`."""
        context = self.context
        profiles = candidates.profiles
        table = candidates.table

        own_terms = multiply_sparse(profiles.own_keywords, context.node_table.terms, context.id_count)
        columns = self._compare_texts(candidates, "own_words", profiles.own_words, table.words)
        columns |= self._compare_texts(candidates, "own_terms", own_terms.normalize_weights(2), table.terms)
        if not context.lexicon.has_ad_titles:
            return columns

        title_terms = compute_tf_idf(profiles.ads.terms, context.graph.vocabulary.idf)
        columns |= self._compare_texts(candidates, "title_words", profiles.title_words, table.words)
        columns |= self._compare_texts(candidates, "title_terms", title_terms, table.terms)
        word_order = compute_word_order(
            profiles.ads.words, candidates.keywords, table.word_sequences, context.id_count
        )
        for name, values in zip(WORD_ORDER_NAMES, word_order, strict=True):
            columns[f"terms/{name}"] = values
        return columns

    def _compare_texts(
        self, candidates: Candidates, comparison: str, ad_texts: RaggedArray, keyword_texts: RaggedArray
    ) -> FeatureColumns:
        overlap = compute_text_overlap(ad_texts, candidates.keywords, keyword_texts, self.context.id_count)
        cosines = overlap[0]
        return {
            f"terms/{comparison}_cosine": cosines,
            f"terms/{comparison}_relative": compute_ratio_to_best(candidates, cosines),
            f"terms/{comparison}_coverage": overlap[1],
        }
