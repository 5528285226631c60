from datetime import datetime, timedelta

import polars as pl
import pytest

from hetmatch_tf.backtesting.later_logs import add_ad_features, read_later_logs
from hetmatch_tf.logs import ReadOptions, open_logs
from tests.support import build_test_graph, write_logs

TRAINING_END = datetime(2026, 3, 2)


def read_tables(directory, **tables):
    logs = open_logs(str(write_logs(directory / "later", **tables)), ReadOptions())
    return logs, read_later_logs(logs, TRAINING_END, str(directory / "scratch"))


@pytest.mark.parametrize(
    ("interval", "expected_days"),
    [(timedelta(hours=6), 0.5), (timedelta(days=1), 3), (timedelta(weeks=1), 21)],
)
def test_period_starts_after_training_and_covers_whole_totals(tmp_path, interval, expected_days):
    clicks = [{"ad_id": "a", "keyword": "mug", "time": TRAINING_END + index * interval} for index in range(4)]
    _, later_logs = read_tables(tmp_path, ad_clicks=clicks)
    assert later_logs.pairs["clicks"].to_list() == [3]
    assert later_logs.day_count == expected_days


def test_bids_count_without_clicks_and_an_ad_has_its_items_title(tmp_path):
    _, later_logs = read_tables(
        tmp_path,
        bids=[{"ad_id": "a", "keyword": "Mug"}],
        ads=[{"ad_id": "a", "item_id": "i"}],
        items=[{"item_id": "i", "title": "Red mug"}],
    )
    assert later_logs.pairs["ad_id", "keyword"].rows() == [("a", "mug")]
    assert later_logs.ads["title"].to_list() == ["Red mug"]


def test_new_ads_get_the_features_of_the_version(tmp_path):
    ads = pl.DataFrame({"ad_id": ["a", "b"], "title": "Red mug", "price": [2.5, 4.5]})
    tables = {"ads": ads, "ad_clicks": [{"ad_id": "b", "keyword": "mug"}]}
    graph = build_test_graph(tmp_path, tables, features="ads.price")
    logs, later_logs = read_tables(tmp_path, **tables)
    new_ads = add_ad_features(later_logs.ads.filter(ad_id="b"), logs, "ads.price", graph)
    assert new_ads["features"].to_list() == [{"ads.price": 4.5}]
