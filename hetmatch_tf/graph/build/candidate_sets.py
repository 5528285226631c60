"""Gives every node a category, and every category its candidate keywords (the paper's section 3)."""

import dataclasses
from collections.abc import Collection

import numpy as np
import polars as pl
import scipy.sparse

from hetmatch_tf.core import schema, storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import iterate_row_ranges
from hetmatch_tf.graph.build.nodes import NodeTables
from hetmatch_tf.graph.categories import CategoryClassifier
from hetmatch_tf.graph.category_fallback import CategoryFallback, write_searchable_categories
from hetmatch_tf.graph.store import FULL, TRAIN
from hetmatch_tf.graph.text_features import extract_tags
from hetmatch_tf.graph.vocabulary import NodeTexts, Vocabulary

CATEGORIES_PER_KEYWORD = 8
# This is above the documented 95%, because it is tuned on some held-out pairs and must hold on the others.
COVERAGE_TARGET = 0.97
# Where noise makes the target unreachable, the last few reachable pairs would cost too many candidates.
_MAX_REACHABLE_COVERAGE = 0.998
_MAX_KEYWORDS_PER_UNTITLED_AD = 20
# A keyword that the logs put in no category is a candidate wherever its confidence reaches this. The tuned
# threshold does not suit it, because the held-out pairs have only keywords that the logs do categorize.
_MIN_UNLOGGED_CONFIDENCE = 0.2


