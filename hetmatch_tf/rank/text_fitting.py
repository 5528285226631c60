"""Fits the two regressions that read a keyword's text but not its links, in one pass over held-out ads."""

from typing import Any, NamedTuple

import numpy as np

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.candidates import CandidateGenerator
from hetmatch_tf.rank.cold_keywords import (
    TEXT_INPUT_NAMES,
    compute_text_inputs,
    find_cold_pairs,
    fit_text_model,
)
from hetmatch_tf.rank.features import Featurizer
from hetmatch_tf.rank.labels import ADS_PER_BATCH
from hetmatch_tf.rank.recurrence import RECURRENCE_FEATURE_NAMES, fit_recurrence

MAX_ADS = 1_000
# Candidates are selected by their links, so they are targets far more often than their text suggests. A
# uniform sample of this many keywords represents the rest of the ad's category.
SAMPLED_KEYWORDS_PER_AD = 16


class _Examples(NamedTuple):
    """The last axis of the first three arrays is the new pairs, and that of the others the clicked pairs."""

    text_inputs: np.ndarray
    is_target: np.ndarray
    pair_weights: np.ndarray
    own_clicks: np.ndarray
    own_features: np.ndarray


def fit_text_regressions(generator: CandidateGenerator, seed: int) -> dict[str, Any]:
    """Fits the text model of `cold_keywords.py` and the regression of `recurrence.py`.

    Args:
        generator: The candidate generator of the training variant.
        seed: The seed of sampling.

    Returns:
        The entries `text_model` and `recurrence` of `ranking.json`.
    """
    graph = generator.context.graph
    random = np.random.default_rng(seed)
    examples = _collect_examples(generator, random)
    # If no pair has two clicks, the logs are deduplicated, and say nothing about recurrence.
    own_pairs = slice(None if graph.metadata["counted"] else 0)
    return {
        "text_model": fit_text_model(
            examples.text_inputs, examples.is_target, examples.pair_weights, graph.text_vectors is not None
        ),
        "recurrence": fit_recurrence(
            examples.own_clicks[own_pairs], examples.own_features[:, own_pairs], random
        ),
    }


def _collect_examples(generator: CandidateGenerator, random: np.random.Generator) -> _Examples:
    graph = generator.context.graph
    featurizer = Featurizer(generator.context)
    pairs = graph.get_target_pairs(False, MAX_ADS)
    targets = RaggedArray.from_pairs(pairs["ad"].to_numpy(), pairs["keyword"].to_numpy(), graph.counts["ad"])
    ad_nodes = np.flatnonzero(targets.lengths)
    sampled = _sample_keywords(graph.shared_category_keywords, graph.ad_categories[ad_nodes], random)

    def label_batch(rows: np.ndarray) -> _Examples:
        nodes = ad_nodes[rows]
        return _label_ads(generator, featurizer, nodes, targets.take_rows(nodes), sampled.take_rows(rows))

    no_examples = _Examples(
        text_inputs=np.zeros((len(TEXT_INPUT_NAMES), 0), np.float32),
        is_target=np.zeros(0, bool),
        pair_weights=np.zeros(0),
        own_clicks=np.zeros(0),
        own_features=np.zeros((len(RECURRENCE_FEATURE_NAMES), 0)),
    )
    starts = range(0, len(ad_nodes), ADS_PER_BATCH)
    batches = (np.arange(start, min(start + ADS_PER_BATCH, len(ad_nodes))) for start in starts)
    parts = [no_examples, *map_in_threads(label_batch, batches)]
    return _Examples(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def _sample_keywords(
    members: RaggedArray, categories: np.ndarray, random: np.random.Generator
) -> RaggedArray:
    """Samples each ad's category without replacement. A weight is the inverse of the probability."""
    keyword_lists = [
        random.choice(members[category], min(len(members[category]), SAMPLED_KEYWORDS_PER_AD), replace=False)
        for category in categories
    ]
    sampled = RaggedArray.from_lists([keywords.tolist() for keywords in keyword_lists])
    weights = members.lengths[categories] / np.maximum(sampled.lengths, 1)
    return sampled.replace_weights(weights[sampled.row_indices])


def _label_ads(
    generator: CandidateGenerator,
    featurizer: Featurizer,
    ad_nodes: np.ndarray,
    targets: RaggedArray,
    sampled: RaggedArray,
) -> _Examples:
    graph = generator.context.graph
    ads = generator.context.matcher.build_known_ad_batch(ad_nodes)
    results = generator.search_keywords(ads, graph.policy.get_excluded_keywords(ads.scope, "none"))
    id_count = results.id_count
    enumerated = generator.select_keywords(results, targets)
    sampled = ragged_ops.exclude_values(sampled, enumerated, id_count)
    sampled = ragged_ops.exclude_values(sampled, results.skipped_keywords, id_count)
    keyword_ids = RaggedArray.concat_columns(
        enumerated.replace_weights(np.ones(len(enumerated.values))), sampled
    )
    candidates = generator.build_candidates(results, keyword_ids)
    features = featurizer.compute_features(candidates)

    # A cold keyword may lack clicks only because no ad was shown for it, so it is never a negative.
    is_example = ~candidates.is_own & ~find_cold_pairs(candidates)
    text_inputs = compute_text_inputs(candidates, features)
    clicks = ragged_ops.look_up_weights(keyword_ids, graph.get_click_counts(ad_nodes), id_count)
    return _Examples(
        text_inputs=np.array([text_inputs[name][is_example] for name in TEXT_INPUT_NAMES], np.float32),
        is_target=(ragged_ops.find_values(keyword_ids, targets, id_count) >= 0)[is_example],
        pair_weights=keyword_ids.weights[is_example],
        own_clicks=clicks[clicks > 0],
        own_features=features.to_matrix(RECURRENCE_FEATURE_NAMES)[:, clicks > 0],
    )
