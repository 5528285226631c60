"""The SavedModel, loaded as TF Serving loads it, against the recommender."""

import json
from pathlib import Path

import numpy as np
import pytest
import scann
from tensorflow.core.protobuf import saved_model_pb2

from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.settings import IndexSettings, SuggestSettings
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.saved_model import export_saved_model
from hetmatch_tf.match.embed_job import EmbeddingJob, write_embeddings
from hetmatch_tf.match.matcher import Matcher
from hetmatch_tf.query import Query
from tests.support import (
    SMALL_MODEL_SETTINGS,
    assert_same_ranking,
    call_signature,
    get_keyword_scores,
    run_in_subprocess,
)

TOP_K = SMALL_MODEL_SETTINGS["top_k"]
EMULATOR_SOURCE = Path(__file__).with_name("tf_serving_emulator.py").read_text()

# An ad is a tuple of these inputs.
INPUT_NAMES = ("ad_id", "title", "category")
ADS_WITH_TITLE = [
    ("", "Glass kettle", ""),
    ("unseen", "ＧＬＡＳＳ Straße Cafe\u0301 ｋｅｔｔｌｅ 电水壶", ""),
    ("", "Something blue", " home>lighting > LAMPS "),
    ("", "Blue mug", "No > Such"),
    ("", "Glass kettle", "Home > Lighting > Lamps > Solar > Small"),
    ("", "Blue", "Home > Lighting"),
    ("ad-1", "A known ad's title is ignored", "Home > Kitchen > Mugs"),
]
NEW_AD_COUNT = len(ADS_WITH_TITLE) - 1
KNOWN_ADS = [(f"ad-{index}", "", "") for index in range(1, 601, 2)]
ANSWERABLE_ADS = ADS_WITH_TITLE + KNOWN_ADS
UNANSWERABLE_ADS = [("unseen", "", ""), ("", " \u3000", "Home > Kitchen > Mugs")]
ALL_ADS = ANSWERABLE_ADS + UNANSWERABLE_ADS


def build_inputs(ads):
    return {name: [ad[column] for ad in ads] for column, name in enumerate(INPUT_NAMES)}


def serialize_example(ad):
    """Omits the empty features."""
    example = tf.train.Example()
    for name, value in zip(INPUT_NAMES, ad, strict=True):
        if value:
            example.features.feature[name].bytes_list.value.append(value.encode())
    return example.SerializeToString().hex()


def parse_rankings(response):
    """Returns {keyword: score} for each ad, without the padding."""
    rows = zip(response["keywords"], response["scores"], strict=True)
    return [{keyword: score for keyword, score in zip(*row, strict=True) if keyword} for row in rows]


def read_op_names(saved_model_directory):
    content = (saved_model_directory / "saved_model.pb").read_bytes()
    (meta_graph,) = saved_model_pb2.SavedModel.FromString(content).meta_graphs
    op_names = {node.op for node in meta_graph.graph_def.node}
    for function in meta_graph.graph_def.library.function:
        op_names |= {node.op for node in function.node_def}
    return op_names


@pytest.fixture(scope="module")
def tower_rankings(recommender):
    """One for each of `ANSWERABLE_ADS`."""
    suggestion_lists = recommender.suggest_many([Query(*ad, rank=False) for ad in ANSWERABLE_ADS])
    return [get_keyword_scores(suggestions) for suggestions in suggestion_lists]


@pytest.fixture(scope="module")
def catalogue_ads(recommender):
    """New ads with the titles and categories of known ones."""
    rows = recommender.graph.ads.select("title", "category").drop_nulls().head(30).rows()
    return [("", *row) for row in rows]


