"""Describes what an ad sells, by its product ids, its portfolio, its names and its words."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from hetmatch_tf.plan.batches import AccountBatch
from hetmatch_tf.plan.stems import get_stem
from hetmatch_tf.platforms.product_ids import GENERATED_ASIN
from hetmatch_tf.text.brand_names import split_name
from hetmatch_tf.text.stop_words import STOP_WORDS

Stems = frozenset[str]

# An ad is described by this many of its keywords, and as many of its queries.
_MAX_TEXTS_PER_AD = 50
# With fewer queries, the words that they share may be a coincidence.
_MIN_QUERY_COUNT = 3
# An ad is about a word of its name if this fraction of its queries, and more than one, have the word.
_MIN_SUBJECT_FRACTION = 0.2
_ASIN = re.compile(f"(?<![a-z0-9]){GENERATED_ASIN}(?![a-z0-9])", re.IGNORECASE)
_DATE_OR_DEFAULT_NAME = re.compile(
    r"\d+([/:.-]\d+){2,}|(ad ?group|campaign|anzeigengruppe|kampagne)[\s#_-]*\d*", re.IGNORECASE
)
# Words that name the role of a campaign or an ad group, and not its product.
_STRUCTURE_WORDS = frozenset(
    {"auto", "automatic", "manual", "manuell", "exact", "phrase", "broad", "match", "bmm", "close", "loose"}
    | {
        "substitutes",
        "complements",
        "keyword",
        "keywords",
        "kw",
        "kws",
        "product",
        "products",
        "asin",
        "asins",
    }
    | {
        "pat",
        "pt",
        "target",
        "targets",
        "targeting",
        "category",
        "sp",
        "sponsored",
        "ppc",
        "ad",
        "ads",
        "group",
    }
    | {"search", "shopping", "dsa", "dynamic", "pmax", "research", "discovery", "harvest", "performance"}
    | {"brand", "branded", "nonbrand", "non", "generic", "competitor", "competitors", "defense", "defensive"}
    | {"test", "default", "main", "general", "all", "everything", "new", "old", "copy", "winners", "scale"}
)
# What follows one of these qualifies the product: "kettle for camping".
_PREPOSITIONS = frozenset({"for", "with", "without", "in", "near", "on", "to", "under", "für", "mit", "para"})
# These follow the name of any product.
_TRAILING_WORDS = frozenset(
    {"set", "sets", "kit", "pack", "pcs", "bulk", "sale", "price", "prices", "online", "uk", "usa", "cheap"}
    | {"cm", "mm", "inch", "oz", "ml", "litre", "liter", "small", "large", "men", "women", "kids"}
    | {"black", "white", "red", "blue", "green", "pink", "grey", "gray"}
)


@dataclass(frozen=True)
class Phrase:
    """The words of a keyword or a query.

    Attributes:
        stems: The stems, except those of brands and function words.
        head: The stem that names the product, such as "kettl" in "glass kettle for tea", or "".
        has_brand: Whether the text has a word of a brand.
    """

    stems: Stems
    head: str
    has_brand: bool


@dataclass(frozen=True)
class AdProfile:
    """The evidence of what an ad sells. No set has a brand's word.

    Attributes:
        ad: The ad's index.
        portfolio: Its portfolio, if it has one.
        products: Its advertised products, or else the ASINs in its names.
        name_stems: The stems of its campaign's and ad group's names, without words such as "auto".
        has_product_name: False if `name_stems` is empty, or only qualifies other words, as a brand does.
        subject_stems: Those of `name_stems` that its queries confirm, which a catch-all ad lacks.
        topic_stems: `name_stems`, and the stems that most of its queries have.
        keywords: Its keywords. If the logs list none, its converting queries stand in.
        heads: The stems that are the head of most of the `keywords` that have them.
        core_stems: The stems that most of `keywords` have.
        known_stems: All the stems of its names, its keywords and its converting queries.
        is_for_brand: Whether most of `keywords` have a brand's word.
    """

    ad: int
    portfolio: str | None
    products: frozenset[str]
    name_stems: Stems
    has_product_name: bool
    subject_stems: Stems
    topic_stems: Stems
    keywords: tuple[Phrase, ...]
    heads: Stems
    core_stems: Stems
    known_stems: Stems
    is_for_brand: bool


class ProfileBuilder:
    """Builds the profiles of a batch's ads."""

    def __init__(self, batch: AccountBatch) -> None:
        """Collects the texts of each ad.

        Args:
            batch: The accounts, after `add_term_classes`.
        """
        self._brand_words: defaultdict[int, set[str]] = defaultdict(set)
        brands = pl.concat(table.select("account", "brand_name") for table in (batch.terms, batch.targets))
        for account, brand_name in brands.drop_nulls().unique().iter_rows():
            words = split_name(brand_name)
            self._brand_words[account].update(words, ["".join(words)])
        keywords = batch.targets.filter(
            pl.col("target_kind") == "keyword", pl.col("status").ne_missing("removed")
        )
        queries = batch.terms.filter(~pl.col("is_product"))
        self._keywords = _list_top_texts(keywords, "target")
        self._queries = _list_top_texts(queries, "term")
        self._converting_queries = _list_top_texts(queries.filter(pl.col("conversions") > 0), "term")
        self._phrases: dict[tuple[int, str], Phrase] = {}

    def parse_phrase(self, account: int, text: str) -> Phrase:
        """Finds the stems and the head of a text.

        Args:
            account: The account, whose brands are left out.
            text: A keyword or a query.

        Returns:
            The phrase.
        """
        if (account, text) not in self._phrases:
            all_words = split_name(text)
            words = [word for word in all_words if word not in self._brand_words[account]]
            stems = frozenset(get_stem(word) for word in words if word not in STOP_WORDS)
            self._phrases[account, text] = Phrase(stems, _find_head(words), len(words) < len(all_words))
        return self._phrases[account, text]

    def build_profile(self, ad_row: dict[str, Any]) -> AdProfile:
        """Describes one ad.

        Args:
            ad_row: A row of `AccountBatch.ads`.

        Returns:
            Its profile.
        """
        ad, account = ad_row["ad"], ad_row["account"]
        listed_keywords, queries, converting_queries = (
            [self.parse_phrase(account, text) for text in texts.get(ad, ())]
            for texts in (self._keywords, self._queries, self._converting_queries)
        )
        keywords = listed_keywords or converting_queries
        name = " | ".join(filter(None, [ad_row["campaign"], ad_row["ad_group"]])) or ad_row["title"] or ""
        name_words = split_name(_DATE_OR_DEFAULT_NAME.sub(" ", _ASIN.sub(" ", name)))
        product_name = " ".join(word for word in name_words if word not in _STRUCTURE_WORDS)
        name_stems = self.parse_phrase(account, product_name).stems
        products = (ad_row["advertised_products"] or "").split(";") if ad_row["advertised_products"] else []
        products = products or _ASIN.findall(ad_row["ad_group"] or "") or _ASIN.findall(name)
        return AdProfile(
            ad=ad,
            portfolio=ad_row["portfolio"],
            products=frozenset(product.strip().upper() for product in products),
            name_stems=name_stems,
            has_product_name=not name_stems <= _find_qualifiers([*keywords, *queries]),
            subject_stems=_find_subject_stems(name_stems, queries),
            topic_stems=name_stems.union(
                _find_core_stems(queries) if len(queries) >= _MIN_QUERY_COUNT else ()
            ),
            keywords=tuple(keywords),
            heads=_find_heads(keywords),
            core_stems=_find_core_stems(keywords),
            known_stems=name_stems.union(*(phrase.stems for phrase in [*keywords, *converting_queries])),
            is_for_brand=2 * sum(keyword.has_brand for keyword in keywords) > len(keywords),
        )


