import errno
import os

import pytest

from hetmatch_tf import InputError
from hetmatch_tf.core import storage
from hetmatch_tf.pipeline.output_directory import OutputDirectory


def build_text_stage(directory, text, settings=None):
    def write_text(target_directory, _):
        storage.write_text(f"{target_directory}/content", text)

    return directory.build_stage("graph", settings or {}, {}, write_text)


def test_build_stage_rebuilds_truncated_stage(tmp_path):
    directory = OutputDirectory(str(tmp_path))
    content_path = tmp_path / "graph/content"
    assert build_text_stage(directory, "first").size == len("first")
    build_text_stage(directory, "second")
    assert content_path.read_text() == "first"

    content_path.write_text("fir")
    build_text_stage(directory, "third")
    assert content_path.read_text() == "third"


def test_failed_build_keeps_old_stage_and_checkpoints(tmp_path):
    def fail_after_writing(target_directory, _):
        storage.write_text(f"{target_directory}/content", "partial")
        storage.write_text(f"{directory.get_checkpoint_directory('job')}/state", "")
        raise RuntimeError("The build failed.")

    directory = OutputDirectory(str(tmp_path))
    with pytest.raises(RuntimeError, match="The build failed"), directory.acquire_lock():
        build_text_stage(directory, "complete")
        directory.build_stage("graph", {"seed": 1}, {}, fail_after_writing)
    assert (tmp_path / "graph/content").read_text() == "complete"
    assert os.listdir(tmp_path / ".work") == ["checkpoints"]
    assert (tmp_path / ".work/checkpoints/job/state").exists()


def test_acquire_lock_excludes_second_writer_until_release(tmp_path):
    second_directory = OutputDirectory(str(tmp_path))
    with OutputDirectory(str(tmp_path)).acquire_lock():
        assert second_directory.lock.read_lease_holder() is not None
        with pytest.raises(InputError, match="Another run is using"), second_directory.acquire_lock():
            pass
    assert second_directory.lock.read_lease_holder() is None
    with second_directory.acquire_lock():
        pass


def test_acquire_lock_rejects_foreign_files(tmp_path):
    (tmp_path / "models").mkdir()
    with pytest.raises(InputError, match="would replace it"), OutputDirectory(str(tmp_path)).acquire_lock():
        pass
    assert os.listdir(tmp_path) == ["models"]


def test_acquire_lock_rejects_file_path(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(InputError, match="is a file"), OutputDirectory(str(tmp_path / "out")).acquire_lock():
        pass


@pytest.mark.parametrize(
    ("is_preexisting", "has_stage", "expected_exists"),
    [(False, False, False), (True, False, True), (False, True, True)],
)
def test_input_error_removes_only_new_empty_directory(tmp_path, is_preexisting, has_stage, expected_exists):
    path = tmp_path / "out"
    if is_preexisting:
        path.mkdir()
    directory = OutputDirectory(str(path))
    with pytest.raises(InputError), directory.acquire_lock():
        if has_stage:
            build_text_stage(directory, "complete")
        raise InputError("The logs are invalid.")
    assert path.exists() == expected_exists


def test_wrapped_full_disk_error_is_translated(tmp_path):
    cause = os.strerror(errno.ENOSPC)
    with (
        pytest.raises(OSError, match=f"{cause}, while writing"),
        OutputDirectory(str(tmp_path)).acquire_lock(),
    ):
        raise RuntimeError(f"A library failed: {cause}")
