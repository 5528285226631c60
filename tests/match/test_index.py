"""`KeywordIndex` on clustered random vectors, against a NumPy sort."""

import numpy as np
import pytest

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.settings import IndexSettings
from hetmatch_tf.match import index as index_module
from hetmatch_tf.match.index import KeywordIndex, build_indexes

SMALL_CATEGORY, LARGE_CATEGORY, EMPTY_CATEGORY = range(3)
SMALL_SIZE = 5
LARGE_SIZE = 3000
MEMBERS = RaggedArray.from_lengths(np.array([SMALL_SIZE, LARGE_SIZE, 0]), np.arange(SMALL_SIZE + LARGE_SIZE))

GENERATOR = np.random.default_rng(0)
CLUSTER_CENTERS = GENERATOR.normal(size=(30, 17))


def sample_vectors(count):
    centers = CLUSTER_CENTERS[GENERATOR.integers(len(CLUSTER_CENTERS), size=count)]
    return (centers + 0.5 * GENERATOR.normal(size=centers.shape)).astype(np.float32)


KEYS = sample_vectors(SMALL_SIZE + LARGE_SIZE)
ALL_QUERIES = sample_vectors(400)
TUNING_QUERIES = ALL_QUERIES[:300]
TEST_QUERIES = ALL_QUERIES[300:]


def build_test_indexes(directory):
    categories = np.full(len(TUNING_QUERIES), LARGE_CATEGORY)
    build_indexes(MEMBERS, KEYS, TUNING_QUERIES, categories, str(directory), IndexSettings(exact_below=256))
    return str(directory)


@pytest.fixture(scope="module")
def index_directory(tmp_path_factory):
    return build_test_indexes(tmp_path_factory.mktemp("index"))


@pytest.fixture
def scann_index(index_directory):
    return KeywordIndex(MEMBERS, KEYS, index_directory)


@pytest.fixture
def exact_index():
    return KeywordIndex(MEMBERS, KEYS)


def search_large_category(index, count, excluded_lists=None, queries=TEST_QUERIES):
    excluded = RaggedArray.from_lists(excluded_lists or [[] for _ in queries])
    results = index.search_keywords(queries, np.full(len(queries), LARGE_CATEGORY), count, excluded)
    return [results[row].tolist() for row in range(len(results))]


def sort_large_category(count):
    """Returns the true best keyword nodes of each test query."""
    scores = TEST_QUERIES.astype(np.float64) @ KEYS[SMALL_SIZE:].T
    return (SMALL_SIZE + np.argsort(-scores, axis=1)[:, :count]).tolist()


def compute_recall(actual_lists, expected_lists):
    pairs = zip(actual_lists, expected_lists, strict=True)
    return np.mean([len(set(actual) & set(expected)) / len(expected) for actual, expected in pairs])


@pytest.mark.parametrize("count", [10, 100, 400])
def test_exact_search_matches_sort(exact_index, count):
    assert compute_recall(search_large_category(exact_index, count), sort_large_category(count)) > 0.999


def test_exact_search_replaces_excluded_keywords_with_next_best(exact_index):
    best_lists = sort_large_category(60)
    # Node 0 is in another category.
    excluded_lists = [[0, *best[1:41]] for best in best_lists]
    expected = [best[:1] + best[41:] for best in best_lists]
    assert search_large_category(exact_index, 20, excluded_lists) == expected


@pytest.mark.parametrize("count", [10, 100, 400])
def test_scann_search_reaches_minimum_recall(scann_index, count):
    assert list(scann_index.tuning) == [str(LARGE_CATEGORY)]
    assert compute_recall(search_large_category(scann_index, count), sort_large_category(count)) >= 0.95