class CandidateSetBuilder:
    """Trains the category classifier on the training variant, and fills both variants' candidate sets.

    Args:
        nodes: The graph's nodes.
        vocabulary: The graph's vocabulary.
        texts: The text features, by node type.
        relations: The names of the relations that are stored in `graph_directory`.
        graph_directory: The graph's local directory.

    Attributes:
        keyword_categories: The predicted category of each keyword, of shape [keyword_count].
    """

    def __init__(
        self,
        nodes: NodeTables,
        vocabulary: Vocabulary,
        texts: dict[str, NodeTexts],
        relations: Collection[str],
        graph_directory: str,
    ) -> None:
        self._nodes = nodes
        self._vocabulary = vocabulary
        self._texts = texts
        self._relations = relations
        self._directory = graph_directory
        self._category_count = len(nodes.category_names)
        self._classifier = self._train_classifier()
        self._keyword_predictions = self._classifier.predict_categories(
            texts["keyword"], CATEGORIES_PER_KEYWORD
        )
        self.keyword_categories = self._keyword_predictions.truncate_rows(1).values

    def write_categories(self) -> None:
        """Writes the classifier, the tags of categories and of keywords, and the category of each item."""
        self._classifier.save(f"{self._directory}/categories")

        tag_lists = [extract_tags({"category": name}) for name in self._nodes.category_names]
        category_tags = self._vocabulary.encode_tags(pl.Series(tag_lists, dtype=pl.List(pl.String)))
        category_tags.save(f"{self._directory}/categories/tags")
        # A keyword has no tags of its own, so it gets those of its predicted category.
        category_tags.take_rows(self.keyword_categories).save(f"{self._directory}/texts/keyword_tags")

        item_categories = self._nodes.categories["item"].copy()
        uncategorized_items = np.flatnonzero(item_categories == MISSING_INDEX)
        item_texts = self._texts["item"].take_nodes(uncategorized_items)
        item_categories[uncategorized_items] = self._classifier.predict_categories(item_texts).values
        storage.write_array(f"{self._directory}/categories/items.npy", item_categories)

    def write_candidate_sets(self, known_keywords: dict[str, np.ndarray], tuning_pairs: pl.DataFrame) -> None:
        """Writes the category of each ad and the keywords of each category, for both variants.

        Args:
            known_keywords: For each variant, whether each keyword occurs in it, of shape [keyword_count].
            tuning_pairs: Held-out `ad` and `keyword` nodes, on which the confidence threshold is tuned.
        """
        ad_categories, memberships = self._categorize_variant(TRAIN, known_keywords[TRAIN])
        expected_memberships = tuning_pairs.select(
            "keyword", category=ad_categories[tuning_pairs["ad"].to_numpy()]
        )
        threshold = find_confidence_threshold(memberships, expected_memberships)
        self._write_variant(TRAIN, ad_categories, memberships, threshold)

        # The full variant has no held-out pairs to tune on, so it uses the same threshold.
        ad_categories, memberships = self._categorize_variant(FULL, known_keywords[FULL])
        self._write_variant(FULL, ad_categories, memberships, threshold)

    def _train_classifier(self) -> CategoryClassifier:
        """Trains on the words of keywords and titles whose categories follow from the logs."""
        word_count = len(self._vocabulary.words)
        keyword_words = self._texts["keyword"].title.to_csr_matrix(word_count)
        keyword_category_counts = self._count_keyword_categories(TRAIN, self._nodes.categories["ad"])
        word_counts = keyword_words.T @ keyword_category_counts.sqrt()
        for node_type in ("ad", "item"):
            for nodes in iterate_row_ranges(self._nodes.counts[node_type]):
                rows_by_word = self._texts[node_type].title.take_rows(nodes).transpose_rows(word_count)
                categories = self._nodes.categories[node_type][nodes]
                word_counts = word_counts + self._count_categories(rows_by_word, categories)
        return CategoryClassifier.from_word_counts(
            self._nodes.category_names, self._vocabulary, word_counts.tocsr()
        )

    def _load_edges(self, variant: str, relation: str) -> RaggedArray | None:
        """Loads the relation or its fallback, as `Graph.get_edges` does. None if the graph has neither."""
        resolved_path = schema.resolve_metapath([relation], self._relations)
        if not resolved_path:
            return None
        return RaggedArray.load(f"{self._directory}/{variant}/{resolved_path[0]}")

    def _count_categories(
        self, node_lists: RaggedArray, node_categories: np.ndarray
    ) -> scipy.sparse.csr_array:
        """Counts the nodes of each row by category, into a matrix of shape [rows, category_count]."""
        categorized = node_lists.filter_values(node_categories[node_lists.values] != MISSING_INDEX)
        unit_weights = np.ones(len(categorized.values), np.float32)
        category_lists = RaggedArray(categorized.starts, node_categories[categorized.values], unit_weights)
        counts = category_lists.to_csr_matrix(self._category_count)
        counts.sum_duplicates()
        return counts.copy()  # The copy frees the room of the duplicates.

    def _count_keyword_categories(
        self, variant: str, ad_categories: np.ndarray, ad_relation: str = "keyword_link"
    ) -> scipy.sparse.csr_array:
        """Counts each keyword's own category and those of its ads and items: [keywords, category_count]."""
        own_categories = self._nodes.categories["keyword"]
        has_category = own_categories != MISSING_INDEX
        category_lists = RaggedArray.from_lengths(has_category, own_categories[has_category])
        counts = category_lists.to_csr_matrix(self._category_count)

        neighbour_categories = {ad_relation: ad_categories, "keyword_item": self._nodes.categories["item"]}
        for relation, categories in neighbour_categories.items():
            edges = self._load_edges(variant, relation)
            if edges is not None:
                chunks = map(edges.take_rows, iterate_row_ranges(len(edges)))
                chunk_counts = [self._count_categories(chunk, categories) for chunk in chunks]
                counts = counts + scipy.sparse.vstack(chunk_counts, "csr")
        return counts

    def _categorize_variant(self, variant: str, is_known: np.ndarray) -> tuple[np.ndarray, pl.DataFrame]:
        """Returns the category that each ad searches, and the memberships. Stores the searchable ones."""
        own_categories = self._assign_ad_categories(variant)
        memberships = self._find_memberships(variant, own_categories, is_known)
        is_searchable = self._find_searchable_categories(variant, own_categories)
        write_searchable_categories(f"{self._directory}/{variant}", is_searchable)

        fallback = CategoryFallback(self._nodes.category_names, is_searchable)
        moved_ads = np.flatnonzero(~fallback.is_searchable[own_categories])
        ad_categories = own_categories.copy()
        for indices, votes in self._classifier.iterate_votes(self._build_ad_texts(variant, moved_ads)):
            ads = moved_ads[indices]
            ad_categories[ads] = fallback.select_categories(own_categories[ads].astype(np.int32), votes)
        memberships = copy_memberships(memberships, own_categories[moved_ads], ad_categories[moved_ads])
        return ad_categories, memberships

    def _find_searchable_categories(self, variant: str, ad_categories: np.ndarray) -> np.ndarray:
        """Marks the categories in which a shared keyword was clicked, or in which `keywords` lists one."""
        is_shared = storage.read_table(f"{self._directory}/{variant}/keywords.parquet", ["offered"])
        counts = self._count_keyword_categories(variant, ad_categories, "keyword_click")
        return counts.T @ is_shared.to_series().cast(pl.Float32).to_numpy() > 0

    def _assign_ad_categories(self, variant: str) -> np.ndarray:
        """Returns each ad's category from the logs, or else the predicted one."""
        ad_categories = self._nodes.categories["ad"].copy()
        uncategorized_ads = np.flatnonzero(ad_categories == MISSING_INDEX)
        predictions = self._classifier.predict_categories(self._build_ad_texts(variant, uncategorized_ads))
        ad_categories[uncategorized_ads] = predictions.values
        return ad_categories

    def _build_ad_texts(self, variant: str, ads: np.ndarray) -> NodeTexts:
        """Returns what classifies an ad: its title or, without one, its description and keywords."""
        texts = self._texts["ad"].take_nodes(ads)

        # These rows are empty for an ad that has a title.
        untitled_ads = np.where(texts.title.lengths == 0, ads, MISSING_INDEX)
        description_words = self._texts["ad"].description.take_rows(untitled_ads)
        links = self._load_edges(variant, "ad_link")
        assert links is not None, "build_graph rejects logs that have neither clicks nor bids."
        keywords = links.take_rows(untitled_ads, _MAX_KEYWORDS_PER_UNTITLED_AD)
        keyword_words = keywords.expand_values(self._texts["keyword"].title)

        words = RaggedArray.concat_columns(texts.title, description_words, keyword_words)
        return dataclasses.replace(texts, title=words)

    def _find_memberships(
        self, variant: str, ad_categories: np.ndarray, is_known: np.ndarray
    ) -> pl.DataFrame:
        logged_counts = self._count_keyword_categories(variant, ad_categories)
        parts = []
        for keywords in iterate_row_ranges(len(is_known)):
            chunk_counts = logged_counts[keywords]
            memberships = merge_memberships(chunk_counts, self._keyword_predictions.take_rows(keywords))
            rows = memberships["keyword"].to_numpy()
            is_accepted = (pl.col("confidence") >= _MIN_UNLOGGED_CONFIDENCE) & pl.Series(
                (chunk_counts.sum(axis=1) == 0)[rows]
            )
            memberships = memberships.with_columns(
                keyword=keywords[rows].astype(np.int32),
                confidence=pl.when(is_accepted).then(1.0).otherwise("confidence"),
            )
            parts.append(memberships.filter(is_known[keywords[rows]]))
        return pl.concat(parts)

    def _write_variant(
        self, variant: str, ad_categories: np.ndarray, memberships: pl.DataFrame, threshold: float
    ) -> None:
        accepted = memberships.filter(pl.col("confidence") >= threshold).sort("keyword")
        category_keywords = RaggedArray.from_pairs(
            accepted["category"].to_numpy(),
            accepted["keyword"].to_numpy(),
            self._category_count,
            accepted["confidence"].to_numpy(),
        )
        category_keywords.save(f"{self._directory}/{variant}/candidates")
        storage.write_array(f"{self._directory}/{variant}/ad_categories.npy", ad_categories)


