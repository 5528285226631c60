"""Tells which suggestions have the name of a brand that is not the ad's."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops, storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import iterate_row_ranges, save_row_chunks
from hetmatch_tf.graph.store import Graph, get_first_neighbours
from hetmatch_tf.text.brand_names import BrandMatcher, get_brand_key, is_common_word, split_name
from hetmatch_tf.text.normalization import map_distinct_values

_DIRECTORY = "brands"
_BRAND_TAG_PREFIX = "brand="
# A name is a common word if this many titles of other brands have it, and this fraction of its own listings.
_MIN_FOREIGN_TITLES = 2
_MIN_FOREIGN_TITLE_FRACTION = 0.5
# A name that follows one of these is the brand that an accessory fits: "Case for Apple iPhone".
_COMPATIBILITY_WORDS = frozenset({"for", "fits", "with", "replaces", "fur", "pour", "para", "用", "於"})


class BrandIndex:
    """The distinctive brand names of the logs, and those of each ad and keyword.

    Args:
        keys: The names, from `get_brand_key`.
        ad_brands: For each ad node, the indices of its own names.
        keyword_brands: For each keyword node, the indices of the names that it has.
    """

    def __init__(self, keys: pl.Series, ad_brands: RaggedArray, keyword_brands: RaggedArray) -> None:
        self._matcher = BrandMatcher(keys)
        self._name_count = len(keys)
        self._ad_brands = ad_brands
        self._keyword_brands = keyword_brands

    @classmethod
    def load(cls, graph: Graph, embeddings_directory: str) -> Self | None:
        """Reads what `write_brand_index` wrote.

        Args:
            graph: The graph variant.
            embeddings_directory: The embed stage's directory.

        Returns:
            The index, or None if the logs have no brands or the stage is of format 1.
        """
        directory = f"{storage.get_local_copy(f'{embeddings_directory}/{graph.variant}')}/{_DIRECTORY}"
        if not storage.list_names(directory):
            return None
        keys = storage.read_table(f"{directory}/names.parquet").to_series()
        return cls(keys, RaggedArray.load(f"{directory}/ads"), RaggedArray.load(f"{directory}/keywords"))

    def find_own_brands(
        self, ad_nodes: np.ndarray, new_ads: Sequence[Mapping[str, str | None]] | None = None
    ) -> RaggedArray:
        """Finds the names that are an ad's own: those in its brand, or without one, those in its title.

        Args:
            ad_nodes: [ads] node indices.
            new_ads: For a batch of new ads, the `brand` and `title` of each. Either may be absent.

        Returns:
            One row of name indices for each ad.
        """
        if new_ads is None:
            return self._ad_brands.take_rows(ad_nodes)
        return RaggedArray.from_lists(
            [_find_own_names(self._matcher, ad.get("brand"), ad.get("title")) for ad in new_ads]
        )

    def find_rival_keywords(
        self, own_brands: RaggedArray, keywords: RaggedArray, texts: pl.Series
    ) -> np.ndarray:
        """Marks the keywords that have a name which is not their ad's.

        Args:
            own_brands: The result of `find_own_brands`.
            keywords: One row of keyword nodes for each ad, with -1 for text that is not a node.
            texts: The text of each of `keywords.values`.

        Returns:
            A Boolean array of shape [len(keywords.values)].
        """
        names = self._keyword_brands.take_rows(keywords.values)
        new_indices = np.flatnonzero(keywords.values == MISSING_INDEX)
        if len(new_indices):
            new_names = _find_keyword_names(self._matcher, texts[new_indices])
            new_rows = RaggedArray.from_pairs(
                new_indices[new_names.row_indices], new_names.values, len(names)
            )
            names = RaggedArray.concat_columns(names, new_rows)
        names_by_ad = RaggedArray(names.starts[keywords.starts], names.values, names.weights)
        is_rival = ragged_ops.find_values(names_by_ad, own_brands, max(self._name_count, 1)) < 0
        return names.filter_values(is_rival).lengths > 0


def write_brand_index(graph: Graph, output_directory: str) -> None:
    """Stores the index. It writes nothing if no ad or item has a brand.

    Args:
        graph: The graph variant.
        output_directory: The variant's directory in the embed stage.
    """
    if not graph.has_column("ads", "brand") and not graph.has_column("items", "brand"):
        return
    ads, items = _read_listings(graph)
    # An ad and its item are one listing.
    is_advertised = np.zeros(len(items), bool)
    is_advertised[graph.get_direct_edges("ad_item").values] = True
    listings = pl.concat([ads, items.filter(~is_advertised)])
    listings = listings.with_columns(key=map_distinct_values(listings["brand"], get_brand_key))
    if listings["key"].count() == 0:
        return

    keys = pl.Series("key", _select_distinctive_keys(listings), pl.String)
    matcher = BrandMatcher(keys)
    directory = f"{output_directory}/{_DIRECTORY}"
    storage.write_table(f"{directory}/names.parquet", keys.to_frame())
    own_names = (
        RaggedArray.from_lists([_find_own_names(matcher, *ad) for ad in chunk.iter_rows()])
        for chunk in ads.iter_slices()
    )
    save_row_chunks(f"{directory}/ads", own_names)
    _find_keyword_names(matcher, graph.keywords["keyword"]).save(f"{directory}/keywords")


def _read_listings(graph: Graph) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The `brand` and `title` of each ad and of each item. An ad without a brand has its item's."""
    # The graph stores an item's brand only as a tag.
    tags = graph.vocabulary.tags
    item_tags = graph.get_texts("item").tags
    brand_tags = item_tags.filter_values(tags.str.starts_with(_BRAND_TAG_PREFIX).to_numpy()[item_tags.values])
    item_nodes = np.arange(graph.counts["item"])
    item_brands = _gather_or_null(tags, get_first_neighbours(brand_tags, item_nodes))
    item_brands = item_brands.str.strip_prefix(_BRAND_TAG_PREFIX)

    ad_nodes = np.arange(graph.counts["ad"])
    ad_brands = _gather_or_null(
        item_brands, get_first_neighbours(graph.get_direct_edges("ad_item"), ad_nodes)
    )
    item_titles = [
        graph.read_raw_texts("item", nodes)["title"] for nodes in iterate_row_ranges(len(item_nodes))
    ]
    if "brand" in graph.ads.columns:
        ad_brands = graph.ads["brand"].fill_null(ad_brands)
    return (
        pl.DataFrame({"brand": ad_brands, "title": graph.ads["title"]}),
        pl.DataFrame({"brand": item_brands, "title": pl.concat(item_titles)}),
    )


