"""The baselines that a model must beat: a category's most popular keywords, and TF-IDF against the title."""

import functools

import numpy as np
import scipy.sparse

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.evaluate.recall import RankingMethod
from hetmatch_tf.graph.store import Graph

_SCORES_PER_BATCH = 1 << 20
# Ads arrive sorted by category, so the threads read only a few categories at a time.
_MAX_CACHED_CATEGORIES = 2


def filter_unseen_keywords(graph: Graph, ads: np.ndarray, keywords: RaggedArray, count: int) -> RaggedArray:
    """Removes the keywords that an ad already has, and those that its negative keywords block.

    Args:
        graph: The graph variant.
        ads: [ads] node indices.
        keywords: For each ad, nodes from `graph.shared_category_keywords`, best first.
        count: The maximum number of keywords to keep for each ad.

    Returns:
        The first `count` remaining keywords of each ad.
    """
    excluded = _get_excluded_keywords(graph, ads)
    return ragged_ops.exclude_values(keywords, excluded, graph.counts["keyword"]).truncate_rows(count)


def create_popularity_method(graph: Graph, count: int) -> RankingMethod:
    """Creates the baseline that orders a category's keywords by the number of ads that have them.

    Args:
        graph: The graph variant.
        count: The maximum number of keywords for each ad.

    Returns:
        The ranking method.
    """
    category_keywords = sort_keywords_by_popularity(graph)

    def rank_by_popularity(ads: np.ndarray) -> RaggedArray:
        fetch_count = _compute_fetch_count(graph, ads, count)
        keywords = category_keywords.take_rows(graph.ad_categories[ads], fetch_count)
        return filter_unseen_keywords(graph, ads, keywords, count)

    return rank_by_popularity


def create_term_match_method(graph: Graph, count: int) -> RankingMethod | None:
    """Creates the baseline that orders a category's keywords by their TF-IDF cosine with the ad's title.

    The terms are words and character n-grams. The search is exact, and popularity breaks ties.

    Args:
        graph: The graph variant.
        count: The maximum number of keywords for each ad.

    Returns:
        The ranking method, or None if no ad has a title.
    """
    if not len(graph.get_texts("ad").title.values):
        return None
    category_keywords = sort_keywords_by_popularity(graph)

    @functools.lru_cache(maxsize=_MAX_CACHED_CATEGORIES)
    def get_postings(category: int) -> scipy.sparse.csr_array:
        """Returns the [terms, keywords] matrix of a category."""
        return _build_tf_idf_matrix(graph, "keyword", category_keywords[category]).T.tocsr()

    def search_category(ads: np.ndarray, category: int, fetch_count: int) -> np.ndarray:
        """Returns [ads, at most fetch_count] keyword nodes, best first."""
        keywords = category_keywords[category]
        if not len(keywords):
            return np.zeros((len(ads), 0), np.int32)
        batch_size = _SCORES_PER_BATCH // (len(keywords) + 1) + 1
        best_columns = []
        for start in range(0, len(ads), batch_size):
            titles = _build_tf_idf_matrix(graph, "ad", ads[start : start + batch_size])
            scores = (titles @ get_postings(category)).toarray()
            best_columns.append(ragged_ops.find_top_k_columns(scores, min(fetch_count, len(keywords))))
        return keywords[np.concatenate(best_columns)]

    def rank_by_term_match(ads: np.ndarray) -> RaggedArray:
        fetch_count = _compute_fetch_count(graph, ads, count)
        categories = graph.ad_categories[ads]
        keywords_by_row: dict[int, np.ndarray] = {}
        for category in np.unique(categories):
            rows = np.flatnonzero(categories == category)
            best_keywords = search_category(ads[rows], category, fetch_count)
            keywords_by_row.update(zip(rows.tolist(), best_keywords, strict=True))

        keyword_lists = [keywords_by_row[row] for row in range(len(ads))]
        lengths = np.array([len(keyword_list) for keyword_list in keyword_lists])
        keywords = RaggedArray.from_lengths(lengths, np.concatenate(keyword_lists))
        return filter_unseen_keywords(graph, ads, keywords, count)

    return rank_by_term_match


def _get_excluded_keywords(graph: Graph, ads: np.ndarray) -> RaggedArray:
    return graph.policy.get_excluded_keywords(graph.policy.create_scope(ads), "seen")


def _compute_fetch_count(graph: Graph, ads: np.ndarray, count: int) -> int:
    """Returns a list length that leaves `count` keywords after any ad's exclusions."""
    return count + int(_get_excluded_keywords(graph, ads).lengths.max())


def sort_keywords_by_popularity(graph: Graph) -> RaggedArray:
    """Returns the shared keywords of each category of `graph`, by descending number of ads."""
    keywords = graph.shared_category_keywords
    ad_counts = graph.get_keyword_statistic("ads")[keywords.values]
    return keywords.replace_weights(ad_counts).sort_by_weight()


def _build_tf_idf_matrix(graph: Graph, node_type: str, nodes: np.ndarray) -> scipy.sparse.csr_array:
    """Returns the [nodes, terms] matrix of the nodes' titles, with rows of unit length."""
    # A backtest against popularity should not have to wait for this import.
    from hetmatch_tf.rank.lexicon import compute_tf_idf

    idf = graph.vocabulary.idf
    terms = graph.get_texts(node_type).take_nodes(nodes).get_title_terms()
    return compute_tf_idf(terms, idf).to_csr_matrix(len(idf))
