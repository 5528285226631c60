"""`hetmatch block` and the logs' negatives, in every interface and across runs and rollbacks."""

import shutil
import tarfile
from pathlib import Path

import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.logs import open_logs
from hetmatch_tf.pipeline import publisher, service
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.rescoring_stages import RescoringStages
from hetmatch_tf.plan.accounts import select_ads
from hetmatch_tf.plan.graph_source import read_graph_source
from hetmatch_tf.plan.planner import Planner
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.query import Principal
from hetmatch_tf.registry.versions import Version
from hetmatch_tf.serve.model import ServingModel
from tests.pipeline.support import (
    list_serving_versions,
    read_service_state,
    read_suggestions,
    remove_suggestions,
    run_cli,
)
from tests.serve.support import run_test_server
from tests.support import (
    assert_same_ranking,
    call_signature,
    create_stages,
    get_keyword_scores,
    run_in_subprocess,
    write_logs,
)

pytestmark = pytest.mark.slow

FORMAT_1_ARCHIVE = Path(__file__).parents[1] / "compatibility/format_1.tar.xz"
TITLE = "Glass kettle"


def find_common_word(suggestions):
    """Returns the most frequent word of the suggestions."""
    words = suggestions["keyword"].str.extract_all("[a-z]{4,}").explode().drop_nulls()
    return words.value_counts().sort("count", "keyword")["keyword"][-1]


def contains_word(word):
    return pl.col("keyword").str.contains(rf"\b{word}\b")


def list_keywords(recommender, *arguments, **options):
    return [suggestion["keyword"] for suggestion in recommender.suggest(*arguments, **options)]


def load_latest_saved_model(output_directory):
    """Loads the directory that TF Serving would load."""
    return tf.saved_model.load(
        str(output_directory / f"serving/{list_serving_versions(output_directory)[-1]}")
    )


def test_block_changes_suggestions_during_run_without_tensorflow(output_directory, capsys):
    original = read_suggestions(output_directory)
    word = find_common_word(original)
    expected = remove_suggestions(original, contains_word(word))
    code = """
        import sys
        from hetmatch_tf.cli.main import main
        assert main(["block", "--model", *sys.argv[1:]]) == 0
        assert "tensorflow" not in sys.modules
    """
    run_directory = OutputDirectory(str(output_directory))
    with run_directory.acquire_lock():
        output = run_in_subprocess(code, output_directory, word.upper())
        assert output == f'Blocked:\n  broad  "{word}" for every ad\n'
        assert read_suggestions(output_directory).equals(expected)
        assert list_serving_versions(output_directory) == [1, 2]
        service.publish_versions(run_directory)
    assert read_suggestions(output_directory).equals(expected)
    assert list_serving_versions(output_directory) == [1, 2]
    assert read_service_state(output_directory) == {"version": 1, "suggestions": 1}
    assert read_suggestions(output_directory, "models/1/score/suggestions").equals(original)
    model_flag = f"--model={output_directory}"
    assert f'broad  "{word}" for every ad (source: command)' in run_cli(capsys, "block", model_flag)

    assert "No stored rule" in run_cli(capsys, "block", model_flag, word, "--remove", "--ad_id=other")
    assert "Removed:" in run_cli(capsys, "block", model_flag, word, "--remove")
    assert read_suggestions(output_directory).equals(original)
    assert list_serving_versions(output_directory) == [1, 3]
    assert "No ad of the serving version" in run_cli(capsys, "block", model_flag, "absent", "--ad_id=typo")
    assert list_serving_versions(output_directory) == [1, 3]