def _gather_or_null(values: pl.Series, indices: np.ndarray) -> pl.Series:
    """`MISSING_INDEX` selects the appended null."""
    return values.extend_constant(None, 1).gather(indices)


def _select_distinctive_keys(listings: pl.DataFrame) -> list[str]:
    """Omits the names that are also common words, as "Glass" is if other brands sell glass kettles."""
    own_counts = Counter(listings["key"].drop_nulls())
    keys = sorted(key for key in own_counts if not is_common_word(key))
    matcher = BrandMatcher(keys)
    foreign_counts: Counter[str] = Counter()
    for title, own_key in listings.select("title", "key").drop_nulls("title").iter_rows():
        matches = _find_title_names(matcher, title)
        # A title without a brand probably starts with its own.
        names = {keys[index] for start, index in matches if own_key or start > 0}
        foreign_counts.update(name for name in names if name != own_key)
    return [
        key
        for key in keys
        if foreign_counts[key] < max(_MIN_FOREIGN_TITLES, _MIN_FOREIGN_TITLE_FRACTION * own_counts[key])
    ]


def _find_title_names(matcher: BrandMatcher, title: str) -> Iterator[tuple[int, int]]:
    """Does what `BrandMatcher.find_names` does, without the names that the product only fits."""
    words = split_name(title)
    for start, index in matcher.find_names(words):
        if start == 0 or words[start - 1] not in _COMPATIBILITY_WORDS:
            yield start, index


def _find_own_names(matcher: BrandMatcher, brand: str | None, title: str | None) -> list[int]:
    if brand and get_brand_key(brand):
        return [index for _, index in matcher.find_names(split_name(brand))]
    return [index for _, index in _find_title_names(matcher, title or "")]


def _find_keyword_names(matcher: BrandMatcher, texts: pl.Series) -> RaggedArray:
    return RaggedArray.from_lists(
        [[index for _, index in matcher.find_names(split_name(text))] for text in texts]
    )
