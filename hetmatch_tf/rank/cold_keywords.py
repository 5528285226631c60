"""Scores cold keywords: those that no ad or item has, and text that is not in the graph.

The ranker reads mostly a keyword's links, so it gives such a keyword a low score however well it fits. The
"text model" is a logistic regression on inputs that do not depend on the keyword's links. Every linked
keyword is therefore a training example of a cold one, without any leak.
"""

import re
from typing import NamedTuple

import numpy as np

from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.features.base import Features
from hetmatch_tf.rank.regression import compute_weighted_sum, fit_logistic_regression
from hetmatch_tf.text.normalization import normalize_keyword
from hetmatch_tf.text.stop_words import STOP_WORDS


class _Weight(NamedTuple):
    """The prior means of one input's weight, with and without a text encoder, and its bounds."""

    prior: float
    prior_without_encoder: float
    minimum: float | None = 0
    maximum: float | None = None


# Logs that are too small to hold out pairs use the priors. The bounds make the score rise with every
# similarity, and keep that of unrelated text near 0.
_WEIGHTS = {
    "intercept": _Weight(-7.5, -7.0, None, -6.5),
    "ad_has_keywords": _Weight(-0.7, -0.7, None, 0),
    "length": _Weight(-0.7, -0.7, None, 0),
    "title_meaning_low": _Weight(6.0, 0),
    "title_meaning_high": _Weight(3.0, 0),
    "likely_meaning_low": _Weight(3.0, 0),
    "likely_meaning_high": _Weight(1.0, 0),
    "own_meaning": _Weight(1.5, 0),
    "own_terms": _Weight(0.5, 2.5),
    "title_terms": _Weight(1.0, 3.0),
    "title_terms_coverage": _Weight(1.0, 1.5),
    "document_words_coverage": _Weight(0.7, 1.0),
    "is_in_title": _Weight(0.7, 1.0),
}
TEXT_INPUT_NAMES = tuple(_WEIGHTS)
# These are 1 for new text whose words are all in the title.
_WORD_MATCH_INPUT_NAMES = ("title_terms_coverage", "document_words_coverage", "is_in_title")
_WORD_PATTERN = re.compile(r"\w+")

_PRIOR_PRECISION = 2.0
# A cosine has one weight below this value and another above it, because its effect saturates.
_COSINE_KNOT = np.float32(0.3)
# Text outside the graph may never be searched for, so its log-odds are lower by this offset.
_NEW_TEXT_OFFSET = np.float32(-1)
# Below these log-odds they fall faster, so unrelated new text ranks below unrelated logged keywords.
_NEW_TEXT_KNOT = np.float32(-6)
_NEW_TEXT_EXTRA_SLOPE = np.float32(2)


def find_cold_pairs(candidates: Candidates) -> np.ndarray:
    """Finds the pairs whose keyword has no ad and no item.

    Args:
        candidates: The pairs.

    Returns:
        [pairs] Boolean.
    """
    table = candidates.table
    rows = candidates.keywords.values
    return (table.get_statistic("ads", rows) == 0) & (table.get_statistic("item_clicks", rows) == 0)


def compute_text_inputs(candidates: Candidates, features: Features) -> dict[str, np.ndarray]:
    """Computes the inputs of the text model.

    Args:
        candidates: The pairs.
        features: Their features.

    Returns:
        [pairs] values for each of `TEXT_INPUT_NAMES`.
    """
    # A match of common words alone, such as "for", counts little.
    match_strengths = np.minimum(features["terms/title_terms_cosine"] / _COSINE_KNOT, 1)
    is_in_title = (features["terms/missing_words"] == 0) & (features["terms/last_word_found"] > 0)
    inputs = {
        "intercept": np.ones(candidates.pair_count, np.float32),
        "ad_has_keywords": candidates.repeat_per_pair(candidates.profiles.own_keywords.lengths > 0),
        "length": np.maximum(features["statistics/words"] - np.log1p(np.float32(1)), 0),
        "own_meaning": features["meaning/own_best"],
        "own_terms": features["terms/own_terms_cosine"],
        "title_terms": features["terms/title_terms_relative"] * match_strengths,
        "title_terms_coverage": features["terms/title_terms_coverage"] * match_strengths,
        "document_words_coverage": features["linear/words_coverage"],
        "is_in_title": is_in_title * match_strengths,
    }
    for name in ("title", "likely"):
        cosines = features[f"meaning/{name}"]
        inputs[f"{name}_meaning_low"] = np.minimum(cosines, _COSINE_KNOT)
        inputs[f"{name}_meaning_high"] = np.maximum(cosines - _COSINE_KNOT, 0)
    return inputs


