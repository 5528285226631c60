"""Fits the composer on the training variant, and calibrates it on held-out pairs whose keyword is new.

The networks are cross-fitted. The ads are split into folds, and a fold's features come from the counts of
the other folds. A keyword that only the fold has is then as new to the counts as a future query is.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import scipy.special

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import sample_evenly
from hetmatch_tf.core.ragged_files import count_values
from hetmatch_tf.core.row_sets import take_field_rows
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.model.base import seed_initializers
from hetmatch_tf.rank.calibration import Calibration, fit_calibration
from hetmatch_tf.rank.composed.composer import MIN_COMPOSED_SCORE, Composer
from hetmatch_tf.rank.composed.features import (
    compute_composition_features,
    compute_span_features,
    select_compositions,
)
from hetmatch_tf.rank.composed.span_statistics import (
    SpanCounter,
    SpanStatistics,
    get_shared_links,
    select_counted_ads,
)
from hetmatch_tf.rank.composed.spans import Spans, hash_texts, hash_with_rows, prepare_titles
from hetmatch_tf.rank.network import Network
from hetmatch_tf.rank.rankers import Perceptron
from hetmatch_tf.rank.relevance import TERM_RELEVANCE
from hetmatch_tf.rank.training import minimize_loss

FOLD_COUNT = 5
MAX_FITTING_ADS = 10_000
MAX_HELD_OUT_ADS = 4_000
# With fewer pairs whose keyword is new and composable, the model composes nothing.
MIN_NEW_PAIRS = 30
MAX_COMPOSED_KEYWORDS = 30
# An ad may get one composed keyword for each such fraction of the held-out pairs that composing finds.
FOUND_FRACTION_PER_KEYWORD = 0.012
# If it finds less than this fraction of the new pairs, that limit falls in proportion.
RELIABLE_RECALL = 0.3
HIDDEN_SIZE = 32
EXAMPLES_PER_STEP = 1024
# The fraction of the negative examples that a network is fitted on.
NEGATIVE_FRACTION = 0.2

_ADS_PER_BATCH = 500
_MIN_STANDARD_DEVIATION = 0.05


@dataclass(frozen=True)
class _LabeledTitles:
    """A batch of ads. A key is a result of `hash_with_rows`.

    Attributes:
        spans: The spans of their titles.
        statistics: The counts of the other folds.
        keyword_keys: The keys of their keywords.
        part_keys: The keys of the spans that those keywords consist of.
        new_pair_count: Their composable keywords that `statistics` lacks.
    """

    spans: Spans
    statistics: SpanStatistics
    keyword_keys: np.ndarray
    part_keys: np.ndarray
    new_pair_count: int

    @property
    def ad_nodes(self) -> np.ndarray:
        """-1 for each ad, since `statistics` counts none of them."""
        return np.full(self.spans.text_count, -1)


def fit_composer(
    graph: Graph, evidence_directory: str, seed: int, output_directory: str
) -> dict[str, Any] | None:
    """Fits and stores the composer.

    Args:
        graph: The training variant.
        evidence_directory: The output of the evidence stage.
        seed: The seed of the initial weights and of sampling. No global seed is set.
        output_directory: The directory of the rank stage.

    Returns:
        `max_keywords`, and the validation results: `new_pairs`, whose keyword the training variant lacks;
        `found_pairs`, those of them that were composed; and `expected_pairs`, the sum of the composed
        keywords' scores. None if composed keywords seldom work in these logs. Nothing is stored then.
    """
    batches = list(_generate_fitting_batches(graph))
    if sum(batch.new_pair_count for batch in batches) < MIN_NEW_PAIRS:
        return None
    composer = _fit_networks(batches, seed)

    statistics = SpanStatistics.load(storage.get_local_copy(f"{evidence_directory}/{graph.variant}"))
    pairs = graph.held_out.filter("target")
    fitting_pairs = graph.sample_ads(pairs.filter(~pl.col("validation")), MAX_HELD_OUT_ADS)
    log_odds, is_target = _label_held_out_ads(graph, composer, statistics, fitting_pairs)
    composer = dataclasses.replace(composer, calibration=fit_calibration(log_odds, is_target))
    scores = scipy.special.expit(composer.calibration.apply_to(log_odds))
    expected_count = float(scores[scores >= MIN_COMPOSED_SCORE].sum())
    max_keywords = choose_keyword_limit(
        expected_count, _count_new_pairs(graph, fitting_pairs), len(fitting_pairs)
    )
    if max_keywords == 0:
        return None
    composer = dataclasses.replace(composer, max_keywords=max_keywords)
    composer.save(output_directory)

    validation_pairs = graph.sample_ads(pairs.filter("validation"), MAX_HELD_OUT_ADS)
    log_odds, is_target = _label_held_out_ads(graph, composer, statistics, validation_pairs)
    scores = scipy.special.expit(log_odds)
    is_listed = scores >= MIN_COMPOSED_SCORE
    return {
        "max_keywords": max_keywords,
        "new_pairs": _count_new_pairs(graph, validation_pairs),
        "found_pairs": int(is_target[is_listed].sum()),
        "expected_pairs": float(scores[is_listed].sum()),
    }


def choose_keyword_limit(found_count: float, new_pair_count: int, pair_count: int) -> int:
    """Limits an ad's composed keywords by how often they work.

    Args:
        found_count: The held-out pairs that composing is expected to find.
        new_pair_count: The held-out pairs whose keyword is new.
        pair_count: All held-out pairs.

    Returns:
        The limit, from 0 to `MAX_COMPOSED_KEYWORDS`.
    """
    reliability = min(found_count / max(new_pair_count, 1) / RELIABLE_RECALL, 1)
    found_fraction = found_count / max(pair_count, 1)
    return min(round(reliability * found_fraction / FOUND_FRACTION_PER_KEYWORD), MAX_COMPOSED_KEYWORDS)


def _count_new_pairs(graph: Graph, pairs: pl.DataFrame) -> int:
    return int((~graph.policy.is_shared[pairs["keyword"].to_numpy()]).sum())


def _generate_fitting_batches(graph: Graph) -> Iterator[_LabeledTitles]:
    counted_nodes = select_counted_ads(graph)
    linked_indices = np.flatnonzero(get_shared_links(graph, counted_nodes).lengths)
    if len(linked_indices) == 0:
        return
    counter = SpanCounter(graph, counted_nodes)
    links = graph.get_edges("ad_link")
    keyword_count = graph.counts["keyword"]
    ad_counts = count_values(links.take_rows, len(links), keyword_count)
    has_items = graph.get_direct_edges("keyword_item").lengths > 0
    for fold in range(FOLD_COUNT):
        fold_indices = sample_evenly(linked_indices, MAX_FITTING_ADS)[fold::FOLD_COUNT]
        fold_nodes = counted_nodes[fold_indices]
        fold_ad_counts = np.bincount(links.take_rows(fold_nodes).values, minlength=keyword_count)
        is_only_in_fold = (fold_ad_counts > 0) & (fold_ad_counts == ad_counts) & ~has_items
        is_ad_counted = np.ones(len(counted_nodes), bool)
        is_ad_counted[fold_indices] = False
        statistics = counter.count_spans(is_ad_counted, graph.policy.is_shared & ~is_only_in_fold)
        for nodes in _split_batches(fold_nodes):
            yield _label_titles(graph, nodes, statistics)


def _label_titles(graph: Graph, ad_nodes: np.ndarray, statistics: SpanStatistics) -> _LabeledTitles:
    titles = Spans(prepare_titles(graph.ads["title"][ad_nodes]))
    title_keys = hash_with_rows(titles.rows, titles.hashes)
    links = get_shared_links(graph, ad_nodes)
    texts = graph.keywords["keyword"][links.values]
    keyword_hashes = hash_texts(texts)
    keyword_keys = hash_with_rows(links.row_indices, keyword_hashes)
    is_composable = np.isin(keyword_keys, title_keys)
    whole_keys = keyword_keys[is_composable]

    # A keyword of two spans is a prefix and the suffix that starts at the next token, both in the title.
    parts = Spans(texts)
    part_keys = hash_with_rows(links.row_indices[parts.rows], parts.hashes)
    is_usable = np.isin(part_keys, title_keys) & ~is_composable[parts.rows]
    is_prefix = is_usable & (parts.starts == parts.text_starts[parts.rows])
    is_suffix = is_usable & (parts.ends == parts.text_starts[parts.rows + 1])
    is_prefix &= np.isin(parts.last_tokens + 1, parts.first_tokens[is_suffix])
    is_suffix &= np.isin(parts.first_tokens, parts.last_tokens[is_prefix] + 1)
    is_composable[parts.rows[is_prefix]] = True
    return _LabeledTitles(
        spans=titles,
        statistics=statistics,
        keyword_keys=keyword_keys,
        part_keys=np.concatenate([whole_keys, part_keys[is_prefix | is_suffix]]),
        new_pair_count=int((is_composable & ~statistics.is_logged(keyword_hashes)).sum()),
    )


def _fit_networks(batches: Sequence[_LabeledTitles], seed: int) -> Composer:
    """Returns a composer without calibration."""
    random = np.random.default_rng(seed)

    def sample_indices(labels: np.ndarray) -> np.ndarray:
        return np.flatnonzero(labels | (random.random(len(labels)) < NEGATIVE_FRACTION))

    examples = []
    for batch in batches:
        features = compute_span_features(batch.spans, batch.statistics, batch.ad_nodes)
        labels = np.isin(hash_with_rows(features.spans.rows, features.spans.hashes), batch.part_keys)
        indices = sample_indices(labels)
        examples.append((features.matrix[:, indices].T, labels[indices]))
    span_network = _fit_network(examples, seed)

    examples = []
    hit_relevance = []
    for batch in batches:
        features = compute_span_features(batch.spans, batch.statistics, batch.ad_nodes)
        span_log_odds = span_network.predict_log_odds(features.matrix)
        candidates = select_compositions(features, span_log_odds)
        labels = np.isin(hash_with_rows(candidates.rows, candidates.hashes), batch.keyword_keys)
        hit_relevance.append(candidates.compute_relevance(features)[labels])
        indices = sample_indices(labels)
        candidates = take_field_rows(candidates, indices)
        matrix = compute_composition_features(candidates, features, span_log_odds, batch.statistics)
        examples.append((matrix.T, labels[indices]))
    threshold = TERM_RELEVANCE.choose_threshold(np.concatenate(hit_relevance))
    return Composer(
        span_network, _fit_network(examples, seed), threshold, Calibration(), MAX_COMPOSED_KEYWORDS
    )


def _fit_network(examples: Sequence[tuple[np.ndarray, np.ndarray]], seed: int) -> Network:
    """Fits a logistic regression. Each part of `examples` has [count, features] inputs and [count] labels."""
    features, labels = map(np.concatenate, zip(*examples, strict=True))
    means = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    deviations = np.maximum(features.std(axis=0), _MIN_STANDARD_DEVIATION)
    with seed_initializers(seed):
        perceptron = Perceptron(features.shape[1], [HIDDEN_SIZE])
    perceptron.offset.assign([np.log((labels.sum() + 1) / ((~labels).sum() + 1))])

    def compute_loss(batch_features: tf.Tensor, batch_labels: tf.Tensor) -> tf.Tensor:
        log_odds = perceptron(batch_features)[:, 0]
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(batch_labels, log_odds))

    arrays = [(features - means) / deviations, labels.astype(np.float32)]
    minimize_loss(compute_loss, perceptron.trainable_weights, arrays, EXAMPLES_PER_STEP, seed)

    network = perceptron.to_network().absorb_standardization(means, deviations)
    # This undoes the sampling of negatives.
    return network._replace(offset=network.offset + np.log(np.float32(NEGATIVE_FRACTION)))


def _label_held_out_ads(
    graph: Graph, composer: Composer, statistics: SpanStatistics, pairs: pl.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the log-odds and the labels of the keywords that are composed for the ads of `pairs`."""
    keywords = pairs["keyword"].to_numpy()
    target_keys = hash_with_rows(pairs["ad"].to_numpy(), hash_texts(graph.keywords["keyword"][keywords]))
    log_odds = [np.zeros(0, np.float32)]
    keys = [np.zeros(0, np.uint64)]
    for ad_nodes in _split_batches(np.unique(pairs["ad"].to_numpy())):
        composed = composer.compose_keywords(graph.ads["title"][ad_nodes], ad_nodes, statistics, -np.inf)
        log_odds.append(composed.log_odds.weights)
        keys.append(hash_with_rows(ad_nodes[composed.log_odds.row_indices], hash_texts(composed.texts)))
    return np.concatenate(log_odds), np.isin(np.concatenate(keys), target_keys)


def _split_batches(ad_nodes: np.ndarray) -> list[np.ndarray]:
    return [ad_nodes[start : start + _ADS_PER_BATCH] for start in range(0, len(ad_nodes), _ADS_PER_BATCH)]
