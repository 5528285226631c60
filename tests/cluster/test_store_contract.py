"""The behaviour that the storage functions and the lock have on every object store."""

import io
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

from hetmatch_tf import InputError
from hetmatch_tf.core import storage
from hetmatch_tf.core.storage import clients
from hetmatch_tf.core.storage.object_store import ObjectStore
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.registry.lock import DirectoryLock
from tests.store_servers import create_client

FILES = {
    "empty": b"",
    "a[1].csv": b"brackets",
    "a1.csv": b"matches the pattern a[1].csv",
    "day=[x]/é 中*+%20#1?.csv": b"special characters",
    "models/1/manifest.json": b"1",
    "models/10/manifest.json": b"10",
}


def write_files(directory, files):
    for path, content in files.items():
        with storage.create_file(f"{directory}/{path}") as stream:
            stream.write(content)


def read_files(directory):
    return {
        path: storage.read_bytes(file.path) for path, file in storage.list_relative_files(directory).items()
    }


def test_files_survive_copy_move_and_download(store_url):
    write_files(f"{store_url}/[a]", FILES)
    storage.copy_directory(f"{store_url}/[a]", f"{store_url}/b")
    storage.move_directory(f"{store_url}/b", f"{store_url}/c")
    assert storage.list_names(store_url) == ["[a]", "c"]
    assert not storage.path_exists(f"{store_url}/b")
    assert read_files(storage.get_local_copy(f"{store_url}/c")) == FILES
    storage.remove_file(f"{store_url}/c/a[1].csv")
    assert set(read_files(f"{store_url}/c")) == set(FILES) - {"a[1].csv"}


def test_listing_respects_directory_boundaries(store_url):
    write_files(store_url, FILES)
    (file,) = storage.list_files(f"{store_url}/models/1")
    assert (file.path, file.size) == (f"{store_url}/models/1/manifest.json", 1)
    assert file.modified == pytest.approx(time.time(), abs=60)
    assert storage.list_names(f"{store_url}/models") == ["1", "10"]
    assert storage.list_names(f"{store_url}/models/1") == ["manifest.json"]
    assert storage.list_names(f"{store_url}/day=[x]") == ["é 中*+%20#1?.csv"]
    for name in ("model", "empty", "absent"):
        assert storage.list_files(f"{store_url}/{name}") == storage.list_names(f"{store_url}/{name}") == []
    assert [storage.path_exists(f"{store_url}/{name}") for name in ("models", "empty", "model")] == [
        True,
        True,
        False,
    ]
    bucket_url, _, directory_name = store_url.rpartition("/")
    assert directory_name in storage.list_names(bucket_url)


def test_missing_file_raises_file_not_found(store_url):
    path = f"{store_url}/absent"
    for read_file in (storage.open_file, storage.read_bytes):
        with pytest.raises(FileNotFoundError, match=path):
            read_file(path)
    assert storage.read_json_object(path) is None
    storage.remove_file(path)
    storage.remove_directory(path)


def test_reads_reflect_writes_of_another_client(store_url):
    storage.write_text(f"{store_url}/a", "old")
    assert read_files(store_url) == {"a": b"old"}
    client = create_client(store_url)
    for name in "ab":
        client.pipe_file(f"bucket/{store_url.rpartition('/')[2]}/{name}", b"newer")
    assert read_files(store_url) == {"a": b"newer", "b": b"newer"}


def test_random_reads_match_content(store_url):
    generator = random.Random(0)
    content = generator.randbytes(3_000_000)
    write_files(store_url, {"large": content, "empty": b""})
    with storage.open_file(f"{store_url}/large") as stream:
        assert stream.seek(0, io.SEEK_END) == len(content)
        assert stream.read(1) == b""
        for _ in range(8):
            start, size = generator.randrange(len(content)), generator.randrange(2_000_000)
            stream.seek(start)
            assert stream.read(size) == content[start : start + size]
    with storage.open_file(f"{store_url}/empty") as stream:
        assert stream.read() == b""


@pytest.mark.parametrize("extension", ["parquet", "arrow"])
def test_table_round_trip(store_url, extension):
    storage.write_table(f"{store_url}/table.{extension}", pl.DataFrame({"a": [1, 2], "b": ["x", "y"]}))
    assert storage.read_table(f"{store_url}/table.{extension}", ["b"]).rows() == [("x",), ("y",)]


@pytest.mark.parametrize("name", ["existing", "new"])
def test_interrupted_write_changes_nothing(store_url, name):
    write_files(store_url, {"existing": b"old"})
    with pytest.raises(KeyboardInterrupt), storage.create_file(f"{store_url}/{name}") as stream:
        stream.write(bytes(6 << 20))
        raise KeyboardInterrupt
    assert read_files(store_url) == {"existing": b"old"}


def test_failed_copy_writes_no_completion_marker(store_url, monkeypatch):
    write_files(
        f"{store_url}/a", {"manifest.json": b"{}", "m/saved_model.pb": b"", "x": b"", "m/weights": b""}
    )
    copy_file = ObjectStore.copy_file

    def copy_or_fail(store, source, target):
        if source.endswith("weights"):
            raise storage.StoreError("The connection was lost.")
        copy_file(store, source, target)

    monkeypatch.setattr(ObjectStore, "copy_file", copy_or_fail)
    with pytest.raises(storage.StoreError):
        storage.move_directory(f"{store_url}/a", f"{store_url}/b")
    assert set(read_files(f"{store_url}/b")) <= {"x"}
    assert len(read_files(f"{store_url}/a")) == 4


