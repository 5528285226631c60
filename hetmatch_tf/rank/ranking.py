"""Filters and orders each ad's candidates, and gives each an expected click count and a reason.

A list has a head and a tail. The head is the ranked candidate set that the ranker was trained on. If `top_k`
asks for more, pages of further candidates are ranked one at a time and appended. Neither the head nor any
page depends on `top_k`, so a shorter list is always a prefix of a longer one.
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import scipy.special

from hetmatch_tf.core import ragged_ops, storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.outcomes import DEFAULT_OBJECTIVE
from hetmatch_tf.graph.store import FULL
from hetmatch_tf.match.matcher import AdBatch, Matcher
from hetmatch_tf.rank.blend import add_observed_odds
from hetmatch_tf.rank.candidates import TOWER_CANDIDATES, CandidateGenerator, Candidates, SearchResults
from hetmatch_tf.rank.clicks import (
    PERIOD_DAYS,
    compute_prior_mean_clicks,
    count_logged_periods,
    get_click_period,
)
from hetmatch_tf.rank.columns.inputs import ColumnInputs
from hetmatch_tf.rank.context import RankingContext
from hetmatch_tf.rank.features import Featurizer
from hetmatch_tf.rank.features.base import Features
from hetmatch_tf.rank.forecast import (
    ForecastWeights,
    compute_forecast_inputs,
    find_stale_pairs,
    look_up_pair_weights,
)
from hetmatch_tf.rank.new_keywords import TextLists
from hetmatch_tf.rank.objective import compute_objective_log_odds
from hetmatch_tf.rank.prediction import Predictions, predict_candidates
from hetmatch_tf.rank.predictor import load_predictor
from hetmatch_tf.rank.reasons import ReasonWriter
from hetmatch_tf.rank.recurrence import rescore_clicked_pairs
from hetmatch_tf.rank.relevance import compute_ad_thresholds, get_relevance_measure
from hetmatch_tf.rank.smoothing import ScoreSmoother
from hetmatch_tf.rank.sources import FORMAT_1_SOURCE_NAMES

SUMMARY_FILE_NAME = "ranking.json"

# A shorter head gets no tail: the category is exhausted, or the filter drops even the towers' best keywords.
MIN_HEAD_LENGTH_FOR_TAIL = TOWER_CANDIDATES
# The candidates of each page. The first completes a list of 200, and all together the largest `top_k`.
TAIL_PAGE_SIZES = (80, 200, 720)
# Many features are relative to the ad's best candidate, so a page is featurized with the head's first rows.
REFERENCE_KEYWORDS_PER_PAGE = 10

# Keeps `exp` finite in float32.
_MIN_LOG_ODDS = -60


@dataclass(frozen=True)
class RankedKeywords:
    """Each ad's suggestions. The other attributes have one entry for each of `keywords.values`.

    Attributes:
        keywords: One row for each ad, best first, weighted by score. A value is a node id, or -1 for text
            that is not a node.
        expected_clicks: The clicks in one click period, which include the probability of none. None if the
            logs cannot support them.
        reasons: One sentence for each suggestion.
        texts: The text of each keyword.
    """

    keywords: RaggedArray
    expected_clicks: np.ndarray | None
    reasons: pl.Series
    texts: pl.Series


@dataclass(frozen=True)
class _ScoredCandidates:
    """Candidates with the model's outputs. Each array is [pairs]."""

    candidates: Candidates
    features: Features
    log_odds: np.ndarray
    # Those of a click, whatever the objective is.
    click_log_odds: np.ndarray
    # What the end of a list depends on. Unlike `log_odds`, it is not lower for an ad with little traffic.
    filter_log_odds: np.ndarray
    is_stale: np.ndarray
    expected_clicks: np.ndarray
    own_clicks: np.ndarray
    relevance: np.ndarray

    def apply_filter(self, ad_thresholds: np.ndarray, min_log_odds: float) -> np.ndarray:
        """Marks the pairs that pass the relevance filter. An ad's own queries do, unless they are stale."""
        is_related = self.relevance >= self.candidates.repeat_per_pair(ad_thresholds)
        is_likely = self.filter_log_odds >= min_log_odds
        return (self.candidates.is_own | (is_related & is_likely)) & ~self.is_stale

    def select_best_pairs(self, is_kept: np.ndarray, top_k: int) -> RaggedArray:
        """The indices of each ad's best kept pairs, weighted by their log-odds."""
        pairs = RaggedArray(self.candidates.keywords.starts, np.arange(len(is_kept)), self.log_odds)
        return ragged_ops.select_top_k(pairs.filter_values(is_kept), top_k)


