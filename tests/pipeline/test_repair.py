"""Recovery from damaged files and from interrupted commands, with stubs for the build functions."""

import itertools
import os
import random
import shutil

import pytest

from hetmatch_tf import InputError
from hetmatch_tf.core import storage
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.core.storage.object_store import ObjectStore
from hetmatch_tf.pipeline.rollback import roll_back_version
from hetmatch_tf.registry import inventory, versions
from tests.pipeline.stub_job import read_files, remove_file_records
from tests.pipeline.support import list_serving_versions, read_service_state, write_minimal_logs

# A rollback in an object store makes about 100 writes, and each trial takes seconds.
REMOTE_CALL_STRIDE = 29


def read_content_files(directory):
    """Omits manifests, which record durations, and hidden files and directories."""
    files = read_files(directory)
    return {
        path: content
        for path, content in files.items()
        if not os.path.basename(path).startswith((".", "manifest", "verdict")) and not path.startswith(".")
    }


@pytest.mark.parametrize("has_records", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_run_restores_randomly_damaged_files(job, seed, has_records):
    job.push_version(top_k=1)
    job.push_version(top_k=2)
    if not has_records:
        remove_file_records(job.output_directory)
    expected_files = read_content_files(job.output_directory)
    generator = random.Random(seed)
    for name in generator.sample(sorted(expected_files), 12):
        if generator.random() < 0.5:
            os.truncate(job.output_directory / name, 0)
        else:
            (job.output_directory / name).unlink()
    job.push_version(top_k=2)
    assert read_content_files(job.output_directory) == expected_files


@pytest.mark.parametrize("name", ["suggestions/part-00000.parquet", "serving/1/variables/variables.index"])
def test_edited_copy_does_not_change_version_and_is_restored(job, name):
    job.push_version(top_k=1)
    expected_files = read_files(job.output_directory / "models")
    path = job.output_directory / name
    expected_content = path.read_bytes()
    path.write_bytes(b"9" * len(expected_content))
    os.utime(path, (0, 0))  # The file system's clock may not have advanced since the copy.
    assert read_files(job.output_directory / "models") == expected_files
    job.push_version(top_k=1)
    assert path.read_bytes() == expected_content


def test_run_replaces_published_hard_link(job):
    job.push_version(top_k=1)
    published_path = job.output_directory / "suggestions/part-00000.parquet"
    published_path.unlink()
    published_path.hardlink_to(job.output_directory / "models/1/score/suggestions/part-00000.parquet")
    job.push_version(top_k=1)
    assert published_path.stat().st_nlink == 1


def test_run_retires_version_that_cannot_be_repaired(job, tmp_path):
    job.push_version(top_k=1)
    os.truncate(job.output_directory / "models/1/train/content.json", 1)
    job.logs_directory = write_minimal_logs(tmp_path / "new-logs", "toaster")
    job.push_version(top_k=2, warm_start=True)
    (note,) = job.repair_notes
    assert note.startswith("Version 1 has missing or truncated files in train")
    assert os.listdir(job.output_directory / "models/damaged") == ["1"]
    assert list_serving_versions(job.output_directory) == [2]


def test_run_restores_version_before_replacing_stages(job, tmp_path):
    job.push_version()
    (job.output_directory / "models/1/train/content.json").unlink()
    job.logs_directory = write_minimal_logs(tmp_path / "new-logs", "toaster")
    job.push_version()
    assert (job.output_directory / "models/1/train/content.json").read_text() == "train"
    assert list_serving_versions(job.output_directory) == [1, 2]


def test_rollback_repairs_previous_version(job):
    job.push_version(top_k=1)
    job.push_version(top_k=2)
    os.truncate(job.output_directory / "models/1/score/suggestions/part-00000.parquet", 1)
    assert job.roll_back_version() == 1
    assert job.read_suggestions() == "top_k=1"


def test_rollback_rejects_version_that_cannot_be_repaired(job):
    job.push_version(steps=1)
    job.push_version(steps=2)
    (job.output_directory / "models/1/train/content.json").unlink()
    with pytest.raises(InputError, match="models/1/train has missing or truncated files"):
        job.roll_back_version()
    assert read_service_state(job.output_directory) == {"version": 2, "suggestions": 2}


def interrupt_rollback(monkeypatch, output_path, operations, call_index):
    """Returns whether a rollback reached call `call_index` of `operations`, and was interrupted there."""
    call_counter = itertools.count()

    def wrap_operation(operation):
        def call_or_interrupt(*arguments, **options):
            # Releasing the lease follows the completed rollback.
            if ".lease" not in str(arguments) and next(call_counter) == call_index:
                raise KeyboardInterrupt
            return operation(*arguments, **options)

        return call_or_interrupt

    with monkeypatch.context() as patch:
        for owner, name in operations:
            patch.setattr(owner, name, wrap_operation(getattr(owner, name)))
        try:
            roll_back_version(output_path)
        except KeyboardInterrupt:
            return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("is_remote", [False, pytest.param(True, marks=pytest.mark.extended)])
def test_repeated_rollback_withdraws_one_version(job, tmp_path, monkeypatch, start_store, is_remote):
    for top_k in (1, 2, 3):
        job.push_version(top_k=top_k, ranker="none")
    parent_directory = f"{start_store('s3')}/{tmp_path.name}" if is_remote else tmp_path
    operations = [(os, "rename"), (os, "replace"), (storage, "remove_file")]
    if is_remote:
        operations = [(ObjectStore, name) for name in ("upload_file", "copy_file", "remove_file")]

    for call_index in itertools.count(step=REMOTE_CALL_STRIDE if is_remote else 1):
        output_path = f"{parent_directory}/copy-{call_index}"
        storage.copy_directory(str(job.output_directory), output_path, use_hard_links=True)
        if not interrupt_rollback(monkeypatch, output_path, operations, call_index):
            break
        assert roll_back_version(output_path) == 2
        assert storage.list_names(f"{output_path}/models") == ["1", "2", "withdrawn"]
        assert storage.list_names(f"{output_path}/serving") == ["1", "2"]
        assert [version.number for version in versions.list_withdrawn_versions(output_path)] == [3]
        assert storage.read_table(f"{output_path}/suggestions/part-00000.parquet").row(0) == ("top_k=2", 2)
    assert call_index > 5
    assert roll_back_version(output_path) == 1


@pytest.mark.parametrize("has_records", [True, False])
def test_deleted_tensorboard_logs_are_not_lost_content(tmp_path, has_records):
    storage.write_text(f"{tmp_path}/training.json", "{}")
    storage.write_text(f"{tmp_path}/weights.npy", "w" * 5000)
    storage.write_text(f"{tmp_path}/tensorboard/events.out.tfevents.1", "e" * 200)
    if has_records:
        inventory.write_inventory(str(tmp_path))
    Manifest("train", "fingerprint", {}, {}, size=5202).write(str(tmp_path))
    shutil.rmtree(tmp_path / "tensorboard")
    assert not inventory.has_lost_content(str(tmp_path))
    os.truncate(tmp_path / "weights.npy", 100)
    assert inventory.has_lost_content(str(tmp_path))


def test_version_without_manifest_is_kept_and_its_number_is_not_reused(job):
    job.push_version(top_k=1)
    job.push_version(top_k=2)
    (job.output_directory / "models/2/manifest.json").unlink()
    job.push_version(top_k=3)
    assert list_serving_versions(job.output_directory) == [1, 3]
    assert (job.output_directory / "models/damaged/2/train/content.json").exists()


def test_run_restores_truncated_stage_manifest_of_old_version(job):
    job.push_version(top_k=1)
    job.push_version(top_k=2)
    path = job.output_directory / "models/1/embed/manifest.json"
    expected_content = path.read_bytes()
    path.unlink()  # It is a hard link, and the other copies stay intact.
    path.touch()
    job.push_version(top_k=2)
    assert path.read_bytes() == expected_content


def test_unrecorded_saved_model_is_withdrawn_with_its_deleted_version(job):
    job.push_version(top_k=1)
    job.push_version(top_k=2)
    remove_file_records(job.output_directory)
    shutil.rmtree(job.output_directory / "models/2")
    job.push_version(top_k=1)
    assert list_serving_versions(job.output_directory) == [1]


def test_rollback_checks_saved_model_copies_before_withdrawing(job):
    job.push_version(top_k=1)
    job.push_version(top_k=2)
    (job.output_directory / "serving/1/variables/variables.index").unlink()
    (job.output_directory / "serving/1/notes.txt").write_text("The user's notes.")
    with pytest.raises(InputError, match=r"notes\.txt"):
        roll_back_version(str(job.output_directory))
    assert versions.list_versions(str(job.output_directory)) == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("force_push", [False, True])
def test_rollback_restores_lost_verdict(job, force_push):
    job.push_version(top_k=1, force_push=force_push)
    job.push_version(top_k=2)
    path = job.output_directory / "models/1/verdict.json"
    path.unlink()
    job.roll_back_version()
    assert storage.read_json(str(path))["blessed"] is not force_push
