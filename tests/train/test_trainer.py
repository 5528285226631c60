import gc
import json
import random
import weakref

import numpy as np
import pytest

from hetmatch_tf import InputError
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.graph.store import FULL, TRAIN
from hetmatch_tf.model.saving import load_weights
from hetmatch_tf.train.job import TrainingJob
from hetmatch_tf.train.retrieval_task import MultiPositiveRetrieval
from hetmatch_tf.train.trainer import Trainer
from tests.support import SMALL_MODEL_SETTINGS, find_differing_files

# Towers without graph layers, whose step is traced quickly.
TEXT_ONLY_SETTINGS = {"steps": 10, "convolution": "none", "siamese": 0, "views": "click"}


def create_trainer(model_directory, directory, **overrides):
    job = TrainingJob(
        graph_directory=f"{model_directory}/graph",
        sample_directory=f"{model_directory}/sample",
        output_directory=f"{directory}/train",
        checkpoint_directory=f"{directory}/checkpoints",
        encode_directory=f"{model_directory}/encode",
    )
    settings = Settings.from_values(**SMALL_MODEL_SETTINGS | overrides)
    return Trainer(job, settings, tf.distribute.get_strategy())


def read_training_history(directory):
    return json.loads((directory / "train/training.json").read_text())["history"]


def has_equal_weights(first, second):
    return all(np.array_equal(*pair) for pair in zip(first, second, strict=True))


def test_same_seed_gives_same_weights_without_global_random_state(model_directory, tmp_path):
    python_state = random.getstate()
    numpy_state = np.random.get_state()

    create_trainer(model_directory, tmp_path).run()

    assert list(tmp_path.glob("train/*/weights/*"))
    assert not find_differing_files(model_directory, tmp_path, "train/*/weights/*")
    assert random.getstate() == python_state
    np.testing.assert_equal(np.random.get_state(), numpy_state)


def test_different_seed_gives_different_initial_weights(model_directory, tmp_path):
    first = create_trainer(model_directory, tmp_path, seed=0).towers.get_weights()
    second = create_trainer(model_directory, tmp_path, seed=1).towers.get_weights()
    assert not has_equal_weights(first, second)


def test_loss_decreases_and_is_logged_to_tensorboard(model_directory):
    history = read_training_history(model_directory)
    validated_entries = [entry for entry in history if entry["recall"] is not None]
    assert validated_entries[-1]["loss"] < validated_entries[0]["loss"]

    logged_losses = {
        event.step: tf.make_ndarray(value.tensor)
        for path in model_directory.glob("train/tensorboard/*")
        for event in tf.compat.v1.train.summary_iterator(str(path))
        for value in event.summary.value
        if value.tag == "loss"
    }
    assert logged_losses == pytest.approx({entry["step"]: entry["loss"] for entry in history})


@pytest.mark.parametrize("refit", [pytest.param(0.0, marks=pytest.mark.extended), 0.5])
def test_output_and_refit_use_best_checkpoint(model_directory, tmp_path, refit):
    trainer = create_trainer(model_directory, tmp_path, refit=refit, **TEXT_ONLY_SETTINGS)
    checkpoint_weights = []

    def compute_recall_with_peak_at_second_checkpoint():
        checkpoint_weights.append(trainer.towers.get_weights())
        return 0.9 if len(checkpoint_weights) == 2 else 0.1

    def create_step_function_with_zero_refit_rate(first_step):
        run_step = Trainer.create_step_function(trainer, first_step)
        return lambda learning_rate: run_step(learning_rate if len(checkpoint_weights) < 5 else 0.0)

    trainer.validator.compute_recall = compute_recall_with_peak_at_second_checkpoint
    trainer.create_step_function = create_step_function_with_zero_refit_rate
    trainer.run()

    best_weights = checkpoint_weights[1]
    last_weights = checkpoint_weights[-1]
    assert not has_equal_weights(best_weights, last_weights)
    for variant in (TRAIN, FULL):
        trainer.towers.set_weights(last_weights)
        load_weights(trainer.towers, f"{tmp_path}/train/{variant}/weights")
        assert has_equal_weights(trainer.towers.get_weights(), best_weights)