def _list_top_texts(rows: pl.DataFrame, text_column: str) -> dict[int, list[str]]:
    rows = rows.sort("clicks", text_column, descending=[True, False], nulls_last=True)
    texts = pl.col(text_column).unique(maintain_order=True).head(_MAX_TEXTS_PER_AD)
    return dict(rows.group_by("ad").agg(texts).iter_rows())


def _find_head(words: Sequence[str]) -> str:
    """Returns the stem of the last word that can name a product, before any preposition."""
    head = ""
    for word in words:
        if head and word in _PREPOSITIONS:
            break
        is_unit = len(word) == 1 and word.isascii()
        if word.isalpha() and not is_unit and word not in STOP_WORDS and word not in _TRAILING_WORDS:
            head = word
    return get_stem(head)


def _find_heads(keywords: Sequence[Phrase]) -> Stems:
    head_counts = Counter(keyword.head for keyword in keywords if keyword.head)
    stem_counts = Counter(stem for keyword in keywords for stem in keyword.stems)
    return frozenset(stem for stem, count in head_counts.items() if 2 * count > stem_counts[stem])


def _find_qualifiers(phrases: Sequence[Phrase]) -> Stems:
    """Returns the stems that occur beside other words, and never as their head."""
    phrases = [phrase for phrase in phrases if len(phrase.stems) > 1]
    return frozenset(stem for phrase in phrases for stem in phrase.stems) - {
        phrase.head for phrase in phrases
    }


def _find_subject_stems(name_stems: Stems, queries: Sequence[Phrase]) -> Stems:
    counts = Counter(stem for query in queries for stem in query.stems & name_stems)
    min_count = max(_MIN_SUBJECT_FRACTION * len(queries), 2)
    return frozenset(stem for stem, count in counts.items() if count >= min_count)


def _find_core_stems(phrases: Sequence[Phrase]) -> Stems:
    counts = Counter(stem for phrase in phrases for stem in phrase.stems)
    return frozenset(stem for stem, count in counts.items() if 2 * count > len(phrases))
