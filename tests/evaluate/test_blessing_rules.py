"""Each rule of `decide_blessing`, on hit counts that a test chooses. tests/pipeline runs real models."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.evaluate import blessing
from hetmatch_tf.evaluate.blessing import EvaluatedModel, decide_blessing

PAIR_COUNT = 1000
# The serving version's own validation pairs come first.
SERVING_PAIR_COUNT = 200


def create_hits(hit_count, start=0, pair_count=PAIR_COUNT):
    hits = np.zeros(pair_count, bool)
    hits[start : start + hit_count] = True
    return hits


def create_ranks(suggestions=500, towers=400, popularity=100, term_match=300, pair_count=PAIR_COUNT):
    """Takes each method's hit count. A hit has rank 20 and a miss has rank 21."""
    hit_counts = {
        "suggestions": suggestions,
        "towers": towers,
        "popularity": popularity,
        "term_match": term_match,
    }
    return pl.DataFrame(
        {
            name: np.where(create_hits(count, pair_count=pair_count), 20, 21)
            for name, count in hit_counts.items()
        }
    )


def create_model(hits=None, tower_hits=None, ranks=None, has_ranker=True):
    """`hits` and `tower_hits` are on the shared pairs, and `ranks` is the model's own evaluation."""
    hits_by_rank_option = {
        True: create_hits(500) if hits is None else hits,
        False: create_hits(400) if tower_hits is None else tower_hits,
    }
    model = SimpleNamespace(version=7, graph=None, ranking=has_ranker or None, hits=hits_by_rank_option)
    return EvaluatedModel(model, create_ranks() if ranks is None else ranks)


@pytest.fixture
def compare_models(monkeypatch):
    """A function that returns the verdict on two results of `create_model`."""

    def decide_verdict(new, old, pair_count=PAIR_COUNT):
        pairs = pl.DataFrame({"is_serving_pair": np.arange(pair_count) < SERVING_PAIR_COUNT})
        monkeypatch.setattr(blessing, "find_unseen_pairs", lambda graphs: [pairs, pairs])
        monkeypatch.setattr(blessing, "_compute_hits", lambda model, _, rank: model.hits[rank][:pair_count])
        return decide_blessing(new.pair_ranks, (new, old))

    return decide_verdict


@pytest.mark.parametrize(
    ("ranks", "is_weak", "note"),
    [
        (create_ranks(), False, "Recall@20 is 0.500, against 0.300 for term match, the best baseline."),
        # 7 more hits exceed both 2% and 2 * sqrt(7), but not 3 * sqrt(7).
        (
            create_ranks(suggestions=307),
            False,
            "Recall@20 is 0.307, against 0.300 for term match, the best baseline.",
        ),
        (
            create_ranks(suggestions=103).drop("term_match"),
            True,
            "The suggestions are weak: Recall@20 is 0.103, against 0.100 for popularity.",
        ),
        (
            create_ranks(popularity=0, term_match=0, pair_count=49),
            True,
            "Only 49 validation pairs: too few to tell how good the suggestions are.",
        ),
    ],
)
def test_blessing_accepts_any_first_model(ranks, is_weak, note):
    expected = {"blessed": True, "weak": is_weak, "versus_serving": None, "notes": [note]}
    assert decide_blessing(ranks) == expected


def test_blessing_accepts_insignificant_loss(compare_models):
    assert compare_models(create_model(hits=create_hits(495)), create_model()) == {
        "blessed": True,
        "weak": False,
        "versus_serving": {"version": 7, "pairs": 1000, "new": 0.495, "old": 0.5},
        "notes": [
            "Recall@20 is 0.500, against 0.300 for term match, the best baseline.",
            "On 1,000 pairs that neither trained on, Recall@20 is 0.495, against 0.500 for version 7.",
        ],
    }


@pytest.mark.parametrize(
    ("new_options", "old_options", "reason"),
    [
        ({"hits": create_hits(450)}, {}, "It is clearly worse than version 7."),
        (
            {"hits": create_hits(500, start=100)},
            {},
            "It is clearly worse than version 7 on that version's own pairs: 0.500 against 1.000.",
        ),
        (
            {"tower_hits": create_hits(350)},
            {},
            "Its towers, which the export serves, are clearly worse than those of version 7: "
            "0.350 against 0.400.",
        ),
        (
            {"ranks": create_ranks(suggestions=300)},
            {},
            "Nothing shows that it beats the baselines, as version 7 did.",
        ),
        (
            {"ranks": create_ranks(suggestions=250)},
            {"ranks": create_ranks(suggestions=300)},
            "It is clearly worse than a baseline, which version 7 was not.",
        ),
    ],
)
def test_blessing_rejects_regression(compare_models, new_options, old_options, reason):
    verdict = compare_models(create_model(**new_options), create_model(**old_options))
    assert verdict["blessed"] is False
    assert verdict["notes"][2:] == [reason]


def test_blessing_tolerates_larger_loss_in_towers_behind_ranker(compare_models):
    assert compare_models(create_model(tower_hits=create_hits(370)), create_model())["blessed"]


def test_blessing_compares_only_towers_if_one_model_has_no_ranker(compare_models):
    new = create_model(hits=create_hits(0), ranks=create_ranks(suggestions=0), has_ranker=False)
    verdict = compare_models(new, create_model())
    assert verdict["blessed"]
    assert verdict["versus_serving"] == {"version": 7, "pairs": 1000, "new": 0.4, "old": 0.4}


@pytest.mark.parametrize(("pair_count", "is_blessed"), [(49, True), (50, False)])
def test_blessing_needs_minimum_shared_pairs_to_reject(compare_models, pair_count, is_blessed):
    verdict = compare_models(create_model(hits=create_hits(0)), create_model(), pair_count)
    assert verdict["blessed"] is is_blessed
