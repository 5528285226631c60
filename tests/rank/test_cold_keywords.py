"""Keywords without clicks, new text, single clicks and stray words, on the logs of a small shop."""

import numpy as np
import pytest
import scipy.special

from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.settings import SuggestSettings
from hetmatch_tf.rank import recurrence
from hetmatch_tf.rank.regression import fit_logistic_regression
from hetmatch_tf.recommender import Recommender
from tests.rank.small_shop import STRAY_CLICK, UNCLICKED_AD, build_shop_tables, get_product_queries
from tests.support import (
    SMALL_MODEL_SETTINGS,
    build_directory_once,
    create_stages,
    get_keyword_scores,
    write_logs,
)

UNRELATED_TEXTS = ["no such keyword", "zzqx vvkj", "tax advice", "for the"]


@pytest.fixture(scope="module")
def shop(shared_directory):
    def train_model(directory):
        logs_directory = write_logs(directory / "logs", **build_shop_tables())
        create_stages(logs_directory, directory / "out", **SMALL_MODEL_SETTINGS).run_model_stages()

    directory = build_directory_once(shared_directory / "small_shop", train_model)
    return Recommender(Artifacts.from_directory(str(directory / "out")), SuggestSettings())


@pytest.mark.slow
@pytest.mark.parametrize("field", ["ad_id", "title"])
def test_keyword_without_clicks_ranks_by_relevance(shop, field):
    scores = get_keyword_scores(shop.suggest(**{field: UNCLICKED_AD[field]}))
    assert next(iter(scores)) == "rice cooker"
    assert scores["rice cooker"] > max(0.1, 10 * scores.get("coffee cup", 0))
    assert not {"garden hose", "dog bed"} & scores.keys()


@pytest.mark.slow
def test_keyword_without_clicks_is_offered_to_ad_with_clicks(shop):
    assert get_keyword_scores(shop.suggest("kettle-3"))["gooseneck kettle"] > 0.1


@pytest.mark.slow
def test_stray_word_brings_no_keyword_of_another_product(shop):
    keywords = get_keyword_scores(shop.suggest(title="Warm kettle for tea")).keys()
    assert {"kettle", "tea kettle", "electric kettle"} <= keywords
    assert not keywords & set(get_product_queries("lamp"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("title", "product"),
    [("Glass kettle for the desk", "kettle"), ("Lamp for the coffee table", "lamp"), ("Warm towel", "towel")],
)
def test_stray_word_does_not_change_best_keywords(shop, title, product):
    keywords = get_keyword_scores(shop.suggest(title=title, top_k=2)).keys()
    assert len(keywords & set(get_product_queries(product))) == 2


@pytest.mark.slow
def test_single_click_ranks_below_every_query_of_the_product(shop):
    scores = get_keyword_scores(shop.suggest(STRAY_CLICK["ad_id"]))
    stray_score = scores[STRAY_CLICK["keyword"]]
    assert stray_score < 0.1
    assert all(scores[query] > stray_score for query in get_product_queries("kettle"))
    assert scores["kettle"] > 0.8


@pytest.mark.slow
def test_new_text_with_unknown_words_of_the_title_scores_high(shop):
    scores = get_keyword_scores(shop.suggest(title="Air fryer, 5 l", keywords=["air fryer", "air freight"]))
    assert scores["air fryer"] > max(0.03, 10 * scores["air freight"])


@pytest.mark.slow
@pytest.mark.parametrize("fixture_name", ["shop", "recommender"])
def test_unrelated_new_text_scores_below_logged_keywords(request, fixture_name):
    model = request.getfixturevalue(fixture_name)
    keywords = ["kettle", "glass tea kettle", "mug", *UNRELATED_TEXTS]
    scores = get_keyword_scores(model.suggest(title="Glass kettle", keywords=keywords))
    assert scores["glass tea kettle"] > 10 * scores["mug"]
    assert all(scores[text] < min(scores["mug"], 1e-4) for text in UNRELATED_TEXTS)


def test_regression_uses_the_examples_of_every_chunk():
    labels = np.arange(10_000) >= 7_500
    inputs = np.ones((1, len(labels)), np.float32)

    (intercept,) = fit_logistic_regression(inputs, labels, np.zeros(1), 0.0, [(None, None)])

    assert intercept == pytest.approx(np.log(1 / 3), abs=1e-3)


def test_example_weight_equals_repeated_example():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(2, 50))
    labels = random.random(50) < 0.3
    counts = random.integers(1, 5, 50)
    options = (np.zeros(2), 1.0, [(None, None)] * 2)
    weighted = fit_logistic_regression(inputs, labels, *options, counts)
    repeated = fit_logistic_regression(inputs.repeat(counts, axis=1), labels.repeat(counts), *options)
    np.testing.assert_allclose(weighted, repeated, atol=1e-4)


@pytest.mark.parametrize("shape", [0.1, 0.5])
def test_recurrence_of_single_click_agrees_with_later_period(shape):
    random = np.random.default_rng(0)
    rates = random.gamma(shape, 3, 50_000)
    fraction = recurrence.HELD_OUT_CLICK_FRACTION
    clicks = random.poisson(rates)
    later_clicks = random.poisson(rates * fraction / (1 - fraction))
    feature_matrix = np.zeros((len(recurrence.RECURRENCE_FEATURE_NAMES), len(clicks)))
    weights = recurrence.fit_recurrence(clicks, feature_matrix, random)
    expected = (later_clicks[clicks == 1] > 0).mean()
    assert scipy.special.expit(weights["intercept"]) == pytest.approx(expected, abs=0.02)