@pytest.fixture(scope="module")
def responses(model_directory, tower_rankings, catalogue_ads):
    """The responses to all requests of this module, by label. One process answers them, to load once."""
    new_ad_keywords = tower_rankings[0]
    known_ad_keywords = tower_rankings[len(ADS_WITH_TITLE)]
    keywords = [*new_ad_keywords, *known_ad_keywords, "no such keyword", ""]
    raw_keywords = [f"\u3000{keyword.upper()} ".replace(" ", " \t") for keyword in keywords]
    requests = {
        "all ads": ("serving_default", build_inputs(ALL_ADS)),
        "catalogue titles": ("serving_default", build_inputs(catalogue_ads)),
        "no ads": ("serving_default", build_inputs([])),
        "short title": ("serving_default", build_inputs(ADS_WITH_TITLE) | {"title": [""]}),
        "short category": ("serving_default", build_inputs(ADS_WITH_TITLE) | {"category": [""]}),
        "examples": ("examples", [serialize_example(ad) for ad in ALL_ADS]),
        "no examples": ("examples", []),
        "ad embeddings": ("embed_ads", build_inputs([ADS_WITH_TITLE[0], KNOWN_ADS[0], *UNANSWERABLE_ADS])),
        "keyword embeddings": ("embed_keywords", {"keyword": keywords}),
        "raw keyword embeddings": ("embed_keywords", {"keyword": raw_keywords}),
        "no keywords": ("embed_keywords", {"keyword": []}),
    }
    for ad in ADS_WITH_TITLE + UNANSWERABLE_ADS:
        requests[f"only {ad}"] = ("serving_default", build_inputs([ad]))
    output = run_in_subprocess(EMULATOR_SOURCE, model_directory / "serving" / "1", input=json.dumps(requests))
    return json.loads(output)


def test_known_ads_get_ranked_lists_without_private_queries(responses, recommender):
    graph = recommender.graph
    private_queries = set(graph.keywords["keyword"].filter(~graph.policy.is_shared))
    known_ads = ANSWERABLE_ADS[NEW_AD_COUNT:]
    rankings = parse_rankings(responses["all ads"])[NEW_AD_COUNT : len(ANSWERABLE_ADS)]
    for actual, suggestions in zip(
        rankings, recommender.suggest_many([Query(*ad) for ad in known_ads]), strict=True
    ):
        shared_rows = [
            row for row in suggestions if row["source"] == "composed" or row["keyword"] not in private_queries
        ]
        expected = get_keyword_scores(shared_rows)
        assert list(actual) == list(expected)
        assert actual == pytest.approx(expected, abs=1e-6)


def test_new_ads_get_nearly_the_rankers_keywords_and_scores(responses, recommender, catalogue_ads):
    rankings = parse_rankings(responses["catalogue titles"])
    overlaps, tower_overlaps, score_ratios, length_differences = [], [], [], []
    for ad, actual in zip(catalogue_ads, rankings, strict=True):
        suggestions = [row for row in recommender.suggest(*ad[:2], category=ad[2]) if row["source"] == "logs"]
        expected = get_keyword_scores(suggestions[:10])
        tower_keywords = get_keyword_scores(
            recommender.suggest(*ad[:2], category=ad[2], rank=False, top_k=10)
        )
        overlaps += [keyword in list(actual)[:10] for keyword in expected]
        tower_overlaps += [keyword in tower_keywords for keyword in expected]
        score_ratios += [actual[keyword] / expected[keyword] for keyword in expected.keys() & actual.keys()]
        length_differences.append(len(actual) - len(suggestions))
        assert list(actual.values()) == sorted(actual.values(), reverse=True)
        # Each row shows the spelling that `serve` shows.
        assert actual.keys().isdisjoint(variant for row in suggestions for variant in row["variants"])
    assert np.mean(overlaps) > max(0.8, np.mean(tower_overlaps))
    assert np.median(np.abs(np.log(score_ratios))) < np.log(1.3)
    assert abs(np.mean(length_differences)) < 0.1 * TOP_K


def test_embed_keywords_normalizes_case_and_spacing(responses):
    assert responses["raw keyword embeddings"] == responses["keyword embeddings"]


def test_saved_model_returns_only_padding_for_unknown_id_without_title(responses):
    batch = responses["all ads"]
    assert batch["keywords"][len(ANSWERABLE_ADS) :] == [[""] * TOP_K] * len(UNANSWERABLE_ADS)
    assert batch["scores"][len(ANSWERABLE_ADS) :] == [[0] * TOP_K] * len(UNANSWERABLE_ADS)
    for ad in UNANSWERABLE_ADS:
        assert parse_rankings(responses[f"only {ad}"]) == [{}]


def test_saved_model_result_does_not_depend_on_batch(responses):
    batch_rankings = parse_rankings(responses["all ads"])
    for index, ad in enumerate(ADS_WITH_TITLE):
        (single_ranking,) = parse_rankings(responses[f"only {ad}"])
        assert_same_ranking(single_ranking, batch_rankings[index])


