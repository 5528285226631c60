"""The ground truth of generated logs: relevant pairs that the logs omit and that one relation reveals."""

import numpy as np
import polars as pl

from hetmatch_tf.generate.catalog import create_leaf_categories
from hetmatch_tf.generate.demand import TRAIT_BY_RELATION
from hetmatch_tf.generate.simulation import SimulatedCategory, simulate_categories

_PAIR_KEY = ["ad_id", "keyword"]


def planted_pairs(ads: int, seed: int = 0) -> pl.DataFrame:
    """Lists the planted pairs of the logs that `generate` writes with the same arguments.

    In a planted pair, the keyword belongs to the ad's value of the latent trait that one relation reveals,
    and other ads get clicks from it. The pair is in no table. An ad is listed only if that relation does
    show its trait, and its other edges do not.

    Args:
        ads: The number of ads, at least 10.
        seed: The random seed, at least 0.

    Returns:
        Columns: ad_id, keyword and relation ("ad_clicks", "bids" or "co_clicks"), sorted by relation, ad_id
        and keyword.

    Raises:
        InputError: `ads` or `seed` is too small.
    """
    tables = []
    for simulation in simulate_categories(create_leaf_categories(ads, seed), seed):
        tables += _find_planted_pairs(simulation)
    return pl.concat(tables).sort("relation", *_PAIR_KEY)


def _find_planted_pairs(simulation: SimulatedCategory) -> list[pl.DataFrame]:
    """Returns one table for each relation."""
    tables = simulation.tables
    item_keywords = tables["item_clicks"].select("item_id", "keyword").unique()
    own_edges = {
        "ad_clicks": tables["ad_clicks"].select(_PAIR_KEY),
        "bids": tables["bids"].select(_PAIR_KEY),
        "own_item": tables["ads"].join(item_keywords, on="item_id").select(_PAIR_KEY),
    }
    co_click_edges = tables["co_clicks"].join(item_keywords, on="item_id").select(_PAIR_KEY)
    edges_by_relation = {**own_edges, "co_clicks": co_click_edges}
    logged_pairs = pl.concat(own_edges.values())

    planted_tables = []
    for relation, trait in TRAIT_BY_RELATION.items():
        trait_pairs = _list_trait_pairs(simulation, trait)
        other_edges = pl.concat(edges for name, edges in own_edges.items() if name != relation)
        revealed_pairs = trait_pairs.join(edges_by_relation[relation], on=_PAIR_KEY, how="semi")
        leaked_pairs = trait_pairs.join(other_edges, on=_PAIR_KEY, how="semi")
        planted = (
            trait_pairs.join(revealed_pairs, on="ad_id", how="semi")
            .join(leaked_pairs, on="ad_id", how="anti")
            .join(logged_pairs, on=_PAIR_KEY, how="anti")
            .join(own_edges["ad_clicks"], on="keyword", how="semi")
        )
        planted_tables.append(planted.with_columns(relation=pl.lit(relation)))
    return planted_tables


def _list_trait_pairs(simulation: SimulatedCategory, trait: str) -> pl.DataFrame:
    """Pairs each ad with every keyword of its value of `trait`."""
    listings = simulation.listings
    keyword_indices = simulation.vocabulary.relevant_keywords[trait][: listings.ad_count]
    ad_indices = np.arange(listings.ad_count).repeat(keyword_indices.shape[1])
    return pl.DataFrame(
        {
            "ad_id": listings.ad_ids.gather(ad_indices),
            "keyword": simulation.vocabulary.texts.gather(keyword_indices.ravel()),
        }
    )