def merge_memberships(logged_counts: scipy.sparse.csr_array, predictions: RaggedArray) -> pl.DataFrame:
    """Lists the categories that each keyword may belong to.

    Args:
        logged_counts: Nonzero where the logs put a keyword in a category: [keyword_count, category_count].
        predictions: The result of `CategoryClassifier.predict_categories` for all keywords.

    Returns:
        One row for each `keyword` and `category` with a positive `confidence`. The confidence is 1 where
        the logs put the keyword in the category, and the classifier's elsewhere.
    """
    logged_keywords, logged_categories = logged_counts.nonzero()
    memberships = pl.DataFrame(
        {
            "keyword": np.append(logged_keywords, predictions.row_indices).astype(np.int32),
            "category": np.append(logged_categories, predictions.values).astype(np.int32),
            "confidence": np.append(np.ones(len(logged_keywords), np.float32), predictions.weights),
        }
    )
    # A keyword with no confidence in any category still gets the classifier's first category.
    confidence = pl.col("confidence")
    is_default = (confidence.max().over("keyword") == 0) & pl.col("keyword").is_first_distinct()
    memberships = memberships.with_columns(confidence=pl.when(is_default).then(1.0).otherwise(confidence))
    return memberships.filter(confidence > 0).group_by("keyword", "category").max()


def copy_memberships(memberships: pl.DataFrame, sources: np.ndarray, targets: np.ndarray) -> pl.DataFrame:
    """Adds the keywords of some categories to others, so that an ad that falls back loses no candidate.

    Args:
        memberships: The result of `merge_memberships`.
        sources: The own category of each ad that falls back.
        targets: The category that each of those ads searches.

    Returns:
        The memberships with the copies. A repeated one keeps its highest confidence.
    """
    if len(sources) == 0:
        return memberships
    moves = pl.DataFrame({"category": sources, "target": targets}).cast(pl.Int32).unique()
    copies = memberships.join(moves, "category").select("keyword", category="target", confidence="confidence")
    is_target = pl.col("category").is_in(moves["target"].implode())
    merged = pl.concat([memberships.filter(is_target), copies]).group_by("keyword", "category").max()
    return pl.concat([memberships.filter(~is_target), merged])


def find_confidence_threshold(memberships: pl.DataFrame, expected_memberships: pl.DataFrame) -> float:
    """Finds the highest threshold at which the candidate sets cover `COVERAGE_TARGET` of some pairs.

    Args:
        memberships: The result of `merge_memberships`.
        expected_memberships: For each held-out pair, its `keyword` and the `category` of its ad.

    Returns:
        The minimum confidence of a candidate. It is 1 if there are too few pairs to tune on.
    """
    reachable = expected_memberships.join(memberships, ["keyword", "category"])
    confidences = reachable["confidence"].sort(descending=True)
    cutoff_index = int(
        min(COVERAGE_TARGET * len(expected_memberships), _MAX_REACHABLE_COVERAGE * len(confidences))
    )
    return float(confidences[cutoff_index]) if cutoff_index else 1.0
