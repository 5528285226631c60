"""The evidence that comes from the text encoder: which documents and keywords mean the same as a title.

A keyword's "centroid" is the mean vector of the documents that have the keyword. See `documents.py`.
"""

import numpy as np

from hetmatch_tf.core import ragged_ops, storage
from hetmatch_tf.core.chunks import split_rows
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.settings import IndexSettings
from hetmatch_tf.encoder.text_vectors import TextVectors
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.index import KeywordIndex, build_indexes
from hetmatch_tf.match.matcher import AdBatch
from hetmatch_tf.rank.documents import get_document_keywords, get_keyword_documents

# Searches use only the leading principal components, which finds nearly the same neighbours.
SEARCH_DIMENSION = 128
MAX_DOCUMENTS_PER_CENTROID = 300
# With more documents, each category has its own index of them, so that no process loads all their vectors.
MAX_DOCUMENTS_PER_INDEX = 500_000

# Below this size, an exact search of a batch is as fast as ScaNN. The results only propose candidates.
_INDEX_SETTINGS = IndexSettings(exact_below=50_000, index_recall=0.95)
_TIE_MARGIN = 12
# The cosines of equal titles differ by rounding, which is far less than this.
_TIE_TOLERANCE = 2e-6
_EPSILON = 1e-12


class MeaningIndex:
    """Reads what `write_meaning_index` wrote.

    Attributes:
        centroids: [keywords, dimension] float32 vectors.
        cohesion: [keywords] The length of each centroid: 1 if all the documents are equal, and 0 without any.
        document_keywords: The result of `get_document_keywords`.
        search_indexes: The indexes of the documents and of the keywords.
    """

    def __init__(self, graph: Graph, directory: str) -> None:
        """Opens the index of `graph`, which must have text vectors, in a local directory."""
        assert graph.text_vectors is not None
        self._axes = np.ascontiguousarray(graph.text_vectors.whitening.axes[:, :SEARCH_DIMENSION].T)
        self.centroids = storage.map_array(f"{directory}/centroids.npy")
        self.cohesion = storage.map_array(f"{directory}/cohesion.npy")
        self.document_keywords = RaggedArray.load(f"{directory}/document_keywords")
        self._documents = _load_index(RaggedArray.load(f"{directory}/members"), f"{directory}/documents")
        self._keywords = _load_index(graph.shared_category_keywords, f"{directory}/keywords")
        self.search_indexes = (self._documents, self._keywords)

    def search_documents(self, ads: AdBatch, count: int) -> RaggedArray:
        """Finds the documents with keywords whose titles are nearest to each ad's.

        They are of any category, unless there are more than `MAX_DOCUMENTS_PER_INDEX`.

        Args:
            ads: The ads. An ad is not its own neighbour.
            count: The maximum number of documents for each ad.

        Returns:
            One row of documents for each ad, weighted by cosine, nearest first; empty without a title.
        """
        is_known = ads.nodes >= 0
        own_documents = RaggedArray.from_lengths(is_known, ads.nodes[is_known])
        categories = ads.categories if len(self._documents.members) > 1 else np.zeros_like(ads.categories)
        return self._search_index(self._documents, ads.text_vectors, categories, count, own_documents)

    def search_keywords(self, vectors: np.ndarray, categories: np.ndarray, count: int) -> RaggedArray:
        """Finds the keywords whose own text is nearest to each title.

        Args:
            vectors: [ads, dimension] title vectors.
            categories: [ads] The category to search.
            count: The maximum number of keywords for each ad.

        Returns:
            One row of keyword nodes for each ad, weighted by cosine, nearest first; empty without a title.
        """
        return self._search_index(
            self._keywords, vectors, categories, count, RaggedArray.create_empty(len(vectors))
        )

    def _search_index(
        self,
        index: KeywordIndex,
        vectors: np.ndarray,
        categories: np.ndarray,
        count: int,
        excluded: RaggedArray,
    ) -> RaggedArray:
        results = index.search_keywords(
            self._reduce_queries(vectors), categories, count + _TIE_MARGIN, excluded
        )
        results = _merge_near_ties(results)
        # Of equal titles, the lowest id must win, because the search's order depends on the batch.
        order = np.lexsort((results.values, results.row_indices))
        by_id = RaggedArray(results.starts, results.values[order], results.weights[order])
        results = ragged_ops.select_top_k(by_id, count)
        has_title = np.count_nonzero(vectors, axis=1) > 0
        return results.filter_values(has_title[results.row_indices])

    def _reduce_queries(self, vectors: np.ndarray) -> np.ndarray:
        """`reduce_vectors` without a matrix product, whose rounding depends on the size of the batch."""
        axis_count = len(self._axes)
        all_axes = RaggedArray.from_lengths(
            np.full(len(vectors), axis_count), np.tile(np.arange(axis_count), len(vectors))
        )
        products = ragged_ops.compute_dot_products(vectors, self._axes, all_axes)
        return _normalize_rows(products.reshape(len(vectors), axis_count))