@pytest.mark.extended
def test_resumed_training_gives_same_weights_as_uninterrupted_training(model_directory, tmp_path):
    create_trainer(model_directory, tmp_path / "uninterrupted", **TEXT_ONLY_SETTINGS).run()
    expected_history = read_training_history(tmp_path / "uninterrupted")

    interrupted = create_trainer(model_directory, tmp_path / "resumed", **TEXT_ONLY_SETTINGS)
    # The third validation raises StopIteration.
    interrupted.validator.compute_recall = iter([entry["recall"] for entry in expected_history[:2]]).__next__
    with pytest.raises(StopIteration):
        interrupted.run()
    saved_history = json.loads((tmp_path / "resumed/checkpoints/history.json").read_text())
    create_trainer(model_directory, tmp_path / "resumed", **TEXT_ONLY_SETTINGS).run()

    history = read_training_history(tmp_path / "resumed")
    assert [entry["step"] for entry in history] == [2, 4, 6, 8, 10, 13]
    assert history[:2] == saved_history
    assert not find_differing_files(tmp_path / "uninterrupted", tmp_path / "resumed", "train/*/weights/*")


@pytest.mark.parametrize("is_interrupted", [False, pytest.param(True, marks=pytest.mark.extended)])
def test_early_stopping_ends_first_phase_and_shortens_refit(model_directory, tmp_path, is_interrupted):
    settings = TEXT_ONLY_SETTINGS | {"steps": 0, "early_stopping": 10}
    recalls = iter([0.1, 0.5, 0.4, 0.3, 0.3, 0.3, 0.2])
    trainer = create_trainer(model_directory, tmp_path, **settings)
    trainer.validator.compute_recall = recalls.__next__
    if is_interrupted:
        # The interruption comes after the last validation and before the refit.
        trainer.create_step_function = lambda step: (
            next(iter([])) if step else Trainer.create_step_function(trainer, step)
        )
        with pytest.raises(StopIteration):
            trainer.run()
        trainer = create_trainer(model_directory, tmp_path, **settings)
    trainer.run()

    training = json.loads((tmp_path / "train/training.json").read_text())
    assert [entry["step"] for entry in training["history"]] == [2, 4, 6, 8, 10, 12, 14, 18]
    assert (training["steps"], training["best_step"], training["refit_steps"]) == (14, 4, 4)


def test_trainer_releases_its_variables(model_directory, tmp_path):
    trainer = create_trainer(model_directory, tmp_path, **TEXT_ONLY_SETTINGS)
    trainer.run()
    # A traced graph holds the handle, and with it the memory, even after the Python variable is collected.
    handle_reference = weakref.ref(trainer.towers.text.terms.table.handle)
    del trainer
    gc.collect()
    gc.collect()
    assert handle_reference() is None


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [({}, False), ({"block_nodes": 500}, True), ({"block_nodes": 500, "negatives": 2}, False)],
)
def test_sampling_correction_applies_to_full_softmax_over_partial_blocks(
    model_directory, tmp_path, monkeypatch, overrides, expected
):
    def raise_with_correction_flag(task, queries, keys, labels, candidate_sampling_probability):
        raise RuntimeError(f"corrected={candidate_sampling_probability is not None}")

    monkeypatch.setattr(MultiPositiveRetrieval, "__call__", raise_with_correction_flag)
    with pytest.raises(RuntimeError, match=f"corrected={expected}"):
        create_trainer(model_directory, tmp_path, **TEXT_ONLY_SETTINGS | overrides).run()


def test_non_finite_loss_raises_input_error(model_directory, tmp_path):
    trainer = create_trainer(model_directory, tmp_path, **TEXT_ONLY_SETTINGS)
    trainer.towers.set_weights([weight * np.nan for weight in trainer.towers.get_weights()])
    with pytest.raises(InputError, match=r"diverged at step 0.*--learning_rate \(0.01\)"):
        trainer.run()


def test_validation_recall_matches_history_and_is_zero_for_constant_or_nan_weights(model_directory, tmp_path):
    trainer = create_trainer(model_directory, tmp_path)
    load_weights(trainer.towers, f"{model_directory}/train/{TRAIN}/weights")
    best_recall = max(entry["recall"] or 0 for entry in read_training_history(model_directory))
    assert trainer.validator.compute_recall() == best_recall > 0.2

    for factor in (0, np.nan):
        trainer.towers.set_weights([weight * factor for weight in trainer.towers.get_weights()])
        assert trainer.validator.compute_recall() == 0