def test_saved_model_accepts_empty_batch(responses):
    expected_shapes = {"keywords": [0, TOP_K], "scores": [0, TOP_K]}
    assert responses["no ads"]["shapes"] == expected_shapes
    assert responses["no examples"]["shapes"] == expected_shapes
    assert responses["no keywords"]["shapes"] == {"embeddings": [0, SMALL_MODEL_SETTINGS["width"] + 1]}


@pytest.mark.parametrize("label", ["short title", "short category"])
def test_saved_model_rejects_inputs_of_unequal_length(responses, label):
    assert "must have the same length" in responses[label]["error"]


def test_examples_signature_treats_absent_feature_as_empty(responses):
    assert responses["examples"] == responses["all ads"]


def test_embedding_dot_products_equal_tower_scores(responses, tower_rankings):
    new_ad, known_ad, *unanswerable_ads = np.array(responses["ad embeddings"]["embeddings"])
    keys = np.array(responses["keyword embeddings"]["embeddings"])
    new_ad_keys, known_ad_keys, unknown_keys = np.split(keys, [TOP_K, 2 * TOP_K])

    new_ad_scores = list(tower_rankings[0].values())
    known_ad_scores = list(tower_rankings[len(ADS_WITH_TITLE)].values())
    np.testing.assert_allclose(new_ad_keys @ new_ad, new_ad_scores, atol=1e-3)
    np.testing.assert_allclose(known_ad_keys @ known_ad, known_ad_scores, atol=1e-3)
    assert not np.any(unknown_keys)
    assert not np.any(unanswerable_ads)


def test_warm_up_requests_return_keywords(responses):
    assert [len(best_keywords) for best_keywords in responses["warm-up"]] == [1, 1, 16]
    assert all(keyword for best_keywords in responses["warm-up"] for keyword in best_keywords)


def test_default_export_uses_only_standard_ops(model_directory):
    op_names = read_op_names(model_directory / "serving" / "1")
    assert "TopKV2" in op_names
    # A custom op has a namespace, as in "Scann>ScannSearchBatched".
    assert not [name for name in op_names if ">" in name or "PyFunc" in name]


@pytest.mark.extended
def test_scann_export_agrees_with_exact_search(model_directory, recommender, tower_rankings, tmp_path):
    # Only the largest categories get a ScaNN index, so that both kinds of search run.
    category_sizes = recommender.matcher.index.members.lengths
    settings = IndexSettings(exact_below=int(np.sort(category_sizes)[-3]))
    job = EmbeddingJob(Artifacts.from_directory(str(model_directory)), "full")
    write_embeddings(job, f"{tmp_path}/full", settings)
    matcher = Matcher(recommender.graph, f"{model_directory}/train", str(tmp_path))
    assert 1 < len(matcher.index.tuning) < len(category_sizes)

    export_directory = tmp_path / "export"
    export_saved_model(matcher, str(export_directory), SuggestSettings(top_k=TOP_K), with_scann=True)
    assert any(name.startswith("Scann>") for name in read_op_names(export_directory))

    saved_model = tf.saved_model.load(str(export_directory))
    signature = saved_model.signatures["serving_default"]
    rankings = call_signature(signature, ANSWERABLE_ADS)
    assert {len(ranking) for ranking in rankings} == {TOP_K}
    ranking_pairs = zip(rankings, tower_rankings, strict=True)
    overlaps = [len(actual.keys() & expected.keys()) for actual, expected in ranking_pairs]
    assert np.mean(overlaps) >= 0.95 * TOP_K
    for ad, batch_ranking in zip(ANSWERABLE_ADS[::5], rankings[::5], strict=True):
        (single_ranking,) = call_signature(signature, [ad])
        assert_same_ranking(single_ranking, batch_ranking)

    # A server that is built with ScaNN's ops has the op library, but not the Python package.
    (op_library,) = Path(scann.__file__).parent.rglob("_scann_ops.so")
    source = f"import tensorflow; tensorflow.load_op_library({str(op_library)!r})\n{EMULATOR_SOURCE}"
    requests = {"all ads": ("serving_default", build_inputs(ANSWERABLE_ADS))}
    response = json.loads(run_in_subprocess(source, export_directory, input=json.dumps(requests)))["all ads"]
    for session_ranking, eager_ranking in zip(parse_rankings(response), rankings, strict=True):
        assert_same_ranking(session_ranking, eager_ranking)
