"""What the logs say about who owns the ads, and which keywords are public."""

import numpy as np
import polars as pl

from hetmatch_tf.graph.build.nodes import NodeTables
from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory


def write_privacy_arrays(scratch: ScratchDirectory, nodes: NodeTables) -> None:
    """Writes the per-node flags that the keyword statistics need.

    Args:
        scratch: The job's scratch directory.
        nodes: The graph's nodes.
    """
    scratch.write_array("ad_has_known_owner", find_ads_with_known_owner(nodes.tables["ad"]))
    keywords = nodes.tables["keyword"]
    in_keywords = keywords.get_column("in_keywords", default=pl.repeat(False, len(keywords), eager=True))
    scratch.write_array("keyword_in_keywords", in_keywords.fill_null(False).to_numpy())


def find_ads_with_known_owner(ads: pl.DataFrame) -> np.ndarray:
    """Finds the ads that may count toward a number of distinct advertisers.

    Any other ad may belong to an advertiser that is already counted.

    Args:
        ads: The ad nodes, as in `NodeTables.tables`.

    Returns:
        [ads] Boolean. True for an ad with an `advertiser_id`. In logs without any, each ad is its own
        advertiser, unless there is an `ads` table that lacks it.
    """
    has_advertiser_id = ads["advertiser_id"].is_not_null()
    if has_advertiser_id.any():
        return has_advertiser_id.to_numpy()
    if "in_ads" in ads.columns:
        return ads["in_ads"].fill_null(False).to_numpy()
    return np.ones(len(ads), bool)


def count_owners(ads: pl.DataFrame) -> int:
    """Counts the owners that the logs tell apart.

    Args:
        ads: The ad nodes, as in `NodeTables.tables`.

    Returns:
        The number of distinct values of `advertiser_id` in the `ads` table, where null is one value. An ad
        that the table lacks adds no owner.
    """
    is_listed = pl.col("in_ads").fill_null(False) if "in_ads" in ads.columns else pl.lit(False)
    return ads.filter(is_listed | pl.col("advertiser_id").is_not_null())["advertiser_id"].n_unique()
