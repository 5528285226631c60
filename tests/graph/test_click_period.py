"""The period behind `expected_clicks` and budgets."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.graph.build.click_period import ClickPeriod, find_outlying_days
from hetmatch_tf.rank.clicks import compute_keyword_mean_clicks
from tests.support import build_rows, build_test_graph, read_logs

START_TIME = datetime(2026, 1, 1)
FOUR_WEEKS = dict.fromkeys(range(28), 100)


def measure_period(volumes):
    """`volumes` has the row count of each day's offset from `START_TIME`. None is for undated rows."""
    times = [None if offset is None else START_TIME + timedelta(days=offset) for offset in volumes]
    profile = pl.DataFrame({"first_time": times, "rows": list(volumes.values())}).with_columns(
        table=pl.lit("ad_clicks"),
        is_total=False,
        day=pl.col("first_time").dt.date(),
        last_time="first_time",
        keywords="rows",
    )
    is_outlying = pl.col("day").is_in(find_outlying_days(profile))
    return ClickPeriod.from_profile(profile.filter(~is_outlying))


@pytest.mark.parametrize(
    ("volumes", "expected_days"),
    [
        pytest.param({0: 5}, 1, id="one day"),
        pytest.param({0: 5, -9000: 1}, 1, id="one day and a distant outlier"),
        pytest.param({0: 500, -60: 1}, 1, id="one day and a near outlier"),
        pytest.param(FOUR_WEEKS | {2922: 1, 2_900_000: 1, -20: 1}, 28, id="outliers"),
        pytest.param(FOUR_WEEKS | {-9497: 50_000}, 28, id="frequent default time"),
        pytest.param(FOUR_WEEKS | dict.fromkeys(range(60, 9000, 30), 1), 28, id="scattered outliers"),
        pytest.param(FOUR_WEEKS | dict.fromkeys(range(42, 49), 100), 35, id="outage"),
        pytest.param(FOUR_WEEKS | dict.fromkeys(range(365, 393), 100), 56, id="two seasons"),
        pytest.param(dict.fromkeys([*range(365), 380], 100), 366, id="first day after an outage"),
        pytest.param({day: 9 for day in range(26) if day % 7 < 5}, 26, id="no weekends"),
        pytest.param(dict.fromkeys([0, 3, 12, 14, 30, 41], 1), 42, id="sparse"),
        pytest.param(dict.fromkeys(range(0, 29, 7), 100), 35, id="weekly"),
        pytest.param(dict.fromkeys([0, 7, 21], 100), 28, id="weekly with a missing report"),
        pytest.param(dict.fromkeys([0, 7, 14, 15], 100), 16, id="not weekly"),
        pytest.param({0: 100, 31: 100, 59: 100}, 90, id="monthly"),
        pytest.param({None: 10_000, 0: 1}, None, id="hardly any date"),
    ],
)
def test_period_omits_outliers_and_gaps(volumes, expected_days):
    period = measure_period(volumes)
    assert (period and period.day_count) == expected_days


def test_period_is_independent_of_random_distant_outliers():
    generator = np.random.default_rng(0)
    for _ in range(30):
        offsets = generator.integers(40, 20_000, size=generator.integers(1, 30))
        signed_offsets = offsets * generator.choice([-1, 1], len(offsets))
        assert measure_period(FOUR_WEEKS | dict.fromkeys(signed_offsets.tolist(), 1)).day_count == 28


def test_days_after_cutoff_omit_gaps():
    period = measure_period(FOUR_WEEKS | dict.fromkeys(range(100, 111), 100))
    assert period.measure_days_after(START_TIME + timedelta(days=20)) == 7 + 10
    monthly_period = measure_period({0: 100, 31: 100, 59: 100})
    assert monthly_period.measure_days_after(datetime(2026, 2, 1)) == pytest.approx(31)
    weekly_period = measure_period(dict.fromkeys([0, 7, 14, 21], 100))
    for offset in (7, 10):
        assert weekly_period.measure_days_after(START_TIME + timedelta(days=offset)) == pytest.approx(14)


def test_mean_clicks_omit_undated_and_outlying_clicks(tmp_path):
    clicks = [("a", "tea", 2, START_TIME + timedelta(days=offset)) for offset in range(14)]
    clicks += [("a", "tea", 42, None), ("b", "tea", 30, None), ("a", "tea", 100, datetime(2034, 3, 15))]
    graph = build_test_graph(tmp_path, {"ad_clicks": build_rows("ad_id keyword count time", *clicks)})
    assert compute_keyword_mean_clicks(graph).tolist() == [14]
    assert graph.keywords["clicks"].to_list() == [200]
    assert graph.metadata["undated_share"] == 72 / 200
    assert "1 row(s) of ad_clicks have an outlying time, such as 2034-03-15" in graph.metadata["notes"][-1]
    # A plan measures the age of a bid up to this time.
    assert pl.read_parquet(f"{graph.directory}/ad_pairs")["last_time"].max() == datetime(2026, 1, 14)


def test_holdout_ignores_outlying_times(logs_directory, tmp_path):
    clicks = read_logs(logs_directory)["ad_clicks"].select("ad_id", "keyword", "count", "time")
    expected = build_test_graph(tmp_path / "expected", {"ad_clicks": clicks})
    outliers = [clicks.head(3).with_columns(time=datetime(year, 1, 5)) for year in (1971, 2034)]
    tables = {
        "ad_clicks": pl.concat([clicks, *outliers], how="vertical_relaxed"),
        "bids": clicks.filter(pl.col("count") > 0).select("ad_id", "keyword", time=datetime(2034, 1, 5)),
    }
    actual = build_test_graph(tmp_path / "actual", tables)
    assert actual.metadata["holdout"] == expected.metadata["holdout"]
    assert actual.held_out.select("ad", "keyword", "days").equals(
        expected.held_out.select("ad", "keyword", "days")
    )
