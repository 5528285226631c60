"""What one session can add to the graph."""

from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

from hetmatch_tf.graph.store import Graph
from tests.support import (
    build_rows,
    build_test_graph,
    create_stages,
    find_differing_files,
    get_named_edges,
    read_logs,
    write_logs,
)

CLICK_COLUMNS = "ad_id keyword count session_id"
ORDINARY_CLICKS = [("a", "tea", 1, f"s{index}") for index in range(30)]


@pytest.mark.slow
def test_graph_with_automated_sessions_equals_graph_without_them(logs_directory, tmp_path):
    tables = read_logs(logs_directory)
    del tables["co_clicks"]  # Co-clicks are then derived from pages.
    expected = build_test_graph(tmp_path / "expected", tables, min_shards=3)
    assert not any("session" in note for note in expected.metadata["notes"])

    def repeat_first_click(row_count, session_id):
        rows = tables["ad_clicks"][[0] * row_count]
        late_time = tables["ad_clicks"]["time"].max() + timedelta(days=3)
        return rows.with_columns(
            count=pl.lit(1, rows["count"].dtype), time=late_time, session_id=pl.lit(session_id)
        )

    crawl = repeat_first_click(600, "crawler")
    automated_rows = {
        "ad_clicks": [
            repeat_first_click(100_000, "repeater"),
            crawl.with_columns(tables["ads"]["ad_id"], keyword=pl.lit("qa smoke test")),
            # Only the sum over both tables and all files exceeds a limit.
            tables["ad_clicks"].filter(count=1).head(60).with_columns(session_id=pl.lit("both tables")),
        ],
        "item_clicks": [
            tables["item_clicks"].filter(count=1).head(41).with_columns(session_id=pl.lit("both tables"))
        ],
    }
    for name, table in tables.items():
        rows = pl.concat([table, *automated_rows.get(name, [])], how="vertical_relaxed")
        write_logs(tmp_path / "logs" / name, even=rows[::2], odd=rows[1::2])
    create_stages(tmp_path / "logs", tmp_path / "out", min_shards=3).run_stage("graph")
    actual = Graph(str(tmp_path / "out/graph"))

    differing_files = find_differing_files(Path(expected.directory), Path(actual.directory))
    # These tables have no defined row order.
    differing_files = {name for name in differing_files if not name.startswith(("ad_pairs/", "bids/"))}
    assert differing_files == {".inventory.json", "manifest.json", "facts.json", "input_profile.parquet"}
    assert actual.metadata["days"] == expected.metadata["days"]
    assert actual.metadata["notes"][-1].startswith("Ignored 100,701 clicks of 3 automated session(s)")
    totals = pl.read_parquet(f"{actual.directory}/input_profile.parquet").filter(
        "is_total", pl.col("ignored_rows") > 0
    )
    ignored = totals.select("table", "ignored_rows", "ignored_clicks").rows()
    assert ignored == [("ad_clicks", 100_660, 100_660), ("item_clicks", 41, 41)]
    actual_cost, expected_cost = (
        pl.read_parquet(f"{graph.directory}/ad_pairs")["cost"].sum() for graph in (actual, expected)
    )
    assert actual_cost == pytest.approx(expected_cost)


def test_pair_limit_counts_across_files_and_spares_aggregated_rows(tmp_path):
    first, second = (build_rows(CLICK_COLUMNS, ("a", "tea", count, "repeater")) for count in (7, 9))
    others = build_rows(CLICK_COLUMNS, *ORDINARY_CLICKS, ("b", "tea", 15, "s0"), ("b", "pot", 70_000, None))
    item_clicks = build_rows("item_id keyword count session_id", ("i", "tea", 40, "x"), ("i", "tea", 2, "y"))
    logs = write_logs(tmp_path / "logs", item_clicks=item_clicks)
    write_logs(logs / "ad_clicks", first=first, second=second, others=others)
    create_stages(logs, tmp_path / "out", min_shards=3).run_stage("graph")
    graph = Graph(str(tmp_path / "out/graph"))

    expected = {("a", "tea"): 30, ("b", "tea"): 15, ("b", "pot"): 70_000}
    assert get_named_edges(graph, "ad_click", "ad", "keyword") == expected
    assert graph.keywords.filter(keyword="tea").select("clicks", "item_clicks").row(0) == (45, 2)
    assert graph.metadata["notes"][-1].startswith("Ignored 56 clicks of 2 automated session(s)")


def test_session_limits_are_inclusive_and_apply_among_sessionless_rows(tmp_path):
    clicks = [("a", "tea", 1, None)] * 10
    clicks += [(f"a{index}", "twenty ads", 5, "shopper") for index in range(20)]
    clicks += [(f"a{index}", "qa smoke test", 1, "crawler") for index in range(21)]
    clicks += [("a", "one row", 100_000, "0")]
    graph = build_test_graph(tmp_path, {"ad_clicks": build_rows(CLICK_COLUMNS, *clicks)})
    assert dict(graph.keywords.select("keyword", "clicks").rows()) == {"tea": 10, "twenty ads": 100}


@pytest.mark.parametrize(
    ("session_ids", "other_clicks"),
    [(["Unknown"], ORDINARY_CLICKS), (["export 7"], []), (["customer 1", "customer 2", "customer 3"], [])],
    ids=["placeholder", "constant", "customers"],
)
def test_ids_that_are_not_visits_keep_their_clicks(tmp_path, session_ids, other_clicks):
    clicks = [("b", f"k{index}", 20, session_id) for index in range(30) for session_id in session_ids]
    graph = build_test_graph(tmp_path, {"ad_clicks": build_rows(CLICK_COLUMNS, *clicks, *other_clicks)})
    assert graph.keywords["clicks"].sum() == 600 * len(session_ids) + len(other_clicks)
