"""Builds accounts for the tests of additions from dicts, without the importer."""

import polars as pl

from hetmatch_tf.plan.additions import find_additions
from hetmatch_tf.plan.brands import add_term_classes
from hetmatch_tf.plan.conversion import fit_conversion_model
from hetmatch_tf.plan.rows import ROW_SCHEMA
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.source import AccountSource
from hetmatch_tf.text.normalization import normalize_keyword
from tests.plan.accounts import read_batch

AUTOMATIC = {"targeting": "auto"}


def define_query(text, clicks=20, cost=10, conversions=5, **columns):
    """Returns a row of `ad_clicks`, or of `product_terms` if `text` is an ASIN."""
    row = {"count": clicks, "cost": cost, "conversions": conversions, **columns}
    if text.startswith("B0"):
        return {"product": text, **row}
    return {"keyword": normalize_keyword(text), "query_text": text, **row}


def define_ad(name, queries=(), keywords=(), products=(), negatives=(), match_type="exact", **columns):
    """Returns the rows of one ad by table.

    Args:
        name: "CAMPAIGN > AD GROUP", or only the campaign. It is also the ad's id.
        queries: Texts, or results of `define_query`.
        keywords: Texts, or rows of `bids`.
        products: The ASINs that the ad targets.
        negatives: Negative phrases, or ASINs.
        match_type: The match type of `keywords`.
        **columns: More columns of `ads`.
    """
    campaign, _, ad_group = name.partition(" > ")
    ad = {"campaign": campaign, "ad_group": ad_group or "Ad group 1", "title": name}
    terms = [define_query(query) if isinstance(query, str) else query for query in queries]
    bids = [{"keyword": keyword} if isinstance(keyword, str) else keyword for keyword in keywords]
    tables = {
        "ads": [{**ad, "advertiser_id": "seller", "platform": "amazon", **columns}],
        "ad_clicks": [term for term in terms if "keyword" in term],
        "product_terms": [term for term in terms if "product" in term],
        "bids": [{"match_type": match_type, **bid} for bid in bids],
        "ad_targets": [{"target": f'asin="{asin}"', "target_type": "product"} for asin in products],
        "negatives": [{"keyword": text, "match_type": "phrase"} for text in negatives if text.islower()],
        "negative_products": [{"target": f'asin="{text}"'} for text in negatives if not text.islower()],
    }
    return {table: [{"ad_id": name, **row} for row in rows] for table, rows in tables.items()}


def build_batch(*ads, **settings):
    """Returns the `AccountBatch` of results of `define_ad`. An ad's index is its position in `ads`."""
    rows_by_table = {table: [row for ad in ads for row in ad[table]] for table in ads[0]}
    tables = {
        name: pl.DataFrame(rows, infer_schema_length=None) for name, rows in rows_by_table.items() if rows
    }
    return add_term_classes(
        read_batch(AccountSource.from_tables(tables), **settings), PlanSettings(**settings)
    )


def build_cuts(*rows):
    """Returns a table with `ROW_SCHEMA` from dicts."""
    return pl.DataFrame(list(rows), ROW_SCHEMA)


def plan_additions(*ads, cuts=(), recommender=None, **settings):
    """Returns the `Additions` of results of `define_ad`."""
    batch = build_batch(*ads, **settings)
    plan_settings = PlanSettings(**settings)
    model = fit_conversion_model(batch, plan_settings)
    return find_additions(model, batch, plan_settings, build_cuts(*cuts), recommender)


def list_changes(additions):
    """Returns the set of (action, ad, keyword)."""
    return set(additions.rows.select("action", "ad", "keyword").rows())


def get_omissions(additions):
    """Returns the omission code of each omitted query."""
    return dict(additions.omitted_queries.select("keyword", "omission_code").rows())


def get_watch_codes(additions):
    """Returns the reason code of each watched query."""
    return dict(additions.watch_list.select("keyword", "reason_code").rows())
