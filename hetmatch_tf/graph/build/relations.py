"""Derives weighted edges from pairs and events.

Each input table has hash ranks in `ad`, `item` and `keyword`, and the Boolean column `is_held_out`. Each
output table has the columns `source`, `target`, `weight` (in the full variant) and `train_weight`.
"""

from collections.abc import Callable, Iterator

import polars as pl

from hetmatch_tf.graph.build.edge_sums import sum_duplicate_edges

# These bound the number of edges from one group, which would otherwise be the square of its size.
MAX_NODES_PER_PAGE = 20
MAX_KEYWORDS_PER_AUCTION = 10
MAX_CO_CLICKED_KEYWORDS_PER_AD = 5

# Pairs of a relation name and its edges.
RelationEdges = Iterator[tuple[str, pl.DataFrame]]


def derive_ad_pair_edges(
    pairs: pl.DataFrame, has_clicks_and_bids: bool, has_advertisers: bool, has_period: bool
) -> RelationEdges:
    """Derives the relations that come from ads' clicks and bids.

    Args:
        pairs: All the pairs of some ads: `ad`, `advertiser`, `keyword`, `clicks`, `undated_clicks`,
            `conversions` and `is_bid`.
        has_clicks_and_bids: Whether to derive the link relations, in which a bid counts as one more click.
            With only clicks or only bids, they would duplicate another relation.
        has_advertisers: Whether to derive the advertiser relations. If every advertiser has only one ad,
            they would duplicate the bid relations.
        has_period: Whether to derive "ad_undated_click", the clicks that a rate per period must omit.

    Yields:
        The name and the edges of each relation.
    """
    clicks = pl.col("clicks")
    is_bid = pl.col("is_bid")
    yield from _emit_both_directions(
        "ad_click", "keyword_click", _select_edges(pairs, "ad", "keyword", clicks)
    )
    yield from _emit_both_directions("ad_bid", "keyword_bid", _select_edges(pairs, "ad", "keyword", is_bid))
    yield "ad_conversion", _select_edges(pairs, "ad", "keyword", pl.col("conversions"))
    if has_period:
        yield "ad_undated_click", _select_edges(pairs, "ad", "keyword", pl.col("undated_clicks"))
    if has_clicks_and_bids:
        links = _select_edges(pairs, "ad", "keyword", clicks + is_bid)
        yield from _emit_both_directions("ad_link", "keyword_link", links)
    if has_advertisers:
        advertiser_bids = _select_edges(pairs, "advertiser", "keyword", is_bid)
        yield from _emit_both_directions("advertiser_bid", "keyword_advertiser", advertiser_bids)
    clicked_pairs = pairs.filter(clicks > 0).select("keyword", "clicks", "is_held_out", group="ad")
    yield "keyword_co_click", _count_group_pairs(clicked_pairs, _pair_most_clicked_keywords)


def derive_item_pair_edges(pairs: pl.DataFrame) -> RelationEdges:
    """Derives the relations between items and keywords.

    Args:
        pairs: The columns `item`, `keyword` and `clicks`.

    Yields:
        "item_click" and "keyword_item", with their edges.
    """
    edges = _select_edges(pairs, "item", "keyword", pl.col("clicks"))
    yield from _emit_both_directions("item_click", "keyword_item", edges)


def derive_co_click_edges(co_clicks: pl.DataFrame) -> RelationEdges:
    """Derives the relations between ads and items from the logs' `co_clicks` table.

    Args:
        co_clicks: The columns `ad`, `item` and `count`.

    Yields:
        "ad_co_click" and "item_co_click", with their edges.
    """
    edges = _select_edges(co_clicks, "ad", "item", pl.col("count"))
    yield from _emit_both_directions("ad_co_click", "item_co_click", edges)


def derive_page_edges(clicks: pl.DataFrame) -> RelationEdges:
    """Connects the ads and the items that were clicked on the same page.

    Args:
        clicks: All the clicks of some pages: `group`, `ad` and `item`. One of the last two is null.

    Yields:
        "ad_co_click" and "item_co_click", with their edges weighted by the number of pages.
    """
    edges = _count_group_pairs(clicks, _pair_ads_with_items)
    yield from _emit_both_directions("ad_co_click", "item_co_click", edges)


def derive_session_edges(searches: pl.DataFrame) -> RelationEdges:
    """Connects the keywords that follow each other in a session.

    Args:
        searches: All the clicks of some sessions: `group`, `keyword` and `time`.

    Yields:
        "keyword_session" twice, with the edges of each direction.
    """
    # A signed rank in place of the key lets `diff` subtract adjacent groups without overflow.
    searches = searches.with_columns(pl.col("group").rank("dense").cast(pl.Int64))
    edges = _count_group_pairs(searches, _pair_consecutive_keywords)
    yield from _emit_both_directions("keyword_session", "keyword_session", edges)


