"""Commands delete or replace only the files that HetMatch wrote."""

import os

import polars as pl
import pytest

from hetmatch_tf import InputError
from hetmatch_tf.core import storage
from hetmatch_tf.pipeline import ownership
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.rescore import rescore_model
from tests.pipeline.stub_job import read_files, remove_file_records
from tests.pipeline.support import list_serving_versions, read_service_state

USER_CONTENT = "The user's content."


@pytest.fixture(params=["with_records", "without_records"])
def two_version_job(request, job):
    job.push_version(top_k=1)
    job.push_version(top_k=2)
    if request.param == "without_records":
        remove_file_records(job.output_directory)
    return job


def write_user_file(directory, name):
    storage.write_text(f"{directory}/{name}", USER_CONTENT)
    return directory / name


@pytest.mark.parametrize("error_type", [InputError, OSError, KeyboardInterrupt])
def test_failed_first_run_leaves_directory_unchanged(tmp_path, error_type):
    write_user_file(tmp_path, "notes.txt")
    directory = OutputDirectory(str(tmp_path))
    with pytest.raises(error_type), directory.acquire_lock():
        storage.write_text(f"{directory.create_scratch_path('graph')}/content", "partial")
        raise error_type
    assert os.listdir(tmp_path) == ["notes.txt"]


@pytest.mark.parametrize(
    "name",
    [
        "train/data.csv",
        "train/manifest.json",
        "train",
        "suggestions/part-00000.parquet",
        "report.html",
        "metrics.json",
        "service.json",
    ],
)
def test_marker_alone_does_not_permit_replacement(job, name):
    write_user_file(job.output_directory, ".hetmatch")
    path = write_user_file(job.output_directory, name)
    with pytest.raises(InputError, match=f"{path} is not recorded"):
        job.push_version()
    assert path.read_text() == USER_CONTENT
    assert not (job.output_directory / "graph").exists()


@pytest.mark.parametrize("name", [".lock", ".lease", ".work/notes.txt"])
def test_first_run_rejects_foreign_hidden_file(job, name):
    write_user_file(job.output_directory, name)
    with pytest.raises(InputError, match="would replace it"):
        job.push_version()
    assert read_files(job.output_directory) == {name: USER_CONTENT.encode()}


@pytest.mark.parametrize("name", ["score/notes.txt", "export/saved_model/a.json", "suggestions/a.parquet"])
def test_run_rejects_added_file_before_changing_anything(two_version_job, name):
    path = write_user_file(two_version_job.output_directory, name)
    later_time = path.stat().st_mtime + 1
    os.utime(path, (later_time, later_time))
    expected_files = read_files(two_version_job.output_directory)
    with pytest.raises(InputError, match=f"{path} is not recorded"):
        two_version_job.push_version(top_k=3)
    assert read_files(two_version_job.output_directory) == expected_files


def test_pruning_deletes_only_recorded_files(two_version_job):
    output_directory = two_version_job.output_directory
    names = ["models/2025/a.json", "models/3/a", "models/withdrawn/1/a", "serving/2025/saved_model.pb"]
    names += ["models/1/a.txt", "models/1/train/a.txt", "serving/1/a.txt", "serving/4/a", ".work/notes/a"]
    paths = [write_user_file(output_directory, name) for name in names]
    two_version_job.push_version(top_k=3, keep_versions=1)

    assert [path.read_text() for path in paths] == [USER_CONTENT] * len(names)
    assert read_service_state(output_directory) == {"version": 5, "suggestions": 5}
    assert set(read_files(output_directory / "models/1")) == {"a.txt", "train/a.txt"}
    assert os.listdir(output_directory / "serving/1") == ["a.txt"]
    assert not (output_directory / "models/2").exists()
    assert not (output_directory / "serving/2").exists()


@pytest.mark.parametrize("name", ["suggestions/notes.txt", "serving/2/notes.txt"])
def test_rollback_rejects_added_file_before_changing_anything(two_version_job, name):
    path = write_user_file(two_version_job.output_directory, name)
    expected_files = read_files(two_version_job.output_directory)
    with pytest.raises(InputError, match=f"{path} is not recorded"):
        two_version_job.roll_back_version()
    assert read_files(two_version_job.output_directory) == expected_files


@pytest.mark.parametrize("name", ["suggestions/.DS_Store", "serving/2/Thumbs.db"])
def test_file_manager_cache_does_not_stop_rollback(two_version_job, name):
    path = write_user_file(two_version_job.output_directory, name)
    assert two_version_job.roll_back_version() == 1
    assert list_serving_versions(two_version_job.output_directory) == [1]
    assert not path.exists()


def test_rollback_ignores_files_that_it_does_not_replace(two_version_job):
    names = ["train/notes.txt", "report.html", "models/2025/notes.txt"]
    paths = [write_user_file(two_version_job.output_directory, name) for name in names]
    assert two_version_job.roll_back_version() == 1
    assert list_serving_versions(two_version_job.output_directory) == [1]
    assert [path.read_text() for path in paths] == [USER_CONTENT] * len(names)


def test_score_rejects_foreign_ad_suggestions(two_version_job, tmp_path):
    path = write_user_file(two_version_job.output_directory, "ad_suggestions/part-00000.parquet")
    (tmp_path / "ads.csv").write_text("ad_id,title\na,Kettle\n")
    model_path = str(two_version_job.output_directory)
    with pytest.raises(InputError, match=f"{path} is not recorded"):
        rescore_model(model_path, model_path, None, f"{tmp_path}/ads.csv", {})
    assert path.read_text() == USER_CONTENT


@pytest.mark.parametrize(
    ("columns", "expected_count"), [("ad_id keyword rank score expected_clicks", 0), ("ad_id keyword", 1)]
)
def test_unrecorded_shard_is_recognized_by_columns(tmp_path, columns, expected_count):
    write_user_file(tmp_path, ".hetmatch")
    table = pl.DataFrame({name: [1] for name in columns.split()})
    storage.write_table(f"{tmp_path}/suggestions/part-00000.parquet", table)
    assert len(ownership.list_foreign_files(str(tmp_path), "suggestions")) == expected_count


def test_user_comparison_csv_is_not_replaceable(tmp_path):
    write_user_file(tmp_path, "comparison.csv")
    directory = OutputDirectory(str(tmp_path))
    with pytest.raises(InputError, match="not recorded"), directory.acquire_lock(["comparison.csv"]):
        pass
    assert os.listdir(tmp_path) == ["comparison.csv"]
