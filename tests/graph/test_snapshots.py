import polars as pl
import pytest

from hetmatch_tf.core.settings import Settings
from hetmatch_tf.graph.build.extract import list_extraction_tasks
from hetmatch_tf.graph.build.job import build_graph
from hetmatch_tf.graph.store import TRAIN, Graph
from hetmatch_tf.logs import ReadOptions, open_logs, read_split
from tests.support import build_test_graph, get_named_edges

CLICKS = "ad_id,keyword\na,kettle\nb,kettle\nc,kettle\n"


def write_files(directory, contents):
    for name, content in contents.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    return str(directory)


def build_graph_from_files(directory, contents, **values):
    settings = Settings.from_values(**values)
    logs = open_logs(write_files(directory / "logs", contents), settings.read)
    build_graph(logs, str(directory / "graph"), settings)
    return Graph(str(directory / "graph"))


def read_ads_column(directory, content, column):
    logs = open_logs(write_files(directory, {"ads.csv": content, "ad_clicks.csv": CLICKS}), ReadOptions())
    (batch,) = (read_split(split) for split in logs.splits if split.table == "ads")
    return batch.rows[column].to_list(), batch.damaged["reason"].to_list(), logs.notes


@pytest.mark.parametrize("min_shards", [1, 3])
def test_latest_snapshot_counts_whole(tmp_path, min_shards):
    header = "ad_id,title,brand,advertiser_id,status\n"
    contents = {
        "ads/part-9.csv": header + "a,zinc pot,Zeta,zoe,removed\nb,wok,,zoe,\nc,pan,,zoe,paused\n",
        "ads/part-10.csv": header + "a,tin pot,,amy,Active\nb,wok,,zoe,\nb,iron wok,,amy,Deleted\n",
        "ads/part-11.csv": "ad_id,budget\na,5\n",
        "items/dt=2026-09-30/a.csv": "item_id,title\ni,zinc cup\n",
        "items/dt=2026-10-01/a.csv": "item_id,title\ni,blue cup\n",
        "keywords/full_2026-03-01.csv": "keyword,searches\nkettle,900\n",
        "keywords/delta_2026-03-02.csv": "keyword,searches\nkettle,40\n",
        "ad_clicks.csv": CLICKS,
        "bids.csv": CLICKS,
    }
    graph = build_graph_from_files(tmp_path, contents, min_shards=min_shards)
    assert graph.ads.sort("ad_id").select("title", "brand", "advertiser_id", "status", "budget").rows() == [
        ("tin pot", None, "amy", "enabled", 5),
        ("iron wok", None, "amy", "removed", None),
        ("pan", None, "zoe", "paused", None),
    ]
    advertisers = dict(zip(graph.read_ids("ad"), graph.get_edges("ad_advertiser").values, strict=True))
    assert advertisers["a"] == advertisers["b"] != advertisers["c"]
    assert graph.read_raw_texts("item", [0])["title"].item() == "blue cup"
    assert graph.keywords["searches"].item() == 40


def test_many_small_files_share_tasks_and_keep_order_and_damaged_rows(tmp_path):
    contents = {f"ads/part-{index}.csv": f"ad_id,title\na,pot {index}\n" for index in range(40)}
    contents |= {f"ad_clicks/{index}.csv": f"ad_id,keyword\na,pot {index}\n" for index in range(4)}
    contents["ad_clicks/1.csv"] += "a,\n"
    contents["ad_clicks/3.csv"] += "a,pan\n,pan\n"

    graph = build_graph_from_files(tmp_path, contents, max_damaged_share=0.5)

    assert len(list_extraction_tasks(open_logs(str(tmp_path / "logs"), ReadOptions()).splits)) == 2
    assert graph.ads["title"].to_list() == ["pot 39"]
    damaged = pl.read_parquet(tmp_path / "graph/damaged_rows.parquet")
    assert damaged.select(pl.col("file").str.tail(5), "line").rows() == [("1.csv", 3), ("3.csv", 4)]


def test_time_takes_precedence_over_file_order(tmp_path):
    contents = {
        "ads/1.csv": "ad_id,title,time\na,latest,2026-03-02\na,older,2026-03-01\nb,first,2026-03-01\n",
        "ads/2.csv": "ad_id,title,time\na,oldest,2026-02-01\na,undated,\nb,a tie,2026-03-01\n",
        "ad_clicks.csv": CLICKS,
    }
    graph = build_graph_from_files(tmp_path, contents)
    assert graph.ads.sort("ad_id")["title"].to_list() == ["latest", "a tie", None]


def test_removed_ad_trains_but_is_not_held_out(tmp_path):
    ads = pl.DataFrame({"ad_id": [f"ad{index}" for index in range(200)], "status": ["removed", None] * 100})
    clicks = ads.select("ad_id").join(pl.DataFrame({"keyword": list("abcde")}), how="cross")
    graph = build_test_graph(tmp_path, {"ads": ads, "ad_clicks": clicks})
    assert graph.ads["status"].gather(graph.held_out["ad"]).unique().to_list() == [None]
    removed_clicks = clicks.join(ads.filter(status="removed"), "ad_id", "semi")
    train_edges = get_named_edges(Graph(graph.directory, TRAIN), "ad_click", "ad", "keyword")
    assert set(removed_clicks.rows()) <= train_edges.keys()


@pytest.mark.parametrize(("column", "value"), [("status", "in stock"), ("time", "evening")])
def test_unrelated_column_is_ignored_with_note(tmp_path, column, value):
    values, reasons, notes = read_ads_column(tmp_path, f"ad_id,{column}\na,{value}\nb,\n", column)
    assert (values, reasons) == ([None, None], [])
    assert f"The column {column} of ads is ignored" in notes[0]


def test_misspelt_status_among_valid_ones_is_damaged(tmp_path):
    values, reasons, notes = read_ads_column(tmp_path, "ad_id,status\na,ARCHIVED\nb,remvoed\n", "status")
    assert (values, reasons, notes) == (["removed"], ["status is not one of enabled, paused, removed"], [])
