from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support import build_test_graph, create_stages, find_differing_files, read_logs, write_logs

# These tables are stored as one file for each shard.
SHARDED_TABLES = ("ad_pairs", "bids", "raw_texts/ad", "raw_texts/item")


@pytest.mark.slow
def test_graph_is_independent_of_row_order_files_and_shards(logs_directory, tmp_path):
    tables = read_logs(logs_directory)
    del tables["co_clicks"]  # Co-clicks are then derived from pages.
    expected_directory = Path(build_test_graph(tmp_path / "expected", tables).directory)

    for name, table in tables.items():
        shuffled = table.sample(fraction=1, shuffle=True, seed=1)
        write_logs(tmp_path / "logs" / name, even=shuffled[::2], odd=shuffled[1::2])
    create_stages(tmp_path / "logs", tmp_path / "out", min_shards=3).run_stage("graph")
    actual_directory = tmp_path / "out" / "graph"

    differing_files = find_differing_files(expected_directory, actual_directory)
    unsharded_files = [name for name in differing_files if not name.startswith(SHARDED_TABLES)]
    assert unsharded_files == [".inventory.json", "manifest.json"]
    for name in SHARDED_TABLES:
        assert len(list((actual_directory / name).iterdir())) == 3
        actual = pl.read_parquet(actual_directory / name)
        expected = pl.read_parquet(expected_directory / name)
        # A float64 sum depends on the order of its rows in the last digits.
        assert_frame_equal(actual, expected, check_row_order=False, rel_tol=0, abs_tol=1e-9)
