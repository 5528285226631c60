"""Ads and items that the same shoppers click."""

import numpy as np
import polars as pl
from numpy.random import Generator

from hetmatch_tf.generate.demand import TRAIT_BY_RELATION
from hetmatch_tf.generate.listings import Listings
from hetmatch_tf.generate.sampling import draw_weighted_indices

BROWSED_ITEMS_PER_AD = 4.5
# The parameter of the geometric distribution of a browsing event's `count`.
_SINGLE_CO_CLICK_PROBABILITY = 0.4


def build_co_click_table(rng: Generator, listings: Listings, clicks: pl.DataFrame) -> pl.DataFrame:
    """Builds a category's rows of `co_clicks`, from result pages and from browsing.

    Args:
        rng: The category's random generator.
        listings: The category's listings.
        clicks: The result of `clicks.draw_clicks`.

    Returns:
        Columns: ad_id, item_id and count, with one row for each pair.
    """
    event_tables = [_find_same_page_events(clicks), *_draw_browsing_events(rng, listings)]
    events = pl.concat(event_tables, how="vertical_relaxed")
    totals = events.group_by("ad", "item").agg(pl.sum("count")).sort("ad", "item")
    return totals.select(
        ad_id=listings.ad_ids.gather(totals["ad"]),
        item_id=listings.item_ids.gather(totals["item"]),
        count="count",
    )


def _find_same_page_events(clicks: pl.DataFrame) -> pl.DataFrame:
    ad_clicks = clicks.filter("is_ad_click").select("page_id", ad="listing")
    item_clicks = clicks.filter(~pl.col("is_ad_click")).select("page_id", item="listing")
    return ad_clicks.join(item_clicks, on="page_id").select("ad", "item", count=1)


def _draw_browsing_events(rng: Generator, listings: Listings) -> list[pl.DataFrame]:
    """Outside the result page, shoppers move from an ad to unadvertised items of the same style."""
    styles = listings.traits[TRAIT_BY_RELATION["co_clicks"]]
    is_unadvertised = ~listings.is_ad
    event_counts = rng.poisson(BROWSED_ITEMS_PER_AD * np.sqrt(listings.popularity) * listings.is_ad)
    tables = []
    for style in np.unique(styles[is_unadvertised]):
        has_style = styles == style
        ad_indices = np.repeat(np.flatnonzero(has_style), event_counts[has_style])
        item_weights = np.where(has_style & is_unadvertised, listings.popularity, 0)
        item_indices = draw_weighted_indices(rng, item_weights, len(ad_indices))
        co_click_counts = rng.geometric(_SINGLE_CO_CLICK_PROBABILITY, len(ad_indices))
        tables.append(pl.DataFrame({"ad": ad_indices, "item": item_indices, "count": co_click_counts}))
    return tables
