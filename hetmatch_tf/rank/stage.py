"""The evidence stage, which builds what features read, and the rank stage, which fits the ranker."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
import scipy.special

from hetmatch_tf.core import storage
from hetmatch_tf.core.memory import release_memory, run_within_budget
from hetmatch_tf.graph.feedback import read_feedback_labels
from hetmatch_tf.graph.outcomes import DEFAULT_OBJECTIVE
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.matcher import Matcher
from hetmatch_tf.model.base import seed_initializers
from hetmatch_tf.rank.blend import compute_blend_log_odds
from hetmatch_tf.rank.calibration import compute_reliability, fit_calibration
from hetmatch_tf.rank.candidates import CandidateGenerator
from hetmatch_tf.rank.clicks import get_click_period
from hetmatch_tf.rank.columns.fitting import fit_columns
from hetmatch_tf.rank.columns.inputs import ColumnInputs, write_keyword_summaries
from hetmatch_tf.rank.composed.fitting import fit_composer
from hetmatch_tf.rank.composed.span_statistics import write_span_statistics
from hetmatch_tf.rank.context import LINEAR_DIRECTORY, MEANING_DIRECTORY, NETWORK_FILE_NAME, RankingContext
from hetmatch_tf.rank.examples import concat_examples, sample_examples
from hetmatch_tf.rank.feedback_fitting import FittedRanker, fit_with_feedback
from hetmatch_tf.rank.forecast_fitting import fit_forecast
from hetmatch_tf.rank.labels import CandidateLabeler, LabeledCandidateBatch
from hetmatch_tf.rank.lexicon import write_lexicon
from hetmatch_tf.rank.linear_model import write_linear_model
from hetmatch_tf.rank.meaning import write_meaning_index
from hetmatch_tf.rank.network_embedding import NETWORK_RELATIONS, train_network_embeddings
from hetmatch_tf.rank.objective import write_objective
from hetmatch_tf.rank.rankers import Ranker, save_ranker
from hetmatch_tf.rank.ranking import SUMMARY_FILE_NAME
from hetmatch_tf.rank.relevance import choose_score_threshold, get_relevance_measure
from hetmatch_tf.rank.sources import list_source_names
from hetmatch_tf.rank.text_fitting import fit_text_regressions
from hetmatch_tf.rank.training import fit_click_head, fit_relevance_head
from hetmatch_tf.rank.validation import (
    FILTER_CUTOFF,
    RECALL_CUTOFF,
    ValidationMetrics,
    choose_order,
    compute_validation_metrics,
)

MIN_FITTING_PAIRS = 60
MAX_ADS_PER_SPLIT = 8_000

_FALLBACK_DESCRIPTIONS = {"blend": "a fixed blend of the evidence", "towers": "that of the towers"}


def write_ranking_indexes(
    graph: Graph, output_directory: str, seed: int, objective: str = DEFAULT_OBJECTIVE
) -> None:
    """Writes what `RankingContext` reads, for one graph variant.

    Args:
        graph: The graph variant.
        output_directory: That variant's directory of the evidence stage.
        seed: The seed of the network embeddings.
        objective: "clicks", "conversions" or "sales".

    Raises:
        InputError: The logs cannot support `objective`.
    """
    if objective != DEFAULT_OBJECTIVE:
        write_objective(graph, objective, output_directory)
    _write_network_embeddings(graph, seed, f"{output_directory}/{NETWORK_FILE_NAME}")
    release_memory()
    write_keyword_summaries(graph, output_directory)
    write_lexicon(graph, output_directory)
    ad_texts = graph.get_texts("ad")
    if len(ad_texts.title.values) or len(ad_texts.description.values):
        write_linear_model(graph, f"{output_directory}/{LINEAR_DIRECTORY}")
    if graph.text_vectors:
        write_meaning_index(graph, f"{output_directory}/{MEANING_DIRECTORY}")
    release_memory()
    write_span_statistics(graph, output_directory)


def _write_network_embeddings(graph: Graph, seed: int, path: str) -> None:
    networks = [graph.get_edges(relation) for relation in NETWORK_RELATIONS]
    keyword_order = np.argsort(graph.get_hash_ranks("keyword"))
    storage.write_array(path, train_network_embeddings(networks, seed, keyword_order))


def fit_ranking(
    matcher: Matcher, evidence_directory: str, kind: str, seed: int, output_directory: str
) -> None:
    """Fits a ranker on held-out pairs, and chooses the order and the filter's threshold on validation pairs.

    Args:
        matcher: A matcher of the training variant, so that no feature has seen the held-out pairs.
        evidence_directory: The output of the evidence stage.
        kind: "mlp" or "ffm".
        seed: The seed of the initial weights and of sampling. No global seed is set.
        output_directory: Receives `ranking.json`, and the ranker if there were enough pairs to fit one.
    """
    graph = matcher.graph
    source_names = list_source_names()
    generator = CandidateGenerator(RankingContext(matcher, evidence_directory), source_names)
    # Neither fit keeps all cores busy.
    (ranker, summary), composed, regressions = run_within_budget(
        graph.counts["keyword"],
        lambda: _fit_order(generator, kind, seed),
        lambda: fit_composer(graph, evidence_directory, seed, output_directory),
        lambda: fit_text_regressions(generator, seed),
    )
    release_memory()
    predictor = None
    if ranker is not None:
        save_ranker(ranker, output_directory)
        predictor = ranker.freeze_weights()
    summary |= {"sources": source_names, "composed": composed, **regressions}

    columns = ColumnInputs(graph, evidence_directory)
    if columns.stored.columns:
        summary |= fit_columns(generator, columns, predictor, summary, seed)
    if graph.click_history:
        summary |= fit_forecast(generator, graph.click_history, predictor, summary, columns)
    storage.write_json(f"{output_directory}/{SUMMARY_FILE_NAME}", summary)


def _fit_order(generator: CandidateGenerator, kind: str, seed: int) -> tuple[Ranker | None, dict[str, Any]]:
    """Returns the ranker, if there are enough pairs to fit one, and the summary's entries about it."""
    graph = generator.context.graph
    click_period = get_click_period(graph)
    has_click_counts = click_period is not None

    validation_pairs = graph.get_target_pairs(True, MAX_ADS_PER_SPLIT)
    measure = get_relevance_measure(graph.text_vectors is not None)

    def fit_and_validate(feedback: pl.DataFrame) -> FittedRanker:
        labeler = CandidateLabeler(generator, feedback)
        fitting_batches = labeler.generate_batches(labeler.select_fitting_ads(MAX_ADS_PER_SPLIT))
        ranker = _fit_ranker(fitting_batches, kind, has_click_counts, seed)
        validation_batches = labeler.generate_batches(validation_pairs)
        predictor = ranker.freeze_weights() if ranker else None
        metrics = compute_validation_metrics(validation_batches, predictor, measure, has_click_counts)
        return FittedRanker(ranker, metrics, len(feedback))

    feedback = read_feedback_labels(graph.directory)
    hash_order = np.argsort(graph.get_hash_ranks("ad")[feedback["ad"].to_numpy()], kind="stable")
    fitted, notes = fit_with_feedback(fit_and_validate, feedback[hash_order], MAX_ADS_PER_SPLIT)
    ranker, metrics, decision_count = fitted

    default_order = "blend" if ranker is None else kind
    order = choose_order(default_order, metrics.hit_counts, len(validation_pairs))
    deviance = metrics.click_deviance
    uses_click_head = deviance is not None and deviance["model"] < deviance["keyword_mean"]

    if ranker is None:
        notes.append(f"Too few pairs to train a ranker: the order is {_FALLBACK_DESCRIPTIONS[order]}.")
    elif order != kind:
        notes.append(f"The {kind} ranker lost on validation: the order is {_FALLBACK_DESCRIPTIONS[order]}.")
    if has_click_counts and not uses_click_head and not graph.click_history:
        cause = "no model of them did better on validation" if deviance else "too few pairs to test a model"
        notes.append(f"Expected clicks are each keyword's mean times its score: {cause}.")

    recalls = {name: hit_count / len(validation_pairs) for name, hit_count in metrics.hit_counts.items()}
    return ranker, {
        "order": order,
        "threshold": measure.choose_threshold(metrics.hit_relevance.get(order, np.zeros(0))),
        **_calibrate_scores(metrics, order, measure.default_min_score),
        "click_model": uses_click_head,
        "click_period": click_period,
        "click_deviance": deviance,
        f"recall_at_{RECALL_CUTOFF}": recalls,
        "feedback_decisions": decision_count,
        "notes": notes,
    }


