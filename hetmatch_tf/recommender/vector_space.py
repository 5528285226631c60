"""One space for ads and keywords, in which a cosine measures both shared traffic and shared meaning."""

import numpy as np

from hetmatch_tf.encoder.whitening import whiten_vectors
from hetmatch_tf.match.matcher import AdBatch, Matcher
from hetmatch_tf.match.similarity_index import SimilarityIndex
from hetmatch_tf.rank.meaning import reduce_vectors

_EPSILON = np.float32(1e-12)


class VectorSpace:
    """Joins the towers' vector of a node, without the bias, and the text encoder's, with equal weights.

    Every vector is float32 and has unit length. Without a text encoder, it has only the towers' part.

    Args:
        matcher: The model's towers and embeddings.

    Attributes:
        ad_index: The search over known ads.
        keyword_index: The search over keyword nodes.
    """

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._text_vectors = matcher.graph.text_vectors
        self.ad_index = SimilarityIndex(self.embed_known_ads, matcher.graph.counts["ad"])
        self.keyword_index = SimilarityIndex(self.embed_keywords, matcher.keyword_count)

    def embed_known_ads(self, nodes: np.ndarray) -> np.ndarray:
        """Returns the [count, dimension] vectors of [count] ad nodes."""
        queries = self._matcher.merge_queries(self._matcher.queries[nodes])
        return self._join_parts(queries, self._take_text_vectors("ad", nodes))

    def embed_keywords(self, nodes: np.ndarray) -> np.ndarray:
        """Returns the [count, dimension] vectors of [count] keyword nodes."""
        return self._join_parts(self._matcher.keys[nodes], self._take_text_vectors("keyword", nodes))

    def embed_ad_batch(self, ads: AdBatch) -> np.ndarray:
        """Returns the [ads, dimension] vectors of a batch of known or new ads."""
        return self._join_parts(self._matcher.merge_queries(ads.queries), ads.text_vectors)

    def embed_new_keywords(self, ads: AdBatch) -> np.ndarray:
        """Embeds text that is not a node. The keyword tower needs a node, so the ad tower replaces it.

        Args:
            ads: A batch of new ads whose titles are the texts.

        Returns:
            [ads, dimension] vectors.
        """
        text_vectors = ads.text_vectors
        if self._text_vectors:
            whitening = self._text_vectors.whitening
            raw_vectors = whitening.restore_vectors(text_vectors, "ad")
            text_vectors = whiten_vectors(raw_vectors, whitening.keyword_mean, whitening.matrix)
        return self._join_parts(self._matcher.merge_queries(ads.queries), text_vectors)

    def split_parts(self, vector: np.ndarray) -> list[np.ndarray]:
        """Returns a copy of a [dimension] vector for each of its non-zero parts, with the other part zero."""
        is_tower_column = np.arange(len(vector)) < self._matcher.keys.shape[1] - 1
        return [part for part in (vector * is_tower_column, vector * ~is_tower_column) if part.any()]

    def _take_text_vectors(self, node_type: str, nodes: np.ndarray) -> np.ndarray | None:
        return self._text_vectors.take_vectors(node_type, nodes) if self._text_vectors else None

    def _join_parts(self, tower_vectors: np.ndarray, text_vectors: np.ndarray | None) -> np.ndarray:
        parts = [_normalize_rows(tower_vectors[:, :-1])]
        if self._text_vectors and text_vectors is not None:
            parts.append(reduce_vectors(self._text_vectors, text_vectors))
        return _normalize_rows(np.concatenate(parts, axis=1, dtype=np.float32))


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.square(vectors).sum(axis=1, keepdims=True) + _EPSILON)
