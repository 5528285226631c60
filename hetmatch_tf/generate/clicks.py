"""Clicks on ads and items, grouped into result pages and sessions."""

import numpy as np
import polars as pl
from numpy.random import Generator

from hetmatch_tf.generate import demand, sampling
from hetmatch_tf.generate.catalog import LeafCategory
from hetmatch_tf.generate.listings import Listings
from hetmatch_tf.generate.vocabulary import (
    BLOCKED_SOURCE,
    CONTACT_SOURCE,
    SINGLE_SESSION_SOURCE,
    TEXT_SOURCE,
    Vocabulary,
)
from hetmatch_tf.generate.words import format_ids

# The probabilities of 1, 2, ... clicked listings per page, and of 1, 2, ... pages per session.
PAGE_SIZE_PROBABILITIES = [0.87, 0.13]
SESSION_SIZE_PROBABILITIES = [0.5, 0.3, 0.2]
SECONDS_PER_PAGE = 45
BLOCKED_QUERY_CLICKS_PER_AD = 0.1
CLICKS_PER_CONTACT_QUERY = 6
UNCLICKED_BID_IMPRESSION_PROBABILITY = 0.3

# The minimum keeps every item without an ad informative about its style.
_MIN_UNADVERTISED_ACTIVITY = 0.5
# The parameter of the geometric distribution of `count`.
_SINGLE_CLICK_PROBABILITY = 0.8

# A shopper who names a need, and not only a product, is more likely to buy.
_TRAIT_KEYWORD_QUALITY = 0.7
_TEXT_KEYWORD_QUALITY = 0.5
_NOISE_KEYWORD_QUALITY = 0.1
_QUALITY_CONCENTRATION = 8
# These two hold at a quality of 1.
_EXTRA_IMPRESSIONS_PER_CLICK = 10
_CONVERSION_PROBABILITY = 0.1
_COST_SIGMA = 0.2

_EVENT_COLUMNS = ["time", "count", "page_id", "session_id"]


def draw_clicks(
    rng: Generator, category: LeafCategory, listings: Listings, vocabulary: Vocabulary
) -> pl.DataFrame:
    """Draws the click events on a category's ads and items.

    Args:
        rng: The category's random generator.
        category: The category.
        listings: Its listings.
        vocabulary: Its keywords.

    Returns:
        Columns: the indices listing and keyword, is_ad_click, time, count, page_id and session_id.
    """
    ad_activity = listings.popularity * listings.is_ad
    relevant_pairs = demand.draw_relevant_pairs(rng, vocabulary, ad_activity, demand.AD_CLICK_RATES)
    noise_pairs = demand.draw_noise_pairs(rng, listings, _draw_noise_keywords(rng, listings, vocabulary))
    ad_clicks = pl.concat([relevant_pairs, noise_pairs]).with_columns(is_ad_click=True)

    advertised_item_pairs = demand.draw_relevant_pairs(
        rng, vocabulary, ad_activity * listings.is_item, demand.ADVERTISED_ITEM_CLICK_RATES
    )
    item_activity = _MIN_UNADVERTISED_ACTIVITY + (1 - _MIN_UNADVERTISED_ACTIVITY) * listings.popularity
    unadvertised_item_pairs = demand.draw_relevant_pairs(
        rng, vocabulary, item_activity * ~listings.is_ad, demand.UNADVERTISED_ITEM_CLICK_RATES
    )
    item_clicks = pl.concat([advertised_item_pairs, unadvertised_item_pairs]).with_columns(is_ad_click=False)
    return _group_into_sessions(rng, category, vocabulary, pl.concat([ad_clicks, item_clicks]))


def build_ad_click_table(
    rng: Generator, listings: Listings, vocabulary: Vocabulary, clicks: pl.DataFrame, bid_pairs: pl.DataFrame
) -> pl.DataFrame:
    """Builds a category's rows of `ad_clicks`, including rows with count 0 for some unclicked bids.

    Args:
        rng: The category's random generator.
        listings: The category's listings.
        vocabulary: The category's keywords.
        clicks: The result of `draw_clicks`.
        bid_pairs: The result of `bids.draw_bid_pairs`.

    Returns:
        Columns: ad_id, keyword, time, count, page_id, session_id, impressions, cost, conversions and quality,
        sorted by time.
    """
    ad_clicks = clicks.filter("is_ad_click").drop("is_ad_click")
    unclicked_rows = _draw_unclicked_impressions(rng, vocabulary, ad_clicks, bid_pairs)
    rows = pl.concat([ad_clicks, unclicked_rows], how="diagonal_relaxed").sort("time", maintain_order=True)
    keyword_indices = rows["keyword"].to_numpy()
    click_counts = rows["count"].to_numpy()

    mean_quality = _compute_mean_quality(listings, vocabulary)[keyword_indices]
    quality = rng.beta(_QUALITY_CONCENTRATION * mean_quality, _QUALITY_CONCENTRATION * (1 - mean_quality))
    min_impressions = np.maximum(click_counts, 1)
    extra_impressions = rng.poisson(min_impressions * _EXTRA_IMPRESSIONS_PER_CLICK / mean_quality)
    cost_noise = sampling.draw_lognormal(rng, len(rows), _COST_SIGMA)
    conversions = rng.binomial(click_counts, _CONVERSION_PROBABILITY * quality)
    return rows.select(
        listings.ad_ids.gather(rows["listing"]).alias("ad_id"),
        vocabulary.texts.gather(keyword_indices).alias("keyword"),
        *_EVENT_COLUMNS,
        impressions=min_impressions + extra_impressions,
        cost=(click_counts * vocabulary.prices[keyword_indices] * cost_noise).round(2),
        conversions=conversions,
        quality=pl.when(pl.col("count") > 0).then(pl.Series(quality.round(2))),
    )


