from datetime import date, datetime

import polars as pl

from tests.support import build_rows, create_stages, write_logs


def test_input_profile_counts_distinct_ids_across_files_and_shards(tmp_path):
    columns = "ad_id keyword count time"
    first_day, second_day = datetime(2026, 3, 1, 23), datetime(2026, 3, 2)
    logs = write_logs(
        tmp_path / "logs",
        ads=build_rows("ad_id", ("a",), ("a",), ("b",)),
        bids=build_rows("ad_id keyword clicks", ("a", "tea", 7), ("a", "pot", None)),
        negatives=build_rows("keyword", ("free",)),
    )
    write_logs(
        logs / "ad_clicks",
        first=build_rows(columns, ("a", "tea", 2, first_day), ("b", "tea", 1, second_day)),
        second=build_rows(columns, ("a", "pot", 0, first_day), ("a", "Tea", 4, None)),
    )
    create_stages(logs, tmp_path / "out", min_shards=3).run_stage("graph")

    profile = pl.read_parquet(tmp_path / "out/graph/input_profile.parquet")
    assert profile.select("ignored_rows", "ignored_clicks").unique().rows() == [(0, 0)]
    profile = profile.drop("ignored_rows", "ignored_clicks")
    assert profile.columns == ["table", "day", "is_total", "rows", "ads", "keywords", "clicks"]
    assert profile.rows() == [
        ("ad_clicks", None, False, 1, 1, 1, 4),
        ("ad_clicks", None, True, 4, 2, 2, 7),
        ("ad_clicks", date(2026, 3, 1), False, 2, 1, 2, 2),
        ("ad_clicks", date(2026, 3, 2), False, 1, 1, 1, 1),
        ("ads", None, False, 3, 2, 0, 0),
        ("ads", None, True, 3, 2, 0, 0),
        ("bids", None, False, 2, 1, 2, 7),
        ("bids", None, True, 2, 1, 2, 7),
        ("negatives", None, False, 1, 0, 1, 0),
        ("negatives", None, True, 1, 0, 1, 0),
    ]
