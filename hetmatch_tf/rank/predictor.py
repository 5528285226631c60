"""Applies a fitted ranker to features. A perceptron needs no TensorFlow for it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hetmatch_tf.core import storage
from hetmatch_tf.core.kernels import kernel
from hetmatch_tf.rank.features import collect_declared_names
from hetmatch_tf.rank.features.base import validate_feature_names
from hetmatch_tf.rank.network import Network

RANKER_FILE_NAME = "ranker.json"
# The names of `Ranker`'s layers. Stored weight files are named after them.
STANDARDIZER_NAME = "standardiser"
RELEVANCE_HEAD_NAME = "wanted"
CLICK_HEAD_NAME = "clicks"
RELEVANCE_HIDDEN_SIZES = (64, 32)
CLICK_HIDDEN_SIZES = (16,)
# A chunk of this size stays in the CPU cache from one layer to the next. With a power of two, the rows of
# all features would compete for the same cache sets.
PAIRS_PER_CHUNK = 4000

# The full graph has larger counts than the training variant, so standardized features are clipped.
_MAX_STANDARD_SCORE = 8.0

# Maps standardized [features, pairs] to [pairs] outputs.
Head = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class RankerPredictor:
    """The result of `Ranker.freeze_weights`. It is thread-safe.

    Attributes:
        kind: "mlp" or "ffm".
        feature_names: The input features, in order.
        means: [features] What is subtracted from the features.
        scales: [features] What they are then multiplied by.
        relevance_head: Predicts a correction to the blend's log-odds.
        click_head: Predicts the log of a factor on the keyword's mean clicks.
    """

    kind: str
    feature_names: tuple[str, ...]
    means: np.ndarray
    scales: np.ndarray
    relevance_head: Head
    click_head: Head

    def predict_pairs(self, matrix: np.ndarray, predicts_clicks: bool = True) -> np.ndarray:
        """Applies both heads.

        Args:
            matrix: [features, pairs], from `Features.to_matrix(self.feature_names)`.
            predicts_clicks: False gives zeros in place of the click head's outputs.

        Returns:
            [2, pairs] float32: the log-odds corrections, and the log click factors.
        """
        outputs = np.zeros((2, matrix.shape[1]), np.float32)
        for start in range(0, matrix.shape[1], PAIRS_PER_CHUNK):
            pairs = slice(start, start + PAIRS_PER_CHUNK)
            standardized = standardize_features(matrix[:, pairs], self.means, self.scales)
            outputs[0, pairs] = self.relevance_head(standardized)
            if predicts_clicks:
                outputs[1, pairs] = self.click_head(standardized)
        return outputs


def standardize_features(matrix: np.ndarray, means: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Shifts, scales and clips features.

    Args:
        matrix: [features, pairs] values.
        means: [features] float32.
        scales: [features] float32.

    Returns:
        A C-contiguous float32 matrix of the same shape.

    Raises:
        ValueError: The arguments differ in their number of features.
    """
    if not len(matrix) == len(means) == len(scales):
        raise ValueError(f"matrix must have {len(means)} features, not {len(matrix)}.")
    standardized = np.array(matrix, np.float32, order="C")
    _standardize_in_place(standardized, means, scales)
    return standardized


@kernel
def _standardize_in_place(matrix: np.ndarray, means: np.ndarray, scales: np.ndarray) -> None:
    limit = np.float32(_MAX_STANDARD_SCORE)
    for feature in range(len(matrix)):
        values = matrix[feature]
        mean = means[feature]
        scale = scales[feature]
        for pair in range(len(values)):
            values[pair] = min(max((values[pair] - mean) * scale, -limit), limit)


def load_predictor(directory: str) -> RankerPredictor | None:
    """Reads what `save_ranker` wrote.

    Args:
        directory: A local directory of the rank stage.

    Returns:
        The predictor; None if the stage had too few pairs to fit a ranker.

    Raises:
        UndeclaredFeatureError: The ranker reads a feature that no registered family declares.
    """
    config_path = f"{directory}/{RANKER_FILE_NAME}"
    if not storage.path_exists(config_path):
        return None
    config = storage.read_json(config_path)
    validate_feature_names(config["names"], collect_declared_names(), config_path)
    if config["kind"] != "mlp":
        from hetmatch_tf.rank.rankers import load_ranker

        return load_ranker(directory, config["kind"], config["names"]).freeze_weights()

    def read_weights(layer_name: str, count: int) -> list[np.ndarray]:
        paths = [f"{directory}/weights/{layer_name}.{index}.npy" for index in range(count)]
        return [np.array(storage.map_array(path)) for path in paths]

    def read_head(layer_name: str, hidden_sizes: tuple[int, ...]) -> Head:
        weights = read_weights(layer_name, Network.count_layer_weights(len(hidden_sizes)))
        return Network.from_layer_weights(weights).predict_log_odds

    means, scales = read_weights(STANDARDIZER_NAME, 2)
    return RankerPredictor(
        kind=config["kind"],
        feature_names=tuple(config["names"]),
        means=means,
        scales=scales,
        relevance_head=read_head(RELEVANCE_HEAD_NAME, RELEVANCE_HIDDEN_SIZES),
        click_head=read_head(CLICK_HEAD_NAME, CLICK_HIDDEN_SIZES),
    )
