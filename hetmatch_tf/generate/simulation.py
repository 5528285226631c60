"""Simulates the marketplace, one leaf category at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from hetmatch_tf.generate.bids import build_bid_table, build_negative_table, draw_bid_pairs
from hetmatch_tf.generate.catalog import LeafCategory
from hetmatch_tf.generate.clicks import build_ad_click_table, build_item_click_table, draw_clicks
from hetmatch_tf.generate.co_clicks import build_co_click_table
from hetmatch_tf.generate.keywords import build_auction_table, build_keyword_table
from hetmatch_tf.generate.listings import Listings, build_listing_tables, draw_listings
from hetmatch_tf.generate.vocabulary import Vocabulary, draw_vocabulary


@dataclass(frozen=True)
class SimulatedCategory:
    """One category's logs, and the ground truth behind them.

    Attributes:
        listings: The ads and items, with their latent traits.
        vocabulary: The keywords, and which are relevant to each listing.
        tables: The category's rows of each log table, by table name.
    """

    listings: Listings
    vocabulary: Vocabulary
    tables: dict[str, pl.DataFrame]


def simulate_categories(categories: list[LeafCategory], seed: int) -> Iterator[SimulatedCategory]:
    """Simulates each category with its own random generator.

    Args:
        categories: The result of `create_leaf_categories`.
        seed: The random seed.

    Yields:
        The result for each category, in order.
    """
    for category in categories:
        rng = np.random.default_rng([seed, category.index + 1])
        listings = draw_listings(rng, category)
        vocabulary = draw_vocabulary(rng, category, listings)
        clicks = draw_clicks(rng, category, listings, vocabulary)
        bid_pairs = draw_bid_pairs(rng, listings, vocabulary)
        other_nouns = [other.noun for other in categories if other is not category]
        tables = {
            **build_listing_tables(rng, category, listings),
            "keywords": build_keyword_table(rng, category, vocabulary),
            "ad_clicks": build_ad_click_table(rng, listings, vocabulary, clicks, bid_pairs),
            "item_clicks": build_item_click_table(listings, vocabulary, clicks),
            "bids": build_bid_table(rng, listings, vocabulary, bid_pairs, other_nouns),
            "co_clicks": build_co_click_table(rng, listings, clicks),
            "auctions": build_auction_table(rng, category, listings, vocabulary),
            "negatives": build_negative_table(rng, category, listings),
        }
        yield SimulatedCategory(listings, vocabulary, tables)