def derive_auction_edges(entries: pl.DataFrame) -> RelationEdges:
    """Connects the keywords that entered the same auction.

    Args:
        entries: All the entries of some auctions: `group` and `keyword`.

    Yields:
        "keyword_auction", with its edges weighted by the number of auctions.
    """
    yield "keyword_auction", _count_group_pairs(entries, _pair_auction_keywords)


def _select_edges(
    rows: pl.DataFrame, source_column: str, target_column: str, weight: pl.Expr
) -> pl.DataFrame:
    """Converts each row with a positive `weight` to an edge."""
    weight = weight.cast(pl.Float32)
    train_weight = weight * ~pl.col("is_held_out")
    edges = rows.select(source=source_column, target=target_column, weight=weight, train_weight=train_weight)
    return edges.filter(pl.col("weight") > 0)


def _emit_both_directions(forward_relation: str, reverse_relation: str, edges: pl.DataFrame) -> RelationEdges:
    yield forward_relation, edges
    yield reverse_relation, edges.select("weight", "train_weight", source="target", target="source")


def _count_group_pairs(
    rows: pl.DataFrame, find_pairs: Callable[[pl.DataFrame], pl.DataFrame]
) -> pl.DataFrame:
    """Counts the (source, target) pairs that `find_pairs` finds in each `group`, for both variants.

    Removing a held-out row can also create pairs, for example by making two searches consecutive. So a
    group that has such a row is processed twice: whole, and without its held-out rows.
    """

    def find_weighted_pairs(groups: pl.DataFrame, weight: int, train_weight: int) -> pl.DataFrame:
        return find_pairs(groups).with_columns(
            weight=pl.lit(weight, pl.Float32), train_weight=pl.lit(train_weight, pl.Float32)
        )

    has_held_out_row = rows.select(pl.col("is_held_out").any().over("group")).to_series()
    affected_rows = rows.filter(has_held_out_row)
    pairs = [
        find_weighted_pairs(rows.filter(~has_held_out_row), weight=1, train_weight=1),
        find_weighted_pairs(affected_rows, weight=1, train_weight=0),
        find_weighted_pairs(affected_rows.filter(~pl.col("is_held_out")), weight=0, train_weight=1),
    ]
    return sum_duplicate_edges(pl.concat(pairs))


def _limit_group_members(rows: pl.DataFrame, column: str, limit: int) -> pl.DataFrame:
    """Keeps the `limit` smallest distinct values of each group, which do not depend on the order of rows."""
    members = rows.select("group", column).drop_nulls().unique()
    return members.filter(pl.col(column).rank("ordinal").over("group") <= limit)


def _pair_all_keywords(members: pl.DataFrame) -> pl.DataFrame:
    """Returns every ordered pair of different keywords within a group."""
    sources = members.select("group", source="keyword")
    targets = members.select("group", target="keyword")
    return sources.join(targets, "group").filter(pl.col("source") != pl.col("target")).drop("group")


def _pair_most_clicked_keywords(rows: pl.DataFrame) -> pl.DataFrame:
    sorted_rows = rows.sort("group", "clicks", "keyword", descending=[False, True, False])
    index_in_group = pl.int_range(pl.len()).over("group")
    return _pair_all_keywords(sorted_rows.filter(index_in_group < MAX_CO_CLICKED_KEYWORDS_PER_AD))


def _pair_auction_keywords(rows: pl.DataFrame) -> pl.DataFrame:
    return _pair_all_keywords(_limit_group_members(rows, "keyword", MAX_KEYWORDS_PER_AUCTION))


def _pair_ads_with_items(rows: pl.DataFrame) -> pl.DataFrame:
    ads = _limit_group_members(rows, "ad", MAX_NODES_PER_PAGE)
    items = _limit_group_members(rows, "item", MAX_NODES_PER_PAGE)
    return ads.join(items, "group").select(source="ad", target="item")


def _pair_consecutive_keywords(rows: pl.DataFrame) -> pl.DataFrame:
    transitions = rows.sort("group", "time", "keyword").select(
        source="keyword", target=pl.col("keyword").shift(), is_same_group=pl.col("group").diff() == 0
    )
    return transitions.filter("is_same_group", pl.col("source") != pl.col("target")).drop("is_same_group")
