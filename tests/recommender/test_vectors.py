"""The export of vectors."""

import polars as pl
import pytest

from hetmatch_tf import InputError
from hetmatch_tf.cli.main import COMMANDS
from hetmatch_tf.recommender import vectors


def test_dot_products_are_the_towers_scores(recommender):
    ad_vector = recommender.get_vectors("ad").filter(ad_id="ad-2")["vector"].to_numpy()[0]
    keywords = recommender.get_vectors("keyword")
    scores = dict(zip(keywords["keyword"], keywords["vector"].to_numpy() @ ad_vector, strict=True))
    suggestions = recommender.suggest("ad-2", rank=False, top_k=10)
    assert len(suggestions) == 10
    for suggestion in suggestions:
        assert scores[suggestion["keyword"]] == pytest.approx(suggestion["score"], abs=1e-4)


def test_private_and_blocked_keywords_and_removed_ads_are_omitted(recommender, ads, block_keyword, remove_ad):
    texts = recommender.graph.keywords["keyword"]
    codes = recommender.graph.policy.check_keywords([None] * len(texts), texts)
    assert "PRIVATE_QUERY" in {code.name for code in codes}
    blocked_keyword, *expected = texts.filter([code.name == "ELIGIBLE" for code in codes])
    block_keyword(blocked_keyword)
    remove_ad("ad-2")
    assert recommender.get_vectors("keyword")["keyword"].to_list() == expected
    assert set(recommender.get_vectors("ad")["ad_id"]) == set(ads["ad_id"]) - {"ad-2"}


def test_advertiser_gets_own_ad_vectors(recommender, ads, advertiser):
    expected = ads.filter(advertiser_id=advertiser.advertiser_id)["ad_id"]
    assert set(recommender.get_vectors("ad", principal=advertiser)["ad_id"]) == set(expected)


def test_command_writes_the_tables(recommender, model_directory, tmp_path, monkeypatch, capsys):
    expected = {node_type: recommender.get_vectors(node_type) for node_type in ("ad", "keyword")}
    monkeypatch.setattr(vectors, "_ROWS_PER_CHUNK", 250)
    recommender.export_vectors(tmp_path / "vectors")
    command = COMMANDS["vectors"]
    command.action(
        command.parse_arguments("vectors", [f"--model={model_directory}", f"--out={tmp_path}/vectors"])
    )

    assert "ad_vectors.parquet: 600 vectors of version 1" in capsys.readouterr().out
    for node_type, table in expected.items():
        assert pl.read_parquet(tmp_path / f"vectors/{node_type}_vectors.parquet").equals(table)
        assert table["version"].unique().to_list() == [1]


def test_export_does_not_replace_another_file(recommender, tmp_path):
    (tmp_path / "keyword_vectors.parquet").write_text("other content")
    with pytest.raises(InputError, match="is not an export of vectors"):
        recommender.export_vectors(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["other content"]


def test_invalid_node_type_is_named(recommender):
    with pytest.raises(InputError, match="node_type must be one of ad, keyword, not 'item'"):
        recommender.get_vectors("item")