@pytest.mark.parametrize(
    "operation", [storage.list_files, storage.list_names, storage.path_exists, storage.read_json_object]
)
def test_missing_bucket_is_an_error(store_url, operation):
    with pytest.raises(storage.StoreError, match="the bucket absent does not exist"):
        operation(store_url.replace("/bucket/", "/absent/"))


@pytest.mark.parametrize("store_name", ["s3", "azure"])
def test_rejected_credentials_are_an_error(start_store, store_name, monkeypatch):
    bucket_url = start_store(store_name)
    if store_name == "s3":
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "incorrect")
    else:
        variable = "AZURE_STORAGE_CONNECTION_STRING"
        monkeypatch.setenv(variable, os.environ[variable].replace("AccountKey=", "AccountKey=AAAA"))
    store = ObjectStore(bucket_url)
    for operation in (
        store.list_files,
        store.list_names,
        store.has_path,
        store.read_bytes,
        store.remove_file,
    ):
        with pytest.raises(storage.StoreError, match=f"Cannot .* {bucket_url}/out: .*credentials"):
            operation(f"{bucket_url}/out")
    with pytest.raises(storage.StoreError, match="Cannot write"):
        store.upload_file(__file__, f"{bucket_url}/out")


@pytest.mark.parametrize(
    ("url", "module", "extra"),
    [
        ("s3://other/out", "s3fs", "s3"),
        ("gs://other/out", "gcsfs.core", "gcs"),
        ("azfs://a/other/out", "adlfs", "azure"),
    ],
)
def test_missing_client_names_extra(monkeypatch, url, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        storage.resolve_path(url)


@pytest.mark.parametrize("url", ["s3://", "gs:///out", "azfs://account", "azfs://account/"])
def test_url_without_bucket_is_rejected(url):
    with pytest.raises(InputError, match="expected the form"):
        clients.parse_bucket_url(url)


def test_azure_account_must_match_connection_string(start_store):
    start_store("azure")
    with pytest.raises(InputError, match="names the account other"):
        storage.resolve_path("azfs://other/bucket/out")


def test_local_copies_are_removed_selectively(store_url):
    write_files(store_url, {"1/a": b"1", "2/a": b"2"})
    local_paths = [Path(storage.get_local_copy(f"{store_url}/{name}")) for name in "12"]
    storage.remove_local_copies(lambda download: download.source == f"{store_url}/1")
    assert [path.exists() for path in local_paths] == [False, True]
    assert read_files(storage.get_local_copy(f"{store_url}/1")) == {"a": b"1"}


def expire_lease(directory):
    storage.write_json(
        f"{directory}/.lease", storage.read_json(f"{directory}/.lease") | {"until": time.time() - 1}
    )


@pytest.mark.parametrize("has_dead_holder", [False, True])
def test_exactly_one_concurrent_contender_acquires_lock(store_url, has_dead_holder):
    contender_count = 4
    barrier = threading.Barrier(contender_count, timeout=60)
    if has_dead_holder:
        storage.write_json(f"{store_url}/.lease", {"holder": "dead", "until": time.time() - 1})
        storage.write_text(f"{store_url}/.lease-claims/{int(time.time()) - 1}-dead", "")

    def try_lock(_):
        barrier.wait()
        try:
            with DirectoryLock(store_url).acquire():
                barrier.wait()
                return True
        except InputError:
            barrier.wait()
            return False

    with ThreadPoolExecutor(contender_count) as executor:
        assert sum(executor.map(try_lock, range(contender_count))) == 1
    assert storage.list_files(store_url) == []


def test_lease_excludes_second_writer_until_expiry(store_url):
    first_writer, second_writer = OutputDirectory(store_url), OutputDirectory(store_url)

    def build_stage():
        first_writer.build_stage("graph", {}, {}, lambda target, _: storage.write_text(f"{target}/file", ""))

    with first_writer.acquire_lock():
        with pytest.raises(InputError, match="Another run"), second_writer.acquire_lock():
            pass
        expire_lease(store_url)
        with second_writer.acquire_lock(), pytest.raises(OSError, match="taken over"):
            build_stage()
        # The first writer's view of the directory is stale even after the second has finished.
        with pytest.raises(OSError, match="taken over"):
            build_stage()
    assert not storage.path_exists(f"{store_url}/graph")


@pytest.mark.parametrize("is_expired", [False, True])
def test_lease_is_renewed_while_held(store_url, monkeypatch, is_expired):
    monkeypatch.setattr("hetmatch_tf.registry.lock._RENEWALS_PER_LEASE", 600)
    with DirectoryLock(store_url).acquire():
        initial_expiry = storage.read_json(f"{store_url}/.lease")["until"]
        if is_expired:
            expire_lease(store_url)
        deadline = time.monotonic() + 10
        while storage.read_json(f"{store_url}/.lease")["until"] <= initial_expiry:
            assert time.monotonic() < deadline, "The lease was not renewed."
            time.sleep(0.05)
