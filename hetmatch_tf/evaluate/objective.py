"""Weights held-out pairs by their conversions or sales, so that a model is judged by its own objective."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from hetmatch_tf.evaluate.recall import RECALL_CUTOFFS, compute_hit_rate
from hetmatch_tf.graph.outcomes import DEFAULT_OBJECTIVE, look_up_outcomes
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.recommender import Recommender

_RECALL_NAMES = {"conversions": "Conversion-weighted Recall", "sales": "Sales-weighted Recall"}


class PairWeights(NamedTuple):
    """The weights of some pairs in a recall.

    Attributes:
        values: [pairs] weights with mean 1, so that the mean of weighted hits is the recall. All are 0 if no
            pair has an outcome.
        recall_name: The name of the recall in a sentence, such as "Sales-weighted Recall".
    """

    values: np.ndarray
    recall_name: str

    @classmethod
    def from_outcomes(cls, outcomes: np.ndarray, objective: str) -> Self:
        """Normalizes the [pairs] `outcomes` of an `objective`."""
        total = outcomes.sum()
        return cls(outcomes * (len(outcomes) / total if total else 0), _RECALL_NAMES.get(objective, "Recall"))

    @classmethod
    def from_ranks(cls, pair_ranks: pl.DataFrame, min_pairs: int) -> Self:
        """Reads the weights of a model's own validation pairs.

        Args:
            pair_ranks: The table that `evaluate_model` returns.
            min_pairs: If fewer pairs have an outcome, all pairs get the same weight.

        Returns:
            The weights.
        """
        objective = get_objective(pair_ranks)
        if objective != DEFAULT_OBJECTIVE and (pair_ranks[objective] > 0).sum() >= min_pairs:
            return cls.from_outcomes(pair_ranks[objective].to_numpy(), objective)
        return cls.from_outcomes(np.ones(len(pair_ranks)), DEFAULT_OBJECTIVE)

    @classmethod
    def from_graphs(
        cls, graphs: Sequence[Graph], pair_tables: Sequence[pl.DataFrame], objective: str
    ) -> Self:
        """Reads the weights of pairs that several models are compared on.

        Args:
            graphs: The models' graphs.
            pair_tables: The result of `find_unseen_pairs` for `graphs`.
            objective: "clicks", "conversions" or "sales".

        Returns:
            Weights by the largest outcome that any of the graphs has for each pair.
        """
        if objective == DEFAULT_OBJECTIVE:
            return cls.from_outcomes(np.ones(len(pair_tables[0])), objective)
        tables = zip(graphs, pair_tables, strict=True)
        outcomes = [look_up_outcomes(graph, pairs, objective) for graph, pairs in tables]
        return cls.from_outcomes(np.maximum.reduce(outcomes), objective)


def get_objective(pair_ranks: pl.DataFrame) -> str:
    """Returns the objective of the model for which `evaluate_model` returned `pair_ranks`."""
    return next((name for name in _RECALL_NAMES if name in pair_ranks), DEFAULT_OBJECTIVE)


def evaluate_objective(
    model: Recommender, pairs: pl.DataFrame, ranks: Mapping[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Measures each method by a model's objective.

    Args:
        model: The model, on its training variant.
        pairs: The validation pairs.
        ranks: For each method, the [pairs] ranks.

    Returns:
        The entry `objective` of the validation metrics, and the pairs' outcomes as a column that is named
        after the objective. Both dictionaries are empty for clicks.
    """
    objective = model.ranking.objective if model.ranking else DEFAULT_OBJECTIVE
    if objective == DEFAULT_OBJECTIVE:
        return {}, {}
    outcomes = look_up_outcomes(model.graph, pairs, objective)
    weights = PairWeights.from_outcomes(outcomes, objective).values
    recalls = {
        method: {
            str(cutoff): compute_hit_rate(weights * (pair_ranks <= cutoff)) if outcomes.any() else None
            for cutoff in RECALL_CUTOFFS
        }
        for method, pair_ranks in ranks.items()
    }
    metrics = {"name": objective, "pairs": int(np.count_nonzero(outcomes)), "weighted_recall": recalls}
    return {"objective": metrics}, {objective: outcomes}