def fit_text_model(
    inputs: np.ndarray, is_target: np.ndarray, pair_weights: np.ndarray, has_encoder: bool
) -> dict[str, float]:
    """Fits the text model.

    Args:
        inputs: [len(TEXT_INPUT_NAMES), pairs]. There may be no pair, which gives the priors.
        is_target: [pairs] Boolean labels.
        pair_weights: [pairs] The number of pairs that each represents.
        has_encoder: Whether the model has a text encoder.

    Returns:
        The weight of each input.
    """
    prior = [weight.prior if has_encoder else weight.prior_without_encoder for weight in _WEIGHTS.values()]
    bounds = [(weight.minimum, weight.maximum) for weight in _WEIGHTS.values()]
    weights = fit_logistic_regression(
        inputs, is_target, np.array(prior), _PRIOR_PRECISION, bounds, pair_weights
    )
    return dict(zip(TEXT_INPUT_NAMES, weights.tolist(), strict=True))


def rescore_cold_pairs(
    weights: dict[str, float], candidates: Candidates, features: Features, log_odds: np.ndarray
) -> np.ndarray:
    """Applies the text model to the cold pairs.

    Args:
        weights: The result of `fit_text_model`.
        candidates: The pairs.
        features: Their features.
        log_odds: [pairs] The ranker's calibrated log-odds.

    Returns:
        [pairs] log-odds. A cold node gets the larger of the two models' values, because only the ranker reads
        its auctions and its search count. Text that is not a node gets the text model's.
    """
    is_cold = find_cold_pairs(candidates)
    if not is_cold.any():
        return log_odds
    inputs = compute_text_inputs(candidates, features)
    log_odds = np.where(is_cold, np.maximum(log_odds, compute_weighted_sum(weights, inputs)), log_odds)
    new_pairs = np.flatnonzero(candidates.nodes.values == MISSING_INDEX)
    if len(new_pairs):
        log_odds[new_pairs] = _score_new_texts(weights, candidates, inputs, new_pairs)
    return log_odds


def _score_new_texts(
    weights: dict[str, float], candidates: Candidates, inputs: dict[str, np.ndarray], pairs: np.ndarray
) -> np.ndarray:
    """Returns the log-odds of `pairs`, whose keywords are not nodes."""
    texts = candidates.table.texts[candidates.keywords.values[pairs]]
    text_words = [_find_content_words(text) for text in texts]
    title_words = [_find_content_words(title or "") for title in candidates.profiles.ads.titles]
    ad_rows = candidates.keywords.row_indices[pairs]
    # The features omit the words that the vocabulary lacks, such as the name of a new kind of product.
    is_in_title = np.array(
        [words <= title_words[row] for words, row in zip(text_words, ad_rows, strict=True)]
    )
    pair_inputs = {name: values[pairs] for name, values in inputs.items()}
    pair_inputs |= {name: np.maximum(pair_inputs[name], is_in_title) for name in _WORD_MATCH_INPUT_NAMES}

    has_content_word = np.array([bool(words) for words in text_words])
    log_odds = np.where(has_content_word, compute_weighted_sum(weights, pair_inputs), weights["intercept"])
    log_odds += _NEW_TEXT_OFFSET
    return log_odds + _NEW_TEXT_EXTRA_SLOPE * np.minimum(log_odds - _NEW_TEXT_KNOT, 0)


def _find_content_words(text: str) -> set[str]:
    return set(_WORD_PATTERN.findall(normalize_keyword(text))) - STOP_WORDS
