"""The ScaNN searchers of a SavedModel that is exported with `--export_scann`."""

import uuid

import numpy as np

from hetmatch_tf.core.frozen_variables import create_frozen_variable
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.process import silence_native_logs
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.match.index import KeywordIndex
from hetmatch_tf.match.scann_search import TUNING_K, create_scann_builder


class ScannSearchers(tf.Module):
    """One searcher for each category that the index searches with ScaNN.

    A gather selects a category's searcher. Nested `tf.cond` branches would each capture all the variables.
    """

    def __init__(self, index: KeywordIndex) -> None:
        """Builds the searchers again with ScaNN's TensorFlow binding.

        Args:
            index: An index with at least one category in its `tuning`.
        """
        from scann import scann_ops

        super().__init__()
        categories = [int(category) for category in index.tuning]
        searcher_indices = np.full(len(index.members), MISSING_INDEX, np.int32)
        searcher_indices[categories] = range(len(categories))
        self._searcher_indices = create_frozen_variable(searcher_indices)

        parameters = [[tuned["reorder"], tuned["leaves"]] for tuned in index.tuning.values()]
        self._parameters = create_frozen_variable(np.array(parameters, np.float32))
        # Two models in one process must not share a resource name.
        self._resource_prefix = f"scann-{uuid.uuid4().hex}"

        self._states = []
        with silence_native_logs():
            for category in categories:
                builder = create_scann_builder(scann_ops, index.keys[index.members[category]])
                self._states.append(builder.build().serialize_to_module())

    def create_handles(self) -> tf.Tensor:
        """Returns a [searchers] tensor of resource handles."""
        from scann import scann_ops

        # ScaNN's own `recreate_handle` sets no name, and `tf.saved_model.load` merges unnamed handles.
        handles = [
            scann_ops.tensors_to_scann(
                state.dataset,
                scann_config=state.scann_config,
                serialized_partitioner=state.serialized_partitioner,
                datapoint_to_token=state.datapoint_to_token,
                ah_codebook=state.ah_codebook,
                hashed_dataset=state.hashed_dataset,
                int8_dataset=state.int8_dataset,
                int8_multipliers=state.int8_multipliers,
                dp_norms=state.dp_norms,
                shared_name=f"{self._resource_prefix}-{searcher_index}",
            )
            for searcher_index, state in enumerate(self._states)
        ]
        return tf.stack(handles)

    def has_searcher(self, category: tf.Tensor) -> tf.Tensor:
        """Tells whether ScaNN searches a category.

        Args:
            category: A scalar category index.

        Returns:
            A Boolean scalar.
        """
        return tf.gather(self._searcher_indices, category) >= 0

    def search_category(
        self, handles: tf.Tensor, category: tf.Tensor, queries: tf.Tensor, count: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Searches one category, with the parameters scaled as `search_approximately` scales them.

        Args:
            handles: The result of `create_handles`.
            category: The scalar index of a category that has a searcher.
            queries: [ads, dimension] float32 vectors.
            count: The scalar number of results.

        Returns:
            [ads, count] indices into the category's keywords, and their scores. ScaNN pads a short result
            with index 0 and score NaN.
        """
        from scann import scann_ops

        searcher_index = tf.gather(self._searcher_indices, category)
        scale = tf.maximum(tf.cast(count, tf.float32) / TUNING_K, 1.0)
        parameters = tf.math.ceil(tf.gather(self._parameters, searcher_index) * [scale, tf.sqrt(scale)])
        reorder, leaves = tf.unstack(tf.cast(parameters, tf.int32))

        handle = tf.raw_ops.GatherV2(params=handles, indices=searcher_index, axis=0)
        indices, scores = scann_ops.ScannSearcher(handle).search_batched(queries, count, reorder, leaves)
        return tf.ensure_shape(indices, [None, None]), tf.ensure_shape(scores, [None, None])
