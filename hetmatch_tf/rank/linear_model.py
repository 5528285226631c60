"""The stored sparse linear classifiers. They see the rare words and long descriptions that vectors blur."""

import itertools
from collections.abc import Iterator

import numpy as np

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import concat_row_chunks, iterate_row_ranges, transpose_top_k
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.rank.documents import compute_document_words, get_keyword_documents
from hetmatch_tf.rank.linear_fitting import fit_linear_classifiers
from hetmatch_tf.rank.walks import WalkFrontier

MAX_KEYWORDS_PER_WORD = 100
MAX_QUERY_WORDS = 40
# The other words of a long description have low weights, and would take most of the time.
MAX_FITTED_WORDS = 64
_DOCUMENTS_PER_CHUNK = 4096


class LinearModel:
    """Memory-maps what `write_linear_model` wrote.

    Attributes:
        weights: One row of weighted word ids for each keyword node. Its dot product with the result of
            `compute_document_words` is about 1 for the keyword's own documents, and at most 0 for others.
    """

    def __init__(self, directory: str) -> None:
        """Opens the model in a local directory."""
        self.weights = RaggedArray.load(f"{directory}/weights")
        self._keywords_by_word = RaggedArray.load(f"{directory}/keywords_by_word")

    def search_keywords(self, document_words: RaggedArray, id_count: int) -> WalkFrontier:
        """Finds the keywords that score highest, by their largest positive weights alone.

        Args:
            document_words: The result of `compute_document_words` for some ads.
            id_count: An exclusive upper bound on keyword nodes.

        Returns:
            The keyword nodes, weighted by their approximate scores.
        """
        words = WalkFrontier.from_nodes(ragged_ops.select_top_k(document_words, MAX_QUERY_WORDS))
        return words.follow_edges(self._keywords_by_word, id_count, MAX_KEYWORDS_PER_WORD, normalize=False)


def write_linear_model(graph: Graph, output_directory: str) -> None:
    """Fits and stores the classifiers of one graph variant.

    Args:
        graph: The graph variant.
        output_directory: Where to write.
    """
    word_count = len(graph.vocabulary.words)
    documents = concat_row_chunks(
        itertools.chain.from_iterable(_iterate_documents(graph, node_type) for node_type in ("ad", "item"))
    )
    weights = fit_linear_classifiers(documents, get_keyword_documents(graph), word_count)
    weights.save(f"{output_directory}/weights")

    def select_indexed_weights(keywords: np.ndarray) -> RaggedArray:
        rows = weights.take_rows(np.where(graph.policy.is_shared[keywords], keywords, MISSING_INDEX))
        return rows.filter_values(rows.weights > 0)

    keywords_by_word = transpose_top_k(
        select_indexed_weights, len(weights), word_count, MAX_KEYWORDS_PER_WORD
    )
    keywords_by_word.save(f"{output_directory}/keywords_by_word")


def _iterate_documents(graph: Graph, node_type: str) -> Iterator[RaggedArray]:
    for nodes in iterate_row_ranges(graph.counts[node_type], _DOCUMENTS_PER_CHUNK):
        texts = graph.get_texts(node_type).take_nodes(nodes)
        words = compute_document_words(texts.title, texts.description, graph.vocabulary.word_idf)
        yield ragged_ops.select_top_k(words, MAX_FITTED_WORDS)
