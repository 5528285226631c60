"""The platform's own data on keywords: their statistics, and the auctions that they share."""

import numpy as np
import polars as pl
from numpy.random import Generator

from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.generate import sampling
from hetmatch_tf.generate.catalog import LeafCategory
from hetmatch_tf.generate.listings import Listings
from hetmatch_tf.generate.vocabulary import Vocabulary
from hetmatch_tf.generate.words import format_ids

CATEGORY_LABEL_PROBABILITY = 0.6
SEARCHES_PER_LISTING = 25
AUCTION_ROWS_PER_AD = 4.5
# The probabilities of 1, 2, ... keywords per auction.
AUCTION_SIZE_PROBABILITIES = [0, 0.4, 0.3, 0.2, 0.1]
_SEARCHES_SIGMA = 0.3
_SHOP_COUNT_EXPONENT = 0.6


def build_keyword_table(rng: Generator, category: LeafCategory, vocabulary: Vocabulary) -> pl.DataFrame:
    """Builds a category's rows of `keywords`.

    Args:
        rng: The category's random generator.
        category: The category.
        vocabulary: Its keywords.

    Returns:
        Columns: keyword, category (null for some keywords), searches and shop_count.
    """
    listing_counts = _count_relevant_listings(vocabulary)
    # Searches follow the demand and not the drawn clicks, so they do not leak a held-out click.
    search_noise = sampling.draw_lognormal(rng, len(vocabulary), _SEARCHES_SIGMA)
    searches = SEARCHES_PER_LISTING * listing_counts * vocabulary.frequencies * search_noise
    has_category = pl.Series(rng.random(len(vocabulary)) < CATEGORY_LABEL_PROBABILITY)
    return pl.select(
        keyword=vocabulary.texts,
        category=pl.when(has_category).then(pl.lit(category.path)),
        searches=1 + searches.astype(np.int64),
        shop_count=np.ceil(listing_counts**_SHOP_COUNT_EXPONENT).astype(np.int64),
    )


def build_auction_table(
    rng: Generator, category: LeafCategory, listings: Listings, vocabulary: Vocabulary
) -> pl.DataFrame:
    """Builds a category's rows of `auctions`. An auction has two or more keywords of one topic.

    Args:
        rng: The category's random generator.
        category: The category.
        listings: Its listings.
        vocabulary: Its keywords.

    Returns:
        Columns: auction_id and keyword.
    """
    weights = np.sqrt(_count_relevant_listings(vocabulary) * vocabulary.frequencies)
    row_count = int(AUCTION_ROWS_PER_AD * listings.ad_count)
    keyword_indices = sampling.draw_weighted_indices(rng, weights, row_count)
    auction_indices = sampling.draw_groups(
        rng, vocabulary.topics[keyword_indices], AUCTION_SIZE_PROBABILITIES
    )
    auction_numbers = sampling.shuffle_group_indices(rng, auction_indices)
    rows = pl.DataFrame({"auction": auction_numbers, "keyword": keyword_indices}).unique()
    rows = rows.filter(pl.len().over("auction") > 1).sort("auction", "keyword")
    return rows.select(
        auction_id=format_ids(f"auction-{category.index + 1}-", rows["auction"]),
        keyword=vocabulary.texts.gather(rows["keyword"]),
    )


def _count_relevant_listings(vocabulary: Vocabulary) -> np.ndarray:
    """Returns [keywords] counts of the listings that each keyword is relevant to."""
    keyword_indices = np.concatenate([options.ravel() for options in vocabulary.relevant_keywords.values()])
    return np.bincount(keyword_indices[keyword_indices != MISSING_INDEX], minlength=len(vocabulary))
