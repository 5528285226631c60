"""Finds the ads that each negative keyword and negative product applies to."""

from dataclasses import dataclass

import polars as pl

from hetmatch_tf.platforms.accounts import ACCOUNT_KEYS
from hetmatch_tf.platforms.ads import AD_GROUP_LEVELS, CAMPAIGN_LEVELS, LEVELS
from hetmatch_tf.platforms.combination import CombinedReports
from hetmatch_tf.platforms.list_downloads import resolve_list_names
from hetmatch_tf.platforms.result import WarningCode, WarningRecord
from hetmatch_tf.platforms.vocabulary import Role

_ROLE = pl.col("role")
# `ad_id` identifies a scope: it is the path of the account, the campaign or the ad group.
_SCOPE_COLUMNS = ["ad_id", *ACCOUNT_KEYS, *LEVELS]
_NEGATIVE_COLUMNS = ["entity", "role", "keyword", "bid_keyword", "match_type"]


@dataclass(frozen=True)
class AssignedNegatives:
    """The result of `assign_negatives`.

    Attributes:
        rows: One row for each negative and ad: `ad_id`, `entity`, `role`, `keyword`, `bid_keyword` and
            `match_type`. A negative that matches no ad has the path of its campaign or ad group as `ad_id`.
        unlinked_entities: The members of the shared lists that no campaign links.
        warnings: The warnings about shared lists, and about negatives that name no ad.
    """

    rows: pl.DataFrame
    unlinked_entities: pl.Series
    warnings: list[WarningRecord]


def assign_negatives(combined: CombinedReports) -> AssignedNegatives:
    """Expands the negatives of accounts, campaigns and shared lists to ads.

    Args:
        combined: The rows of all reports.

    Returns:
        The negatives of each ad.

    Raises:
        InputError: The download of a shared list fits several linked lists.
    """
    entities = resolve_list_names(combined.entities.filter(~pl.col("is_removed")))
    negatives = entities.filter(
        ((_ROLE == Role.NEGATIVE) & pl.col("bid_keyword").is_not_null())
        | ((_ROLE == Role.NEGATIVE_PRODUCT) & pl.col("keyword").is_not_null())
    )
    is_member = pl.col("shared_list").is_not_null() & pl.coalesce(LEVELS).is_null()
    members = negatives.filter(is_member)
    links = entities.filter(_ROLE == Role.LIST_LINK)
    linked_members = _link_members(members, links)
    unlinked_members = members.join(linked_members, "entity", "anti")
    empty_links = links.join(linked_members, left_on="entity", right_on="link", how="anti")

    columns = [*_NEGATIVE_COLUMNS, *_SCOPE_COLUMNS]
    negatives = pl.concat([negatives.filter(~is_member).select(columns), linked_members.select(columns)])
    scopes = _complete_accounts(negatives.select(_SCOPE_COLUMNS).unique(), combined.ads)
    matches = _match_scopes(scopes, combined.ads)
    rows = negatives.join(matches, "ad_id", "left")

    warnings = [
        _create_warning(WarningCode.EMPTY_SHARED_LISTS, empty_links, "shared_list"),
        _create_warning(WarningCode.UNLINKED_SHARED_LISTS, unlinked_members, "shared_list"),
        _create_warning(WarningCode.WIDENED_NEGATIVES, rows.filter("is_widened"), "ad_id"),
        _create_warning(
            WarningCode.UNMATCHED_NEGATIVES, rows.filter(pl.col("matched_id").is_null()), "ad_id"
        ),
    ]
    return AssignedNegatives(
        rows=rows.select(*_NEGATIVE_COLUMNS, ad_id=pl.coalesce("matched_id", "ad_id")),
        unlinked_entities=unlinked_members["entity"],
        warnings=[warning for warning in warnings if warning.count],
    )


def _link_members(members: pl.DataFrame, links: pl.DataFrame) -> pl.DataFrame:
    """Returns each member once for each `link` of its list, with the scope of that link."""
    members = members.select(*_NEGATIVE_COLUMNS, "platform", "shared_list", "account")
    links = links.select(*_SCOPE_COLUMNS, "shared_list", link="entity")
    list_keys = ["platform", "shared_list"]
    own_members = links.join(members, [*list_keys, "account"], nulls_equal=True)
    # The export of a list need not name an account, and then only the list's name identifies it.
    other_links = links.join(own_members, "link", "anti")
    is_account_unknown = pl.col("account").is_null()
    tables = [
        own_members,
        other_links.join(members.filter(is_account_unknown).drop("account"), list_keys),
        other_links.filter(is_account_unknown).join(members.drop("account"), list_keys),
    ]
    return pl.concat(tables, how="diagonal")


def _complete_accounts(scopes: pl.DataFrame, ads: pl.DataFrame) -> pl.DataFrame:
    """Gives a scope whose `ACCOUNT_KEYS` have no ad the platform's only account, and each of its markets."""
    accounts = ads.select(ACCOUNT_KEYS).unique()
    accounts = accounts.with_columns(is_only_account=pl.col("account").n_unique().over("platform") == 1)
    candidates = scopes.join(accounts, ACCOUNT_KEYS, "anti", nulls_equal=True).join(accounts, "platform")
    account, market = pl.col("account"), pl.col("market")
    candidates = candidates.filter(
        account.eq_missing(pl.col("account_right")) | (account.is_null() & pl.col("is_only_account")),
        market.is_null() | (market == pl.col("market_right")),
    )
    candidates = candidates.with_columns(account="account_right", market="market_right")
    return pl.concat([scopes, candidates.select(scopes.columns)])


def _match_scopes(scopes: pl.DataFrame, ads: pl.DataFrame) -> pl.DataFrame:
    """Returns the `ad_id` of a scope, the `matched_id` of an ad in it, and `is_widened`.

    A scope without an ad is widened to the ads whose reports lack its levels, as they may include it.
    """
    ads = ads.select(*ACCOUNT_KEYS, *LEVELS, matched_id="ad_id")
    matches = pl.DataFrame(schema={"ad_id": pl.String, "matched_id": pl.String, "is_widened": pl.Boolean})
    level_flags = [pl.col(level).is_not_null().alias(f"has_{level}") for level in LEVELS]
    ignored_level_sets: list[list[str]] = [[], AD_GROUP_LEVELS, CAMPAIGN_LEVELS, LEVELS]
    for ignored_levels in ignored_level_sets:
        candidate_ads = ads.filter(True, *(pl.col(level).is_null() for level in ignored_levels))
        # Each scope is joined to the ads on the levels that it names, so scopes are grouped by those levels.
        for flags, group in scopes.join(matches, "ad_id", "anti").group_by(level_flags):
            levels = [
                level
                for level, is_named in zip(LEVELS, flags, strict=True)
                if is_named and level not in ignored_levels
            ]
            pairs = group.join(candidate_ads, [*ACCOUNT_KEYS, *levels], nulls_equal=True)
            pairs = pairs.select("ad_id", "matched_id").with_columns(is_widened=bool(ignored_levels))
            matches = pl.concat([matches, pairs])
    return matches


def _create_warning(code: WarningCode, rows: pl.DataFrame, name_column: str) -> WarningRecord:
    names = rows[name_column].drop_nulls().unique().sort()
    return WarningRecord(code, count=rows["entity"].n_unique(), values=tuple(names))