def test_loaded_model_plan_and_saved_model_follow_blocks(output_directory):
    recommender = hetmatch_tf.load(output_directory, version=1)
    ad = recommender.graph.ads.drop_nulls("category").row(0, named=True)
    ad_id, advertiser_id, category = ad["ad_id"], ad["advertiser_id"], ad["category"]
    other_ad_id = recommender.graph.ads.filter(
        pl.col("advertiser_id") != advertiser_id, pl.col("category") == category
    )["ad_id"][0]
    original = list_keywords(recommender, ad_id, rank=False)
    keywords = original[:4]
    new_ad_keywords = list_keywords(recommender, title=TITLE)
    new_ad_keywords = [keyword for keyword in new_ad_keywords if keyword not in keywords]

    def plan_additions():
        settings = PlanSettings(advertiser=advertiser_id)
        source = read_graph_source(recommender.graph)
        (plan,) = Planner(source, settings, recommender).plan_batches(select_ads(source, settings))
        return set(plan.rows.filter(action="add")["keyword"])

    ranked_suggestions = [recommender.suggest(known_id) for known_id in (ad_id, other_ad_id)]
    planned_keyword = min(plan_additions().difference(original, new_ad_keywords))
    rules = [
        (keywords[0], {}),
        (keywords[1], {"category": category.split(">")[0].upper()}),
        (keywords[2], {"advertiser_id": advertiser_id}),
        (keywords[3], {"ad_id": ad_id}),
        (new_ad_keywords[0], {"ad_id": "new\tad é"}),
        (new_ad_keywords[1], {"category": "Unknown > Café"}),
        (planned_keyword, {}),
    ]
    for keyword, scope in rules:
        hetmatch_tf.block(output_directory, [keyword], match_type="exact", **scope)

    def score_keywords(*arguments, **options):
        return set(list_keywords(recommender, *arguments, keywords=keywords, **options))

    assert list_keywords(recommender, ad_id, rank=False)[:6] == original[4:]
    assert not set(list_keywords(recommender, ad_id, top_k=1000)) & set(keywords)
    assert score_keywords(ad_id) == set()
    assert score_keywords(other_ad_id) == set(keywords[2:])
    assert score_keywords(None, TITLE, category=category) == set(keywords[2:])
    assert score_keywords(None, TITLE, category=category, principal=Principal(advertiser_id)) == {keywords[3]}
    assert score_keywords(ad_id, TITLE, category=category, principal=Principal("rival")) == set(keywords[2:])
    assert planned_keyword not in plan_additions()

    ads = [(ad_id, "", ""), (other_ad_id, "", "Unknown > Café"), ("", TITLE, ""), ("", TITLE, category)]
    ads += [("new\tad é", TITLE, ""), ("", TITLE, "unknown>CAFE\u0301 > Cups"), ("", TITLE, "Unknown")]
    saved_model = load_latest_saved_model(output_directory)
    rankings = call_signature(saved_model.signatures["serving_default"], ads)
    graph = recommender.graph
    shared_keywords = set(graph.keywords["keyword"].filter(graph.policy.is_shared))
    for ranking, known_id, suggestions in zip(
        rankings, (ad_id, other_ad_id), ranked_suggestions, strict=False
    ):
        texts = [
            row["keyword"]
            for row in suggestions
            if row["keyword"] in shared_keywords or row["source"] == "composed"
        ]
        codes = graph.policy.check_keywords([known_id] * len(texts), texts)
        assert list(ranking) == [
            text for text, code in zip(texts, codes, strict=True) if code.name == "ELIGIBLE"
        ]
    for ranking, new_ad in zip(rankings[2:], ads[2:], strict=True):
        assert ranking
        assert set(
            list_keywords(recommender, *new_ad[:2], category=new_ad[2], keywords=list(ranking))
        ) == set(ranking)
    assert [new_ad_keywords[0] in ranking for ranking in rankings[-3:]] == [False, True, True]
    assert [new_ad_keywords[1] in ranking for ranking in rankings[-3:]] == [True, False, True]
    embeddings = saved_model.signatures["embed_keywords"](keyword=tf.constant(keywords[:2]))["embeddings"]
    assert embeddings.numpy().any(axis=1).tolist() == [False, True]

    serving_model = ServingModel(recommender)
    with run_test_server(lambda: serving_model) as client:

        def request_keywords():
            response = client.post("/v1/suggest", json={"ad_id": ad_id, "rank": False})
            return [suggestion["keyword"] for suggestion in response.json()["suggestions"]]

        assert request_keywords()[:6] == original[4:]
        for keyword, scope in rules:
            hetmatch_tf.block(output_directory, [keyword], remove=True, **scope)
        assert request_keywords() == original


