"""Finds the ad group that should receive each query: one that sells the same product as its source."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from enum import IntEnum
from typing import Any

import polars as pl

from hetmatch_tf.plan.ad_profiles import AdProfile, Phrase, ProfileBuilder
from hetmatch_tf.plan.batches import AccountBatch

# A query is compared with at most this many ads for each index key, which keeps time and memory linear.
_MAX_ADS_PER_KEY = 50
_MIN_SPECIFIC_STEM_COUNT = 2
_ROUTE_SCHEMA = pl.Schema({"destination": pl.Int32, "destination_evidence": pl.Int8})


class Evidence(IntEnum):
    """Why an ad is taken to sell the product of a query's source. A higher value is stronger."""

    KEYWORDS = 1
    PORTFOLIO = 2
    NAME = 3
    PRODUCT = 4
    SOURCE = 5  # The query stays in the ad that bought it.
    MAP = 6


def add_destinations(
    queries: pl.DataFrame, batch: AccountBatch, ads: pl.DataFrame, mapped_ads: dict[int, list[int]]
) -> pl.DataFrame:
    """Selects a destination for each query.

    Args:
        queries: A table with account, ad (the source), term and is_product.
        batch: The accounts.
        ads: The result of `add_ad_roles`.
        mapped_ads: The user's destinations for each source. A source that is listed uses no others.

    Returns:
        `queries` with `destination` (an ad, or null if there is none) and `destination_evidence` (an
        `Evidence`, which is `MAP` for every query of a mapped source).
    """
    routes = []
    if not queries.is_empty():
        router = _Router(batch, ads.filter(pl.col("account").is_in(queries["account"].implode())), mapped_ads)
        routes = [router.route_query(*row) for row in queries.select("ad", "term", "is_product").iter_rows()]
    return queries.hstack(pl.DataFrame(routes, _ROUTE_SCHEMA, orient="row"))


class _Router:
    """Indexes the ads that can be destinations, by product, name, portfolio and head word."""

    def __init__(self, batch: AccountBatch, ads: pl.DataFrame, mapped_ads: dict[int, list[int]]) -> None:
        self._builder = ProfileBuilder(batch)
        self._mapped_ads = mapped_ads
        self._profiles: dict[int, AdProfile] = {}
        clicks = batch.terms.group_by("ad").agg(pl.sum("clicks"))
        ads = ads.join(clicks, "ad", "left").sort(
            "clicks", "ad_id", descending=[True, False], nulls_last=True
        )
        self._ad_rows: dict[int, dict[str, Any]] = {row["ad"]: row for row in ads.iter_rows(named=True)}
        self._ranks = {ad: rank for rank, ad in enumerate(self._ad_rows)}
        self._ads_by_account: defaultdict[int, list[int]] = defaultdict(list)
        for ad, account in ads.select("ad", "account").iter_rows():
            self._ads_by_account[account].append(ad)
        self._indices: dict[tuple[int, bool], dict[Hashable, list[AdProfile]]] = {}

    def route_query(self, source_ad: int, term: str, is_product: bool) -> tuple[int | None, Evidence | None]:
        """Returns the destination of a query, and the evidence for it."""
        source_row = self._ad_rows[source_ad]
        is_mapped = source_ad in self._mapped_ads
        if not is_mapped and source_row["takes_products" if is_product else "takes_match_type"]:
            return source_ad, Evidence.SOURCE

        query = None if is_product else self._builder.parse_phrase(source_row["account"], term)
        if is_mapped:
            return self._select_mapped_ad(source_ad, query), Evidence.MAP
        source = self._get_profile(source_ad)
        matches = [
            (evidence, _measure_fit(query, candidate), candidate)
            for candidate in self._list_candidates(source_row["account"], source, query)
            if (evidence := _find_evidence(source, query, candidate))
        ]
        if matches:
            evidence, fit, best = max(matches, key=lambda match: (*match[:2], -self._ranks[match[2].ad]))
            tied_names = {match[2].name_stems for match in matches if match[:2] == (evidence, fit)}
            # Weak evidence that fits several products equally identifies none of them.
            if evidence >= Evidence.NAME or len(tied_names) == 1:
                return best.ad, evidence
        if query is not None and source_row["keeps_keywords"]:
            return source_ad, Evidence.SOURCE
        return None, None

    def _select_mapped_ad(self, source_ad: int, query: Phrase | None) -> int | None:
        role = "takes_products" if query is None else "takes_keywords"
        usable_ads = [ad for ad in self._mapped_ads[source_ad] if self._ad_rows[ad][role]]

        def measure_preference(ad: int) -> tuple[bool, tuple[float, ...]]:
            return self._ad_rows[ad]["takes_match_type"], _measure_fit(query, self._get_profile(ad))

        return max(usable_ads[:_MAX_ADS_PER_KEY], key=measure_preference, default=None)

    def _get_profile(self, ad: int) -> AdProfile:
        if ad not in self._profiles:
            self._profiles[ad] = self._builder.build_profile(self._ad_rows[ad])
        return self._profiles[ad]

    def _list_candidates(self, account: int, source: AdProfile, query: Phrase | None) -> list[AdProfile]:
        index = self._get_index(account, is_product=query is None)
        keys = list(_iterate_ad_keys(source))[:_MAX_ADS_PER_KEY]
        candidates = [profile for key in keys for profile in index.get(key, [])[:_MAX_ADS_PER_KEY]]
        for stem in query.stems if query else ():
            # A stem that more ads depend on is too common to identify a product.
            if len(profiles := index.get(("stem", stem), [])) <= _MAX_ADS_PER_KEY:
                candidates += profiles
        return list({profile.ad: profile for profile in candidates}.values())

    def _get_index(self, account: int, is_product: bool) -> dict[Hashable, list[AdProfile]]:
        if (account, is_product) not in self._indices:
            role = "takes_products" if is_product else "takes_match_type"
            index = defaultdict(list)
            for ad in self._ads_by_account[account]:
                if self._ad_rows[ad][role]:
                    profile = self._get_profile(ad)
                    stem_keys = [("stem", stem) for stem in profile.core_stems or profile.heads]
                    for key in [*_iterate_ad_keys(profile), *stem_keys]:
                        index[key].append(profile)
            self._indices[account, is_product] = index
        return self._indices[account, is_product]