def _calibrate_scores(metrics: ValidationMetrics, order: str, default_min_score: float) -> dict[str, Any]:
    """Returns the entries `calibration`, `reliability` and `min_score` of the summary."""
    no_pairs = np.zeros(0)
    log_odds = metrics.log_odds.get(order, no_pairs)
    calibration = fit_calibration(log_odds, metrics.is_target)
    top_hit_scores, hit_scores = (
        scipy.special.expit(calibration.apply_to(metrics.hit_log_odds.get((order, cutoff), no_pairs)))
        for cutoff in (RECALL_CUTOFF, FILTER_CUTOFF)
    )
    return {
        "calibration": calibration._asdict(),
        "reliability": compute_reliability(calibration.apply_to(log_odds), metrics.is_target),
        "min_score": choose_score_threshold(top_hit_scores, hit_scores, default_min_score),
    }


def _fit_ranker(
    batches: Iterable[LabeledCandidateBatch], kind: str, has_click_counts: bool, seed: int
) -> Ranker | None:
    """None if the candidates contain fewer than `MIN_FITTING_PAIRS` targets."""
    random = np.random.default_rng(seed)
    feature_names = []
    example_parts = []
    click_parts = []
    for batch in batches:
        feature_names = batch.features.computed_names
        matrix = batch.features.to_matrix(feature_names)
        usable_pairs = batch.pairs.filter_values(batch.has_relevance_label)
        prior_log_odds = compute_blend_log_odds(batch.features)
        example_parts.append(
            sample_examples(usable_pairs, matrix, prior_log_odds, batch.is_target, random, batch.is_rejected)
        )
        has_label = batch.has_click_label
        click_parts.append(
            (matrix[:, has_label].T, batch.clicks[has_label], batch.baseline_clicks[has_label])
        )
    if sum(part.labels.sum() for part in example_parts) < MIN_FITTING_PAIRS:
        return None

    with seed_initializers(seed):
        ranker = Ranker(kind, feature_names)
    examples = concat_examples(example_parts)
    example_parts.clear()
    fit_relevance_head(ranker, examples, seed)
    features, clicks, baseline_clicks = map(np.concatenate, zip(*click_parts, strict=True))
    if has_click_counts and len(clicks):
        fit_click_head(ranker, features, clicks, baseline_clicks, seed)
    return ranker
