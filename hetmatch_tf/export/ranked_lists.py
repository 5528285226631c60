"""The known ads' lists in a SavedModel, and the ranking of new ads by the student."""

from dataclasses import dataclass

import numpy as np

from hetmatch_tf.core.frozen_variables import create_frozen_variable, gather_rows
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.memory import release_memory
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.distillation import distill_ranker
from hetmatch_tf.export.rule_table import RuleTable
from hetmatch_tf.export.search import KeywordSearch
from hetmatch_tf.export.selection import is_excluded, is_first_occurrence, select_first_keywords
from hetmatch_tf.export.stored_lists import StoredLists
from hetmatch_tf.export.student_features import CandidateFinder
from hetmatch_tf.match.new_ads import EncodedAds
from hetmatch_tf.match.variant_groups import VariantGroups
from hetmatch_tf.policy.business_rules import MIN_PROBABILITY
from hetmatch_tf.rank.candidates import TOWER_CANDIDATES
from hetmatch_tf.rank.context import RankingContext
from hetmatch_tf.recommender import Recommender

# The towers' candidates beyond `top_k`, which replace those that are folded or filtered.
_EXTRA_TOWER_CANDIDATES = 30


@dataclass(frozen=True)
class RankedModel:
    """What `RankedLists` is made from.

    Attributes:
        recommender: A model with a ranker, on the full variant and without blocks.
        artifacts: Its stage directories.
        stored_lists: Its lists for the known ads.
    """

    recommender: Recommender
    artifacts: Artifacts
    stored_lists: StoredLists

    @property
    def search_depth(self) -> int:
        """The number of candidates that the towers must find for a new ad."""
        return max(self.recommender.defaults.top_k + _EXTRA_TOWER_CANDIDATES, TOWER_CANDIDATES)


class KnownAdLists(tf.Module):
    """Holds the lists of the known ads. A subclass ranks new ads."""

    def __init__(self, stored_lists: StoredLists) -> None:
        """Copies the lists into variables.

        Args:
            stored_lists: The lists.
        """
        super().__init__()
        self._top_k = stored_lists.keyword_ids.shape[1]
        self._keyword_ids = create_frozen_variable(stored_lists.keyword_ids)
        self._scores = create_frozen_variable(stored_lists.scores)

    def get_stored_lists(self, ad_nodes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Reads the lists of known ads.

        Args:
            ad_nodes: [ads] node indices. -1 gives an empty list.

        Returns:
            [ads, top_k] keyword ids and scores. See `StoredLists`.
        """
        rows = tf.maximum(ad_nodes, 0)
        is_known = (ad_nodes >= 0)[:, tf.newaxis]
        keyword_ids = tf.where(is_known, gather_rows(self._keyword_ids, rows), MISSING_INDEX)
        return keyword_ids, gather_rows(self._scores, rows)


class RankedLists(KnownAdLists):
    """Returns the ranker's own lists for known ads, and the student's for new ads."""

    def __init__(self, model: RankedModel, search: KeywordSearch, rule_table: RuleTable | None) -> None:
        """Copies the stored lists into variables, and fits the student.

        Args:
            model: The model.
            search: The towers' search, with `model.search_depth` results.
            rule_table: The model's business rules, if it has any.
        """
        super().__init__(model.stored_lists)
        recommender = model.recommender
        graph = recommender.graph
        assert recommender.ranking is not None and model.artifacts.evidence is not None
        self._rule_table = rule_table

        context = RankingContext(recommender.matcher, model.artifacts.evidence)
        self._finder = CandidateFinder(context, search, recommender.ranking.summary["threshold"], rule_table)
        release_memory()
        self._score_candidates = distill_ranker(recommender, self._finder).score_candidates

        # The commonest spelling of each keyword node. The first entry is for node -1.
        spellings = np.arange(-1, graph.counts["keyword"], dtype=np.int32)
        if recommender.defaults.fold_variants:
            members = VariantGroups.load(graph, model.artifacts.embed).members
            spellings[members.values + 1] = members.values[members.starts[members.row_indices]]
        self._common_spellings = create_frozen_variable(spellings)

    def rank_new_ads(
        self, ads: EncodedAds, excluded: tf.RaggedTensor, category_paths: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Scores the candidates of new ads, and folds their close variants as `VariantFolder` does.

        Args:
            ads: The ads.
            excluded: [ads, None] keyword ids to omit.
            category_paths: [ads] normalized, lower-case paths that were given, or empty strings.

        Returns:
            [ads, top_k] keyword nodes and probabilities, best first. A short list is padded with node -1.
        """
        rule_table = self._rule_table
        ad_rules = rule_table.find_rules(category_paths, ads.categories) if rule_table else None
        if ad_rules is None:
            candidates = self._finder.find_candidates(ads, excluded)
        else:
            candidates = self._finder.find_ruled_candidates(ads, excluded, ad_rules)
        scores, is_listed = self._score_candidates(candidates.features)
        priorities = scores
        if rule_table:
            effects = rule_table.evaluate_keywords(ad_rules, candidates.nodes)
            is_listed |= rule_table.has_allow_list(ad_rules)[:, tf.newaxis]
            is_listed &= effects.is_permitted & (scores >= rule_table.get_min_scores(ad_rules)[:, tf.newaxis])
            priorities = tf.math.log(tf.maximum(scores, MIN_PROBABILITY)) + effects.log_boosts
        is_eligible = is_listed & ~is_excluded(candidates.nodes, excluded)
        order = tf.math.top_k(priorities, scores.shape[1]).indices
        scores = tf.gather(scores, order, batch_dims=1)
        nodes = tf.gather(tf.where(is_eligible, candidates.nodes, MISSING_INDEX), order, batch_dims=1)

        common_spellings = tf.gather(self._common_spellings, nodes + 1)
        is_spelling_refused = is_excluded(common_spellings, excluded)
        if rule_table:
            is_spelling_refused |= ~rule_table.evaluate_keywords(ad_rules, common_spellings).is_permitted
        shown_nodes = tf.where(is_spelling_refused, nodes, common_spellings)
        is_kept = (nodes >= 0) & is_first_occurrence(common_spellings)
        return select_first_keywords(shown_nodes, scores, is_kept, self._top_k)
