"""Fits the student to the ranker, on titles of the logs that both treat as new ads."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.special

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.memory import run_within_budget
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.student import Student, fit_student
from hetmatch_tf.export.student_features import CandidateFinder
from hetmatch_tf.graph.outcomes import DEFAULT_OBJECTIVE
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.matcher import NewAd
from hetmatch_tf.recommender import Recommender

MIN_TITLES = 64
MAX_TITLES = 600

_ADS_PER_TITLE = 20
_TITLES_PER_BATCH = 128
# The target of `list_classifier` for a listed keyword.
_LABEL_LOG_ODDS = np.float32(8)
# A keyword that is wrongly dropped costs more than one that is wrongly kept at the end of a list.
_MIN_LISTED_LOG_ODDS = -3.0
# Keeps the log-odds of a float32 probability finite.
_PROBABILITY_BOUNDS = (1e-12, 1 - 1e-6)


class DistilledRanker(NamedTuple):
    """The result of `distill_ranker`.

    Attributes:
        student: The model of the scores.
        min_score: The score at which a list ends.
        list_classifier: For a ranker with a forecast or an objective, a model of whether a list contains the
            keyword. It replaces `min_score`, which that ranker applies to a score that it does not return.
    """

    student: Student
    min_score: float
    list_classifier: Student | None

    def score_candidates(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Applies the models with TensorFlow ops.

        Args:
            features: [ads, candidates, features] float32.

        Returns:
            [ads, candidates] probabilities, and a Boolean mask of the candidates that a list may contain.
        """
        scores = tf.sigmoid(self.student.predict_log_odds(features))
        if self.list_classifier is None:
            return scores, scores >= self.min_score
        return scores, self.list_classifier.predict_log_odds(features) > _MIN_LISTED_LOG_ODDS


class _Examples(NamedTuple):
    """The candidates of a batch, with the ranker's outputs."""

    features: np.ndarray  # [pairs, features]
    scores: np.ndarray  # [pairs] probabilities.
    is_listed: np.ndarray  # [pairs] Boolean. All false unless the lists were computed.


def distill_ranker(recommender: Recommender, finder: CandidateFinder) -> DistilledRanker:
    """Fits the student. It reads the ranker's scores, and none of its features.

    Args:
        recommender: A model with a ranker.
        finder: The student's candidates and features for that model.

    Returns:
        The student, and the rule by which its lists end.
    """
    assert recommender.ranking is not None
    summary = recommender.ranking.summary
    min_score = summary.get("min_score", 0.0)
    needs_lists = min_score > 0 and (
        "forecast" in summary or recommender.ranking.objective != DEFAULT_OBJECTIVE
    )

    new_ads = _sample_new_ads(recommender.graph)

    def create_batch(start: int) -> _Examples:
        return _create_examples(recommender, finder, new_ads[start : start + _TITLES_PER_BATCH], needs_lists)

    steps = (functools.partial(create_batch, start) for start in range(0, len(new_ads), _TITLES_PER_BATCH))
    batches = run_within_budget(recommender.graph.counts["keyword"], *steps)
    features, scores, is_listed = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    student = fit_student(features, scipy.special.logit(scores.clip(*_PROBABILITY_BOUNDS)))
    list_classifier = None
    if needs_lists:
        list_classifier = fit_student(features, np.where(is_listed, _LABEL_LOG_ODDS, -_LABEL_LOG_ODDS))
    return DistilledRanker(student, min_score, list_classifier)


def _sample_new_ads(graph: Graph) -> list[NewAd]:
    """Samples at least one title. Logs with few titles add shared keywords as titles."""
    ads = graph.ads.select("title", "category").drop_nulls("title")
    keywords = graph.keywords.filter(graph.policy.is_shared).select(title="keyword")
    count = int(np.clip(len(ads) // _ADS_PER_TITLE, MIN_TITLES, MAX_TITLES))
    random = np.random.default_rng(0)
    samples = [table[random.permutation(len(table))[:count]] for table in (ads, keywords)]
    return [*pl.concat(samples, how="diagonal").head(count).to_dicts()] or [{"title": "new ad"}]


def _create_examples(
    recommender: Recommender, finder: CandidateFinder, new_ads: list[NewAd], needs_lists: bool
) -> _Examples:
    matcher = recommender.matcher
    encoded = matcher.encode_ads(new_ads)
    ads = matcher.build_new_ad_batch(new_ads, encoded)
    ads = dataclasses.replace(ads, scope=ads.scope.without_business_rules())
    no_keywords = RaggedArray.create_empty(len(new_ads))
    excluded = tf.RaggedTensor.from_row_splits(no_keywords.values, no_keywords.starts, validate=False)
    nodes, features = (tensor.numpy() for tensor in finder.find_candidates(encoded, excluded))

    is_candidate = nodes != MISSING_INDEX
    candidates = RaggedArray.from_lengths(is_candidate.sum(axis=1), nodes[is_candidate])
    ranked = recommender.recommend_keywords(
        ads, nodes.shape[1], no_keywords, requested_keywords=candidates, composes_keywords=False
    )
    scores = ragged_ops.look_up_weights(candidates, ranked.keywords, matcher.keyword_count)

    is_listed = np.zeros(len(scores), bool)
    if needs_lists:
        lists = recommender.recommend_keywords(ads, nodes.shape[1], no_keywords, composes_keywords=False)
        # A candidate source of the user's may add text that has no node.
        listed = lists.keywords.filter_values(lists.keywords.values != MISSING_INDEX)
        is_listed = ragged_ops.find_values(candidates, listed, matcher.keyword_count) >= 0
    return _Examples(features[is_candidate], scores, is_listed)
