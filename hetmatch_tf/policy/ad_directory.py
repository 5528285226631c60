"""The values of a graph's ads that eligibility depends on."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from hetmatch_tf.policy.scopes import AdIdentity

_IDENTITY_COLUMNS = ("ad_id", "advertiser_id", "category", "model_category")


class AdDirectory:
    """Describes known and new ads to the policy.

    Attributes:
        ad_ids: The ad ids, in node order.
        category_names: The model's categories.
    """

    def __init__(self, ads: pl.DataFrame, category_names: Sequence[str] = ()) -> None:
        """Stores the ads.

        Args:
            ads: `ad_id` in node order, and any of `advertiser_id`, `category` (as given), `model_category`
                (the one that the model uses) and `status`.
            category_names: See the attribute.
        """
        absent_names = {*_IDENTITY_COLUMNS, "status"}.difference(ads.columns)
        ads = ads.with_columns(pl.lit(None, pl.String).alias(name) for name in absent_names)
        self.ad_ids = ads["ad_id"]
        self.category_names = category_names
        self._identities = ads.select(_IDENTITY_COLUMNS).rechunk()
        # Node -1 reads the last entry.
        self._is_removed = np.append(ads["status"].eq_missing("removed").to_numpy(), False)

    def find_removed_ads(self, nodes: np.ndarray) -> np.ndarray:
        """Marks the ads whose status is "removed".

        Args:
            nodes: [ads] node indices; -1 for a new ad.

        Returns:
            A Boolean array of shape [ads].
        """
        return self._is_removed[nodes]

    def identify_known_ads(self, nodes: np.ndarray) -> list[AdIdentity]:
        """Describes ads of the graph.

        Args:
            nodes: [ads] node indices. -1 gives an identity without values.

        Returns:
            The identity of each ad.
        """
        rows = self._identities[nodes[nodes >= 0]].iter_rows()
        identities = (AdIdentity(row[0], row[1], row[2:]) for row in rows)
        return [next(identities) if node >= 0 else AdIdentity() for node in nodes.tolist()]

    def list_distinct_groups(self) -> list[AdIdentity]:
        """Returns an identity without an id for each distinct combination of advertiser and categories."""
        rows = self._identities.drop("ad_id").unique().iter_rows()
        return [AdIdentity(None, row[0], row[1:]) for row in rows]

    def identify_new_ad(
        self, row: Mapping[str, str | None], category_index: int, owner_ids: Mapping[str, str]
    ) -> AdIdentity:
        """Describes an ad that is answered from its text.

        Args:
            row: Any of `ad_id`, `advertiser_id` and `category`.
            category_index: The index in `category_names` of the category that the model uses.
            owner_ids: The advertisers of ad ids that the graph may lack.

        Returns:
            The ad's identity.
        """
        ad_id = row.get("ad_id")
        advertiser_id = row.get("advertiser_id")
        is_id_foreign = False
        if ad_id is not None and advertiser_id is not None:
            owner_id = self._owner_ids.get(ad_id, owner_ids.get(ad_id, advertiser_id))
            is_id_foreign = owner_id != advertiser_id
        categories = (row.get("category"), self.category_names[category_index])
        return AdIdentity(ad_id, advertiser_id, categories, is_id_foreign)

    @functools.cached_property
    def _owner_ids(self) -> dict[str, str | None]:
        return dict(self._identities.select("ad_id", "advertiser_id").iter_rows())
