"""The tables that advertisers configure: bids and negative keywords."""

import numpy as np
import polars as pl
from numpy.random import Generator

from hetmatch_tf.generate import demand
from hetmatch_tf.generate.catalog import LeafCategory
from hetmatch_tf.generate.listings import Listings
from hetmatch_tf.generate.sampling import draw_lognormal, draw_times, draw_weighted_indices
from hetmatch_tf.generate.vocabulary import TEXT_SOURCE, Vocabulary
from hetmatch_tf.generate.words import gather_words

MATCH_TYPES = ["broad", "phrase", "exact"]
MATCH_TYPE_PROBABILITIES = np.array([0.45, 0.3, 0.25])
NOISE_BIDS_PER_AD = 1.5
OTHER_CATEGORY_BID_FRACTION = 0.025
NEGATIVES_PER_AD = 0.06

# The length of a keyword list depends only weakly on an ad's traffic.
_ACTIVITY_SCALE = 1.1
_ACTIVITY_EXPONENT = 0.3

_MIN_BID = 0.05
_BID_TO_PRICE_RATIO = 1.2
_BID_SIGMA = 0.3


def draw_bid_pairs(rng: Generator, listings: Listings, vocabulary: Vocabulary) -> pl.DataFrame:
    """Draws the bids on the category's own keywords.

    Args:
        rng: The category's random generator.
        listings: The category's listings.
        vocabulary: The category's keywords.

    Returns:
        Sorted, distinct rows of the indices (listing, keyword).
    """
    activity = _ACTIVITY_SCALE * listings.popularity**_ACTIVITY_EXPONENT * listings.is_ad
    noise_count = int(NOISE_BIDS_PER_AD * listings.ad_count)
    noise_keywords = rng.choice(vocabulary.find_by_source(TEXT_SOURCE), noise_count)
    relevant_pairs = demand.draw_relevant_pairs(rng, vocabulary, activity, demand.BID_RATES)
    noise_pairs = demand.draw_noise_pairs(rng, listings, noise_keywords)
    return pl.concat([relevant_pairs, noise_pairs]).unique().sort("listing", "keyword")


def build_bid_table(
    rng: Generator,
    listings: Listings,
    vocabulary: Vocabulary,
    bid_pairs: pl.DataFrame,
    other_nouns: list[str],
) -> pl.DataFrame:
    """Builds a category's rows of `bids`, and adds a few on the head keywords of other categories.

    Args:
        rng: The category's random generator.
        listings: The category's listings.
        vocabulary: The category's keywords.
        bid_pairs: The result of `draw_bid_pairs`.
        other_nouns: The nouns of the other categories.

    Returns:
        Columns: ad_id, keyword, bid, match_type and time, sorted by time.
    """
    keyword_indices = bid_pairs["keyword"].to_numpy()
    own_category_rows = bid_pairs.with_columns(
        keyword=vocabulary.texts.gather(keyword_indices), price=vocabulary.prices[keyword_indices]
    )
    noun_indices = rng.integers(len(other_nouns), size=round(OTHER_CATEGORY_BID_FRACTION * len(bid_pairs)))
    other_category_rows = demand.draw_noise_pairs(rng, listings, noun_indices).with_columns(
        keyword=gather_words(other_nouns, noun_indices), price=vocabulary.prices.mean()
    )
    rows = pl.concat([own_category_rows, other_category_rows.unique(maintain_order=True)])

    bid_noise = draw_lognormal(rng, len(rows), _BID_SIGMA)
    match_type_indices = draw_weighted_indices(rng, MATCH_TYPE_PROBABILITIES, len(rows))
    times = draw_times(rng, len(rows))
    bids = rows.select(
        ad_id=listings.ad_ids.gather(rows["listing"]),
        keyword="keyword",
        bid=(_MIN_BID + _BID_TO_PRICE_RATIO * pl.col("price") * bid_noise).round(2),
        match_type=gather_words(MATCH_TYPES, match_type_indices),
        time=times,
    )
    return bids.sort("time", maintain_order=True)


def build_negative_table(rng: Generator, category: LeafCategory, listings: Listings) -> pl.DataFrame:
    """Builds a category's rows of `negatives`: some ads block a material that they are not made of.

    Args:
        rng: The category's random generator.
        category: The category. The first one also gets the global negative keywords.
        listings: Its listings.

    Returns:
        Columns: keyword, ad_id (null for a global negative keyword) and match_type.
    """
    negative_count = max(len(MATCH_TYPES), round(NEGATIVES_PER_AD * listings.ad_count))
    ad_indices = rng.permutation(listings.active_ad_indices)[:negative_count]
    materials = category.product.materials
    nonzero_offsets = rng.integers(1, len(materials), len(ad_indices))
    other_materials = (listings.attributes["material"][ad_indices] + nonzero_offsets) % len(materials)
    ad_negatives = pl.DataFrame(
        {
            "keyword": gather_words(materials, other_materials) + f" {category.noun}",
            "ad_id": listings.ad_ids.gather(ad_indices),
            "match_type": gather_words(MATCH_TYPES, np.arange(len(ad_indices)) % len(MATCH_TYPES)),
        }
    )
    if category.index > 0:
        return ad_negatives
    global_negatives = pl.DataFrame(
        {"keyword": ["free", "second hand", f"{category.noun} repair"], "match_type": MATCH_TYPES}
    )
    return pl.concat([ad_negatives, global_negatives], how="diagonal")
