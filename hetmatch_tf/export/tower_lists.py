"""The lists of a SavedModel that has business rules and no ranker."""

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.core.view_merging import merge_view_queries
from hetmatch_tf.export.ranked_lists import KnownAdLists
from hetmatch_tf.export.rule_table import RuleTable
from hetmatch_tf.export.search import KeywordSearch
from hetmatch_tf.export.selection import is_first_occurrence, select_first_keywords
from hetmatch_tf.export.stored_lists import StoredLists
from hetmatch_tf.match.new_ads import EncodedAds


class TowerLists(KnownAdLists):
    """Returns the stored lists for known ads, and the towers' best permitted keywords for new ads."""

    def __init__(
        self,
        stored_lists: StoredLists,
        search: KeywordSearch,
        rule_table: RuleTable,
        view_weights: tuple[float, ...],
    ) -> None:
        """Copies the stored lists into variables.

        Args:
            stored_lists: The lists of the known ads.
            search: The towers' search.
            rule_table: The rules.
            view_weights: The weight of each view in a merged query.
        """
        super().__init__(stored_lists)
        self._search = search
        self._rule_table = rule_table
        self._view_weights = view_weights

    def rank_new_ads(
        self, ads: EncodedAds, excluded: tf.RaggedTensor, category_paths: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Does what `RankedLists.rank_new_ads` does, with the towers' scores and without folding."""
        rule_table = self._rule_table
        ad_rules = rule_table.find_rules(category_paths, ads.categories)
        queries = merge_view_queries(ads.queries, self._view_weights)
        categories = tf.where(ads.is_familiar, ads.categories, -1)
        searched_nodes, _ = self._search.search_keywords(queries, categories, excluded)
        proposed_nodes = rule_table.propose_keywords(ad_rules, queries, categories, excluded)
        nodes = tf.concat([searched_nodes, proposed_nodes], axis=1)

        keys = rule_table.gather_keys(tf.reshape(nodes, [-1]))
        keys = tf.reshape(keys, [tf.shape(nodes)[0], tf.shape(nodes)[1], tf.shape(queries)[1]])
        scores = tf.linalg.matvec(keys, queries)
        effects = rule_table.evaluate_keywords(ad_rules, nodes)
        is_kept = effects.is_permitted & is_first_occurrence(nodes)
        order = tf.math.top_k(scores + effects.log_boosts, tf.shape(nodes)[1]).indices
        nodes, scores, is_kept = (
            tf.gather(values, order, batch_dims=1) for values in (nodes, scores, is_kept)
        )
        return select_first_keywords(nodes, scores, is_kept, self._top_k)