def test_tuning_reports_recall_and_skips_leaves(scann_index):
    tuning = scann_index.tuning[str(LARGE_CATEGORY)]
    recall = compute_recall(search_large_category(scann_index, 100), sort_large_category(100))
    assert tuning["recall"] == pytest.approx(recall, abs=0.02)
    assert tuning["keywords"] == LARGE_SIZE
    assert tuning["leaves"] < 54  # The index has floor(sqrt(LARGE_SIZE)) leaves.


def test_build_indexes_omits_index_below_minimum_recall(tmp_path, monkeypatch):
    monkeypatch.setattr(index_module, "MAX_RECALL_SHORTFALL", -0.02)  # The minimum recall is then 1.01.
    assert KeywordIndex(MEMBERS, KEYS, build_test_indexes(tmp_path)).tuning == {}


@pytest.mark.parametrize(
    ("target_recall", "measured_recall", "is_kept"),
    [(0.95, 0.945, True), (0.95, 0.9, False), (0.99, 0.96, True), (0.99, 0.945, False)],
)
def test_index_is_omitted_only_if_far_below_its_target_recall(
    tmp_path, monkeypatch, target_recall, measured_recall, is_kept
):
    monkeypatch.setattr(index_module, "tune_searcher", lambda *_: {"recall": measured_recall})
    settings = IndexSettings(exact_below=LARGE_SIZE, index_recall=target_recall)
    build_indexes(MEMBERS, KEYS, KEYS, np.full(len(KEYS), LARGE_CATEGORY), str(tmp_path), settings)
    assert (str(LARGE_CATEGORY) in KeywordIndex(MEMBERS, KEYS, str(tmp_path)).tuning) == is_kept


def test_scann_search_never_returns_padding(scann_index):
    scann_index.tuning[str(LARGE_CATEGORY)]["leaves"] = 1  # A leaf has about 55 keywords.
    results = search_large_category(scann_index, 100)
    for keywords in results:
        assert len(set(keywords)) == len(keywords) == 100
        assert min(keywords) >= SMALL_SIZE
    # ScaNN pads with the category's first keyword.
    assert np.mean([SMALL_SIZE in keywords for keywords in results]) < 0.3


def test_scann_search_fills_list_for_any_number_of_exclusions(scann_index):
    excluded_lists = [best[: 3 * row] for row, best in enumerate(sort_large_category(300))]
    batch_results = search_large_category(scann_index, 20, excluded_lists)
    for query, excluded, keywords in zip(TEST_QUERIES, excluded_lists, batch_results, strict=True):
        assert len(set(keywords) - set(excluded)) == 20
        assert [keywords] == search_large_category(scann_index, 20, [excluded], query[np.newaxis])


def test_search_returns_short_list_for_small_category(scann_index):
    # The order is a cycle, so that the sorting permutation differs from its inverse.
    categories = np.array([LARGE_CATEGORY, EMPTY_CATEGORY, SMALL_CATEGORY])
    excluded = RaggedArray.from_lists([[], [], [3]])
    results = scann_index.search_keywords(TEST_QUERIES[:3], categories, 10, excluded)
    assert results.lengths.tolist() == [10, 0, 4]
    assert sorted(results[2]) == [0, 1, 2, 4]
    np.testing.assert_allclose(results.weights[10:], KEYS[results[2]] @ TEST_QUERIES[2], rtol=1e-4)


def test_search_accepts_empty_batch(exact_index):
    assert search_large_category(exact_index, 10, queries=TEST_QUERIES[:0]) == []


def test_scann_search_does_not_depend_on_batch(scann_index):
    single_results = [
        search_large_category(scann_index, 100, queries=query[np.newaxis])[0] for query in ALL_QUERIES
    ]
    assert search_large_category(scann_index, 100, queries=ALL_QUERIES) == single_results


def test_build_indexes_is_deterministic(scann_index, tmp_path):
    rebuilt_index = KeywordIndex(MEMBERS, KEYS, build_test_indexes(tmp_path))
    assert rebuilt_index.tuning == scann_index.tuning
    assert search_large_category(rebuilt_index, 100) == search_large_category(scann_index, 100)
