"""Ads and items as labeled documents: examples of which keywords go with a text.

The documents are numbered with the ads first and the items after them.
"""

import numpy as np

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import compute_rows, stack_rows
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.rank.lexicon import compute_tf_idf

# The length of a description's vector, relative to a title's.
_DESCRIPTION_WEIGHT = 1.0


def get_document_keywords(graph: Graph) -> RaggedArray:
    """Lists each document's keywords.

    Args:
        graph: The graph variant.

    Returns:
        One row of keyword nodes for each document, by descending weight.
    """
    return stack_rows([graph.get_edges("ad_link"), graph.get_direct_edges("item_click")])


def get_keyword_documents(graph: Graph) -> RaggedArray:
    """Lists each keyword's documents.

    Args:
        graph: The graph variant.

    Returns:
        One row of documents for each keyword node, by descending weight.
    """

    def list_documents(keywords: np.ndarray) -> RaggedArray:
        ads = graph.get_edges("keyword_link").take_rows(keywords)
        items = graph.get_direct_edges("keyword_item").take_rows(keywords)
        item_documents = items.replace_values(items.values + graph.counts["ad"])
        return RaggedArray.concat_columns(ads, item_documents).sort_by_weight()

    return compute_rows(list_documents, graph.counts["keyword"])


def compute_document_words(
    titles: RaggedArray, descriptions: RaggedArray, word_idf: np.ndarray
) -> RaggedArray:
    """Combines titles with whole descriptions.

    Args:
        titles: One row of word ids for each text.
        descriptions: One row of word ids for each text.
        word_idf: [words] inverse document frequencies.

    Returns:
        Each text's distinct words, with weights of unit Euclidean length.
    """
    title_words = compute_tf_idf(titles, word_idf)
    if not len(descriptions.values):
        return title_words
    word_count = len(word_idf)
    description_words = compute_tf_idf(descriptions, word_idf)
    words = ragged_ops.deduplicate_values(
        RaggedArray.concat_columns(title_words, description_words), word_count
    )
    title_weights = ragged_ops.look_up_weights(words, title_words, word_count)
    description_weights = ragged_ops.look_up_weights(words, description_words, word_count)
    return words.replace_weights(title_weights + _DESCRIPTION_WEIGHT * description_weights).normalize_weights(
        2
    )
