"""The keywords of one leaf category, and which of them are relevant to each listing."""

import itertools
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.random import Generator

from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.generate.catalog import LeafCategory
from hetmatch_tf.generate.listings import Listings
from hetmatch_tf.generate.sampling import draw_lognormal
from hetmatch_tf.generate.words import gather_words, load_word_lists

# A keyword's source is one of these, or the name of a latent trait.
TEXT_SOURCE = "text"  # A listing's own words imply the keyword.
BLOCKED_SOURCE = "blocked"
CONTACT_SOURCE = "contact"
SINGLE_SESSION_SOURCE = "single_session"

MAX_ATTRIBUTES_PER_KEYWORD = 3
PART_NUMBER_KEYWORDS_PER_AD = 0.02
PRIVATE_QUERY_CATEGORY_COUNT = 2

_TEXT_FREQUENCY_SIGMA = 0.8
# A trait has few keywords, and none of them should be too rare to learn.
_PHRASE_FREQUENCY_SIGMA = 0.3
_CATEGORY_PRICE_RANGE = (0.3, 1.2)
_PRICE_SIGMA = 0.4
_COMBINATION_COUNT_SIGMA = 0.4

# A large category has this many keywords per ad, about 100 of which are phrases and not attribute keywords.
_KEYWORDS_PER_AD = 0.9
_APPROXIMATE_PHRASE_COUNT = 100
# A small category has more attribute keywords per ad, up to a fixed number.
_SMALL_CATEGORY_KEYWORDS_PER_AD = 3
_SMALL_CATEGORY_MAX_KEYWORDS = 120


@dataclass(frozen=True)
class Vocabulary:
    """The keywords of one category.

    Attributes:
        texts: [keywords] strings.
        sources: [keywords] source names, such as `TEXT_SOURCE` or "style".
        topics: [keywords] integers. Keywords of one topic occur together in sessions and auctions.
        frequencies: [keywords] how often shoppers type each, relative to a listing's other relevant keywords.
        prices: [keywords] mean costs per click.
        relevant_keywords: For `TEXT_SOURCE` and each trait, [listings, options] keyword indices, padded with
            `MISSING_INDEX`.
    """

    texts: pl.Series
    sources: np.ndarray
    topics: np.ndarray
    frequencies: np.ndarray
    prices: np.ndarray
    relevant_keywords: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.texts)

    def find_by_source(self, source: str) -> np.ndarray:
        """Finds the keywords of one source.

        Args:
            source: A value of `sources`.

        Returns:
            Keyword indices in ascending order.
        """
        return np.flatnonzero(self.sources == source)


def draw_vocabulary(rng: Generator, category: LeafCategory, listings: Listings) -> Vocabulary:
    """Draws the keywords of a category.

    Args:
        rng: The category's random generator.
        category: The category.
        listings: Its listings.

    Returns:
        The vocabulary.
    """
    keywords, relevant_keywords = _draw_keywords(rng, category, listings)
    keyword_count = len(keywords)
    sources = keywords["source"].to_numpy().astype(str)
    text_frequencies = draw_lognormal(rng, keyword_count, _TEXT_FREQUENCY_SIGMA)
    phrase_frequencies = draw_lognormal(rng, keyword_count, _PHRASE_FREQUENCY_SIGMA)
    category_price = rng.uniform(*_CATEGORY_PRICE_RANGE)
    prices = category_price * draw_lognormal(rng, keyword_count, _PRICE_SIGMA)
    return Vocabulary(
        texts=keywords["text"],
        sources=sources,
        topics=keywords["topic"].rank("dense").to_numpy().astype(np.int64),
        frequencies=np.where(sources == TEXT_SOURCE, text_frequencies, phrase_frequencies),
        prices=prices,
        relevant_keywords=relevant_keywords,
    )


def _draw_keywords(
    rng: Generator, category: LeafCategory, listings: Listings
) -> tuple[pl.DataFrame, dict[str, np.ndarray]]:
    """Returns rows of (text, source, topic), and `Vocabulary.relevant_keywords`."""
    word_lists = load_word_lists()
    attribute_keywords, attribute_indices = _draw_attribute_keywords(rng, category, listings)
    part_number_keywords, part_number_indices = _draw_part_number_keywords(
        rng, category, listings, first_index=len(attribute_keywords)
    )
    tables = [attribute_keywords, part_number_keywords]
    relevant_keywords = {TEXT_SOURCE: np.column_stack([attribute_indices, part_number_indices])}

    for trait, phrase_lists in word_lists.traits.items():
        first_index = sum(len(table) for table in tables)
        phrases_per_value = len(phrase_lists[0])
        value_starts = first_index + phrases_per_value * listings.traits[trait]
        relevant_keywords[trait] = value_starts[:, None] + np.arange(phrases_per_value)
        tables += [_build_phrase_keywords(category, trait, phrases) for phrases in phrase_lists]

    tables.append(_build_phrase_keywords(category, BLOCKED_SOURCE, word_lists.blocked_queries))
    if category.index < PRIVATE_QUERY_CATEGORY_COUNT:
        tables += [
            _build_phrase_keywords(category, CONTACT_SOURCE, word_lists.contact_queries),
            _build_phrase_keywords(category, SINGLE_SESSION_SOURCE, word_lists.single_session_queries),
        ]
    return pl.concat(tables), relevant_keywords


