"""Inverted indexes from words to the keywords, ads and items of a category, built once for each graph.

A "posting key" is a (category, word) pair. Each index has one row of postings for each key. A keyword's
"centroid" is the mean title of the ads and items that have the keyword.
"""

from contextlib import ExitStack

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops, storage
from hetmatch_tf.core.indexing import find_indices
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import compute_rows, create_ragged_files, iterate_row_ranges, stack_rows
from hetmatch_tf.core.schema import NODE_TYPES
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.rank.walks import PATH_COUNT, WalkFrontier, multiply_sparse
from hetmatch_tf.text.stop_words import STOP_WORDS

MAX_POSTINGS = 300
MAX_CENTROID_WORDS = 40
# Bounds of the index "clicked".
MAX_KEYWORDS_PER_WORD = 100
MAX_ADS_PER_WORD = 5 * MAX_POSTINGS
MAX_KEYWORDS_PER_AD = 30

_INDEX_NAMES = ("keywords", "ads", "items", "clicked")
_WORD_BITS = 32
# No lookup matches it. It keeps the array of keys from being empty.
_SENTINEL_KEY = -1
_MEMBERS_PER_CHUNK = 100_000
_CENTROIDS_PER_CHUNK = 5_000
_POSTING_KEYS_PER_CHUNK = 1_000


def compute_tf_idf(texts: RaggedArray, idf: np.ndarray) -> RaggedArray:
    """Weights each text's distinct words or terms by their inverse document frequency.

    Args:
        texts: One row of word or term ids for each text.
        idf: [ids] inverse document frequencies.

    Returns:
        The rows without repeats, with weights of unit Euclidean length.
    """
    distinct = ragged_ops.deduplicate_values(texts, len(idf))
    return distinct.replace_weights(idf[distinct.values]).normalize_weights(2)


def find_stop_words(graph: Graph) -> np.ndarray:
    """Finds the words that must not connect two texts, so that no candidate or reason rests on "of".

    Args:
        graph: The graph variant.

    Returns:
        The word ids of the `STOP_WORDS` that the vocabulary has.
    """
    return graph.vocabulary.words.is_in(list(STOP_WORDS)).arg_true().to_numpy().astype(np.int32)


class Lexicon:
    """Memory-maps what `write_lexicon` wrote.

    Attributes:
        words: For each node type, the TF-IDF words of each node's title.
        has_ad_titles: Whether any ad has a title.
        keyword_terms: The TF-IDF terms of each keyword.
        centroids: The weighted words of each keyword's centroid.
        cohesion: [keywords] The length of the centroid, which is 1 if all the titles are equal.
        literalness: [keywords] The mean weight of the keyword's own words in its centroid.
    """

    def __init__(self, directory: str, stop_words: np.ndarray | None = None) -> None:
        """Opens the lexicon.

        Args:
            directory: A local directory.
            stop_words: The word ids that searches ignore, from `find_stop_words`. None ignores no word.
        """
        self._stop_words = stop_words
        self.words = {name: RaggedArray.load(f"{directory}/{name}_words") for name in NODE_TYPES}
        self.has_ad_titles = len(self.words["ad"].values) > 0
        self.keyword_terms = RaggedArray.load(f"{directory}/keyword_terms")
        self.centroids = RaggedArray.load(f"{directory}/centroids")
        self.cohesion, self.literalness = storage.map_array(f"{directory}/centroid_facts.npy")
        self._keys = storage.map_array(f"{directory}/keys.npy")
        self._indexes = {name: RaggedArray.load(f"{directory}/{name}") for name in _INDEX_NAMES}

    def find_posting_rows(self, words: RaggedArray, categories: np.ndarray) -> RaggedArray:
        """Converts texts to queries for `search_index`.

        Args:
            words: One row of weighted word ids for each ad.
            categories: [ads] The category to search for each ad.

        Returns:
            `words`, with each word replaced by its row of the indexes. Words without one are dropped.
        """
        if self._stop_words is not None:
            words = words.filter_values(~np.isin(words.values, self._stop_words))
        keys = _compute_posting_keys(categories, words)
        rows = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        return words.replace_values(rows).filter_values(self._keys[rows] == keys)

    def search_index(self, index_name: str, posting_rows: RaggedArray, id_count: int) -> WalkFrontier:
        """Finds the nodes that share words with each query.

        Args:
            index_name: "keywords", "ads" or "items" for the nodes whose title has a word; "clicked" for the
                keywords of the ads whose title has it.
            posting_rows: The result of `find_posting_rows`.
            id_count: An exclusive upper bound on node ids.

        Returns:
            The nodes, weighted by the product of the two texts' weights, summed over the shared words.
        """
        frontier = WalkFrontier.from_nodes(posting_rows)
        return frontier.follow_edges(self._indexes[index_name], id_count, MAX_POSTINGS, normalize=False)


def write_lexicon(graph: Graph, output_directory: str) -> None:
    """Builds and stores the lexicon of one graph variant.

    Args:
        graph: The graph variant.
        output_directory: Where to write the arrays.
    """
    words = {node_type: _compute_title_words(graph, node_type) for node_type in NODE_TYPES}
    for node_type, rows in words.items():
        rows.save(f"{output_directory}/{node_type}_words")
    _compute_keyword_terms(graph).save(f"{output_directory}/keyword_terms")
    _write_centroids(graph, words, output_directory)
    _write_indexes(graph, words, output_directory)


def _compute_title_words(graph: Graph, node_type: str) -> RaggedArray:
    titles = graph.get_texts(node_type).title
    word_idf = graph.vocabulary.word_idf
    return compute_rows(lambda nodes: compute_tf_idf(titles.take_rows(nodes), word_idf), len(titles))


