"""Blessing: decides whether a new model may replace the serving version."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.indexing import find_indices
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.evaluate.objective import PairWeights, get_objective
from hetmatch_tf.evaluate.recall import (
    OMITTED_COUNT_COLUMN,
    compute_hit_rate,
    compute_pair_ranks,
    format_omitted_pairs,
    get_validation_pairs,
)
from hetmatch_tf.evaluate.stage import BASELINES, create_suggestion_method
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.policy.eligibility import NEGATIVE_CODES
from hetmatch_tf.recommender import Recommender

# Models are compared by Recall@K at this K.
BLESSING_CUTOFF = 20
# A comparison on fewer pairs is inconclusive.
MIN_PAIRS = 50

# A difference counts only if it is statistically significant and exceeds this fraction of the hits.
RELATIVE_TOLERANCE = 0.02
# Unranked requests and exported embeddings use the towers alone, so a ranker must not hide their regression.
TOWERS_RELATIVE_TOLERANCE = 0.1
SIGNIFICANCE_Z_SCORE = 2
# Rejecting a model takes stronger evidence, because that test is repeated every night.
REJECTION_Z_SCORE = 3


class EvaluatedModel(NamedTuple):
    """A model with the result of its own evaluation.

    Attributes:
        model: The model on its training variant.
        pair_ranks: The table that `evaluate_model` returned for it.
    """

    model: Recommender
    pair_ranks: pl.DataFrame


@dataclass(frozen=True)
class BaselineComparison:
    """One method against the best baseline, on its model's own validation pairs.

    With fewer than `MIN_PAIRS` pairs, all three flags are false.

    Attributes:
        is_significantly_better: The method has significantly more hits.
        has_more_hits: The method has more hits, by any margin.
        is_significantly_worse: The method has significantly fewer hits, at `REJECTION_Z_SCORE`.
        note: The result as a sentence for the user.
    """

    is_significantly_better: bool
    has_more_hits: bool
    is_significantly_worse: bool
    note: str

    @classmethod
    def from_ranks(cls, pair_ranks: pl.DataFrame, method: str = "suggestions") -> Self:
        """Compares a method with the baseline that has the most hits.

        Args:
            pair_ranks: The table that `evaluate_model` returns.
            method: The column to compare: "suggestions" or "towers".

        Returns:
            The comparison.
        """
        if len(pair_ranks) < MIN_PAIRS:
            note = f"Only {len(pair_ranks)} validation pairs: too few to tell how good the suggestions are."
            return cls(
                is_significantly_better=False, has_more_hits=False, is_significantly_worse=False, note=note
            )

        weights, recall_name = PairWeights.from_ranks(pair_ranks, MIN_PAIRS)
        hits = weights * (pair_ranks[method].to_numpy() <= BLESSING_CUTOFF)
        hits_by_baseline = {
            name: weights * (pair_ranks[name].to_numpy() <= BLESSING_CUTOFF)
            for name in BASELINES
            if name in pair_ranks
        }
        baseline = max(hits_by_baseline, key=lambda name: hits_by_baseline[name].sum())
        baseline_hits = hits_by_baseline[baseline]

        is_better = is_worse(baseline_hits, hits, SIGNIFICANCE_Z_SCORE)
        summary = (
            f"{recall_name}@{BLESSING_CUTOFF} is {hits.mean():.3f}, "
            f"against {baseline_hits.mean():.3f} for {baseline.replace('_', ' ')}"
        )
        note = f"{summary}, the best baseline." if is_better else f"The suggestions are weak: {summary}."
        return cls(
            is_significantly_better=is_better,
            has_more_hits=bool(hits.sum() > baseline_hits.sum()),
            is_significantly_worse=is_worse(hits, baseline_hits),
            note=_append_omitted_pairs(note, pair_ranks),
        )


class _VersionComparison(NamedTuple):
    """A new model against the serving version."""

    metrics: dict[str, Any]
    note: str
    rejection_reasons: list[str]


def decide_blessing(
    pair_ranks: pl.DataFrame, models: tuple[EvaluatedModel, EvaluatedModel] | None = None
) -> dict[str, Any]:
    """Decides whether a new model may serve.

    Args:
        pair_ranks: The table that `evaluate_model` returned for the new model.
        models: The new model and the serving version. None for a first model, which is always blessed.

    Returns:
        The verdict as it is stored:

        - `blessed`: Whether the model may serve.
        - `weak`: True unless the model is significantly better than the best baseline.
        - `versus_serving`: The serving `version`, the number of shared `pairs`, and the recall of the `new`
          and the `old` model on them. None for a first model.
        - `notes`: Sentences for the user. The reasons for a rejection come last.
    """
    baseline_comparison = BaselineComparison.from_ranks(pair_ranks)
    verdict: dict[str, Any] = {
        "blessed": True,
        "weak": not baseline_comparison.is_significantly_better,
        "versus_serving": None,
        "notes": [baseline_comparison.note],
    }
    if models is not None:
        comparison = _compare_versions(*models)
        verdict["blessed"] = not comparison.rejection_reasons
        verdict["versus_serving"] = comparison.metrics
        verdict["notes"] += [comparison.note, *comparison.rejection_reasons]
    return verdict


def decide_replacement(
    pair_ranks: pl.DataFrame, damaged_pair_ranks: pl.DataFrame | None, damaged_number: int, rank: bool
) -> dict[str, Any]:
    """Decides whether a new model may replace a version that can no longer be loaded.

    Args:
        pair_ranks: The table that `evaluate_model` returned for the new model.
        damaged_pair_ranks: That of the damaged version. If it is lost, the new model must beat the baselines.
        damaged_number: The number of the damaged version.
        rank: Whether both models have a ranker. If not, their towers are compared with the baselines.

    Returns:
        The verdict, as from `decide_blessing`.
    """
    verdict = decide_blessing(pair_ranks)
    old_name = f"version {damaged_number}"
    if damaged_pair_ranks is not None:
        reasons = _check_baseline_regression(pair_ranks, damaged_pair_ranks, old_name, rank)
    else:
        reasons = ["Nothing shows that it beats the baselines."] if verdict["weak"] else []
    note = f"Only the logs and the baselines are compared with those of {old_name}, which is damaged."
    return verdict | {"blessed": not reasons, "notes": [*verdict["notes"], note, *reasons]}


def is_worse(
    hits: np.ndarray,
    reference_hits: np.ndarray,
    z_score: float = REJECTION_Z_SCORE,
    tolerance: float = RELATIVE_TOLERANCE,
) -> bool:
    """Compares two methods on the same pairs, with McNemar's test.

    Args:
        hits: [pairs] Whether the tested method found each pair, as a Boolean or as the pair's weight.
        reference_hits: The same for the method that it is compared with.
        z_score: The number of standard errors that the loss must exceed.
        tolerance: The fraction of the reference's hits that the loss must exceed.

    Returns:
        True if the tested method's net loss of hits exceeds both thresholds.
    """
    losses = reference_hits.astype(np.float64) - hits
    net_loss = losses.sum()
    standard_error = np.linalg.norm(losses)
    return bool(net_loss > tolerance * reference_hits.sum() and net_loss > z_score * standard_error)


def find_unseen_pairs(graphs: Sequence[Graph]) -> list[pl.DataFrame]:
    """Finds the validation pairs, of any of the graphs, on which their models can be compared.

    A pair is kept if every graph has its ad and none has it as an edge. A pair that a negative keyword
    blocks in any graph is omitted, because obeying a new negative is not a regression.

    Args:
        graphs: Training variants. The last one is the serving version's.

    Returns:
        One table for each graph, all with the same pairs in the same order. `ad` and `keyword` are node
        indices in that graph, with -1 for a keyword that it does not have. `is_serving_pair` marks the
        validation pairs of the last graph.
    """
    id_tables = []
    for index, graph in enumerate(graphs):
        pairs = get_validation_pairs(graph)
        ad_ids = graph.read_ids("ad").gather(pairs["ad"])
        keywords = graph.read_ids("keyword").gather(pairs["keyword"])
        is_serving_graph = index == len(graphs) - 1
        id_tables.append(pl.DataFrame([ad_ids, keywords]).with_columns(is_serving_pair=is_serving_graph))
    all_pairs = (
        pl.concat(id_tables)
        .group_by("ad_id", "keyword")
        .agg(pl.col("is_serving_pair").any())
        .sort("ad_id", "keyword")
    )

    node_tables = []
    is_usable = np.ones(len(all_pairs), bool)
    for graph in graphs:
        ad_nodes = find_indices(all_pairs["ad_id"], graph.read_ids("ad"))
        keyword_nodes = find_indices(all_pairs["keyword"], graph.read_ids("keyword"))
        is_usable &= ad_nodes >= 0
        is_usable &= ~_is_edge(graph, ad_nodes, keyword_nodes)
        is_usable &= ~_is_blocked(graph, ad_nodes, keyword_nodes)
        columns = {"ad": ad_nodes, "keyword": keyword_nodes, "is_serving_pair": all_pairs["is_serving_pair"]}
        node_tables.append(pl.DataFrame(columns))
    return [table.filter(is_usable) for table in node_tables]


def _compare_versions(new: EvaluatedModel, old: EvaluatedModel) -> _VersionComparison:
    old_name = f"version {old.model.version}"
    # If either model has no ranker, the user chose that, so only the towers are compared.
    rank = bool(new.model.ranking and old.model.ranking)
    reasons = _check_baseline_regression(new.pair_ranks, old.pair_ranks, old_name, rank)

    new_pairs, old_pairs = find_unseen_pairs([new.model.graph, old.model.graph])
    weights, recall_name = PairWeights.from_graphs(
        [new.model.graph, old.model.graph], [new_pairs, old_pairs], get_objective(new.pair_ranks)
    )
    new_hits = weights * _compute_hits(new.model, new_pairs, rank)
    old_hits = weights * _compute_hits(old.model, old_pairs, rank)
    pair_count = len(new_pairs)
    metrics = {
        "version": old.model.version,
        "pairs": pair_count,
        "new": compute_hit_rate(new_hits),
        "old": compute_hit_rate(old_hits),
    }
    if pair_count < MIN_PAIRS:
        note = f"Only {pair_count} pairs are unseen by both it and {old_name}: too few to compare."
        return _VersionComparison(metrics, note, reasons)

    # If the new logs are corrupt, so are their validation pairs, which could outnumber the valid ones.
    # The serving version's pairs are therefore tested separately.
    is_serving_pair = new_pairs["is_serving_pair"].to_numpy()
    if is_worse(new_hits, old_hits):
        reasons.append(f"It is clearly worse than {old_name}.")
    elif is_worse(new_hits[is_serving_pair], old_hits[is_serving_pair]):
        total_weight = weights[is_serving_pair].sum()
        new_recall, old_recall = (hits[is_serving_pair].sum() / total_weight for hits in (new_hits, old_hits))
        reasons.append(
            f"It is clearly worse than {old_name} on that version's own pairs: "
            f"{new_recall:.3f} against {old_recall:.3f}."
        )
    elif rank:
        new_tower_hits = _compute_hits(new.model, new_pairs, rank=False)
        old_tower_hits = _compute_hits(old.model, old_pairs, rank=False)
        if is_worse(new_tower_hits, old_tower_hits, tolerance=TOWERS_RELATIVE_TOLERANCE):
            reasons.append(
                f"Its towers, which the export serves, are clearly worse than those of {old_name}: "
                f"{new_tower_hits.mean():.3f} against {old_tower_hits.mean():.3f}."
            )
    note = (
        f"On {pair_count:,} pairs that neither trained on, {recall_name}@{BLESSING_CUTOFF} is "
        f"{new_hits.mean():.3f}, against {old_hits.mean():.3f} for {old_name}."
    )
    return _VersionComparison(metrics, _append_omitted_pairs(note, new.pair_ranks), reasons)


def _append_omitted_pairs(note: str, pair_ranks: pl.DataFrame) -> str:
    if OMITTED_COUNT_COLUMN not in pair_ranks or pair_ranks.is_empty():
        return note
    return f"{note} {format_omitted_pairs(pair_ranks[OMITTED_COUNT_COLUMN][0])}"


def _check_baseline_regression(
    new_ranks: pl.DataFrame, old_ranks: pl.DataFrame, old_name: str, rank: bool
) -> list[str]:
    """Returns a rejection reason if the new model compares worse with its baselines than the old one did."""
    method = "suggestions" if rank else "towers"
    new_comparison = BaselineComparison.from_ranks(new_ranks, method)
    old_comparison = BaselineComparison.from_ranks(old_ranks, method)
    if old_comparison.is_significantly_better and not new_comparison.has_more_hits:
        return [f"Nothing shows that it beats the baselines, as {old_name} did."]
    if new_comparison.is_significantly_worse and not old_comparison.is_significantly_worse:
        return [f"It is clearly worse than a baseline, which {old_name} was not."]
    return []


def _compute_hits(model: Recommender, pairs: pl.DataFrame, rank: bool) -> np.ndarray:
    """Marks the pairs that are among the model's first `BLESSING_CUTOFF` suggestions."""
    method = create_suggestion_method(model, BLESSING_CUTOFF, rank)
    return compute_pair_ranks(method, pairs, model.graph) <= BLESSING_CUTOFF


def _is_edge(graph: Graph, ad_nodes: np.ndarray, keyword_nodes: np.ndarray) -> np.ndarray:
    """Marks the pairs that have a click or a bid in the graph. A pair with node -1 has none."""
    is_node = keyword_nodes >= 0
    keywords = RaggedArray.from_lengths(is_node, keyword_nodes[is_node])
    linked_keywords = graph.get_edges("ad_link").take_rows(ad_nodes)
    is_edge = np.zeros(len(keyword_nodes), bool)
    is_edge[is_node] = ragged_ops.find_values(keywords, linked_keywords, graph.counts["keyword"]) >= 0
    return is_edge


def _is_blocked(graph: Graph, ad_nodes: np.ndarray, keyword_nodes: np.ndarray) -> np.ndarray:
    """Marks the pairs that a negative keyword blocks. A pair with keyword -1 is not marked."""
    is_node = keyword_nodes >= 0
    codes = graph.policy.check_pairs(ad_nodes[is_node], keyword_nodes[is_node])
    is_blocked = np.zeros(len(keyword_nodes), bool)
    is_blocked[is_node] = np.isin(codes, NEGATIVE_CODES)
    return is_blocked