def _draw_attribute_keywords(
    rng: Generator, category: LeafCategory, listings: Listings
) -> tuple[pl.DataFrame, np.ndarray]:
    """Returns the most frequent attribute combinations, and [listings, subsets] indices into them."""
    # A combination is a mixed-radix number with one digit for each attribute. The digit 0 omits it.
    radices = [len(words) + 1 for words in listings.attribute_words.values()]
    digit_weights = np.cumprod([1, *radices[:-1]])
    subset_masks = _list_attribute_subsets(len(radices))
    listing_digits = np.column_stack(list(listings.attributes.values())) + 1
    codes = listing_digits @ (subset_masks * digit_weights).T
    distinct_codes, code_indices, counts = np.unique(codes, return_inverse=True, return_counts=True)

    noisy_counts = counts * draw_lognormal(rng, len(distinct_codes), _COMBINATION_COUNT_SIGMA)
    # Code 0 is the noun alone. It must be selected, so that every listing has a relevant keyword.
    priorities = np.where(distinct_codes == 0, np.inf, noisy_counts)
    keyword_count = _compute_attribute_keyword_count(listings.ad_count)
    selected = np.argsort(-priorities, kind="stable")[:keyword_count]
    keyword_indices = np.full(len(distinct_codes), MISSING_INDEX)
    keyword_indices[selected] = np.arange(len(selected))

    combinations = {}
    for attribute_index, (name, words) in enumerate(listings.attribute_words.items()):
        digits = distinct_codes[selected] // digit_weights[attribute_index] % radices[attribute_index]
        combinations[name] = gather_words(words, digits - 1)
    keywords = _format_combinations(category, pl.DataFrame(combinations))
    return keywords, keyword_indices[code_indices].reshape(codes.shape)


def _list_attribute_subsets(attribute_count: int) -> np.ndarray:
    """Returns [subsets, attributes] 0/1 masks of the attributes that one keyword may combine."""
    masks = itertools.product((0, 1), repeat=attribute_count)
    return np.array([mask for mask in masks if sum(mask) <= MAX_ATTRIBUTES_PER_KEYWORD])


def _compute_attribute_keyword_count(ad_count: int) -> int:
    large_category_count = int(_KEYWORDS_PER_AD * ad_count) - _APPROXIMATE_PHRASE_COUNT
    small_category_count = min(_SMALL_CATEGORY_KEYWORDS_PER_AD * ad_count, _SMALL_CATEGORY_MAX_KEYWORDS)
    return max(large_category_count, small_category_count)


def _format_combinations(category: LeafCategory, combinations: pl.DataFrame) -> pl.DataFrame:
    """Turns rows of attribute words, with null for an omitted attribute, into keywords."""
    product = pl.concat_str(pl.exclude("intent"), pl.lit(category.noun), separator=" ", ignore_nulls=True)
    intent_parts = pl.col("intent").fill_null("{}").str.split("{}")
    return combinations.select(
        text=pl.concat_str(intent_parts.list.first(), product, intent_parts.list.last()).str.to_lowercase(),
        source=pl.lit(TEXT_SOURCE),
        topic=pl.coalesce("brand", "feature", "material", "color", pl.lit(category.noun)),
    )


def _draw_part_number_keywords(
    rng: Generator, category: LeafCategory, listings: Listings, first_index: int
) -> tuple[pl.DataFrame, np.ndarray]:
    """Returns keywords that name one ad's part number, and [listings] indices that start at `first_index`."""
    keyword_count = int(np.ceil(PART_NUMBER_KEYWORDS_PER_AD * listings.ad_count))
    ad_indices = rng.choice(listings.active_ad_indices, keyword_count, replace=False)
    keyword_indices = np.full(len(listings), MISSING_INDEX)
    keyword_indices[ad_indices] = first_index + np.arange(keyword_count)
    texts = listings.part_numbers.gather(ad_indices).str.to_lowercase() + f" {category.noun}"
    brands = gather_words(listings.attribute_words["brand"], listings.attributes["brand"][ad_indices])
    return pl.DataFrame({"text": texts, "source": TEXT_SOURCE, "topic": brands}), keyword_indices


def _build_phrase_keywords(category: LeafCategory, source: str, phrases: list[str]) -> pl.DataFrame:
    """Inserts the category's noun into phrases, which together form one topic."""
    texts = [phrase.format(category.noun) for phrase in phrases]
    return pl.DataFrame({"text": texts, "source": source, "topic": phrases[0]})
