"""The training objective as a TensorFlow Recommenders model: the weighted mean of the views' losses."""

from hetmatch_tf.core.tensorflow_imports import tf, tfrs
from hetmatch_tf.model.towers import Towers
from hetmatch_tf.train.block_embeddings import BlockEmbeddings, gather_states
from hetmatch_tf.train.blocks import TrainingExample
from hetmatch_tf.train.labels import Labels
from hetmatch_tf.train.retrieval_task import MultiPositiveRetrieval

# A view with little or no weight in the keyword list still trains the shared term embeddings.
_MIN_LOSS_WEIGHT = 0.5


def compute_loss_weights(view_weights: dict[str, float]) -> dict[str, float]:
    """Computes the weight of each view's positives in the loss.

    Args:
        view_weights: The result of `Towers.get_view_weights`.

    Returns:
        Each weight relative to the largest, and at least 0.5.
    """
    max_weight = max(view_weights.values())
    return {view: max(weight / max_weight, _MIN_LOSS_WEIGHT) for view, weight in view_weights.items()}


class MatchingModel(tfrs.Model):
    """The towers with their training loss.

    Args:
        towers: The towers to train.
        corrects_sampling: Whether to correct scores for the probability that a keyword is in a block.
    """

    def __init__(self, towers: Towers, corrects_sampling: bool) -> None:
        super().__init__()
        self.towers = towers
        self.task = MultiPositiveRetrieval()
        self._corrects_sampling = corrects_sampling

    def compute_loss(self, inputs: TrainingExample, training: bool = False) -> tf.Tensor:
        """Computes the loss of one replica.

        Args:
            inputs: A masked block and its labels.
            training: Unused. The input pipeline applies the dropout.

        Returns:
            The weighted mean loss of a positive, divided by the number of replicas, as a scalar.
        """
        embeddings = BlockEmbeddings(self.towers, inputs.block)
        loss_weights = compute_loss_weights(self.towers.get_view_weights())
        total_loss = 0.0
        total_weight = 0.0
        for view, labels in inputs.labels.items():
            total_loss += loss_weights[view] * self._compute_view_loss(view, labels, embeddings)
            total_weight += loss_weights[view] * tf.cast(tf.shape(labels.positives)[0], tf.float32)
        mean_loss = total_loss / tf.maximum(total_weight, 1.0)
        # The optimizer sums the gradients of the replicas.
        return mean_loss / tf.distribute.get_strategy().num_replicas_in_sync

    def _compute_view_loss(self, view: str, labels: Labels, embeddings: BlockEmbeddings) -> tf.Tensor:
        states = embeddings.ad_states
        if view == "item":
            states = tf.concat([states, embeddings.compute_item_states()], 0)
        queries = self.towers.compute_view_queries(view, gather_states(states, labels.query_nodes))

        # At the end of its category's interval, a sampled negative can be a keyword that is no candidate.
        last_key_index = tf.shape(embeddings.keys)[0] - 1
        key_labels = labels._replace(
            positives=embeddings.reindex_pairs(labels.positives),
            visible=embeddings.reindex_pairs(labels.visible),
            negatives=tf.minimum(embeddings.find_key_indices(labels.negatives), last_key_index),
        )
        probabilities = embeddings.sampling_probabilities if self._corrects_sampling else None
        return self.task(queries, embeddings.keys, key_labels, candidate_sampling_probability=probabilities)
