"""The fitted model of composed keywords.

The span network finds the spans of a title that occur in keywords. The composition network scores the best
ones alone and in pairs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.row_sets import take_field_rows
from hetmatch_tf.rank.calibration import Calibration
from hetmatch_tf.rank.composed.features import (
    compute_composition_features,
    compute_span_features,
    select_best_distinct,
    select_compositions,
)
from hetmatch_tf.rank.composed.span_statistics import SpanStatistics
from hetmatch_tf.rank.composed.spans import Spans, prepare_titles
from hetmatch_tf.rank.network import Network

COMPOSER_FILE_NAME = "composer.json"
# A title has hundreds of spans, so a lower score would fill a short list with arbitrary ones.
MIN_COMPOSED_SCORE = 0.003


class ComposedTexts(NamedTuple):
    """The composed keywords of a batch of ads, ordered by ad and then best first.

    Attributes:
        log_odds: One row for each ad, weighted by log-odds. Its values have no meaning.
        texts: [len(log_odds.values)] normalized keywords.
    """

    log_odds: RaggedArray
    texts: pl.Series

    def filter_keywords(self, is_kept: np.ndarray) -> "ComposedTexts":
        """Returns the keywords for which the Boolean array `is_kept` is true."""
        return ComposedTexts(self.log_odds.filter_values(is_kept), self.texts.filter(is_kept))


@dataclass(frozen=True)
class Composer:
    """Composes and scores keywords. It is thread-safe.

    Attributes:
        span_network: Predicts that a span is one of the ad's keywords, or one of the two parts of one.
        composition_network: Predicts that a candidate is one of the ad's keywords.
        relevance_threshold: The lowest TF-IDF cosine of a keyword with its title.
        calibration: Makes the second prediction agree with the held-out pairs.
        max_keywords: The maximum number of keywords for each ad.
    """

    span_network: Network
    composition_network: Network
    relevance_threshold: float
    calibration: Calibration
    max_keywords: int

    @classmethod
    def load(cls, ranker_directory: str) -> "Composer | None":
        """Reads what `save` wrote to `ranker_directory`. None if the stage has no composer."""
        path = f"{storage.get_local_copy(ranker_directory)}/{COMPOSER_FILE_NAME}"
        if not storage.path_exists(path):
            return None
        value = storage.read_json(path)
        return cls(
            span_network=Network.from_json(value["span_network"]),
            composition_network=Network.from_json(value["composition_network"]),
            relevance_threshold=value["relevance_threshold"],
            calibration=Calibration(**value["calibration"]),
            max_keywords=value["max_keywords"],
        )

    def save(self, ranker_directory: str) -> None:
        """Stores the model in `ranker_directory`."""
        value = {
            "span_network": self.span_network.to_json(),
            "composition_network": self.composition_network.to_json(),
            "relevance_threshold": self.relevance_threshold,
            "calibration": self.calibration._asdict(),
            "max_keywords": self.max_keywords,
        }
        storage.write_json(f"{ranker_directory}/{COMPOSER_FILE_NAME}", value)

    def compose_keywords(
        self, titles: pl.Series, ad_nodes: np.ndarray, statistics: SpanStatistics, min_log_odds: float
    ) -> ComposedTexts:
        """Finds each ad's best keywords among the texts that are not logged. It does not apply the policy.

        Args:
            titles: [ads] titles as given; null for an ad without one.
            ad_nodes: [ads] node indices; -1 for a new ad.
            statistics: The counts of the graph variant.
            min_log_odds: The lowest calibrated log-odds to return.

        Returns:
            At most `max_keywords` distinct keywords for each ad.
        """
        features = compute_span_features(Spans(prepare_titles(titles)), statistics, ad_nodes)
        spans = features.spans
        span_log_odds = self.span_network.predict_log_odds(features.matrix)
        candidates = select_compositions(features, span_log_odds)
        is_relevant = candidates.compute_relevance(features) >= self.relevance_threshold
        candidates = take_field_rows(candidates, is_relevant & ~statistics.is_logged(candidates.hashes))

        matrix = compute_composition_features(candidates, features, span_log_odds, statistics)
        log_odds = self.calibration.apply_to(self.composition_network.predict_log_odds(matrix))
        is_likely = log_odds >= min_log_odds
        candidates = take_field_rows(candidates, is_likely)
        best = select_best_distinct(
            candidates.rows, candidates.hashes, log_odds[is_likely], len(titles), self.max_keywords
        )
        texts = take_field_rows(candidates, best.values).build_texts(spans)
        return ComposedTexts(best, pl.Series("keyword", texts, pl.String))