@pytest.mark.extended
def test_block_works_in_object_store(start_store, first_run_directory, tmp_path):
    output_url = f"{start_store('s3')}/blocks-test"
    storage.copy_directory(str(first_run_directory), output_url)
    original = read_suggestions(first_run_directory)
    word = find_common_word(original)
    for remove, expected in [
        (False, remove_suggestions(original, contains_word(word))),
        (True, original),
    ]:
        hetmatch_tf.block(output_url, [word], remove=remove)
        storage.copy_directory(f"{output_url}/suggestions", str(tmp_path / str(remove)))
        assert read_suggestions(tmp_path, str(remove)).equals(expected)
    assert storage.list_names(f"{output_url}/serving") == ["1", "3"]


def test_next_push_refills_lists_and_removal_still_restores_them(output_directory, capsys):
    original = read_suggestions(output_directory)
    ad_id, keyword = original.filter(rank=10).select("ad_id", "keyword").row(0)
    hetmatch_tf.block(output_directory, [keyword], match_type="exact", ad_id=ad_id)
    assert len(read_suggestions(output_directory)) == len(original) - 1

    assert "Scoring 1 of" in run_cli(capsys, "score", f"--model={output_directory}")
    suggestions = read_suggestions(output_directory)
    assert suggestions.filter(ad_id=ad_id)["rank"].to_list() == list(range(1, 11))
    assert suggestions.filter(ad_id=ad_id, keyword=keyword).is_empty()
    assert suggestions.filter(pl.col("ad_id") != ad_id).equals(original.filter(pl.col("ad_id") != ad_id))

    hetmatch_tf.block(output_directory, [original["keyword"][-1]], ad_id=original["ad_id"][-1])
    hetmatch_tf.block(output_directory, [keyword], ad_id=ad_id, remove=True)
    assert read_suggestions(output_directory).filter(ad_id=ad_id).equals(original.filter(ad_id=ad_id))


def test_block_survives_rollback_and_repair(second_run_directory, tmp_path, capsys):
    output_directory = shutil.copytree(second_run_directory, tmp_path / "out")
    original = read_suggestions(output_directory, "models/1/score/suggestions")
    word = find_common_word(original)
    hetmatch_tf.block(output_directory, [word])
    assert list_serving_versions(output_directory) == [1, 2, 3]
    asset = (output_directory / "serving/1/assets/blocks.tsv").read_text()
    assert asset != (output_directory / "models/1/export/saved_model/assets/blocks.tsv").read_text()

    run_cli(capsys, "rollback", f"--model={output_directory}")
    assert list_serving_versions(output_directory) == [1]
    suggestions = read_suggestions(output_directory)
    assert suggestions.filter(contains_word(word)).is_empty()

    shutil.rmtree(output_directory / "serving/1/variables")
    next((output_directory / "suggestions").iterdir()).write_bytes(b"")
    service.apply_blocks(str(output_directory))
    assert read_suggestions(output_directory).equals(suggestions)
    assert (output_directory / "serving/1/assets/blocks.tsv").read_text() == asset
    assert (output_directory / "serving/1/variables/variables.index").exists()
    assert publisher.get_next_version_number(str(output_directory)) == 4


