"""Orders keywords by their expected conversions or sales (`--objective`).

The odds of a score are the expected clicks times the relative value of one click. A score therefore stays
between 0 and 1, and every interface that sorts by it follows the objective.
"""

from typing import Self

import numpy as np

from hetmatch_tf.core import storage
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.outcomes import read_objective_outcomes
from hetmatch_tf.graph.store import TRAIN, Graph
from hetmatch_tf.rank.click_values import estimate_click_values

OBJECTIVE_DIRECTORY = "objective"

_NAME_FILE = "objective.json"
_MIN_EXPECTED_CLICKS = 1e-20


def write_objective(graph: Graph, objective: str, output_directory: str) -> None:
    """Estimates and stores the value of a click. The training variant omits the held-out pairs.

    Args:
        graph: The graph variant.
        objective: "conversions" or "sales".
        output_directory: That variant's directory of the evidence stage.

    Raises:
        InputError: The logs cannot support `objective`.
    """
    outcomes = read_objective_outcomes(graph, objective)
    if graph.variant == TRAIN:
        outcomes = outcomes.join(graph.held_out, ["ad", "keyword"], "anti", maintain_order="left")
    words = graph.get_texts("keyword").title.to_csr_matrix(len(graph.vocabulary.words) + 1)
    values = estimate_click_values(outcomes, objective, words)

    directory = f"{output_directory}/{OBJECTIVE_DIRECTORY}"
    storage.write_json(f"{directory}/{_NAME_FILE}", {"name": objective})
    storage.write_array(f"{directory}/keywords.npy", np.append(np.log(values.keywords), 0).astype(np.float32))
    pair_log_values = RaggedArray.from_pairs(
        outcomes["ad"].to_numpy(), outcomes["keyword"].to_numpy(), graph.counts["ad"], np.log(values.pairs)
    )
    pair_log_values.save(f"{directory}/pairs")


class Objective:
    """The stored values of one graph variant, as logarithms of factors.

    Args:
        directory: The local directory that `write_objective` filled.

    Attributes:
        name: "conversions" or "sales".
        keyword_log_values: [keywords + 1] float32. Index -1 reads 0, for text that is not a node.
        pair_log_values: One row for each ad node, of its clicked keywords, weighted by a further term.
    """

    def __init__(self, directory: str) -> None:
        self.name: str = storage.read_json(f"{directory}/{_NAME_FILE}")["name"]
        self.keyword_log_values = storage.map_array(f"{directory}/keywords.npy")
        self.pair_log_values = RaggedArray.load(f"{directory}/pairs")

    @classmethod
    def load(cls, variant_directory: str) -> Self | None:
        """Opens the values in the local `variant_directory` of the evidence stage. None for clicks."""
        directory = f"{variant_directory}/{OBJECTIVE_DIRECTORY}"
        return cls(directory) if storage.path_exists(f"{directory}/{_NAME_FILE}") else None


def compute_objective_log_odds(expected_clicks: np.ndarray, log_values: np.ndarray | float) -> np.ndarray:
    """Computes the log-odds of scores.

    Args:
        expected_clicks: [pairs] clicks in one click period, which include the probability of none.
        log_values: [pairs] logarithms of the relative value of a click.

    Returns:
        [pairs] float32.
    """
    return (np.log(np.maximum(expected_clicks, _MIN_EXPECTED_CLICKS)) + log_values).astype(np.float32)
