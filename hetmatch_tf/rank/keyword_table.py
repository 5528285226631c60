"""The keywords that a batch's candidates refer to. A keyword is text first, and may also be a graph node."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.row_sets import take_field_rows
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.rank.clicks import compute_keyword_mean_clicks
from hetmatch_tf.rank.keyword_statistics import STATISTIC_NAMES, compute_node_statistics
from hetmatch_tf.rank.lexicon import Lexicon
from hetmatch_tf.rank.linear_model import LinearModel
from hetmatch_tf.rank.meaning import MeaningIndex

_SHARED_FIELDS = ("statistic_names",)


@dataclass(frozen=True)
class KeywordTable:
    """Everything that features read about a keyword, with one row for each keyword.

    A batch whose candidates are all nodes shares the table of the whole graph, so that nothing is copied. A
    batch with new text gets its own table. A row index is therefore not a node id: read `nodes` for that.

    Attributes:
        texts: The normalized text.
        nodes: [rows] int32 node ids; -1 for text that is not a node.
        vectors: [rows, width + 1] The towers' keys. The last column is the keyword's bias.
        network_vectors: [rows, dimension] The network embeddings; zero for a keyword in no network.
        statistics: [rows, len(statistic_names)] log(1 + value). A row is contiguous, so that reading a
            keyword's statistics costs one cache miss.
        mean_clicks: [rows] The clicks that the keyword brings one ad in one period.
        word_sequences: Word ids in order, with repeats.
        words: Distinct word ids, weighted by TF-IDF.
        terms: Distinct term ids, weighted by TF-IDF.
        centroids: See `Lexicon`.
        cohesion: See `Lexicon`.
        literalness: See `Lexicon`.
        linear_weights: See `LinearModel`. Empty without one.
        text_vectors: [rows, dimension] The text encoder's vectors. The dimension is 0 without an encoder.
        text_centroids: [rows, dimension] See `MeaningIndex`.
        text_cohesion: [rows] The length of each of `text_centroids`.
        statistic_names: The statistics that these logs have.
    """

    texts: pl.Series
    nodes: np.ndarray
    vectors: np.ndarray
    network_vectors: np.ndarray
    statistics: np.ndarray
    mean_clicks: np.ndarray
    word_sequences: RaggedArray
    words: RaggedArray
    terms: RaggedArray
    centroids: RaggedArray
    cohesion: np.ndarray
    literalness: np.ndarray
    linear_weights: RaggedArray
    text_vectors: np.ndarray
    text_centroids: np.ndarray
    text_cohesion: np.ndarray
    statistic_names: tuple[str, ...]

    @classmethod
    def from_graph(
        cls,
        graph: Graph,
        lexicon: Lexicon,
        vectors: np.ndarray,
        network_vectors: np.ndarray,
        linear_model: LinearModel | None,
        meaning_index: MeaningIndex | None,
    ) -> "KeywordTable":
        """Creates the table of all keyword nodes, in node order.

        Args:
            graph: The graph variant.
            lexicon: Its lexicon.
            vectors: [keywords, width + 1] The towers' keys.
            network_vectors: [keywords, dimension] The network embeddings.
            linear_model: Its linear classifiers, if it has any.
            meaning_index: Its search by meaning, if it has a text encoder.

        Returns:
            A table that refers to the memory-mapped arrays without copying them.
        """
        statistics = compute_node_statistics(graph)
        keyword_count = graph.counts["keyword"]
        no_vectors = np.zeros((keyword_count, 0), np.float32)
        return cls(
            # A gather from several chunks would merge them every time.
            texts=graph.keywords["keyword"].rechunk(),
            nodes=np.arange(keyword_count, dtype=np.int32),
            vectors=vectors,
            network_vectors=network_vectors,
            statistics=storage.concatenate_arrays([statistics.to_numpy(order="c")]),
            mean_clicks=compute_keyword_mean_clicks(graph),
            word_sequences=graph.get_texts("keyword").title,
            words=lexicon.words["keyword"],
            terms=lexicon.keyword_terms,
            centroids=lexicon.centroids,
            cohesion=lexicon.cohesion,
            literalness=lexicon.literalness,
            linear_weights=linear_model.weights if linear_model else RaggedArray.create_empty(keyword_count),
            text_vectors=graph.text_vectors.keywords if graph.text_vectors else no_vectors,
            text_centroids=meaning_index.centroids if meaning_index else no_vectors,
            text_cohesion=meaning_index.cohesion if meaning_index else np.zeros(keyword_count, np.float32),
            statistic_names=tuple(statistics.columns),
        )

    def __len__(self) -> int:
        return len(self.nodes)

    def get_statistic(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Reads one column of `statistics`.

        Args:
            name: One of `STATISTIC_NAMES`.
            rows: [pairs] row indices.

        Returns:
            [pairs] float32 values of log(1 + statistic); zeros if these logs lack the statistic.

        Raises:
            KeyError: `name` is not a statistic.
        """
        if name not in STATISTIC_NAMES:
            raise KeyError(f"name must be one of {', '.join(STATISTIC_NAMES)}, not {name!r}.")
        if name not in self.statistic_names:
            return np.zeros(len(rows), np.float32)
        return self.statistics[:, self.statistic_names.index(name)][rows]

    def take_rows(self, rows: np.ndarray) -> "KeywordTable":
        """Selects some of the keywords.

        Args:
            rows: [count] row indices.

        Returns:
            A table of those rows.
        """
        return take_field_rows(self, rows, _SHARED_FIELDS)

    def append_rows(self, other: "KeywordTable") -> "KeywordTable":
        """Joins two tables.

        Args:
            other: A table with the same statistics.

        Returns:
            A table of this one's rows, followed by those of `other`.
        """

        def concat_column(name: str) -> Any:
            parts = [getattr(self, name), getattr(other, name)]
            if isinstance(parts[0], RaggedArray):
                return RaggedArray.concat_rows(parts)
            if isinstance(parts[0], pl.Series):
                return pl.concat(parts)
            return np.concatenate(parts)

        names = [field.name for field in dataclasses.fields(self) if field.name not in _SHARED_FIELDS]
        return dataclasses.replace(self, **{name: concat_column(name) for name in names})
