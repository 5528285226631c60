"""Divides the ads of a marketplace among leaf categories."""

from dataclasses import dataclass

import numpy as np

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.generate.words import Product, load_word_lists

MIN_AD_COUNT = 10
ADS_PER_ADVERTISER = 10
_MIN_ADVERTISERS_PER_PARENT = 2

# The number of categories grows as a power of the number of ads, through this reference point.
_REFERENCE_AD_COUNT = 2000
_REFERENCE_CATEGORY_COUNT = 12
_CATEGORY_COUNT_EXPONENT = 0.52
_MIN_CATEGORY_COUNT = 2

# The size of category i is proportional to (i + offset) ** exponent.
_CATEGORY_SIZE_OFFSET = 2.0
_CATEGORY_SIZE_EXPONENT = -0.6


@dataclass(frozen=True)
class LeafCategory:
    """A category at the lowest level of the category tree.

    Attributes:
        index: Its index in the marketplace.
        product: The words of its product.
        noun: The product with its subtype, such as "electric kettle".
        path: The category path, such as "Home > Kitchen > Electric Kettles".
        ad_numbers: [ads] the numbers in the ids of its ads, in ascending order.
        advertiser_numbers: The numbers in the ids of its advertisers. Categories with the same parent share
            them, so that an advertiser sells in several categories.
    """

    index: int
    product: Product
    noun: str
    path: str
    ad_numbers: np.ndarray
    advertiser_numbers: range


def create_leaf_categories(ad_count: int, seed: int) -> list[LeafCategory]:
    """Chooses the categories of a marketplace, and assigns each ad to one.

    Args:
        ad_count: The number of ads.
        seed: The random seed.

    Returns:
        The categories, from largest to smallest.

    Raises:
        InputError: `ad_count` is below `MIN_AD_COUNT`, or `seed` is negative.
    """
    if ad_count < MIN_AD_COUNT:
        raise InputError(f"--ads must be at least {MIN_AD_COUNT}, not {ad_count}.")
    if seed < 0:
        raise InputError(f"--seed must be at least 0, not {seed}.")
    product_types = _list_product_types()[: _compute_category_count(ad_count)]
    ad_numbers = _split_ad_numbers(ad_count, len(product_types), seed)
    parent_categories = [product.parent_category for product, _ in product_types]
    advertisers_by_parent = _assign_advertisers(parent_categories, ad_numbers)

    categories = []
    for index, (product, subtype) in enumerate(product_types):
        leaf_name = f"{subtype.title()} {product.plural}".strip()
        category = LeafCategory(
            index=index,
            product=product,
            noun=f"{subtype} {product.noun}".strip(),
            path=f"{product.parent_category} > {leaf_name}",
            ad_numbers=np.sort(ad_numbers[index]),
            advertiser_numbers=advertisers_by_parent[product.parent_category],
        )
        categories.append(category)
    return categories


def _compute_category_count(ad_count: int) -> int:
    growth = (ad_count / _REFERENCE_AD_COUNT) ** _CATEGORY_COUNT_EXPONENT
    return max(_MIN_CATEGORY_COUNT, round(_REFERENCE_CATEGORY_COUNT * growth))


def _list_product_types() -> list[tuple[Product, str]]:
    """Lists (product, subtype): every product without a subtype, then each with its first, and so on."""
    products = load_word_lists().products
    subtype_lists = [["", *product.subtypes] for product in products]
    product_types: list[tuple[Product, str]] = []
    for subtypes in zip(*subtype_lists, strict=True):
        product_types += zip(products, subtypes, strict=True)
    return product_types


def _split_ad_numbers(ad_count: int, category_count: int, seed: int) -> list[np.ndarray]:
    weights = (np.arange(category_count) + _CATEGORY_SIZE_OFFSET) ** _CATEGORY_SIZE_EXPONENT
    category_ends = np.round(ad_count * weights.cumsum() / weights.sum()).astype(int)
    # The numbers are shuffled, so that an id does not reveal the category.
    ad_numbers = np.random.default_rng(seed).permutation(ad_count) + 1
    return np.split(ad_numbers, category_ends[:-1])


def _assign_advertisers(parent_categories: list[str], ad_numbers: list[np.ndarray]) -> dict[str, range]:
    """Gives each parent category its own range of advertiser numbers."""
    ad_counts = dict.fromkeys(parent_categories, 0)
    for parent_category, numbers in zip(parent_categories, ad_numbers, strict=True):
        ad_counts[parent_category] += len(numbers)

    advertisers_by_parent = {}
    next_number = 1
    for parent_category, ad_count in ad_counts.items():
        advertiser_count = max(_MIN_ADVERTISERS_PER_PARENT, ad_count // ADS_PER_ADVERTISER)
        advertisers_by_parent[parent_category] = range(next_number, next_number + advertiser_count)
        next_number += advertiser_count
    return advertisers_by_parent