def _compute_keyword_terms(graph: Graph) -> RaggedArray:
    texts = graph.get_texts("keyword")

    def compute_terms(keywords: np.ndarray) -> RaggedArray:
        return compute_tf_idf(texts.take_nodes(keywords).get_title_terms(), graph.vocabulary.idf)

    return compute_rows(compute_terms, len(texts.title))


def _write_centroids(graph: Graph, words: dict[str, RaggedArray], output_directory: str) -> None:
    word_count = len(graph.vocabulary.words)
    titles = stack_rows([words["ad"], words["item"]])
    statistics = np.zeros((2, graph.counts["keyword"]), np.float32)
    with create_ragged_files(f"{output_directory}/centroids") as append_centroids:
        for keywords in iterate_row_ranges(graph.counts["keyword"], _CENTROIDS_PER_CHUNK):
            ads = graph.get_edges("keyword_link").take_rows(keywords, MAX_POSTINGS)
            items = graph.get_edges("keyword_item").take_rows(keywords, MAX_POSTINGS)
            item_title_rows = items.replace_values(items.values + graph.counts["ad"])
            title_rows = RaggedArray.concat_columns(ads, item_title_rows)
            title_rows = title_rows.replace_weights(np.sqrt(title_rows.weights)).normalize_weights()
            mean_titles = multiply_sparse(title_rows, titles, word_count)
            centroids = ragged_ops.select_top_k(mean_titles, MAX_CENTROID_WORDS)
            append_centroids(centroids)

            cohesion = np.sqrt(centroids.replace_weights(centroids.weights**2).sum_weights())
            keyword_words = words["keyword"].take_rows(keywords)
            centroid_weights = ragged_ops.look_up_weights(keyword_words, centroids, word_count)
            total_weights = keyword_words.replace_weights(centroid_weights).sum_weights()
            literalness = total_weights / np.maximum(keyword_words.lengths, 1)
            statistics[:, keywords] = (cohesion, literalness)
    storage.write_array(f"{output_directory}/centroid_facts.npy", statistics)


def _write_indexes(graph: Graph, words: dict[str, RaggedArray], output_directory: str) -> None:
    """Keys are ordered by category first, so each range of categories is indexed on its own."""
    keywords = graph.shared_category_keywords
    # An ad or an item without keywords cannot lead to a candidate.
    ads = np.flatnonzero(graph.get_edges("ad_link").lengths)
    items = np.flatnonzero(graph.get_edges("item_click").lengths)
    members_by_index = {
        "keywords": (keywords, words["keyword"]),
        "ads": (RaggedArray.from_pairs(graph.ad_categories[ads], ads, len(keywords)), words["ad"]),
        "items": (RaggedArray.from_pairs(graph.item_categories[items], items, len(keywords)), words["item"]),
    }
    member_counts = sum(members.lengths for members, _ in members_by_index.values())
    range_starts = np.flatnonzero(np.diff(np.cumsum(member_counts) // _MEMBERS_PER_CHUNK)) + 1

    with ExitStack() as stack:
        append_keys = stack.enter_context(storage.create_array_file(f"{output_directory}/keys.npy", np.int64))
        appenders = {
            name: stack.enter_context(create_ragged_files(f"{output_directory}/{name}"))
            for name in _INDEX_NAMES
        }
        for categories in np.split(np.arange(len(keywords)), range_starts):
            entries = {
                name: _list_index_entries(texts, members.take_rows(categories), categories)
                for name, (members, texts) in members_by_index.items()
            }
            key_parts = [entry_keys for entry_keys, _, _ in entries.values()]
            if categories[0] == 0:
                key_parts.append(np.array([_SENTINEL_KEY]))
            keys = pl.Series(np.concatenate(key_parts)).unique().sort()
            append_keys(keys.to_numpy())
            for name, (entry_keys, nodes, weights) in entries.items():
                rows = find_indices(pl.Series(entry_keys), keys)
                postings = RaggedArray.from_pairs(rows, nodes, len(keys), weights)
                appenders[name](ragged_ops.select_top_k(postings, MAX_POSTINGS))
                if name == "ads":
                    appenders["clicked"](_compute_clicked_index(graph, postings))


def _list_index_entries(
    words: RaggedArray, members: RaggedArray, categories: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The posting key, node and weight of each word of each member. `members` has a row for each category."""
    node_words = words.take_rows(members.values)
    keys = _compute_posting_keys(categories[members.row_indices], node_words)
    return keys, members.values[node_words.row_indices], node_words.weights


def _compute_clicked_index(graph: Graph, ad_postings: RaggedArray) -> RaggedArray:
    """For each posting key, the fraction of the ads with the word in their title that have each keyword."""
    links = graph.get_edges("ad_link")

    def compute_fractions(posting_rows: np.ndarray) -> RaggedArray:
        ads = ad_postings.take_rows(posting_rows, MAX_ADS_PER_WORD)
        keywords = WalkFrontier.from_nodes(ads).follow_edges(
            links, graph.counts["keyword"], MAX_KEYWORDS_PER_AD
        )
        smoothed_ad_counts = np.repeat(ads.lengths + 1, keywords.rows.lengths)
        fractions = keywords.measures[:, PATH_COUNT] / smoothed_ad_counts
        return ragged_ops.select_top_k(keywords.rows.replace_weights(fractions), MAX_KEYWORDS_PER_WORD)

    return compute_rows(compute_fractions, len(ad_postings), _POSTING_KEYS_PER_CHUNK)


def _compute_posting_keys(categories: np.ndarray, words: RaggedArray) -> np.ndarray:
    word_categories = np.repeat(categories.astype(np.int64), words.lengths)
    return word_categories << _WORD_BITS | words.values
