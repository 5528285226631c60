"""Reads the asset of `block_asset` with TensorFlow ops. It does not depend on how keywords are ranked."""

import os

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.ragged_tensors import compute_row_indices
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.block_asset import BLOCK_ASSET_PATH, format_block_asset
from hetmatch_tf.export.tables import Entries
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.policy.scopes import CATEGORY_SEPARATOR

_BYTES_PER_VALUE = 4


class BlockTable(tf.Module):
    """The block list of a SavedModel. It is read from the asset each time that the model is loaded."""

    def __init__(self, graph: Graph, composed_texts: pl.Series | None, asset_directory: str) -> None:
        """Writes the asset, and creates a table from it.

        Args:
            graph: The graph whose block list is stored.
            composed_texts: See `format_block_asset`.
            asset_directory: A local directory that exists until the model has been saved.
        """
        super().__init__()
        path = f"{asset_directory}/{os.path.basename(BLOCK_ASSET_PATH)}"
        storage.write_text(path, format_block_asset(graph, composed_texts))
        initializer = tf.lookup.TextFileInitializer(path, tf.string, 0, tf.string, 1, delimiter="\t")
        self._table = tf.lookup.StaticHashTable(initializer, default_value="")

    def get_blocked_keywords(
        self, ad_ids: tf.Tensor, category_paths: tf.Tensor, categories: tf.Tensor
    ) -> Entries:
        """Lists the keywords that each ad may not be offered.

        Args:
            ad_ids: [ads] strings.
            category_paths: [ads] normalized, lower-case paths that were given for new ads, or empty strings.
            categories: [ads] indices of the categories that the model uses.

        Returns:
            Keyword ids, with a row for each ad. An id may occur twice.
        """
        ancestors = list_ancestors(category_paths)
        ad_indices = tf.range(tf.size(ad_ids))
        scope_keys = [
            Entries(ad_indices, "ad/" + tf.io.encode_base64(ad_ids)),
            Entries(ad_indices, "category_index/" + tf.strings.as_string(categories)),
            Entries(ancestors.rows, "category/" + tf.io.encode_base64(ancestors.values)),
        ]
        scopes = Entries.concatenate_parts(scope_keys).expand_values(self._look_up_arrays)
        rules = Entries(scopes.rows, "scope/" + tf.strings.as_string(scopes.values)).expand_values(
            self._look_up_arrays
        )
        keyword_keys = [
            Entries(ad_indices, tf.fill(tf.shape(ad_ids), "global")),
            Entries(rules.rows, "rule/" + tf.strings.as_string(rules.values)),
        ]
        return Entries.concatenate_parts(keyword_keys).expand_values(self._look_up_arrays)

    def is_globally_blocked(self, keywords: tf.Tensor) -> tf.Tensor:
        """Marks the keywords that no ad may be offered.

        Args:
            keywords: [keywords] normalized texts.

        Returns:
            A Boolean tensor of shape [keywords].
        """
        return self._table.lookup("keyword/" + tf.io.encode_base64(keywords)) != ""

    def covers_composed_keywords(self) -> tf.Tensor:
        """Returns a Boolean scalar: whether the asset's rules were matched against the composed keywords."""
        return self._table.lookup(tf.constant("composed")) != ""

    def _look_up_arrays(self, keys: tf.Tensor) -> Entries:
        """Returns a row of int32 values for each key. That of an absent key is empty."""
        contents = tf.io.decode_base64(self._table.lookup(keys))
        values = tf.io.decode_raw(tf.strings.reduce_join(contents), tf.int32)
        return Entries(compute_row_indices(tf.strings.length(contents) // _BYTES_PER_VALUE), values)


def list_ancestors(paths: tf.Tensor) -> Entries:
    """Returns "a", "a > b" and "a > b > c" for each path "a > b > c"."""
    levels = tf.raw_ops.StringSplitV2(input=paths, sep=CATEGORY_SEPARATOR)
    path_indices, level_indices = tf.unstack(tf.cast(levels.indices, tf.int32), axis=1)
    # The offsets are into the concatenation of all levels, each followed by a separator.
    offsets = tf.cumsum(tf.pad(tf.strings.length(levels.values) + len(CATEGORY_SEPARATOR), [[1, 0]]))
    path_offsets = tf.gather(offsets, tf.range(tf.size(level_indices)) - level_indices)
    lengths = offsets[1:] - path_offsets - len(CATEGORY_SEPARATOR)
    prefixes = tf.strings.substr(tf.gather(paths, path_indices), tf.zeros_like(lengths), lengths)
    return Entries(path_indices, prefixes)
