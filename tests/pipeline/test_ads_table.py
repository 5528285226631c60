import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.logs import ReadOptions, file_part, read_split
from hetmatch_tf.pipeline.rescore import rescore_model
from hetmatch_tf.registry.versions import Version
from hetmatch_tf.score import ads_table
from hetmatch_tf.score.job import score_ads
from tests.support import build_rows, build_test_graph


def test_read_ads_uses_and_reports_latest_row(tmp_path, capsys):
    (tmp_path / "1.csv").write_text("ad_id,title,brand,time\na,zinc,Zeta,2026-03-01\nb,wok,,2026-03-09\n")
    (tmp_path / "2.csv").write_text("ad_id,title,brand,time\na,tin,,2026-03-02\nb,zither,,2026-03-02\n")
    (tmp_path / "3.csv").write_text("ad_id,shop\na,Corner\nc,Mall\n")
    ads = ads_table.read_ads(str(tmp_path), ReadOptions())
    assert ads.select("ad_id", "title", "brand", "shop").rows() == [
        ("a", "tin", None, "Corner"),
        ("b", "wok", None, None),
        ("c", None, None, "Mall"),
    ]
    assert "of which the latest is used: 2 ('a', 'b')" in capsys.readouterr().err


def test_read_ads_stops_at_first_split_that_exceeds_damaged_share(tmp_path, monkeypatch):
    ads = pl.DataFrame({"ad_id": range(100), "budget": -1})
    ads.write_parquet(tmp_path / "ads.parquet", row_group_size=10)
    monkeypatch.setattr(file_part, "ROWS_PER_PART", 10)
    read_splits = []
    monkeypatch.setattr(ads_table, "read_split", lambda split: read_splits.append(split) or read_split(split))
    with pytest.raises(InputError, match="10 of 100 rows are damaged"):
        ads_table.read_ads(str(tmp_path / "ads.parquet"), ReadOptions())
    assert len(read_splits) == 1


def test_removed_ads_and_unknown_ads_without_text_are_omitted(tmp_path, capsys):
    logged_ads = build_rows("ad_id status", ("a", "removed"), ("b", "paused"), ("c", None))
    graph = build_test_graph(tmp_path, {"ads": logged_ads, "bids": build_rows("ad_id keyword", ("a", "pot"))})
    nodes, _ = ads_table.select_scorable_ads(graph, None)
    assert set(graph.read_ids("ad")[nodes]) == {"b", "c"}

    rows = ["a,,,enabled", "b,,,", "c,,,removed", "d, ,,", "e,pot,,removed", "f,pot,,", "g,,pot,paused"]
    (tmp_path / "ads.csv").write_text("\n".join(["ad_id,title,description,status", *rows]))
    ads = ads_table.read_ads(str(tmp_path / "ads.csv"), ReadOptions())
    nodes, new_ads = ads_table.select_scorable_ads(graph, ads)
    assert graph.read_ids("ad")[nodes].to_list() == ["b"]
    assert new_ads["ad_id"].to_list() == ["f", "g"]
    report = capsys.readouterr().err
    assert "Removed ads, which get no keywords: 3 ('a', 'c', 'e')" in report
    assert "without a title or description, which get no keywords: 1 ('d')" in report


def test_score_ads_writes_rows_only_for_scorable_ads(model_directory, recommender, tmp_path):
    known_ad_id = recommender.graph.read_ids("ad")[0]
    rows = [f"{known_ad_id},,removed", "blank,,", "new,zinc desk lamp,", "new,glass kettle,"]
    (tmp_path / "ads.csv").write_text("\n".join(["ad_id,title,status", *rows]))
    directory = rescore_model(str(model_directory), str(tmp_path / "out"), None, f"{tmp_path}/ads.csv", {})
    suggestions = pl.read_parquet(f"{directory}/*.parquet")
    expected = [("new", suggestion["keyword"]) for suggestion in recommender.suggest(title="glass kettle")]
    assert suggestions.select("ad_id", "keyword").rows() == expected != []
    assert set(suggestions["version"]) == {1}

    no_ads = ads_table.read_ads(f"{tmp_path}/ads.csv", ReadOptions()).filter(ad_id="blank")
    artifacts = Artifacts.from_directory(Version.load(str(model_directory)).directory)
    score_ads(artifacts, str(tmp_path / "empty"), Settings(), ads=no_ads)
    assert pl.read_parquet(tmp_path / "empty/*.parquet").equals(suggestions.drop("version").clear())
