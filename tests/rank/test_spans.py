import numpy as np
import polars as pl
import pytest

from hetmatch_tf.rank.composed import features as composed_features
from hetmatch_tf.rank.composed import span_statistics
from hetmatch_tf.rank.composed.features import compute_span_features, select_compositions
from hetmatch_tf.rank.composed.fitting import choose_keyword_limit
from hetmatch_tf.rank.composed.hash_index import HashIndex
from hetmatch_tf.rank.composed.span_statistics import Count, SpanCounter, SpanStatistics, select_counted_ads
from hetmatch_tf.rank.composed.spans import Spans, hash_texts, prepare_titles
from hetmatch_tf.text.normalization import normalize_keyword


def list_complete_spans(title):
    spans = Spans(prepare_titles(pl.Series([title], dtype=pl.String)))
    return set(spans.get_texts(np.flatnonzero(spans.find_complete_spans())))


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("Glass  KETTLE, 1.7 l", {"glass", "kettle", "glass kettle", "1.7", "l", "1.7 l"}),
        ("Men's T-Shirt", {"men's", "t-shirt", "men's t-shirt"}),
        ("Dark of the Moon", {"dark", "moon", "dark of the moon"}),
        ("C++ (1/2)", {"c++", "1/2"}),
        ("Ｒ９手機 殼", {"r9", "手", "機", "殼", "r9手", "手機", "機 殼", "r9手機", "手機 殼", "r9手機 殼"}),
        ("Sofa (312) 555-0187", {"sofa"}),
        ("Sofa sam.lee@example.com", {"sofa"}),
        ("❤️ !!!", set()),
        ("", set()),
        (None, set()),
    ],
)
def test_spans_keep_spelling_and_omit_fragments(title, expected):
    assert list_complete_spans(title) == expected


def test_run_loses_its_outer_character_only_for_a_known_word():
    hashes = hash_texts(pl.Series(["外套"]))
    counts = np.array([[2] * len(Count), [0] * len(Count)], np.int32)
    statistics = SpanStatistics(hashes, counts, hashes, np.arange(5))
    spans = compute_span_features(Spans(pl.Series(["梨花熊 男外套"])), statistics, np.array([-1])).spans
    texts = set(spans.get_texts(np.arange(len(spans))))
    assert {"梨花熊", "男外套", "外套"} <= texts
    assert not {"花熊", "梨花", "男外"} & texts


def list_compositions(monkeypatch, title, keyword_counts):
    """Returns all candidates of `title`. `keyword_counts` has the logged keywords that contain each span."""
    for name in ("SINGLE_SPANS", "PAIRED_SPANS", "MAX_RANK_PRODUCT"):
        monkeypatch.setattr(composed_features, name, 10_000)
    hashes = hash_texts(pl.Series(list(keyword_counts), dtype=pl.String))
    counts = np.zeros((len(hashes) + 1, len(Count)), np.int32)
    counts[:-1, Count.KEYWORDS] = list(keyword_counts.values())
    statistics = SpanStatistics(hashes, counts, hashes, np.arange(5))
    features = compute_span_features(Spans(pl.Series([title])), statistics, np.array([-1]))
    return set(select_compositions(features, np.zeros(len(features.spans))).build_texts(features.spans))


def test_adjacent_words_are_not_swapped(monkeypatch):
    texts = list_compositions(monkeypatch, "guitar hero, wii", {})
    assert {"guitar hero", "wii guitar hero", "guitar wii"} <= texts
    assert "hero guitar" not in texts


@pytest.mark.parametrize(
    ("title", "keyword_counts", "expected", "omitted"),
    [
        ("final fantasy xiii", {"final": 9, "fantasy": 9}, {"final fantasy", "xiii"}, {"final", "fantasy"}),
        ("vorx tailor studio", {}, {"vorx", "vorx tailor"}, {"tailor"}),
        ("lego harry potter", {"harry": 4, "harry potter": 3}, {"harry potter"}, {"lego harry"}),
        ("lego harry potter", {"harry": 9, "harry potter": 3}, {"lego harry"}, set()),
        ("grand theft auto", {"theft": 2, "grand theft": 2}, {"grand theft auto"}, {"theft auto"}),
        ("fifa soccer 13 - xbox", {}, {"fifa 13", "xbox fifa"}, {"xbox 13", "13"}),
        ("halo 4 limited", {}, {"halo 4"}, {"4 limited"}),
        ("52 inch fan, vorx", {}, {"52 inch fan", "vorx 52 inch fan"}, {"52"}),
        ("zte mf286 router [b00013] mi", {}, {"mf286", "zte"}, {"b00013", "mi"}),
        ("迷你列印機", {"印機": 3, "列印機": 3}, {"列印機"}, {"印機"}),
    ],
)
def test_fragments_are_not_composed(monkeypatch, title, keyword_counts, expected, omitted):
    texts = list_compositions(monkeypatch, title, keyword_counts)
    assert expected <= texts
    assert not omitted & texts


@pytest.mark.parametrize(
    ("counts", "expected"),
    [((100, 200, 1000), 8), ((100, 667, 1000), 4), ((5, 5, 1000), 0), ((900, 900, 1000), 30), ((0, 0, 0), 0)],
)
def test_keyword_limit_follows_found_pairs(counts, expected):
    assert choose_keyword_limit(*counts) == expected


def test_long_title_is_truncated_between_words():
    assert list_complete_spans("kettle, " * 24 + "red, saucepan") == {"kettle", "red"}


def test_span_and_pair_hashes_equal_those_of_their_texts():
    random = np.random.default_rng(0)
    alphabet = list("ab1 .-'é手機パ😀,\nß")
    titles = ["".join(random.choice(alphabet, random.integers(0, 60))) for _ in range(200)]
    texts = prepare_titles(pl.Series(titles))
    spans = Spans(texts)
    span_texts = spans.get_texts(np.arange(len(spans)))
    assert all(text in texts[int(row)] for text, row in zip(span_texts, spans.rows, strict=True))
    assert all(text == normalize_keyword(text) for text in span_texts)
    np.testing.assert_array_equal(spans.hashes, hash_texts(pl.Series(span_texts)))
    assert len(set(spans.hashes)) == len(set(span_texts))

    first, second = random.integers(len(spans), size=(2, 500))
    has_space = random.random(500) < 0.5
    joined = [
        span_texts[left] + " " * int(space) + span_texts[right]
        for left, right, space in zip(first, second, has_space, strict=True)
    ]
    np.testing.assert_array_equal(spans.hash_pairs(first, second, has_space), hash_texts(pl.Series(joined)))


@pytest.mark.parametrize("count", [0, 1, 64, 1000])
def test_hash_index_finds_first_occurrences(count):
    values = np.random.default_rng(count).integers(0, 300, count).tolist()
    index = HashIndex(np.array(values, np.uint64))
    assert index.first_indices.tolist() == [values.index(value) for value in values]
    expected = [values.index(value) if value in values else -1 for value in range(400)]
    assert index.find_indices(np.arange(400)).tolist() == expected


def test_span_counts_do_not_depend_on_the_chunk_size(recommender, monkeypatch):
    graph = recommender.matcher.graph
    ad_nodes = select_counted_ads(graph)

    def count_spans(chunk_size):
        monkeypatch.setattr(span_statistics, "_TEXTS_PER_CHUNK", chunk_size)
        is_ad_counted = np.arange(len(ad_nodes)) % 3 > 0
        return SpanCounter(graph, ad_nodes).count_spans(is_ad_counted, graph.policy.is_shared)

    np.testing.assert_equal(vars(count_spans(70)), vars(count_spans(1_000_000)))
