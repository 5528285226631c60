"""The encoding of `--features` columns, their comparisons, and the selection of columns."""

import numpy as np
import polars as pl
import pytest
import scipy.special
import scipy.stats

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.feature_specs import FeatureSpec
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.feature_columns import FeatureColumns, write_feature_columns
from hetmatch_tf.logs.feature_tables import FeatureValues
from hetmatch_tf.query import Query
from hetmatch_tf.rank.columns.comparisons import COMPARISONS
from hetmatch_tf.rank.columns.fitting import ColumnExamples, select_columns


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Six ads. The last one has no values."""
    ids = pl.Series(list("abcdef"))
    values = {
        FeatureSpec("ads", "price", "numeric"): pl.Series([1.0, 2.0, 3.0, 4.0, 1e9]),
        FeatureSpec("ads", "colour", "categorical"): pl.Series(["red", "red", "7", "7", "unique"]),
        FeatureSpec("items", "image", "vector"): pl.Series(
            [[6, 5], [6, 5], [5, 7], [3, 3], [0, 0]], dtype=pl.List(pl.Float32)
        ),
    }
    directory = str(tmp_path_factory.mktemp("graph"))
    columns = [FeatureValues(spec, ids.head(5), series, []) for spec, series in values.items()]
    write_feature_columns(columns, {"ad": ids, "item": ids}, directory)
    return FeatureColumns(directory)


def compare_nodes(column, members, nodes):
    comparison = COMPARISONS[column.spec.kind]
    summary = comparison.summarize_groups(column, RaggedArray.from_lists([members]))
    summary["sizes"] = np.array([len(members)])
    return comparison.compare_values(
        column, summary, np.zeros(len(nodes), int), column.values, np.array(nodes)
    )


def test_numbers_are_encoded_by_rank(stored):
    expected = scipy.stats.norm.ppf([0.1, 0.3, 0.5, 0.7, 0.9])
    np.testing.assert_allclose(stored.find_column("price").values[:5], expected, atol=1e-6)


def test_number_is_compared_with_the_shrunk_distribution_of_the_group(stored):
    column = stored.find_column("price")
    first, second = column.values[:2]
    mean = (first + second) / 3
    variance = ((first - mean) ** 2 + (second - mean) ** 2 + mean**2 + 2) / 4
    values = column.values[[0, 4]]
    expected = scipy.stats.norm.logpdf(values, mean, variance**0.5) - scipy.stats.norm.logpdf(values)
    np.testing.assert_allclose(compare_nodes(column, [0, 1], [0, 4])["log_ratio"], expected, atol=1e-5)


def test_category_is_compared_with_its_shrunk_share_of_the_group(stored):
    inputs = compare_nodes(stored.find_column("colour"), [0, 1], [0, 2])
    np.testing.assert_allclose(inputs["share"], [3 / 4 - 1 / 2, 1 / 4 - 1 / 2])
    np.testing.assert_allclose(inputs["log_ratio"], np.log([1.5, 0.5]))


def test_vectors_are_compared_around_the_mean_of_the_column(stored):
    inputs = compare_nodes(stored.find_column("image"), [0], [1, 2, 3])
    np.testing.assert_allclose(inputs["cosine"], [1, 0, -(0.5**0.5)], atol=1e-6)


@pytest.mark.parametrize(("name", "missing_nodes"), [("price", [5]), ("colour", [4, 5]), ("image", [4, 5])])
def test_missing_value_or_empty_group_gives_zero_inputs(stored, name, missing_nodes):
    column = stored.find_column(name)
    for inputs in (compare_nodes(column, [0, 2], [*missing_nodes, -1]), compare_nodes(column, [], [0, 3])):
        np.testing.assert_allclose(list(inputs.values()), 0, atol=1e-6)


@pytest.mark.parametrize(
    ("features", "node"),
    [
        ({"price": 3, "colour": 7.0, "image": [5, 7]}, 2),
        ({"Ads.Price": "$2.00", "colour": " RED", "items.image": "[6, 5]"}, 1),
        ({"price": np.float32(4), "colour": np.int64(7), "image": np.array([3.0, 3.0])}, 3),
        ({"price": np.nan, "colour": "unknown", "image": []}, 5),
    ],
)
def test_new_ad_is_encoded_as_the_known_ad_with_its_values(stored, features, node):
    encoded = stored.encode_values(features)
    for column in stored.columns:
        np.testing.assert_allclose(encoded[column.spec.name], column.values[node], atol=1e-6)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"prize": 1}, "no column 'prize'.*Did you mean 'ads.price'"),
        ({"price": "cheap"}, "ads.price must be a finite number, not 'cheap'"),
        ({"price": np.inf}, "must be a finite number"),
        ({"price": [1, 2]}, "must be a finite number"),
        ({"colour": {"a": 1}}, "ads.colour must be a string"),
        ({"image": [1, 2, 3]}, "items.image must be a list of 2 finite numbers"),
        ({"image": [1, 1e300]}, "must be a list of 2 finite numbers"),
        ({"image": [[1, 2]]}, "must be a list of 2 finite numbers"),
    ],
)
def test_invalid_value_of_new_ad_is_an_error(stored, features, message):
    with pytest.raises(InputError, match=message):
        stored.encode_values(features)


def test_model_without_columns_ignores_features(tmp_path):
    assert FeatureColumns(str(tmp_path)).encode_values({"price": 1}) == {}


@pytest.mark.parametrize("features", [[1], {1: 2}, {"image": [0] * 4097}, dict.fromkeys(map(str, range(33)))])
def test_query_refuses_malformed_features(features):
    with pytest.raises(InputError, match="features"):
        Query(title="Kettle", features=features)


def draw_examples(random, pair_count=20_000):
    """The true log-odds depend on the ranker's evidence, and with weight 0.8 on `ads.signal`."""
    evidence, signal, noise = random.normal(size=(3, pair_count))
    is_target = random.random(pair_count) < scipy.special.expit(evidence - 3 + 0.8 * signal)
    calibrated_log_odds = 0.95 * evidence - 2.72
    values = {"ads.noise": noise, "ads.signal": signal, "ads.copy": signal}
    inputs = {name: {"value": column, "intercept": np.ones(pair_count)} for name, column in values.items()}
    return ColumnExamples(
        inputs, calibrated_log_odds, is_target, np.ones(pair_count), np.arange(pair_count) // 50
    )


def test_selection_recovers_the_planted_weight_and_omits_noise():
    random = np.random.default_rng(0)
    weights, loss_reductions = select_columns(draw_examples(random), draw_examples(random))
    assert list(weights) == ["ads.signal"]
    assert weights["ads.signal"]["value"] == pytest.approx(0.8, abs=0.1)
    assert loss_reductions["ads.signal"] > 0.03