def reduce_vectors(text_vectors: TextVectors, vectors: np.ndarray) -> np.ndarray:
    """Converts text vectors to the vectors that are searched.

    Args:
        text_vectors: The source of the principal axes.
        vectors: [count, dimension] float32 vectors.

    Returns:
        [count, at most `SEARCH_DIMENSION`] vectors of unit length, or zero.
    """
    return _normalize_rows(vectors @ text_vectors.whitening.axes[:, :SEARCH_DIMENSION])


def _merge_near_ties(results: RaggedArray) -> RaggedArray:
    """Gives each run of nearly equal weights its first weight. Rows must be in descending order."""
    is_run_start = (np.diff(results.weights, prepend=np.inf) < -_TIE_TOLERANCE) | (
        results.column_indices == 0
    )
    return results.replace_weights(results.weights[is_run_start][np.cumsum(is_run_start) - 1])


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.square(vectors).sum(axis=1, keepdims=True) + np.float32(_EPSILON))


def write_meaning_index(graph: Graph, output_directory: str) -> None:
    """Builds and stores the index of one graph variant.

    Args:
        graph: The graph variant. It must have text vectors.
        output_directory: Where to write.
    """
    assert graph.text_vectors is not None
    centroids = _compute_centroids(graph)
    storage.write_array(f"{output_directory}/centroids.npy", centroids)
    storage.write_array(
        f"{output_directory}/cohesion.npy", np.sqrt(np.einsum("ij,ij->i", centroids, centroids))
    )
    document_keywords = get_document_keywords(graph)
    document_keywords.save(f"{output_directory}/document_keywords")

    document_keys = _reduce_node_vectors(graph, "ad", "item")
    has_title = np.concatenate([keys.any(axis=1) for keys in split_rows(document_keys)])
    documents = np.flatnonzero((document_keywords.lengths > 0) & has_title)
    categories = np.append(graph.ad_categories, graph.item_categories)
    category_count = len(graph.category_keywords)
    if len(documents) <= MAX_DOCUMENTS_PER_INDEX:
        categories, category_count = np.zeros_like(categories), 1
    members = RaggedArray.from_pairs(categories[documents], documents, category_count)
    members.save(f"{output_directory}/members")

    ad_keys = document_keys[: graph.counts["ad"]]
    _write_index(members, document_keys, ad_keys, categories[: len(ad_keys)], f"{output_directory}/documents")
    keyword_keys = _reduce_node_vectors(graph, "keyword")
    keywords = graph.shared_category_keywords
    _write_index(keywords, keyword_keys, ad_keys, graph.ad_categories, f"{output_directory}/keywords")


def _write_index(
    members: RaggedArray, keys: np.ndarray, queries: np.ndarray, categories: np.ndarray, directory: str
) -> None:
    storage.write_array(f"{directory}/keys.npy", keys)
    build_indexes(members, keys, queries, categories, directory, _INDEX_SETTINGS)


def _load_index(members: RaggedArray, directory: str) -> KeywordIndex:
    return KeywordIndex(members, storage.map_array(f"{directory}/keys.npy"), directory)


def _reduce_node_vectors(graph: Graph, *node_types: str) -> np.ndarray:
    """Returns the searched vectors of all nodes of the first type, then of the second."""
    text_vectors = graph.text_vectors
    assert text_vectors is not None
    dimension = text_vectors.whitening.axes[:, :SEARCH_DIMENSION].shape[1]
    keys = storage.allocate_array((sum(graph.counts[name] for name in node_types), dimension), np.float32)
    offset = 0
    for node_type in node_types:
        for nodes in split_rows(np.arange(graph.counts[node_type])):
            keys[offset + nodes] = reduce_vectors(text_vectors, text_vectors.take_vectors(node_type, nodes))
        offset += graph.counts[node_type]
    return keys


def _compute_centroids(graph: Graph) -> np.ndarray:
    text_vectors = graph.text_vectors
    assert text_vectors is not None
    ad_count = graph.counts["ad"]
    keyword_documents = get_keyword_documents(graph)
    centroids = storage.allocate_array(text_vectors.keywords.shape, np.float32)
    for keywords in split_rows(np.arange(len(centroids))):
        documents = keyword_documents.take_rows(keywords, MAX_DOCUMENTS_PER_CENTROID)
        documents = documents.replace_weights(np.sqrt(documents.weights)).normalize_weights()
        distinct, columns = np.unique(documents.values, return_inverse=True)
        ad_vectors = text_vectors.take_vectors("ad", distinct[distinct < ad_count])
        item_vectors = text_vectors.take_vectors("item", distinct[distinct >= ad_count] - ad_count)
        weights = documents.replace_values(columns).to_csr_matrix(len(distinct))
        centroids[keywords] = weights @ np.concatenate([ad_vectors, item_vectors])
    return centroids
