"""A walk over one relation recalls that relation's planted pairs. The other relations and the text do not."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from hetmatch_tf.generate import planted_pairs

PAIR_KEY = ["ad_id", "keyword"]
RELATIONS = ["ad_clicks", "bids", "co_clicks"]
TOP_K = 20


def build_incidence_matrix(edges, row_ids, column_ids):
    """Returns a 0/1 matrix with an entry for each edge. Each id series is named after a column of `edges`."""
    edges = edges.select(row_ids.name, column_ids.name).drop_nulls().unique()
    indices = [edges[ids.name].cast(pl.Enum(ids)).to_physical().to_numpy() for ids in (row_ids, column_ids)]
    return sparse.csr_array((np.ones(len(edges)), indices), shape=(len(row_ids), len(column_ids)))


def normalize_rows(matrix):
    return sparse.diags_array(1 / np.maximum(matrix.sum(axis=1), 1)) @ matrix


def compute_recall(relevant_matrix, suggested_indices):
    return np.take_along_axis(relevant_matrix, suggested_indices, axis=1).sum() / relevant_matrix.sum()


@pytest.fixture(scope="module")
def planted_table():
    return planted_pairs(ads=1500, seed=0)


@pytest.fixture(scope="module")
def suggestions_by_link(log_tables):
    """For each link, [ads, TOP_K] keyword indices from the walk ad -> link -> ad -> clicked keyword."""
    ad_ids = log_tables["ads"]["ad_id"]
    item_ids = log_tables["items"]["item_id"]
    keywords = log_tables["keywords"]["keyword"]
    clicks = build_incidence_matrix(log_tables["ad_clicks"].filter(pl.col("count") > 0), ad_ids, keywords)
    item_clicks = build_incidence_matrix(log_tables["item_clicks"], item_ids, keywords)
    text = pl.concat_str("title", "description", "properties", "shop", separator=" ")
    terms = log_tables["ads"].select("ad_id", term=text.str.extract_all(r"\w+")).explode("term")
    links = {
        "ad_clicks": clicks,
        "bids": build_incidence_matrix(log_tables["bids"], ad_ids, keywords),
        "co_clicks": build_incidence_matrix(log_tables["co_clicks"], ad_ids, item_ids) @ item_clicks,
        "own_item": build_incidence_matrix(log_tables["ads"], ad_ids, item_ids) @ item_clicks,
        "text": build_incidence_matrix(terms, ad_ids, terms["term"].unique().sort()),
    }
    is_seen = (clicks + links["bids"]).toarray() > 0
    suggestions = {}
    for link_name, link in links.items():
        probabilities = (normalize_rows(link) @ (normalize_rows(link.T) @ normalize_rows(clicks))).toarray()
        # Without damping by popularity, the category's head keywords would outrank the ad's trait keywords.
        scores = probabilities / np.sqrt(1 + clicks.sum(axis=0))
        suggestions[link_name] = np.argpartition(np.where(is_seen, np.inf, -scores), TOP_K, axis=1)[:, :TOP_K]
    return suggestions


@pytest.mark.parametrize("relation", RELATIONS)
def test_planted_pairs_are_recalled_only_by_their_relation(
    log_tables, planted_table, suggestions_by_link, relation
):
    relevant_matrix = build_incidence_matrix(
        planted_table.filter(relation=relation), log_tables["ads"]["ad_id"], log_tables["keywords"]["keyword"]
    ).toarray()
    recalls = {
        link: compute_recall(relevant_matrix, indices) for link, indices in suggestions_by_link.items()
    }
    own_recall = recalls.pop(relation)
    assert own_recall > 0.35
    assert own_recall > 4 * max(recalls.values()), recalls


def test_planted_pairs_are_absent_from_logs(log_tables, planted_table):
    assert planted_table.columns == [*PAIR_KEY, "relation"]
    for relation in RELATIONS:
        assert planted_table.filter(relation=relation)["ad_id"].n_unique() > 400
    own_item_pairs = log_tables["ads"].join(log_tables["item_clicks"], on="item_id")
    for table in (log_tables["ad_clicks"], log_tables["bids"], log_tables["negatives"], own_item_pairs):
        assert planted_table.join(table, on=PAIR_KEY).is_empty()


def test_planted_keywords_have_clicks_on_other_ads(log_tables, planted_table):
    clicked_keywords = log_tables["ad_clicks"].filter(pl.col("count") > 0)["keyword"]
    assert set(planted_table["keyword"]) <= set(clicked_keywords)
