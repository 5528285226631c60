"""Computes a new ad's category and queries from raw text, in TensorFlow ops that the SavedModel shares."""

from typing import NamedTuple

from hetmatch_tf.core.frozen_variables import create_frozen_variable
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.graph.categories import count_votes
from hetmatch_tf.graph.category_centroids import CategoryCentroids
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.graph.vocabulary import find_terms
from hetmatch_tf.match.familiarity import Familiarity
from hetmatch_tf.model.towers import Towers
from hetmatch_tf.text.tokenizer import MAX_DESCRIPTION_WORDS, MAX_WORDS, get_tokenizer

_ENCODE_SIGNATURE = [
    tf.TensorSpec([None], tf.string),  # titles
    tf.TensorSpec([None], tf.string),  # descriptions
    tf.TensorSpec([None], tf.int32),  # tags
    tf.TensorSpec([None], tf.int64),  # tag_splits
    tf.TensorSpec([None], tf.int32),  # category_paths
]


class EncodedAds(NamedTuple):
    """The output of `NewAdEncoder.encode`.

    Attributes:
        queries: [ads, views, width + 1] vectors.
        categories: [ads] category indices: the given one, or else its fallback or the predicted one.
        words: [words] strings: the words of all titles, concatenated.
        word_splits: [ads + 1] row splits of `words`.
        terms: [terms] vocabulary indices: the terms of all `words`, concatenated.
        term_splits: [words + 1] row splits of `terms`.
        description_words: [words] strings: the words of all descriptions, concatenated.
        description_splits: [ads + 1] row splits of `description_words`.
        text_vectors: [ads, dimension] vectors of the text encoder. The dimension is 0 without one.
        is_familiar: [ads] Boolean. False where neither the text nor the category is like any in the logs.
    """

    queries: tf.Tensor
    categories: tf.Tensor
    words: tf.Tensor
    word_splits: tf.Tensor
    terms: tf.Tensor
    term_splits: tf.Tensor
    description_words: tf.Tensor
    description_splits: tf.Tensor
    text_vectors: tf.Tensor
    is_familiar: tf.Tensor


