"""Draws (listing, keyword) pairs. The rates here decide which latent trait each relation reveals."""

import numpy as np
import polars as pl
from numpy.random import Generator

from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.generate.listings import Listings
from hetmatch_tf.generate.sampling import draw_weighted_columns
from hetmatch_tf.generate.vocabulary import TEXT_SOURCE, Vocabulary

TRAIT_BY_RELATION = {"ad_clicks": "use", "bids": "audience", "co_clicks": "style"}

# The mean number of draws from each source of keywords, for a listing of mean popularity.
# Audience and style bring an ad enough clicks to be worth learning, but many ads get none.
AD_CLICK_RATES = {TEXT_SOURCE: 12.0, "use": 4.2, "audience": 1.4, "style": 1.1}
BID_RATES = {TEXT_SOURCE: 5.5, "audience": 6.0}
# An ad's own item must not reveal its style, so style queries go to the items without an ad.
ADVERTISED_ITEM_CLICK_RATES = {TEXT_SOURCE: 6.0, "style": 0.1}
UNADVERTISED_ITEM_CLICK_RATES = {TEXT_SOURCE: 5.0, "style": 10.0}


def draw_relevant_pairs(
    rng: Generator, vocabulary: Vocabulary, activity: np.ndarray, rates: dict[str, float]
) -> pl.DataFrame:
    """Draws keywords for each listing from those that are relevant to it.

    Args:
        rng: The category's random generator.
        vocabulary: The category's keywords.
        activity: [listings] factors on `rates`. A listing with 0 gets no pairs.
        rates: The mean number of draws from each source.

    Returns:
        Rows of the indices (listing, keyword), with repeats.
    """
    tables = []
    for source, rate in rates.items():
        draw_counts = rng.poisson(rate * activity)
        if source == TEXT_SOURCE:
            # Every active listing gets a pair, so that only new ads have no edges.
            draw_counts = np.maximum(draw_counts, activity > 0)
        listing_indices = np.repeat(np.arange(len(activity)), draw_counts)
        options = vocabulary.relevant_keywords[source]
        weights = np.where(options != MISSING_INDEX, vocabulary.frequencies[options], 0)
        column_indices = draw_weighted_columns(rng, weights, listing_indices)
        tables.append(_build_pair_table(listing_indices, options[listing_indices, column_indices]))
    return pl.concat(tables)


def draw_noise_pairs(rng: Generator, listings: Listings, keyword_indices: np.ndarray) -> pl.DataFrame:
    """Assigns each keyword to a random active ad, whether it is relevant or not.

    Args:
        rng: The category's random generator.
        listings: The category's listings.
        keyword_indices: [n] keyword indices.

    Returns:
        n rows of the indices (listing, keyword).
    """
    ad_indices = rng.choice(listings.active_ad_indices, len(keyword_indices))
    return _build_pair_table(ad_indices, keyword_indices)


def _build_pair_table(listing_indices: np.ndarray, keyword_indices: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame({"listing": listing_indices, "keyword": keyword_indices}).cast(pl.Int64)
