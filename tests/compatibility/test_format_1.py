"""An output directory that release 0.1.0 wrote must keep working, and give that release's results."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hetmatch_tf
from hetmatch_tf.cli.main import main
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.model.saving import load_towers
from hetmatch_tf.plan.accounts import select_ads
from hetmatch_tf.plan.batches import read_account_batches
from hetmatch_tf.plan.graph_source import read_graph_source
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.text.normalization import normalize_keywords
from tests.match.support import compute_embeddings
from tests.support import read_logs

pytestmark = pytest.mark.slow

ARCHIVE_PATH = Path(__file__).with_name("format_1.tar.xz")
# Another processor may round float32 sums differently.
TOLERANCE = 1e-4
# `expected_clicks` is rounded to three decimals, so its last digit may differ.
ROUNDED_TOLERANCE = 1.5e-3


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    """The extracted archive. Read only."""
    directory = tmp_path_factory.mktemp("format_1")
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def output_directory(release_directory, tmp_path):
    """A writable copy of the release's output directory, in which version 2 is serving."""
    return shutil.copytree(release_directory / "out", tmp_path / "out")


def read_suggestions(directory):
    return pl.read_parquet(directory / "*.parquet").sort("ad_id", "rank")


def assert_tables_match(actual, expected):
    """Compares the release's columns. Later releases may add others."""
    assert expected.height > 0
    assert_frame_equal(actual.select(expected.columns), expected, rel_tol=1e-3, abs_tol=ROUNDED_TOLERANCE)


def assert_release_suggestions(recommender, release_directory, version):
    cases = json.loads((release_directory / "expected/suggestions.json").read_text())
    cases = [case for case in cases if case["version"] == version]
    assert len(cases) == 25
    for case in cases:
        actual = pl.DataFrame(recommender.suggest(**case["query"]))
        expected = pl.DataFrame(case["suggestions"])
        assert_tables_match(actual, expected)
        assert actual["score"].to_list() == pytest.approx(expected["score"].to_list(), abs=TOLERANCE)


@pytest.mark.parametrize("version", [1, 2], ids=["ffm", "mlp"])
def test_load_returns_release_keywords_and_scores(release_directory, version):
    recommender = hetmatch_tf.load(release_directory / "out", version)
    assert_release_suggestions(recommender, release_directory, version)


@pytest.mark.parametrize("variant", ["sage", "han", "intentgc", "paper"])
def test_stored_tower_weights_load_into_the_same_variables(release_directory, variant, tmp_path):
    towers = load_towers(str(release_directory / "towers" / variant))
    graph = Graph(str(release_directory / "out/models/2/graph"))
    queries, keys = compute_embeddings(towers, graph, tmp_path)
    expected = np.load(release_directory / f"expected/towers_{variant}.npz")
    np.testing.assert_allclose(queries[:50], expected["queries"], rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(keys[:50], expected["keys"], rtol=1e-3, atol=1e-3)


def test_plan_reads_all_data_of_release_graph(release_directory):
    logs = read_logs(release_directory / "logs")
    source = read_graph_source(hetmatch_tf.load(release_directory / "out").graph)
    settings = PlanSettings()
    (batch,) = read_account_batches(source, select_ads(source, settings))
    ad_ids = batch.ads.select("ad", "ad_id")
    ad_columns = ["ad_id", "advertiser_id", "budget"]
    assert_frame_equal(batch.ads.select(ad_columns), logs["ads"].select(ad_columns), check_row_order=False)

    metrics = ["clicks", "impressions", "cost", "conversions"]
    clicks = logs["ad_clicks"].with_columns(
        term=normalize_keywords(logs["ad_clicks"]["keyword"]), clicks="count"
    )
    expected_terms = clicks.group_by("ad_id", "term").agg(pl.col(metrics).sum().cast(pl.Float64))
    # The conversions of an advertiser without any are null.
    terms = batch.terms.join(ad_ids, "ad").select(expected_terms.columns).fill_null(0)
    assert_frame_equal(terms, expected_terms, check_row_order=False)

    bids = logs["bids"].with_columns(target=normalize_keywords(logs["bids"]["keyword"]))
    expected_targets = bids.group_by("ad_id", "target", "match_type").agg(
        pl.col("bid").sort_by("time").last()
    )
    targets = batch.targets.join(ad_ids, "ad").select(expected_targets.columns)
    assert_frame_equal(targets, expected_targets, check_row_order=False)
    assert batch.day_count == clicks["time"].dt.date().n_unique()


def test_plan_has_release_columns_and_suggestions(release_directory, tmp_path):
    plan_path = tmp_path / "plan.csv"
    assert main(["plan", f"--model={release_directory / 'out'}", f"--out={plan_path}", "--max_add=5"]) == 0
    actual = pl.read_csv(plan_path, infer_schema_length=None)
    expected = pl.read_csv(release_directory / "expected/plan.csv")
    assert actual.columns[: expected.width] == expected.columns
    suggestions = actual.drop_nulls("score").join(expected.drop_nulls("score"), ["ad_id", "keyword"])
    assert len(suggestions) > 100
    assert suggestions["score"].to_list() == pytest.approx(suggestions["score_right"].to_list(), rel=1e-3)


def test_rescoring_refreshed_logs_returns_release_suggestions(release_directory, output_directory):
    logs = release_directory / "refreshed_logs"
    assert main(["score", f"--model={output_directory}", f"--logs={logs}"]) == 0
    assert hetmatch_tf.load(output_directory).version == 3
    actual = read_suggestions(output_directory / "suggestions")
    assert_tables_match(actual, read_suggestions(release_directory / "expected/rescored"))


@pytest.mark.extended
def test_warm_start_continues_from_release_weights(release_directory, output_directory):
    # With rates this small, the new weights are the ones that training started from.
    metrics = hetmatch_tf.run(
        release_directory / "logs",
        output_directory,
        warm_start=True,
        steps=1,
        learning_rate=1e-9,
        table_rate=1e-9,
        width=8,
        latent=4,
        ranker="none",
        force_push=True,
    )
    assert metrics["version"] == 3
    weight_paths = sorted((release_directory / "out/models/2/train/train/weights").iterdir())
    assert len(weight_paths) > 50
    old_keywords = hetmatch_tf.load(release_directory / "out").graph.keywords["keyword"]
    new_keywords = hetmatch_tf.load(output_directory).graph.keywords["keyword"]
    for path in weight_paths:
        actual = np.load(output_directory / "models/3/train/train/weights" / path.name)
        expected = np.load(path)
        if path.name.endswith("_fusion.0.npy"):  # The text encoder adds a feature, which starts at zero.
            expected = np.pad(expected, [(0, 8), (0, 0)])
        if path.name.startswith(("keyword_bias.", "keyword_ids.")):  # Keywords are numbered differently.
            actual = actual[: len(new_keywords)][new_keywords.arg_sort()]
            expected = expected[: len(old_keywords)][old_keywords.arg_sort()]
        np.testing.assert_allclose(actual, expected, atol=TOLERANCE, err_msg=path.name)


def test_rollback_restores_release_version(release_directory, output_directory):
    assert main(["rollback", f"--model={output_directory}"]) == 0
    assert_release_suggestions(hetmatch_tf.load(output_directory), release_directory, version=1)
    expected = read_suggestions(release_directory / "out/models/1/score/suggestions")
    assert_tables_match(read_suggestions(output_directory / "suggestions"), expected)
    assert [path.name for path in (output_directory / "serving").iterdir()] == ["1"]
