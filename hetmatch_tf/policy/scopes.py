"""Finds the scopes of negative keywords that contain an ad."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.policy.rule_tables import SCOPE_COLUMNS, normalize_category_name

CATEGORY_SEPARATOR = " > "


class AdIdentity(NamedTuple):
    """The values of an ad that a scope can name. An unknown value is None.

    Attributes:
        ad_id: The ad's id.
        advertiser_id: Its advertiser.
        categories: The category that was given for it, and the one that the model uses.
        is_id_foreign: True if `ad_id` belongs to another advertiser's ad. Then it selects only the rules
            that also name `advertiser_id`.
    """

    ad_id: str | None = None
    advertiser_id: str | None = None
    categories: tuple[str | None, ...] = ()
    is_id_foreign: bool = False


class ScopeIndex:
    """Groups rules by scope. A scope is a distinct (ad_id, advertiser_id, category), identified by its index.

    Attributes:
        scopes: The `SCOPE_COLUMNS` of each scope. The scope of every ad is omitted.
        rules_by_scope: For each scope, its rule indices.
    """

    def __init__(self, table: pl.DataFrame) -> None:
        """Builds the index.

        Args:
            table: `SCOPE_COLUMNS` as `normalize_rules` returns them, and the index `rule`.
        """
        table = table.filter(pl.any_horizontal(pl.col(SCOPE_COLUMNS).is_not_null()))
        table = table.sort(*SCOPE_COLUMNS, "rule")
        groups = table.group_by(SCOPE_COLUMNS, maintain_order=True).len()
        self.scopes = groups.select(SCOPE_COLUMNS)
        self.rules_by_scope = RaggedArray.from_lengths(groups["len"].to_numpy(), table["rule"].to_numpy())

        self._scopes_by_ad_id: dict[str, dict[str | None, int]] = defaultdict(dict)
        self._group_scopes: dict[tuple[str | None, str | None], int] = {}
        for index, (ad_id, advertiser_id, category) in enumerate(self.scopes.iter_rows()):
            if ad_id is None:
                self._group_scopes[advertiser_id, category] = index
            else:
                self._scopes_by_ad_id[ad_id][advertiser_id] = index

    def find_scopes(self, ads: Iterable[AdIdentity]) -> RaggedArray:
        """Looks up ads.

        Args:
            ads: The ads.

        Returns:
            For each ad, the indices of the scopes that contain it.
        """
        scopes_by_group: dict[tuple[str | None, tuple[str | None, ...]], list[int]] = {}
        rows = []
        for ad in ads:
            group = (ad.advertiser_id, ad.categories)
            if group not in scopes_by_group:
                scopes_by_group[group] = self._find_group_scopes(ad)
            rows.append(scopes_by_group[group] + self._find_id_scopes(ad))
        return RaggedArray.from_lists(rows)

    def _find_group_scopes(self, ad: AdIdentity) -> list[int]:
        """Returns the scopes that name the ad's advertiser, one of its categories, or both."""
        if not self._group_scopes:
            return []
        paths = {path for category in ad.categories if category for path in list_ancestors(category)}
        keys = itertools.product({None, ad.advertiser_id}, {None, *paths})
        return sorted(self._group_scopes[key] for key in keys if key in self._group_scopes)

    def _find_id_scopes(self, ad: AdIdentity) -> list[int]:
        scopes_by_advertiser = self._scopes_by_ad_id.get(ad.ad_id or "", {})
        if ad.advertiser_id is None:
            return list(scopes_by_advertiser.values())
        advertiser_ids = [ad.advertiser_id] if ad.is_id_foreign else [None, ad.advertiser_id]
        return [scopes_by_advertiser[key] for key in advertiser_ids if key in scopes_by_advertiser]


def list_ancestors(category: str) -> list[str]:
    """Returns "a", "a > b" and "a > b > c" for "A > B > C"."""
    levels = normalize_category_name(category).split(CATEGORY_SEPARATOR)
    return list(itertools.accumulate(levels, lambda path, level: f"{path}{CATEGORY_SEPARATOR}{level}"))
