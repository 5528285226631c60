"""The `compare` command, end to end."""

import json
import statistics

import polars as pl
import pytest

from hetmatch_tf.cli.main import main
from hetmatch_tf.compare.trials import TrialRunner
from tests.support import SMALL_MODEL_SETTINGS, write_logs

SMALL_TOWER_FLAGS = ["--encoder=none"] + [
    f"--{name}={value}" for name, value in SMALL_MODEL_SETTINGS.items() if name != "top_k"
]
INTERRUPTED_EXIT_CODE = 130
INPUT_ERROR_EXIT_CODE = 2


def run_compare(logs_directory, output_directory, *flags):
    return main(
        ["compare", f"--logs={logs_directory}", f"--out={output_directory}", *SMALL_TOWER_FLAGS, *flags]
    )


def read_rows_by_method(output_directory):
    return {row["method"]: row for row in pl.read_csv(output_directory / "comparison.csv").to_dicts()}


@pytest.mark.extended
def test_compare_resumes_after_interrupt_and_matches_run(
    logs_directory, model_directory, tmp_path, capsys, monkeypatch
):
    flags = ["--methods=popularity,hetmatch,pipeline", "--recipes=defaults", "--seeds=1", "--encoder=auto"]
    original_run_trial = TrialRunner.run_trial

    def interrupt_pipeline_trial(runner, experiment, seed):
        if experiment.method.name == "pipeline":
            raise KeyboardInterrupt
        return original_run_trial(runner, experiment, seed)

    with monkeypatch.context() as patch:
        patch.setattr(TrialRunner, "run_trial", interrupt_pipeline_trial)
        assert run_compare(logs_directory, tmp_path, *flags) == INTERRUPTED_EXIT_CODE
    capsys.readouterr()
    assert run_compare(logs_directory, tmp_path, *flags) == 0
    output = capsys.readouterr()
    progress_log = " ".join(output.err.split())
    assert "hetmatch/seed-0 reused" in progress_log
    assert "train reused" in progress_log

    rows = read_rows_by_method(tmp_path)
    validation = json.loads((model_directory / "metrics.json").read_text())["validation"]
    run_metric_keys = {"popularity": "popularity", "hetmatch": "towers", "pipeline": "suggestions"}
    for method_name, metric_key in run_metric_keys.items():
        row = rows[method_name]
        assert row["pairs"] == validation["pairs"]["all"]
        expected_recall = validation["recall"][metric_key]["all"]["20"]
        assert row["recall_at_20"] == pytest.approx(expected_recall, abs=1e-5)
        assert f"{row['recall_at_20']:.3f}" in output.out
    assert rows["hetmatch"]["bid_view_recall_at_20"] > 0
    assert rows["pipeline"]["bid_view_recall_at_20"] is None

    report = (tmp_path / "report.html").read_text()
    assert report.count("<svg") == 8
    assert "Table 4" in report
    assert "Sample ads" in report
    # Weights and embeddings are deleted; only the graph has arrays.
    assert {path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*.npy")} == {"graph"}


@pytest.mark.slow
@pytest.mark.extended
def test_compare_trains_each_seed_and_records_divergence(logs_directory, tmp_path):
    output_directory = tmp_path / "out"
    flags = ["--methods=random_walk,dssm", "--recipes=paper", "--seeds=2"]
    assert run_compare(logs_directory, output_directory, *flags) == 0
    rows = read_rows_by_method(output_directory)
    assert rows["random_walk"]["seeds"] == 1
    assert rows["random_walk"]["note"].startswith("Tuned to damping ")
    assert rows["dssm"]["seeds"] == 2
    paths = output_directory.glob("results/paper/dssm/seed-*/result.json")
    trials = [json.loads(path.read_text()) for path in paths]
    losses = [trial["training"]["history"][-1]["loss"] for trial in trials]
    assert len(set(losses)) == 2
    assert max(losses) < 1.5  # A uniform prediction has log(6) = 1.79.
    # Two seeds can have the same hit count in one metric, so all metrics are compared.
    deviations = {
        name: statistics.stdev(trial["figures"][name] for trial in trials)
        for name, value in trials[0]["figures"].items()
        if value is not None
    }
    assert max(deviations.values()) > 0
    assert {name: rows["dssm"][f"{name}_std"] for name in deviations} == pytest.approx(deviations, abs=1e-4)

    flag_file = tmp_path / "divergent.flags"
    flag_file.write_text("--convolution=none\n--siamese=0\n--learning_rate=1e30\n")
    flags = [f"--methods={flag_file}", "--recipes=defaults", "--seeds=1"]
    assert run_compare(logs_directory, output_directory, *flags) == 0
    assert read_rows_by_method(output_directory)["divergent.flags"]["status"] == "failed"
    assert "No method could be measured" in (output_directory / "report.html").read_text()


@pytest.mark.slow
def test_compare_marks_all_methods_unsupported_on_tiny_logs(tmp_path):
    logs_directory = write_logs(tmp_path / "logs", bids=[{"ad_id": "1", "keyword": "kettle"}])
    assert run_compare(logs_directory, tmp_path / "out") == 0
    rows = read_rows_by_method(tmp_path / "out")
    assert len(rows) == 18
    assert {(row["status"], row["recall_at_20"]) for row in rows.values()} == {("unsupported", None)}
    assert "too small to hold out" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("flag", "expected_message"),
    [
        ("--methods=dsm", "Did you mean dssm?"),
        ("--methods=absent.flags", "absent.flags"),
        ("--methods=split.flags", "warm_holdout"),
        ("--methods=range.flags", "range.flags: --width must be"),
        ("--recipes=ours", "Unknown recipe"),
        ("--seeds=0", "--seeds must be"),
        # An unknown flag is first passed to Beam, whose import is slow.
        pytest.param("--convolution=han", "--convolution", marks=pytest.mark.slow),
    ],
)
def test_compare_rejects_invalid_flag_before_writing(flag, expected_message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logs_directory = write_logs(tmp_path / "logs", bids=[{"ad_id": "1", "keyword": "kettle"}])
    (tmp_path / "split.flags").write_text("--warm_holdout=0.3\n")
    (tmp_path / "range.flags").write_text("--width=0\n")
    assert run_compare(logs_directory, "out", flag) == INPUT_ERROR_EXIT_CODE
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_compare_rejects_output_directory_of_run(logs_directory, model_directory, capsys):
    assert run_compare(logs_directory, model_directory) == INPUT_ERROR_EXIT_CODE
    assert "contains a run" in capsys.readouterr().err
