"""The products on sale in one leaf category, and the `ads` and `items` tables that describe them."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.random import Generator

from hetmatch_tf.generate.catalog import LeafCategory
from hetmatch_tf.generate.sampling import draw_lognormal, draw_skewed_indices
from hetmatch_tf.generate.words import format_ids, gather_words, load_word_lists

UNADVERTISED_ITEMS_PER_AD = 0.35
NEW_AD_FRACTION = 0.05
AD_ITEM_PROBABILITY = 0.9
MISSING_CATEGORY_PROBABILITY = 0.03
_POPULARITY_SIGMA = 0.9
# A category has this many brands, plus the square root of its number of ads.
_BASE_BRAND_COUNT = 2

_MIN_BUDGET = 5
_BUDGET_PER_POPULARITY = 40
_BUDGET_SIGMA = 0.6

_PART_NUMBER_PREFIXES = [first + second for first in "BDHKMRTV" for second in "CLNSXZ"]
_MIN_SERIAL_NUMBER = 1000
_FOUR_DIGIT_NUMBER_COUNT = 9000


@dataclass(frozen=True)
class Listings:
    """The products of one category. A listing is an ad, an item, or both. The ads come first.

    Attributes:
        ad_count: The number of ads.
        ad_ids: [ads] ids.
        item_ids: [listings] ids; null for an ad without an item.
        part_numbers: [listings] distinct codes.
        attribute_words: For each attribute, such as "brand", the words of its values.
        attributes: For each attribute, [listings] indices into `attribute_words`.
        traits: For each latent trait, [listings] indices of its values. No table holds them.
        popularity: [listings] traffic weights with a mean near 1; 0 for a new ad.
    """

    ad_count: int
    ad_ids: pl.Series
    item_ids: pl.Series
    part_numbers: pl.Series
    attribute_words: dict[str, list[str]]
    attributes: dict[str, np.ndarray]
    traits: dict[str, np.ndarray]
    popularity: np.ndarray

    def __len__(self) -> int:
        return len(self.popularity)

    @property
    def is_ad(self) -> np.ndarray:
        """[listings] Boolean."""
        return np.arange(len(self)) < self.ad_count

    @property
    def is_item(self) -> np.ndarray:
        """[listings] Boolean."""
        return self.item_ids.is_not_null().to_numpy()

    @property
    def active_ad_indices(self) -> np.ndarray:
        """The indices of the ads that are not new."""
        return np.flatnonzero(self.popularity[: self.ad_count])


def draw_listings(rng: Generator, category: LeafCategory) -> Listings:
    """Draws the ads of a category, and some items that have no ad.

    Args:
        rng: The category's random generator.
        category: The category.

    Returns:
        The listings.
    """
    ad_count = len(category.ad_numbers)
    listing_count = ad_count + int(np.ceil(UNADVERTISED_ITEMS_PER_AD * ad_count))

    popularity = draw_lognormal(rng, listing_count, _POPULARITY_SIGMA)
    new_ad_indices = rng.choice(ad_count, round(NEW_AD_FRACTION * ad_count), replace=False)
    popularity[new_ad_indices] = 0

    item_ids = format_ids(f"item-{category.index + 1}-", rng.permutation(listing_count) + 1)
    ads_without_item = np.flatnonzero(rng.random(ad_count) > AD_ITEM_PROBABILITY)
    item_ids = item_ids.scatter(ads_without_item, None)
    part_numbers = _draw_part_numbers(rng, listing_count)

    attribute_words = _list_attribute_words(category)
    attributes = {
        name: draw_skewed_indices(rng, len(words), listing_count) for name, words in attribute_words.items()
    }
    traits = {
        name: rng.integers(len(values), size=listing_count)
        for name, values in load_word_lists().traits.items()
    }
    return Listings(
        ad_count=ad_count,
        ad_ids=format_ids("ad-", category.ad_numbers),
        item_ids=item_ids,
        part_numbers=part_numbers,
        attribute_words=attribute_words,
        attributes=attributes,
        traits=traits,
        popularity=popularity,
    )


def build_listing_tables(
    rng: Generator, category: LeafCategory, listings: Listings
) -> dict[str, pl.DataFrame]:
    """Builds a category's rows of the `ads` and `items` tables.

    Args:
        rng: The category's random generator.
        category: The category.
        listings: Its listings.

    Returns:
        The two tables, by name.
    """
    ad_count = listings.ad_count
    advertiser_offsets = draw_skewed_indices(rng, len(category.advertiser_numbers), len(listings))
    advertiser_numbers = category.advertiser_numbers.start + advertiser_offsets
    text_columns = _build_text_columns(rng, category, listings)
    text_columns = text_columns.with_columns(shop=_build_shop_names(advertiser_numbers))
    items = text_columns.select(listings.item_ids.alias("item_id"), pl.all()).drop_nulls("item_id")

    budget_noise = draw_lognormal(rng, ad_count, _BUDGET_SIGMA)
    budgets = np.ceil(_MIN_BUDGET + _BUDGET_PER_POPULARITY * listings.popularity[:ad_count] * budget_noise)
    ads = text_columns.head(ad_count).select(
        listings.ad_ids.alias("ad_id"),
        pl.all(),
        advertiser_id=format_ids("adv-", advertiser_numbers[:ad_count]),
        item_id=listings.item_ids.head(ad_count),
        budget=budgets,
    )
    has_category = pl.Series(rng.random(ad_count) > MISSING_CATEGORY_PROBABILITY)
    ads = ads.with_columns(category=pl.when(has_category).then("category"))
    return {"ads": ads, "items": items}


def _list_attribute_words(category: LeafCategory) -> dict[str, list[str]]:
    """Returns the attributes in the order in which their words appear in a keyword."""
    word_lists = load_word_lists()
    brand_count = _BASE_BRAND_COUNT + int(len(category.ad_numbers) ** 0.5)
    # Categories with the same parent start at the same name, and so share brands.
    brands = np.roll(word_lists.names, -category.advertiser_numbers.start)[:brand_count]
    return {
        "brand": brands.tolist(),
        "size": word_lists.sizes,
        "feature": category.product.features,
        "color": word_lists.colors,
        "material": category.product.materials,
        "intent": word_lists.intents,
    }


def _draw_part_numbers(rng: Generator, count: int) -> pl.Series:
    """Draws distinct codes such as KX-4821."""
    serial_offsets = rng.choice(max(_FOUR_DIGIT_NUMBER_COUNT, count), count, replace=False)
    prefixes = gather_words(_PART_NUMBER_PREFIXES, rng.integers(len(_PART_NUMBER_PREFIXES), size=count))
    return prefixes + format_ids("-", _MIN_SERIAL_NUMBER + serial_offsets)


def _build_text_columns(rng: Generator, category: LeafCategory, listings: Listings) -> pl.DataFrame:
    """Returns the title, description, category, brand and properties of each listing."""
    endings = load_word_lists().description_endings
    attribute_columns = {
        name: gather_words(words, listings.attributes[name])
        for name, words in listings.attribute_words.items()
    }
    fields = pl.DataFrame(attribute_columns).with_columns(
        noun=pl.lit(category.noun),
        part_number=listings.part_numbers,
        ending=gather_words(endings, rng.integers(len(endings), size=len(listings))),
    )
    product_name = pl.format("{} {} {} {}, {}", "brand", "feature", "material", "noun", "color")
    summary = pl.format("The {} {} by {}, in {} {}.", "feature", "noun", "brand", "color", "material")
    return fields.select(
        title=pl.format("{} ({})", product_name.str.to_titlecase(), "part_number"),
        description=pl.format("{} Size: {}. {}", summary, "size", "ending"),
        category=pl.lit(category.path),
        brand="brand",
        properties=pl.format("material: {}; colour: {}; size: {}", "material", "color", "size"),
    )


def _build_shop_names(advertiser_numbers: np.ndarray) -> pl.Series:
    word_lists = load_word_lists()
    # A name that is used again gets the next suffix.
    reuse_counts, name_indices = np.divmod(advertiser_numbers, len(word_lists.names))
    suffix_indices = (reuse_counts + name_indices) % len(word_lists.shop_suffixes)
    # Brands take names from the start of the list, so shops take them from its end.
    names = gather_words(word_lists.names[::-1], name_indices)
    return names + " " + gather_words(word_lists.shop_suffixes, suffix_indices)
