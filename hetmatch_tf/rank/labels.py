"""Generates candidates for held-out ads, and labels them with the held-out pairs and the feedback."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.feedback import LABEL_SCHEMA
from hetmatch_tf.rank.candidates import CandidateGenerator
from hetmatch_tf.rank.clicks import PERIOD_DAYS
from hetmatch_tf.rank.features import Featurizer
from hetmatch_tf.rank.features.base import Features

ADS_PER_BATCH = 128


@dataclass(frozen=True)
class LabeledCandidateBatch:
    """The candidates of a batch of held-out ads.

    Attributes:
        pairs: One row for each ad, of indices into the other attributes.
        features: The features of the pairs.
        is_held_out: [pairs] Boolean. True for a target, and for a held-out bid without clicks.
        is_target: [pairs] Boolean. True for a pair that suggestions should find. Outside validation, an
            accepted pair is a target and a rejected pair is not, whatever its clicks.
        is_rejected: [pairs] Boolean. True for a pair that the ad rejected. It is false for a validation ad.
        clicks: [pairs] float32 held-out clicks.
        baseline_clicks: [pairs] float32 mean clicks of the keyword over the period of `clicks`.
    """

    pairs: RaggedArray
    features: Features
    is_held_out: np.ndarray
    is_target: np.ndarray
    is_rejected: np.ndarray
    clicks: np.ndarray
    baseline_clicks: np.ndarray

    @property
    def has_relevance_label(self) -> np.ndarray:
        """[pairs] Boolean. A bid without clicks or feedback shows neither that a keyword is good nor bad."""
        return self.is_target | self.is_rejected | ~self.is_held_out

    @property
    def has_click_label(self) -> np.ndarray:
        """[pairs] Boolean. True for a held-out pair, unless its clicks are all outside the dated period."""
        return self.is_held_out & (self.baseline_clicks > 0)

    def find_hits(self, scores: np.ndarray, cutoff: int) -> np.ndarray:
        """Finds the targets among each ad's best candidates.

        Args:
            scores: [pairs] Larger is better.
            cutoff: How many of each ad's candidates count.

        Returns:
            The pair indices of those targets.
        """
        best_pairs = ragged_ops.select_top_k(self.pairs.replace_weights(scores), cutoff).values
        return best_pairs[self.is_target[best_pairs]]


class CandidateLabeler:
    """Produces the labeled candidates that the ranker is fitted and validated on."""

    def __init__(self, generator: CandidateGenerator, feedback: pl.DataFrame | None = None) -> None:
        """Creates a labeler.

        Args:
            generator: A generator on the training variant of the graph.
            feedback: Rows of `read_feedback_labels`. None labels only the held-out pairs.
        """
        self._generator = generator
        self._featurizer = Featurizer(generator.context)
        self._graph = generator.context.graph
        held_out = self._graph.held_out.filter("linked")
        self._held_out_rows = RaggedArray.from_pairs(
            held_out["ad"].to_numpy(), np.arange(len(held_out)), self._graph.counts["ad"]
        )
        self._keywords = held_out["keyword"].to_numpy()
        clicks, periods = compute_click_labels(held_out)
        # Each array ends in a zero, which index -1 reads for a pair that is not held out.
        self._is_target = np.append(held_out["target"].to_numpy(), False)
        self._clicks = np.append(clicks.to_numpy(), 0).astype(np.float32)
        self._periods = np.append(periods.to_numpy(), 0).astype(np.float32)

        if feedback is None:
            feedback = LABEL_SCHEMA.to_frame()
        self._feedback_ads = feedback["ad"].unique().sort()
        self._accepted_keywords = self._group_by_ad(feedback.filter("is_accepted"))
        self._rejected_keywords = self._group_by_ad(feedback.filter(~pl.col("is_accepted")))

    def select_fitting_ads(self, max_ads: int) -> pl.DataFrame:
        """Selects the ads that the ranker is fitted on. None of them is a validation ad.

        Args:
            max_ads: The maximum number of held-out ads. The ads with feedback are added to them.

        Returns:
            An argument for `generate_batches`.
        """
        held_out_ads = self._graph.get_target_pairs(False, max_ads)["ad"]
        feedback_ads = self._feedback_ads.cast(held_out_ads.dtype)
        return pl.concat([held_out_ads, feedback_ads]).to_frame()

    def generate_batches(self, target_pairs: pl.DataFrame) -> Iterator[LabeledCandidateBatch]:
        """Labels the candidates of held-out ads, on all CPUs.

        Args:
            target_pairs: From `Graph.get_target_pairs` or `select_fitting_ads`. `ad` selects the ads.

        Yields:
            Batches of `ADS_PER_BATCH` ads.
        """
        ad_nodes = target_pairs["ad"].unique().sort().to_numpy()
        # The ads of one category read the same keywords and edges, which then stay in the CPU cache.
        ad_nodes = ad_nodes[np.argsort(self._graph.ad_categories[ad_nodes], kind="stable")]
        starts = range(0, len(ad_nodes), ADS_PER_BATCH)
        batches = (ad_nodes[start : start + ADS_PER_BATCH] for start in starts)
        yield from map_in_threads(self._label_batch, batches)

    def _group_by_ad(self, feedback: pl.DataFrame) -> RaggedArray:
        ad_count = self._graph.counts["ad"]
        return RaggedArray.from_pairs(feedback["ad"].to_numpy(), feedback["node"].to_numpy(), ad_count)

    def _label_batch(self, ad_nodes: np.ndarray) -> LabeledCandidateBatch:
        generator = self._generator
        ads = generator.context.matcher.build_known_ad_batch(ad_nodes)
        results = generator.search_keywords(ads, self._graph.policy.get_excluded_keywords(ads.scope, "seen"))
        keyword_ids = generator.select_keywords(results)
        candidates = generator.build_candidates(results, keyword_ids)

        # The keyword id of a node is its node id, and that of new text matches no held-out pair.
        held_out_rows = self._held_out_rows.take_rows(ad_nodes)
        held_out_keywords = held_out_rows.replace_values(self._keywords[held_out_rows.values])
        match_indices = ragged_ops.find_values(keyword_ids, held_out_keywords, results.id_count)
        label_rows = np.append(held_out_rows.values, MISSING_INDEX)[match_indices]

        is_accepted, is_rejected = (
            ragged_ops.find_values(keyword_ids, keywords.take_rows(ad_nodes), results.id_count) >= 0
            for keywords in (self._accepted_keywords, self._rejected_keywords)
        )

        mean_clicks = candidates.table.mean_clicks[candidates.keywords.values]
        return LabeledCandidateBatch(
            pairs=keyword_ids.replace_values(np.arange(candidates.pair_count)),
            features=self._featurizer.compute_features(candidates),
            is_held_out=label_rows != MISSING_INDEX,
            is_target=(self._is_target[label_rows] | is_accepted) & ~is_rejected,
            is_rejected=is_rejected,
            clicks=self._clicks[label_rows],
            baseline_clicks=self._periods[label_rows] * mean_clicks,
        )


def compute_click_labels(held_out: pl.DataFrame) -> list[pl.Series]:
    """Computes what the click model is fitted on.

    Args:
        held_out: Rows of `Graph.held_out`.

    Returns:
        Each pair's clicks in its period, and the length of that period in units of `PERIOD_DAYS`. The length
        is 0 if the period is dated and the pair has only undated clicks.
    """
    undated_clicks = pl.lit(0)
    if "undated_clicks" in held_out.columns:  # A graph of release 0.1.0 lacks it.
        undated_clicks = pl.col("undated_clicks").fill_null(0) * pl.col("days").is_not_null()
    clicks = pl.col("clicks") - undated_clicks
    has_rate = (clicks > 0) | (undated_clicks == 0)
    periods = pl.col("days").fill_null(PERIOD_DAYS) / PERIOD_DAYS * has_rate
    return held_out.select(clicks=clicks, periods=periods).get_columns()
