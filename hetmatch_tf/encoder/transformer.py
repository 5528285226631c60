"""The forward pass of a frozen BERT or XLM-RoBERTa network, in standard TensorFlow ops."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.encoder.config import EncoderConfig

_MASKED_LOGIT = -1e9


class _TokenLayout(NamedTuple):
    """Relates a matrix with one row for each token to the padded batch that only attention needs.

    The dense layers take most of the time, and a batch of requests can be half padding.

    Attributes:
        coordinates: [tokens, 2] The text and the position of each row.
        padded_rows: [texts, max length] The row of each token. Padding repeats a text's last row.
        attention_bias: [texts, 1, 1, max length] Logits that exclude the padding.
    """

    coordinates: tf.Tensor
    padded_rows: tf.Tensor
    attention_bias: tf.Tensor

    @classmethod
    def from_lengths(cls, lengths: tf.Tensor, max_length: tf.Tensor | int) -> Self:
        is_token = tf.sequence_mask(lengths, max_length)
        positions = tf.minimum(tf.range(max_length), lengths[:, tf.newaxis] - 1)
        return cls(
            coordinates=tf.cast(tf.where(is_token), tf.int32),
            padded_rows=tf.cumsum(lengths, exclusive=True)[:, tf.newaxis] + positions,
            attention_bias=tf.where(is_token, 0.0, _MASKED_LOGIT)[:, tf.newaxis, tf.newaxis],
        )


class Transformer(tf.Module):
    """Maps token ids to one vector of unit length for each text."""

    def __init__(self, config: EncoderConfig, weights: Mapping[str, np.ndarray]) -> None:
        """Copies the weights into variables.

        Args:
            config: The encoder's description.
            weights: The arrays that `convert_weights` returns.
        """
        super().__init__()
        self._layer_count = config.layer_count
        self._head_count = config.head_count
        self._dimension = config.dimension
        self._norm_epsilon = config.norm_epsilon
        self._pooling = config.pooling
        self._weights = {
            name: tf.Variable(array if array.dtype == np.int8 else array.astype(np.float32), trainable=False)
            for name, array in weights.items()
        }

    def embed_tokens(self, tokens: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """Applies the network.

        Args:
            tokens: [texts, max length] int32 ids, padded with any valid id.
            lengths: [texts] The number of tokens of each text, at least 1.

        Returns:
            [texts, dimension] float32 vectors.
        """
        weights = self._weights
        layout = _TokenLayout.from_lengths(lengths, tf.shape(tokens)[1])
        token_ids = tf.gather_nd(tokens, layout.coordinates)
        quantized = tf.cast(tf.gather(weights["tokens"], token_ids), tf.float32)
        states = quantized * tf.gather(weights["token_scales"], token_ids)[:, tf.newaxis]
        positions = tf.gather(weights["positions"], layout.coordinates[:, 1])
        states = self._normalize_layer("input_norm", states + positions)

        query_layout = layout
        for index in range(self._layer_count):
            query_states = states
            if self._pooling == "first" and index == self._layer_count - 1:
                # The last layer computes only the states that pooling reads.
                query_states = tf.gather(states, layout.padded_rows[:, 0])
                query_layout = _TokenLayout.from_lengths(tf.ones_like(lengths), 1)
            attended = self._attend_to_tokens(f"layer{index}", query_states, query_layout, states, layout)
            states = self._apply_feed_forward(f"layer{index}", attended)

        sums = tf.math.unsorted_segment_sum(states, query_layout.coordinates[:, 0], tf.size(lengths))
        return tf.math.l2_normalize(sums, axis=1)

    def _attend_to_tokens(
        self,
        prefix: str,
        query_states: tf.Tensor,
        query_layout: _TokenLayout,
        states: tf.Tensor,
        layout: _TokenLayout,
    ) -> tf.Tensor:
        queries = self._split_heads(self._apply_dense(f"{prefix}_query", query_states), query_layout)
        keys = self._split_heads(self._apply_dense(f"{prefix}_key", states), layout)
        values = self._split_heads(self._apply_dense(f"{prefix}_value", states), layout)
        logits = tf.matmul(queries, keys, transpose_b=True) / math.sqrt(self._dimension / self._head_count)
        head_outputs = tf.transpose(tf.nn.softmax(logits + layout.attention_bias) @ values, [0, 2, 1, 3])
        attended = tf.reshape(tf.gather_nd(head_outputs, query_layout.coordinates), [-1, self._dimension])
        attended = query_states + self._apply_dense(f"{prefix}_attention", attended)
        return self._normalize_layer(f"{prefix}_attention_norm", attended)

    def _apply_feed_forward(self, prefix: str, states: tf.Tensor) -> tf.Tensor:
        hidden = tf.nn.gelu(self._apply_dense(f"{prefix}_hidden", states))
        output = states + self._apply_dense(f"{prefix}_output", hidden)
        return self._normalize_layer(f"{prefix}_output_norm", output)

    def _split_heads(self, states: tf.Tensor, layout: _TokenLayout) -> tf.Tensor:
        """[tokens, dimension] -> [texts, heads, max length, dimension / heads]."""
        heads = tf.reshape(states, [-1, self._head_count, self._dimension // self._head_count])
        return tf.transpose(tf.gather(heads, layout.padded_rows), [0, 2, 1, 3])

    def _apply_dense(self, name: str, states: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(states @ self._weights[f"{name}_weight"], self._weights[f"{name}_bias"])

    def _normalize_layer(self, name: str, states: tf.Tensor) -> tf.Tensor:
        centered = states - tf.reduce_mean(states, axis=-1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centered), axis=-1, keepdims=True)
        normalized = centered * tf.math.rsqrt(variance + self._norm_epsilon)
        return tf.nn.bias_add(normalized * self._weights[f"{name}_weight"], self._weights[f"{name}_bias"])