class Ranking:
    """A fitted ranking stage, ready for inference. It is thread-safe.

    Attributes:
        summary: The content of `ranking.json`: the chosen `order`, the filter's `threshold` and
            `min_score`, the `calibration`, the `text_model` and `recurrence` weights, whether the
            `click_model` is used, the `click_period`, the `forecast` of logs with click times, and the
            validation metrics.
        objective: "clicks", "conversions" or "sales".
        feature_columns: The columns of `--features`.
    """

    def __init__(
        self,
        matcher: Matcher,
        evidence_directory: str,
        ranker_directory: str,
        smooth_directory: str | None = None,
    ) -> None:
        """Loads the stage, with the candidate sources that it was fitted on.

        Args:
            matcher: The matcher of the graph variant to rank on.
            evidence_directory: The output of the evidence stage.
            ranker_directory: The output of the rank stage.
            smooth_directory: The output of the smooth stage, if the model has one. The training variant
                ignores it, because the previous version has seen the held-out pairs.

        Raises:
            InputError: The stage uses a source or a feature that is not registered.
        """
        directory = storage.get_local_copy(ranker_directory)
        self.summary: dict[str, Any] = storage.read_json(f"{directory}/{SUMMARY_FILE_NAME}")
        self._graph = matcher.graph
        context = RankingContext(matcher, evidence_directory, ignores_stop_words="sources" in self.summary)
        self._generator = CandidateGenerator(context, self.summary.get("sources", FORMAT_1_SOURCE_NAMES))
        self.search_indexes = context.meaning_index.search_indexes if context.meaning_index else ()
        self._featurizer = Featurizer(context)
        self._ranker = load_predictor(directory)
        self._columns = ColumnInputs(self._graph, evidence_directory)
        self.feature_columns = self._columns.stored
        self._objective = context.objective
        self.objective = context.objective.name if context.objective else DEFAULT_OBJECTIVE
        self._relevance_measure = get_relevance_measure(self._graph.text_vectors is not None)
        self._reason_writer = ReasonWriter(self._graph.relations)
        self._own_reason_writer = ReasonWriter(self._graph.relations, own_evidence_only=True)
        self._has_click_counts = get_click_period(self._graph) is not None
        self._smoother = None
        if smooth_directory and self._graph.variant == FULL:
            self._smoother = ScoreSmoother.load(smooth_directory)

    @property
    def _min_log_odds(self) -> float:
        return float(scipy.special.logit(self.summary.get("min_score", 0)))

    def rank_keywords(
        self,
        ads: AdBatch,
        top_k: int,
        excluded: RaggedArray,
        requested_keywords: RaggedArray | None = None,
        own_evidence_only: bool = False,
        requested_texts: TextLists | None = None,
    ) -> RankedKeywords:
        """Finds each ad's best keywords.

        Args:
            ads: The ads.
            top_k: The maximum length of each list.
            excluded: One row for each ad, of keyword nodes to leave out. See
                `EligibilityPolicy.get_excluded_keywords`.
            requested_keywords: For each ad, the keyword nodes to score instead of the candidates. They are
                neither filtered nor excluded, so the caller must check them against the policy.
            own_evidence_only: True gives reasons that do not depend on other ads. See `ReasonWriter`.
            requested_texts: For each ad, normalized keywords to score along with `requested_keywords`. See
                `CandidateGenerator.add_requested_texts`.

        Returns:
            The lists. Scores never rise along a list. They are probabilities if `objective` is "clicks".
        """
        reason_writer = self._own_reason_writer if own_evidence_only else self._reason_writer
        results = self._generator.search_keywords(ads, excluded)
        if requested_keywords is not None and requested_texts is not None:
            results, requested_keywords = self._generator.add_requested_texts(
                results, requested_keywords, requested_texts
            )
        keyword_ids = self._generator.select_keywords(results, requested_keywords)
        scored = self._smooth_scores(self._score_keywords(results, keyword_ids), results)
        if requested_keywords is not None:
            is_requested = ragged_ops.find_values(keyword_ids, requested_keywords, results.id_count) >= 0
            return self._describe_pairs(scored, scored.select_best_pairs(is_requested, top_k), reason_writer)

        thresholds = compute_ad_thresholds(keyword_ids, scored.relevance, self.summary["threshold"])
        head_pairs = scored.select_best_pairs(scored.apply_filter(thresholds, self._min_log_odds), top_k)
        head = self._describe_pairs(scored, head_pairs, reason_writer)
        if top_k <= MIN_HEAD_LENGTH_FOR_TAIL:
            return head
        references = _select_reference_keywords(scored.candidates, head_pairs)
        return self._append_tail(head, top_k, results, keyword_ids, references, thresholds, reason_writer)

    def predict_click_probabilities(
        self, ads: AdBatch, excluded: RaggedArray, keywords: RaggedArray
    ) -> np.ndarray:
        """Computes the scores that the objective "clicks" would give.

        Args:
            ads: The ads.
            excluded: See `rank_keywords`.
            keywords: One row of keyword nodes for each ad.

        Returns:
            [len(keywords.values)] probabilities.
        """
        results = self._generator.search_keywords(ads, excluded)
        keyword_ids = self._generator.select_keywords(results, keywords)
        scored = self._smooth_scores(self._score_keywords(results, keyword_ids), results)
        probabilities = keyword_ids.replace_weights(scipy.special.expit(scored.click_log_odds))
        return ragged_ops.look_up_weights(keywords, probabilities, results.id_count)

    def convert_log_odds(self, ad_nodes: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
        """Puts another model's scores of new keywords on the scale of `rank_keywords`.

        Args:
            ad_nodes: [pairs] The ad of each pair; `MISSING_INDEX` for a new ad.
            log_odds: [pairs] log-odds that are calibrated on held-out pairs.

        Returns:
            [pairs] log-odds of scores. For clicks without a forecast, `log_odds`. For another objective,
            each keyword counts as one that has no history, whose clicks have the average value.
        """
        history = self._graph.click_history
        if history and "forecast" in self.summary:
            weights = ForecastWeights(**self.summary["forecast"]["weights"])
            log_odds = weights.convert_log_odds(log_odds, history.get_activity("ad", ad_nodes))
        if self._objective is None:
            return log_odds
        return compute_objective_log_odds(scipy.special.expit(log_odds) * self._new_text_clicks, 0)

    @functools.cached_property
    def _new_text_clicks(self) -> float:
        """The clicks in one period from a keyword without history, given that it brings any."""
        history = self._graph.click_history
        if history and "forecast" in self.summary:
            return PERIOD_DAYS / history.horizon_days
        return compute_prior_mean_clicks(self._graph)

    def _append_tail(
        self,
        ranked: RankedKeywords,
        top_k: int,
        results: SearchResults,
        visited: RaggedArray,
        references: RaggedArray,
        thresholds: np.ndarray,
        reason_writer: ReasonWriter,
    ) -> RankedKeywords:
        """Appends pages to the lists that are shorter than `top_k`. `visited` has the head's candidates."""
        ad_count = len(visited)
        has_more_keywords = ranked.keywords.lengths >= MIN_HEAD_LENGTH_FOR_TAIL
        for page_size in TAIL_PAGE_SIZES:
            rows = np.flatnonzero(has_more_keywords & (ranked.keywords.lengths < top_k))
            if len(rows) == 0:
                break
            page_results = results.take_rows(rows)
            page_nodes = self._generator.select_next_keywords(
                page_results, visited.take_rows(rows), page_size
            )
            has_more_keywords[rows] = page_nodes.lengths >= page_size
            if len(page_nodes.values) == 0:
                break
            page = self._rank_page(
                page_results, page_nodes, references.take_rows(rows), thresholds[rows], reason_writer
            )
            page = dataclasses.replace(page, keywords=_scatter_rows(page.keywords, rows, ad_count))
            ranked = _append_page(ranked, page, top_k)
            visited = RaggedArray.concat_columns(visited, _scatter_rows(page_nodes, rows, ad_count))
        return ranked

    def _rank_page(
        self,
        results: SearchResults,
        nodes: RaggedArray,
        references: RaggedArray,
        thresholds: np.ndarray,
        reason_writer: ReasonWriter,
    ) -> RankedKeywords:
        keyword_ids = RaggedArray.concat_columns(nodes, references)
        scored = self._score_keywords(results, keyword_ids)
        is_on_page = keyword_ids.column_indices < np.repeat(nodes.lengths, keyword_ids.lengths)
        is_kept = is_on_page & scored.apply_filter(thresholds, self._min_log_odds)
        best_pairs = scored.select_best_pairs(is_kept, int(nodes.lengths.max()))
        return self._describe_pairs(scored, best_pairs, reason_writer)

    def _score_keywords(self, results: SearchResults, keyword_ids: RaggedArray) -> _ScoredCandidates:
        candidates = self._generator.build_candidates(results, keyword_ids)
        features = self._featurizer.compute_features(candidates)
        predictions = predict_candidates(self._ranker, self.summary, candidates, features, self._columns)
        click_counts = self._graph.get_click_counts(results.profiles.ads.nodes)
        own_clicks = ragged_ops.look_up_weights(keyword_ids, click_counts, results.id_count)
        history = self._graph.click_history
        if history and "forecast" in self.summary:
            inputs = compute_forecast_inputs(self._graph, history, candidates, features, predictions)
            weights = ForecastWeights(**self.summary["forecast"]["weights"])
            log_odds, conditional_clicks = weights.predict_pairs(inputs, history.horizon_days)
            expected_clicks = scipy.special.expit(log_odds) * conditional_clicks
            is_stale = find_stale_pairs(inputs)
        else:
            log_odds, expected_clicks = self._apply_observed_clicks(
                candidates, features, predictions, own_clicks
            )
            is_stale = np.zeros(candidates.pair_count, bool)
        click_log_odds = log_odds
        if self._objective:
            keyword_count = self._graph.counts["keyword"]
            log_values = look_up_pair_weights(candidates, self._objective.pair_log_values, keyword_count)
            log_values += self._objective.keyword_log_values[candidates.nodes.values]
            log_odds = compute_objective_log_odds(expected_clicks, log_values)
        relevance = self._relevance_measure.compute_relevance(features)
        return _ScoredCandidates(
            candidates,
            features,
            log_odds,
            click_log_odds,
            predictions.log_odds,
            is_stale,
            expected_clicks,
            own_clicks,
            relevance,
        )

    def _smooth_scores(self, scored: _ScoredCandidates, results: SearchResults) -> _ScoredCandidates:
        """Moves the log-odds toward the previous version's, and the expected clicks with them."""
        if self._smoother is None:
            return scored
        candidates = scored.candidates.nodes.replace_weights(scored.log_odds)
        offsets = self._smoother.compute_offsets(
            results.profiles.ads.nodes, candidates, results.linked_keywords
        )
        log_odds = scored.log_odds + offsets
        # Expected clicks are proportional to the odds of an objective's score, and otherwise to the score.
        log_click_factors = offsets
        if self._objective is None:
            log_click_factors = scipy.special.log_expit(log_odds) - scipy.special.log_expit(scored.log_odds)
        return dataclasses.replace(
            scored,
            log_odds=log_odds,
            click_log_odds=scored.click_log_odds + offsets,
            # A keyword that a negative offset filtered out would stay unlisted, and so keep that offset.
            filter_log_odds=scored.filter_log_odds + np.maximum(offsets, 0),
            expected_clicks=scored.expected_clicks * np.exp(log_click_factors),
        )

    def _apply_observed_clicks(
        self, candidates: Candidates, features: Features, predictions: Predictions, own_clicks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log-odds and the expected clicks without a forecast: an own pair gets its observed rate."""
        log_odds, predicted_clicks = predictions
        if "calibration" in self.summary:  # The scores of format 1 are not calibrated.
            predicted_clicks = scipy.special.expit(log_odds) * predicted_clicks
        if not candidates.has_own_pairs:
            return log_odds, predicted_clicks
        conversions, undated_clicks = (
            look_up_pair_weights(
                candidates, self._graph.get_direct_edges(name), self._graph.counts["keyword"]
            )
            for name in ("ad_conversion", "ad_undated_click")
        )
        observed_clicks = (own_clicks - undated_clicks) / np.float32(count_logged_periods(self._graph))
        expected_clicks = np.where(observed_clicks > 0, observed_clicks, predicted_clicks)
        if weights := self.summary.get("recurrence"):
            return rescore_clicked_pairs(weights, own_clicks, features, log_odds), expected_clicks
        return add_observed_odds(log_odds, own_clicks, conversions), expected_clicks

    def _describe_pairs(
        self, scored: _ScoredCandidates, best_pairs: RaggedArray, reason_writer: ReasonWriter
    ) -> RankedKeywords:
        """Converts the result of `select_best_pairs` to suggestions."""
        pairs = best_pairs.values
        table = scored.candidates.table
        table_rows = scored.candidates.keywords.values[pairs]
        probabilities = 1 / (1 + np.exp(-np.maximum(best_pairs.weights, _MIN_LOG_ODDS)))
        return RankedKeywords(
            keywords=RaggedArray(best_pairs.starts, table.nodes[table_rows], probabilities),
            expected_clicks=scored.expected_clicks[pairs] if self._has_click_counts else None,
            reasons=reason_writer.write_reasons(scored.features, pairs, scored.own_clicks[pairs]),
            texts=table.texts[table_rows],
        )


def _select_reference_keywords(candidates: Candidates, head_pairs: RaggedArray) -> RaggedArray:
    """The head's best nodes that are new to the ad."""
    nodes = head_pairs.replace_values(candidates.nodes.values[head_pairs.values])
    is_reference = (nodes.values != MISSING_INDEX) & ~candidates.is_own[head_pairs.values]
    return nodes.filter_values(is_reference).truncate_rows(REFERENCE_KEYWORDS_PER_PAGE)


def _scatter_rows(source: RaggedArray, rows: np.ndarray, row_count: int) -> RaggedArray:
    """The inverse of `take_rows` for ascending `rows`. The other rows are empty."""
    lengths = np.zeros(row_count, np.int64)
    lengths[rows] = source.lengths
    return RaggedArray.from_lengths(lengths, source.values, source.weights)


def _append_page(ranked: RankedKeywords, page: RankedKeywords, top_k: int) -> RankedKeywords:
    """Appends each row of `page` to the same row of `ranked`, with its scores capped at that row's last."""
    ranked_count = len(ranked.keywords.values)
    page_count = len(page.keywords.values)
    last_indices = ranked.keywords.starts[page.keywords.row_indices + 1] - 1
    capped_scores = np.minimum(page.keywords.weights, ranked.keywords.weights[last_indices])

    # The values index the concatenation of the two lists' attributes.
    ranked_indices = ranked.keywords.replace_values(np.arange(ranked_count))
    page_indices = page.keywords.replace_values(ranked_count + np.arange(page_count))
    merged = RaggedArray.concat_columns(ranked_indices, page_indices.replace_weights(capped_scores))
    merged = merged.truncate_rows(top_k)
    indices = merged.values

    expected_clicks = None
    if ranked.expected_clicks is not None and page.expected_clicks is not None:
        expected_clicks = np.concatenate([ranked.expected_clicks, page.expected_clicks])[indices]
    nodes = np.concatenate([ranked.keywords.values, page.keywords.values])
    return RankedKeywords(
        keywords=merged.replace_values(nodes[indices]),
        expected_clicks=expected_clicks,
        reasons=pl.concat([ranked.reasons, page.reasons]).gather(indices),
        texts=pl.concat([ranked.texts, page.texts]).gather(indices),
    )