class NewAdEncoder(tf.Module):
    """The tokenizer, the category classifier and the ad tower, for ads that have no edges.

    Attributes:
        encode: A `tf.function` that returns `EncodedAds`. It takes `titles` and `descriptions` ([ads]
            strings), `tags` and `tag_splits` (the values and row splits of each ad's tag indices), and
            `category_paths` ([ads] results of `CategoryFallback.find_path`; -1 to predict a category).
    """

    def __init__(
        self,
        towers: Towers,
        graph: Graph,
        familiarity: Familiarity | None,
        centroids: CategoryCentroids | None,
    ) -> None:
        """Copies the vocabulary and the classifier into variables.

        Args:
            towers: The trained towers.
            graph: The graph that has the towers' vocabulary.
            familiarity: The test of titles. None without a text encoder.
            centroids: The categories' vectors. None without a text encoder.
        """
        super().__init__()
        # The module tracks only the towers' variables, so that a SavedModel holds no Keras objects.
        self._tower_weights = list(towers.weights)
        self._tokenizer = get_tokenizer()
        self._text_encoder = graph.text_vectors.get_encoder() if graph.text_vectors else None
        self._familiarity = familiarity
        self._centroids = centroids
        self._term_hashes = create_frozen_variable(graph.vocabulary.hashes)
        self._vote_categories = create_frozen_variable(graph.classifier.choices)
        self._vote_weights = create_frozen_variable(graph.classifier.strengths)
        self._category_count = len(graph.classifier.names)
        self._category_fallback = graph.category_fallback

        def encode_ads(
            titles: tf.Tensor,
            descriptions: tf.Tensor,
            tags: tf.Tensor,
            tag_splits: tf.Tensor,
            category_paths: tf.Tensor,
        ) -> EncodedAds:
            ad_tags = _create_ragged_tensor(tags, tag_splits)
            return self._encode_ads(towers, titles, descriptions, ad_tags, category_paths)

        self.encode = tf.function(encode_ads, input_signature=_ENCODE_SIGNATURE, autograph=False)

    def _encode_ads(
        self,
        towers: Towers,
        titles: tf.Tensor,
        descriptions: tf.Tensor,
        tags: tf.RaggedTensor,
        category_paths: tf.Tensor,
    ) -> EncodedAds:
        # One call tokenizes all titles and then all descriptions.
        ad_count = tf.size(titles)
        word_limits = tf.repeat([MAX_WORDS, MAX_DESCRIPTION_WORDS], ad_count)
        words, word_splits = self._tokenizer.split_words(
            tf.concat([titles, descriptions], axis=0), word_limits
        )
        terms, term_splits = find_terms(words, self._term_hashes.value())
        title_splits = word_splits[: ad_count + 1]
        title_word_count = word_splits[ad_count]
        description_splits = word_splits[ad_count:] - title_word_count

        term_counts = tf.gather(term_splits, word_splits[1:]) - tf.gather(term_splits, word_splits[:-1])
        has_known_term = term_counts[:ad_count] + term_counts[ad_count:] > 0
        title_words = _create_ragged_tensor(words[:title_word_count], title_splits)
        text_vectors, is_familiar = self._apply_text_encoder(
            titles, descriptions, title_words, has_known_term
        )

        word_indices = tf.range(tf.size(words))
        features = {
            "title": _create_ragged_tensor(word_indices[:title_word_count], title_splits),
            "description": _create_ragged_tensor(word_indices[title_word_count:], description_splits),
            "tags": tags,
            "vector": text_vectors,
        }
        word_embeddings = towers.text.embed_words(_create_ragged_tensor(terms, term_splits))
        fused_states = towers.fuse_features("ad", features, word_embeddings)
        queries = towers.compute_queries(towers.compute_isolated_states(fused_states))

        if self._category_count > 1:
            terms_by_text = _create_ragged_tensor(terms, tf.gather(term_splits, word_splits))
            votes = self._count_votes(terms_by_text, title_splits, ad_count)
            if self._centroids is not None:
                votes = self._centroids.add_votes(votes, text_vectors)
            categories = self._category_fallback.select_categories(category_paths, votes)
            # An ad that names a category with clicks has said what it is. Such a path has its own index.
            is_familiar |= categories == category_paths
        else:
            categories = tf.zeros_like(category_paths)

        return EncodedAds(
            queries=queries,
            categories=categories,
            words=title_words.values,
            word_splits=title_splits,
            terms=terms[: term_splits[title_word_count]],
            term_splits=term_splits[: title_word_count + 1],
            description_words=words[title_word_count:],
            description_splits=description_splits,
            text_vectors=text_vectors,
            is_familiar=is_familiar,
        )

    def _apply_text_encoder(
        self,
        titles: tf.Tensor,
        descriptions: tf.Tensor,
        title_words: tf.RaggedTensor,
        has_known_term: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the text vectors and `is_familiar`. Without an encoder, any known term is familiar."""
        if self._text_encoder is None or self._familiarity is None:
            return tf.zeros([tf.size(titles), 0]), has_known_term
        texts = tf.where(tf.strings.strip(titles) == "", descriptions, titles)
        vectors, raw_vectors = self._text_encoder.encode_tensor(texts, "ad")
        return vectors, self._familiarity.is_familiar(raw_vectors, title_words)

    def _count_votes(
        self, terms_by_text: tf.RaggedTensor, title_splits: tf.Tensor, ad_count: tf.Tensor
    ) -> tf.Tensor:
        """Returns [ads, categories] votes: the title's, or the description's if the title has no words."""
        votes = count_votes(
            tf.gather(self._vote_categories, terms_by_text.values),
            tf.gather(self._vote_weights, terms_by_text.values),
            terms_by_text.value_rowids(),
            2 * ad_count,
            self._category_count,
        )
        title_votes, description_votes = tf.split(votes, 2)
        has_title = title_splits[1:, tf.newaxis] > title_splits[:-1, tf.newaxis]
        return tf.where(has_title, title_votes, description_votes)


def _create_ragged_tensor(values: tf.Tensor, row_splits: tf.Tensor) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_row_splits(values, row_splits, validate=False)
