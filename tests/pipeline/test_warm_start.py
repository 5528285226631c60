import numpy as np
import pytest

from hetmatch_tf import InputError
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.model.saving import load_towers
from hetmatch_tf.pipeline.tfx_trainer import run_fn
from hetmatch_tf.train import workers
from tests.pipeline.support import SMALL_SETTINGS, build_arguments, read_metrics, run_cli
from tests.pipeline.test_tfx_trainer import create_fn_args


def read_term_embeddings(output_directory):
    """Returns the embedding of each term, by the term's hash, in the order of the vocabulary."""
    table = load_towers(f"{output_directory}/train/train").text.terms.table.numpy()
    term_hashes = Graph(f"{output_directory}/graph").vocabulary.hashes.tolist()
    return dict(zip(term_hashes, table, strict=True))


@pytest.mark.slow
@pytest.mark.extended
def test_run_fn_warm_starts_across_vocabulary_change(
    first_logs_directory, second_logs_directory, output_directory, tmp_path
):
    base_model = tmp_path / "base-model"
    run_fn(create_fn_args(first_logs_directory, output_directory, base_model, custom_config=SMALL_SETTINGS))

    # With these rates, one step leaves the weights at their initial values.
    settings = SMALL_SETTINGS | {"learning_rate": 1e-9, "table_rate": 1e-9, "ranker": "none"}
    new_run_directory = tmp_path / "new-run"
    new_model = tmp_path / "new-model"
    overrides = {"custom_config": settings, "train_steps": 1, "base_model": str(base_model)}
    run_fn(create_fn_args(second_logs_directory, new_run_directory, new_model, **overrides))
    assert read_metrics(new_run_directory)["training"]["steps"] == 1
    assert read_metrics(new_run_directory)["blessed"]
    assert read_metrics(new_run_directory)["versus_serving"]["pairs"] > 50

    old_embeddings = read_term_embeddings(output_directory)
    new_embeddings = read_term_embeddings(new_run_directory)
    shared_terms = [term for term in new_embeddings if term in old_embeddings]
    assert len(new_embeddings) > len(shared_terms) > 100
    assert shared_terms != list(new_embeddings)[: len(shared_terms)], "The terms kept their row indices."
    actual = [new_embeddings[term] for term in shared_terms]
    expected = [old_embeddings[term] for term in shared_terms]
    np.testing.assert_allclose(actual, expected, atol=1e-5)

    saved_model = tf.saved_model.load(str(new_model))
    response = saved_model.signatures["serving_default"](
        ad_id=tf.constant([""]), title=tf.constant(["glass kettle"]), category=tf.constant([""])
    )
    assert b"kettle" in response["keywords"].numpy()[0, 0]


@pytest.mark.slow
def test_warm_start_uses_serving_towers_from_before_refit(
    first_logs_directory, output_directory, monkeypatch, capsys
):
    jobs = []

    def record_job(job, _):
        jobs.append(job)
        raise InputError("The test stops before training.")

    monkeypatch.setattr(workers, "run_training", record_job)
    command = build_arguments("train", first_logs_directory, output_directory, "--warm_start")
    run_cli(capsys, *command, expected_status=2)
    version_directory = output_directory / "models/1"
    assert jobs[0].warm_start_directories == (
        f"{version_directory}/train/train",
        f"{version_directory}/graph",
    )
