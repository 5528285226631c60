import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import polars as pl
import psutil
import pytest

from hetmatch_tf.core import memory, storage
from hetmatch_tf.core.frozen_variables import create_frozen_variable, gather_rows

MEGABYTE = 1 << 20
LARGE_COUNT = storage.MIN_SPILLED_BYTES // 4


def measure_anonymous_bytes():
    usage = psutil.Process().memory_info()
    return usage.rss - usage.shared


@pytest.mark.parametrize(("count", "is_spilled"), [(0, False), (LARGE_COUNT - 1, False), (LARGE_COUNT, True)])
def test_allocated_array_keeps_its_values_when_pages_are_released(count, is_spilled):
    array = storage.allocate_array((count,), np.int32)
    assert not array.any()
    array[:] = np.arange(count)
    storage.release_mapped_pages()
    assert np.array_equal(array, np.arange(count))
    assert storage.is_mapped(array[1:]) == is_spilled


def test_spilled_table_equals_its_source():
    numbers = pl.int_range(600_000, eager=True)
    texts = "a title that is too long to be stored inside its view: " + numbers.cast(pl.String)
    table = pl.DataFrame({"text": texts, "number": numbers.scatter(5, None), "is_even": numbers % 2 == 0})
    assert table.estimated_size() > storage.MIN_SPILLED_BYTES
    spilled = storage.spill_table(pl.concat([table[:10], table[10:]]))
    storage.release_mapped_pages()
    assert spilled.equals(table)
    assert spilled.n_chunks() == 1


def test_frozen_variable_does_not_copy_spilled_array():
    create_frozen_variable(np.zeros(1))  # TensorFlow allocates its runtime at the first op.
    array = storage.allocate_array((LARGE_COUNT, 4), np.float32)
    array[7] = 3
    initial_bytes = measure_anonymous_bytes()
    variable = create_frozen_variable(array)
    assert gather_rows(variable, [7, 8]).numpy().tolist() == [[3] * 4, [0] * 4]
    assert measure_anonymous_bytes() - initial_bytes < array.nbytes / 2


@pytest.mark.parametrize(("budget_bytes", "stays_resident"), [(0, False), (1e15, True)])
def test_mapped_pages_are_released_only_above_budget(monkeypatch, budget_bytes, stays_resident):
    monkeypatch.setattr(memory, "RESIDENT_BUDGET_BYTES", budget_bytes)
    monkeypatch.setattr(memory, "_MIN_RELEASED_BYTES", MEGABYTE)
    process = psutil.Process()
    array = storage.allocate_array((200 * MEGABYTE,), np.uint8)
    with memory.limit_mapped_memory():
        max_file_bytes = process.memory_info().shared + array.nbytes / 2
        array.fill(1)
        deadline = time.monotonic() + (0.2 if stays_resident else 30)
        while process.memory_info().shared > max_file_bytes and time.monotonic() < deadline:
            time.sleep(0.01)
        assert (process.memory_info().shared > max_file_bytes) == stays_resident


def test_nested_blocks_share_one_thread_until_the_outer_one_ends():
    earlier_threads = set(threading.enumerate())
    with memory.limit_mapped_memory():
        with memory.limit_mapped_memory():
            (thread,) = set(threading.enumerate()) - earlier_threads
        assert thread.is_alive()
    assert not thread.is_alive()


def test_released_libraries_are_smaller_and_still_work():
    code = """
        import psutil
        from hetmatch_tf.core import memory
        from hetmatch_tf.core.tensorflow_imports import tf

        file_bytes = psutil.Process().memory_info().shared
        memory.release_library_pages()
        print(psutil.Process().memory_info().shared < file_bytes / 2, int(tf.reduce_sum(tf.range(5))))
    """
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, check=True
    )
    assert result.stdout == "True 10\n"


@pytest.mark.parametrize(("keyword_count", "uses_calling_thread"), [(1_000, False), (1_000_000, True)])
def test_steps_of_a_large_graph_run_one_at_a_time(keyword_count, uses_calling_thread):
    thread_id, second_result = memory.run_within_budget(keyword_count, threading.get_ident, lambda: "second")
    assert (thread_id == threading.get_ident(), second_result) == (uses_calling_thread, "second")


@pytest.mark.parametrize(
    "array", [np.zeros((0, 3)), np.array(7), np.arange(6).reshape(2, 3), np.arange(6.0).reshape(2, 3).T]
)
def test_mapped_array_equals_the_stored_one(tmp_path, array):
    np.save(tmp_path / "array.npy", array)
    np.testing.assert_array_equal(storage.map_array(f"{tmp_path}/array.npy"), array, strict=True)


def test_array_larger_than_memory_is_mapped(tmp_path):
    byte_count = 2 * (psutil.virtual_memory().total + psutil.swap_memory().total)
    # The file is sparse, so it takes no disk space.
    np.lib.format.open_memmap(tmp_path / "array.npy", "w+", np.uint8, (byte_count,))[-1] = 7
    assert storage.map_array(f"{tmp_path}/array.npy")[-2:].tolist() == [0, 7]


@pytest.mark.parametrize("is_configured", [False, True])
def test_libraries_are_released_only_in_a_configured_process(monkeypatch, is_configured):
    calls = []
    monkeypatch.setattr(memory, "RESIDENT_BUDGET_BYTES", 0)
    monkeypatch.setattr(memory, "is_process_configured", lambda: is_configured)
    monkeypatch.setattr(memory, "release_library_pages", lambda: calls.append("released"))
    memory.release_memory()
    assert len(calls) == is_configured