def build_item_click_table(listings: Listings, vocabulary: Vocabulary, clicks: pl.DataFrame) -> pl.DataFrame:
    """Builds a category's rows of `item_clicks`.

    Args:
        listings: The category's listings.
        vocabulary: The category's keywords.
        clicks: The result of `draw_clicks`.

    Returns:
        Columns: item_id, keyword, time, count, page_id and session_id, sorted by time.
    """
    rows = clicks.filter(~pl.col("is_ad_click")).sort("time", maintain_order=True)
    return rows.select(
        listings.item_ids.gather(rows["listing"]).alias("item_id"),
        vocabulary.texts.gather(rows["keyword"]).alias("keyword"),
        *_EVENT_COLUMNS,
    )


def _draw_noise_keywords(rng: Generator, listings: Listings, vocabulary: Vocabulary) -> np.ndarray:
    """Returns a keyword index for each click from a blocked or private query."""
    blocked_click_count = int(BLOCKED_QUERY_CLICKS_PER_AD * listings.ad_count)
    blocked_keywords = rng.choice(vocabulary.find_by_source(BLOCKED_SOURCE), blocked_click_count)
    # These are typed in several sessions, so that only their text shows that they are private.
    contact_keywords = vocabulary.find_by_source(CONTACT_SOURCE).repeat(CLICKS_PER_CONTACT_QUERY)
    single_session_keywords = vocabulary.find_by_source(SINGLE_SESSION_SOURCE)
    return np.concatenate([blocked_keywords, contact_keywords, single_session_keywords])


def _group_into_sessions(
    rng: Generator, category: LeafCategory, vocabulary: Vocabulary, clicks: pl.DataFrame
) -> pl.DataFrame:
    """Adds `_EVENT_COLUMNS`. The clicks of a page have one keyword, and the pages of a session one topic."""
    keyword_indices = clicks["keyword"].to_numpy()
    page_by_click = sampling.draw_groups(rng, keyword_indices, PAGE_SIZE_PROBABILITIES)
    page_count = page_by_click.max() + 1
    topic_by_page = np.empty(page_count, np.int64)
    topic_by_page[page_by_click] = vocabulary.topics[keyword_indices]
    session_by_page = sampling.draw_groups(rng, topic_by_page, SESSION_SIZE_PROBABILITIES)

    session_start_times = sampling.draw_times(rng, session_by_page.max() + 1)
    max_session_seconds = SECONDS_PER_PAGE * len(SESSION_SIZE_PROBABILITIES)
    page_delays = rng.integers(max_session_seconds, size=page_count).astype("timedelta64[s]")
    page_times = session_start_times[session_by_page] + page_delays

    click_counts = rng.geometric(_SINGLE_CLICK_PROBABILITY, len(clicks))
    page_numbers = sampling.shuffle_group_indices(rng, page_by_click)
    session_numbers = sampling.shuffle_group_indices(rng, session_by_page[page_by_click])
    return clicks.with_columns(
        time=page_times[page_by_click],
        count=click_counts,
        page_id=format_ids(f"p{category.index + 1}-", page_numbers),
        session_id=format_ids(f"s{category.index + 1}-", session_numbers),
    )


def _draw_unclicked_impressions(
    rng: Generator, vocabulary: Vocabulary, ad_clicks: pl.DataFrame, bid_pairs: pl.DataFrame
) -> pl.DataFrame:
    unclicked_bids = bid_pairs.join(ad_clicks, on=["listing", "keyword"], how="anti", maintain_order="left")
    # Trait keywords are omitted, or the click table would reveal a trait that only the bids should.
    is_text_keyword = vocabulary.sources[unclicked_bids["keyword"].to_numpy()] == TEXT_SOURCE
    is_shown = rng.random(len(unclicked_bids)) < UNCLICKED_BID_IMPRESSION_PROBABILITY
    impressions = unclicked_bids.filter(is_text_keyword & is_shown)
    return impressions.with_columns(time=sampling.draw_times(rng, len(impressions)), count=0)


def _compute_mean_quality(listings: Listings, vocabulary: Vocabulary) -> np.ndarray:
    """Returns [keywords] means of the `quality` column, which also sets click and conversion rates."""
    mean_quality = np.full(len(vocabulary), _NOISE_KEYWORD_QUALITY)
    mean_quality[vocabulary.sources == TEXT_SOURCE] = _TEXT_KEYWORD_QUALITY
    mean_quality[np.isin(vocabulary.sources, list(listings.traits))] = _TRAIT_KEYWORD_QUALITY
    return mean_quality