def _iterate_ad_keys(profile: AdProfile) -> Iterator[Hashable]:
    if profile.has_product_name:
        yield "name", profile.name_stems
    if profile.portfolio:
        yield "portfolio", profile.portfolio
    for product in sorted(profile.products):
        yield "product", product


def _find_evidence(source: AdProfile, query: Phrase | None, candidate: AdProfile) -> Evidence | None:
    """Decides whether `candidate` sells what `source` sold for `query`, which is None for an ASIN."""
    if source.products and candidate.products:
        if source.products <= candidate.products:
            return Evidence.PRODUCT
        if source.products.isdisjoint(candidate.products):
            return None
    elif source.portfolio and candidate.portfolio and source.portfolio != candidate.portfolio:
        return None

    has_product_names = source.has_product_name and candidate.has_product_name
    has_same_name = has_product_names and source.name_stems == candidate.name_stems
    has_same_portfolio = bool(source.portfolio) and source.portfolio == candidate.portfolio
    if query is None:
        if has_same_name:
            return Evidence.NAME
        return (
            Evidence.PORTFOLIO if has_same_portfolio and candidate.name_stems <= source.topic_stems else None
        )

    shares_head = not candidate.heads.isdisjoint(query.stems | source.topic_stems)
    if has_same_name and (shares_head or not candidate.heads):
        return Evidence.NAME
    # The source is about a word of the query that the candidate never uses: "gardening" gloves.
    source_stems = source.name_stems if _contains_keyword(query, candidate) else source.topic_stems
    if not query.stems & source_stems <= candidate.known_stems:
        return None
    # An ad for kettles may convert on "toaster", but what it sells is still a kettle.
    if source.subject_stems and source.subject_stems.isdisjoint(candidate.known_stems):
        return None
    if has_same_portfolio and (query.head in candidate.heads or candidate.heads & source.topic_stems):
        return Evidence.PORTFOLIO
    return Evidence.KEYWORDS if _matches_keywords(query, candidate) else None


def _matches_keywords(query: Phrase, candidate: AdProfile) -> bool:
    """Tests whether `query` has the words that the keywords share, and names the same product."""
    if not candidate.core_stems <= query.stems:
        return False
    # A query that ends in another word of the ad's own is a reordering. A new word may name an accessory.
    is_reordering = query.head in candidate.known_stems and _contains_keyword(query, candidate)
    return query.head in candidate.heads or is_reordering


def _contains_keyword(query: Phrase, candidate: AdProfile) -> bool:
    """Tests whether `query` has all the words of a keyword that is specific enough to name a product."""
    return any(
        len(keyword.stems) >= _MIN_SPECIFIC_STEM_COUNT and keyword.stems <= query.stems
        for keyword in candidate.keywords
    )


def _measure_fit(query: Phrase | None, candidate: AdProfile) -> tuple[float, ...]:
    """Orders the candidates that have equal evidence. A higher value is better."""
    if query is None:
        return (-len(candidate.products),)
    return (
        query.has_brand == candidate.is_for_brand,
        -len(candidate.core_stems - query.stems),
        len(query.stems & candidate.known_stems),
        len(candidate.core_stems),
        -len(candidate.products),
    )
