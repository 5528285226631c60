"""A version that release 0.1.0 stored can be backtested."""

import tarfile
from pathlib import Path

import polars as pl
import pytest

import hetmatch_tf
from tests.support import write_logs


@pytest.mark.slow
def test_backtest_finds_the_stored_lists_of_a_release_version(tmp_path):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    suggestions = pl.read_parquet(tmp_path / "out/suggestions/*.parquet").filter(pl.col("rank") <= 5)
    clicks = suggestions.select("ad_id", "keyword", time=pl.lit("2030-01-01"))
    later_logs = write_logs(tmp_path / "later", ad_clicks=clicks)
    hetmatch_tf.backtest(tmp_path / "out", later_logs, tmp_path / "backtest")
    table = pl.read_csv(tmp_path / "backtest/backtest.csv").filter(method="hetmatch", slice="all")
    assert table.filter(metric="recall@5")["value"].item() == 1