def test_negative_holds_from_the_first_read_until_it_is_lifted(output_directory, tmp_path):
    original = read_suggestions(output_directory)
    word = find_common_word(original)
    ads = pl.read_parquet(output_directory / "graph/ads.parquet")
    blocked_ids = original.filter(contains_word(word))["ad_id"]
    advertiser_id = ads.filter(ad_id=blocked_ids[0])["advertiser_id"].item()
    is_in_scope = pl.col("ad_id").is_in(ads.filter(advertiser_id=advertiser_id)["ad_id"].implode())
    expected = remove_suggestions(original, contains_word(word) & is_in_scope)
    clicks = [{"ad_id": "a", "keyword": "kettle"}]
    negatives = [{"keyword": word, "advertiser_id": advertiser_id}]
    logs = write_logs(tmp_path / "logs", ad_clicks=clicks, negatives=negatives)

    def read_logs_and_fail(stages):
        with (
            pytest.raises(InputError, match="held back"),
            service.apply_blocks_on_exit(str(output_directory)),
        ):
            stages.run_stage("graph")
            raise InputError("held back")

    version = Version.load(str(output_directory))
    opened_logs = open_logs(str(logs), version.settings.read)
    run_directory = OutputDirectory(str(output_directory))
    read_logs_and_fail(RescoringStages(run_directory, version, version.settings, logs=opened_logs))
    assert read_suggestions(output_directory).equals(expected)

    read_logs_and_fail(create_stages(write_logs(tmp_path / "no-table", ad_clicks=clicks), output_directory))
    assert read_suggestions(output_directory).equals(expected)

    hetmatch_tf.block(output_directory, [word], advertiser_id=advertiser_id, remove=True)
    assert read_suggestions(output_directory).equals(original)
    read_logs_and_fail(create_stages(logs, output_directory))
    assert read_suggestions(output_directory).equals(expected)


def test_removal_reports_negative_that_version_was_built_with(output_directory, first_logs_directory):
    negative = (
        pl.read_parquet(first_logs_directory / "negatives.parquet").drop_nulls("ad_id").row(0, named=True)
    )
    result = hetmatch_tf.block(output_directory, [negative["keyword"]], ad_id=negative["ad_id"], remove=True)
    assert result.built_in_rules["keyword"].to_list() == [negative["keyword"]]
    assert result.rules.filter(keyword=negative["keyword"], ad_id=negative["ad_id"]).is_empty()


@pytest.mark.extended
def test_format_1_version_gets_blocks_and_its_negatives_are_stored(tmp_path):
    with tarfile.open(FORMAT_1_ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    output_directory = tmp_path / "out"
    for name in ("models/1", "serving/1"):
        shutil.rmtree(output_directory / name)
    original = read_suggestions(output_directory)
    word = find_common_word(original)
    keywords = pl.read_parquet(output_directory / "graph/keywords.parquet")["keyword"]
    blocked_keywords = keywords.filter(
        pl.read_parquet(output_directory / "graph/full/keywords.parquet")["blocked"]
    )

    rules = hetmatch_tf.block(output_directory, [word]).rules.filter(source="version")
    assert set(rules.filter(pl.col("ad_id").is_null())["keyword"]) == set(blocked_keywords) != set()
    assert "future-ad" in rules["ad_id"]
    assert read_suggestions(output_directory).equals(remove_suggestions(original, contains_word(word)))
    assert list_serving_versions(output_directory) == [2, 3]

    ad_id = original.filter(contains_word(word))["ad_id"][0]
    saved_model = load_latest_saved_model(output_directory)
    (ranking,) = call_signature(saved_model.signatures["serving_default"], [(ad_id, "", "")])
    assert not any(word in keyword.split() for keyword in ranking)
    assert_same_ranking(
        ranking, get_keyword_scores(hetmatch_tf.load(output_directory).suggest(ad_id, rank=False))
    )

    # The logs' own rules replace the keywords that the version stored for them, and restore their scope.
    negatives_path = tmp_path / "logs/negatives.parquet"
    pl.read_parquet(negatives_path).with_columns(advertiser_id=pl.lit("adv-2")).write_parquet(negatives_path)
    create_stages(tmp_path / "logs", output_directory).run_stage("graph")
    assert set(hetmatch_tf.block(output_directory).rules["source"]) == {"command", "logs"}
