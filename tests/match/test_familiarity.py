import numpy as np
import pytest

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.match import familiarity
from hetmatch_tf.notices import UNFAMILIAR_NOTICE
from hetmatch_tf.query import Query
from hetmatch_tf.rank import candidates
from tests.support import call_signature

FOREIGN_TITLES = [
    "Tax advice for dentists in private practice",
    "Bayesian inference of phylogenetic trees",
    "Call of Duty: Modern Warfare 3",
    "Cheap flights from Lisbon to Oslo",
    "zzqx vvkj",
]


def test_foreign_title_gets_no_logged_keyword_and_a_notice(recommender):
    logged_keywords = set(recommender.graph.keywords["keyword"])
    for rank in (True, False):
        for answer in recommender.answer_queries([Query(title=title, rank=rank) for title in FOREIGN_TITLES]):
            assert not logged_keywords.intersection(answer.suggestions["keyword"])
            assert (answer.category, answer.notice) == (None, UNFAMILIAR_NOTICE)


def test_saved_model_refuses_foreign_titles_too(model_directory):
    signature = tf.saved_model.load(str(model_directory / "serving/1")).signatures["serving_default"]
    *foreign, own = call_signature(
        signature, [("", title, "") for title in (*FOREIGN_TITLES, "Glass kettle")]
    )
    assert not any(foreign)
    assert own


@pytest.mark.parametrize(
    "title",
    [
        "kettle",
        "Warm kettle for tea",
        "Glass kettle for the desk",
        "Bright kettle",
        "KETTLE, 1.7 L (free shipping)",
    ],
)
def test_stray_word_does_not_change_product(recommender, title):
    (answer,) = recommender.answer_queries([Query(title=title, top_k=3)])
    assert answer.category.endswith("kettles")
    assert len(answer.suggestions) == 3
    assert answer.notice is None


def test_requested_keyword_is_scored_for_foreign_title(recommender):
    keyword = recommender.suggest(title="Glass kettle")[0]["keyword"]
    (answer,) = recommender.answer_queries([Query(title=FOREIGN_TITLES[0], keywords=[keyword])])
    assert answer.suggestions["keyword"].to_list() == [keyword]
    assert answer.notice is None


def test_requested_new_texts_beyond_limit_get_notice(monkeypatch, recommender):
    monkeypatch.setattr(candidates, "MAX_NEW_TEXTS_PER_AD", 2)
    logged = recommender.suggest(title="Glass kettle", rank=False)[0]["keyword"]
    new_texts = ["kettle for otters", "kettle for owls", "kettle for moles"]
    (answer,) = recommender.answer_queries([Query(title="Glass kettle", keywords=[*new_texts, logged])])
    assert set(answer.suggestions["keyword"]) == {*new_texts[:2], logged}
    assert answer.notice.startswith("1 of the keywords")


def test_short_list_has_notice(recommender):
    (answer,) = recommender.answer_queries([Query(title="Glass kettle", top_k=1000)])
    assert answer.notice.startswith(f"The list ends at {len(answer.suggestions)} ")


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (0.2 + np.arange(1001) / 1000, 0.21),
        (np.full(1000, 0.9), familiarity.MAX_THRESHOLD),
        (np.array([-0.2, 0.5]), familiarity.MIN_THRESHOLD),
        (np.array([]), familiarity.MIN_THRESHOLD),
    ],
)
def test_choose_threshold(scores, expected):
    assert familiarity.choose_threshold(scores) == pytest.approx(expected)


def create_familiarity(references, word_counts, threshold):
    """With one entry in `word_counts`, every word has that count."""
    return familiarity.Familiarity(np.array(references), np.array(word_counts, np.uint8), 0, threshold)


def test_one_close_reference_makes_rare_subject_familiar():
    references = [[1.0, 0, 0]] * 999 + [[0, 1, 0]]
    test = create_familiarity(references, word_counts=[0], threshold=0.3)
    # The mean of the ten highest cosines is a tenth of the highest, far below the threshold.
    vectors = tf.constant([[0, 0.8, 0.6], [0, 0.28, 0.96], [0, 0, 0]])
    words = tf.ragged.constant([["rare"], ["rare"], []])
    assert test.is_familiar(vectors, words).numpy().tolist() == [True, False, False]


@pytest.mark.parametrize(("text_count", "expected"), [(0, False), (3, True), (11, True)])
def test_common_words_decide_for_borderline_title(text_count, expected):
    test = create_familiarity([[1.0, 0]], word_counts=[text_count], threshold=0.28)
    is_familiar = test.is_familiar(tf.constant([[0.28, 0.96]]), tf.ragged.constant([["a", "b", "c"]]))
    assert is_familiar.numpy().tolist() == [expected]


def test_own_title_is_scored_without_itself():
    test = create_familiarity([[1.0, 0], [0.6, 0.8]], word_counts=[1], threshold=0)
    scores = test.score_own_titles(tf.constant([[1.0, 0]]), tf.ragged.constant([["a", "b", "c"]]))
    # The other reference has a cosine of 0.6. Three unknown words add 0.03 * 3 * log(0.3 / 3) / sqrt(4).
    assert scores.numpy() == pytest.approx([0.6 - 0.1036], abs=1e-4)
