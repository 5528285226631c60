"""Loads the word lists of words.toml. In a phrase, `{}` stands for the product."""

import functools
import itertools
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import numpy as np
import polars as pl

_NAME_ORDER_SEED = 0


@dataclass(frozen=True)
class Product:
    """The words of one kind of product.

    Attributes:
        parent_category: The category path above the product, such as "Home > Kitchen".
        noun: The product in keywords and titles, such as "kettle".
        plural: The last level of its category path, such as "Kettles".
        subtypes: Modifiers, such as "electric", that make further categories in a large marketplace.
        materials: The values of the material attribute.
        features: The values of the feature attribute.
    """

    parent_category: str
    noun: str
    plural: str
    subtypes: list[str]
    materials: list[str]
    features: list[str]


@dataclass(frozen=True)
class WordLists:
    """The content of words.toml.

    Attributes:
        colors: The values of the color attribute.
        sizes: The values of the size attribute.
        intents: Phrases such as "buy {}".
        description_endings: The last sentences of descriptions.
        name_prefixes: The first syllables of invented names.
        name_infixes: Their middle syllables.
        name_suffixes: Their last syllables.
        shop_suffixes: The second words of shop names.
        blocked_queries: Phrases that the global negative keywords block.
        contact_queries: Phrases with an e-mail address or a phone number.
        single_session_queries: Phrases that only one session types.
        traits: For each latent trait, the phrases of each of its values.
        products: The products.
    """

    colors: list[str]
    sizes: list[str]
    intents: list[str]
    description_endings: list[str]
    name_prefixes: list[str]
    name_infixes: list[str]
    name_suffixes: list[str]
    shop_suffixes: list[str]
    blocked_queries: list[str]
    contact_queries: list[str]
    single_session_queries: list[str]
    traits: dict[str, list[list[str]]]
    products: list[Product]

    @functools.cached_property
    def names(self) -> list[str]:
        """Every invented name, in a fixed random order, so that consecutive names are not similar."""
        syllable_combinations = itertools.product(self.name_prefixes, self.name_infixes, self.name_suffixes)
        names = sorted({"".join(syllables) for syllables in syllable_combinations})
        return np.random.default_rng(_NAME_ORDER_SEED).permutation(names).tolist()


@functools.cache
def load_word_lists() -> WordLists:
    """Returns the parsed content of words.toml."""
    text = resources.files(__package__).joinpath("words.toml").read_text(encoding="utf-8")
    definitions = tomllib.loads(text)
    definitions["products"] = [Product(**product) for product in definitions["products"]]
    return WordLists(**definitions)


def gather_words(words: Sequence[str], indices: np.ndarray) -> pl.Series:
    """Looks up words by index.

    Args:
        words: The word list.
        indices: [n] indices into `words`, or -1 for no word.

    Returns:
        [n] strings, with null for -1.
    """
    return pl.Series([None, *words], dtype=pl.String).gather(indices + 1)


def format_ids(prefix: str, numbers: np.ndarray | pl.Series) -> pl.Series:
    """Formats numbers as ids, such as "ad-17".

    Args:
        prefix: The text before each number.
        numbers: [n] integers.

    Returns:
        [n] strings.
    """
    return prefix + pl.Series(numbers).cast(pl.String)
