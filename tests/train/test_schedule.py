from types import SimpleNamespace

import numpy as np
import pytest

from hetmatch_tf.core.settings import Settings, TrainSettings
from hetmatch_tf.train.blocks import shuffle_epochs
from hetmatch_tf.train.early_stopping import find_stop_step
from hetmatch_tf.train.schedule import Schedule, compute_default_steps


@pytest.mark.parametrize(
    ("step", "expected"), [(0, 0.2), (1, 0.4), (10, 0.9), (99, 0.01), (100, 0.5), (125, 0.25)]
)
def test_learning_rate_warms_up_decays_and_restarts_for_refit(step, expected):
    schedule = Schedule(steps=100, refit_steps=50, settings=TrainSettings(learning_rate=1.0))
    assert schedule.get_learning_rate(step) == pytest.approx(expected)


def test_learning_rate_is_constant_without_decay():
    schedule = Schedule(steps=100, refit_steps=50, settings=TrainSettings(learning_rate=0.3, decay=False))
    assert {schedule.get_learning_rate(step) for step in range(150)} == {0.3}


@pytest.mark.parametrize(
    ("ad_count", "batch_ads", "expected"),
    [
        (199, 2000, 0),
        (200, 2000, 80),
        (10_000, 2000, 60),  # A single block of 20,000 nodes.
        (17_000, 2000, 40),
        (100_000, 2000, 95),
        (1_000_000, 2000, 725),
        (40_000, 1, 20_000),
    ],
)
def test_default_steps_depend_on_graph_size_within_bounds(ad_count, batch_ads, expected):
    links = SimpleNamespace(values=np.zeros(ad_count), lengths=np.ones(ad_count))
    counts = {"ad": ad_count, "item": 0, "keyword": ad_count}
    graph = SimpleNamespace(get_edges={"ad_link": links}.get, counts=counts)
    assert compute_default_steps(graph, Settings.from_values(batch_ads=batch_ads)) == expected


def test_dense_graph_gets_more_steps_than_its_epochs():
    links = SimpleNamespace(values=np.zeros(1_000_000), lengths=np.full(50_000, 20))
    graph = SimpleNamespace(get_edges={"ad_link": links}.get, counts={"ad": 50_000, "item": 0, "keyword": 9})
    assert compute_default_steps(graph, Settings()) == 160


@pytest.mark.parametrize(
    ("steps", "early_stopping", "expected"),
    [
        (402, 0, [81, 161, 242, 322, 402, 408]),
        (120, 0, [40, 80, 120, 126]),
        (3, 0, [2, 3, 9]),
        (13, 10, [2, 4, 6, 8, 10, 12, 13, 19]),
        (10, 100, [2, 4, 6, 8, 10, 16]),
    ],
)
def test_checkpoints_divide_first_phase_or_early_stopping_period(steps, early_stopping, expected):
    schedule = Schedule(steps, refit_steps=6, settings=TrainSettings(early_stopping=early_stopping))
    assert sorted(schedule.list_checkpoint_steps()) == expected


def test_explicit_steps_have_a_checkpoint_after_each_fifth():
    schedule = Schedule(12, refit_steps=6, settings=TrainSettings(steps=12))
    assert sorted(schedule.list_checkpoint_steps()) == [3, 5, 8, 10, 12, 18]


@pytest.mark.parametrize(
    ("recalls", "early_stopping", "expected"),
    [
        ([0.1, 0.2, 0.2, 0.2, 0.9], 20, 40),
        ([0.1, 0.2, 0.2, 0.3, 0.3], 20, None),
        ([0.5, 0.5005, 0.501], 20, 30),
        # Small gains count once they add up.
        ([0.5, 0.5015, 0.503, 0.5045, 0.506], 20, None),
        ([None, None, None], 20, 30),
        ([0.5, 0.1, 0.1, 0.1], 0, None),
    ],
)
def test_stop_step_follows_last_gain_in_recall(recalls, early_stopping, expected):
    history = [{"step": 10 * (index + 1), "recall": recall} for index, recall in enumerate(recalls)]
    assert find_stop_step(history, early_stopping) == expected


def test_shuffle_epochs_uses_each_path_once_per_epoch():
    paths = list("abcdefgh")
    shuffled = shuffle_epochs(paths, 20, seed=0)
    assert len(shuffled) == 20
    assert sorted(shuffled[:8]) == sorted(shuffled[8:16]) == paths
    assert shuffled[:8] != shuffled[8:16]
    assert shuffle_epochs([], 20, seed=0) == []
