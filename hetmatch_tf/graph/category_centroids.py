"""Adds the text encoder's opinion to the votes that predict the category of an ad without keywords.

Each term votes alone, so one stray word can outvote the product's name: "warm" is typical of lamps, even in
"Warm kettle for tea". The encoder reads the title as a whole.
"""

import numpy as np

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.graph.store import REVISED_CATEGORIES, VARIANTS, Graph

MAX_ADS_PER_CATEGORY = 500
# A rare word that occurs in one category casts about 15 votes, as many as a cosine of 0.25. The encoder
# therefore decides for a short title, and the terms for a long one, where they are the more accurate.
_VOTES_PER_COSINE = 60
_EPSILON = 1e-9


class CategoryCentroids(tf.Module):
    """The mean title vector of each category. It can be part of a SavedModel."""

    def __init__(self, centroids: np.ndarray) -> None:
        """Copies the result of `compute_category_centroids` into a variable."""
        super().__init__()
        self._centroids = tf.Variable(centroids, trainable=False)

    def add_votes(self, term_votes: tf.Tensor, text_vectors: tf.Tensor) -> tf.Tensor:
        """Adds votes in proportion to each title's cosine with each category.

        Args:
            term_votes: [ads, categories] totals from `count_votes`.
            text_vectors: [ads, dimension] whitened vectors.

        Returns:
            [ads, categories] votes.
        """
        cosines = tf.matmul(text_vectors, self._centroids, transpose_b=True)
        return term_votes + _VOTES_PER_COSINE * tf.nn.relu(cosines)


def compute_category_centroids(graph: Graph) -> np.ndarray:
    """Averages the title vectors of each category's ads, without those whose category the encoder votes on.

    Args:
        graph: The graph variant. It must have text vectors.

    Returns:
        [categories, dimension] float32 vectors of unit length, or zero for a category without titles.
    """
    text_vectors = graph.text_vectors
    assert text_vectors is not None
    category_count = len(graph.classifier.names)
    # A category's nodes are in the order of a hash of their ids, so its first ones are a uniform sample.
    nodes = np.flatnonzero(~_find_revisable_ads(graph))
    ads = RaggedArray.from_pairs(graph.ad_categories[nodes], nodes, category_count)
    ads = ads.truncate_rows(MAX_ADS_PER_CATEGORY)
    sums = np.stack([text_vectors.take_vectors("ad", ads[row]).sum(axis=0) for row in range(category_count)])
    return sums / (np.linalg.norm(sums, axis=1, keepdims=True) + np.float32(_EPSILON))


def write_revised_categories(graph_directory: str, encode_directory: str) -> None:
    """Predicts the category of each logged ad that has only its title, as that of a new ad is predicted.

    The graph stage precedes the encoder, so its prediction has the votes of terms alone.

    Args:
        graph_directory: The graph stage's directory.
        encode_directory: The encode stage's directory, with its vectors. It receives the categories that
            `Graph.ad_categories` then reads.
    """
    for variant in VARIANTS:
        graph = Graph(graph_directory, variant, encode_directory)
        categories = _predict_categories(graph)
        if not np.array_equal(categories, graph.ad_categories):
            storage.write_array(f"{encode_directory}/{REVISED_CATEGORIES}/{variant}.npy", categories)


def _find_revisable_ads(graph: Graph) -> np.ndarray:
    """Marks the ads with a title and without a category or keywords. No candidate set depends on them."""
    has_title = graph.get_texts("ad").title.lengths > 0
    return has_title & graph.ads["category"].is_null().to_numpy() & (graph.get_edges("ad_link").lengths == 0)


def _predict_categories(graph: Graph) -> np.ndarray:
    categories = np.array(graph.ad_categories)
    ads = np.flatnonzero(_find_revisable_ads(graph))
    if len(graph.classifier.names) == 1 or len(ads) == 0:
        return categories

    assert graph.text_vectors is not None
    centroids = CategoryCentroids(compute_category_centroids(graph))
    for indices, term_votes in graph.classifier.iterate_votes(graph.get_texts("ad").take_nodes(ads)):
        vectors = graph.text_vectors.take_vectors("ad", ads[indices])
        votes = centroids.add_votes(term_votes, tf.constant(vectors))
        no_paths = tf.fill([len(indices)], MISSING_INDEX)
        categories[ads[indices]] = graph.category_fallback.select_categories(no_paths, votes)
    return categories
