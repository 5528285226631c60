import numpy as np
import pytest

from hetmatch_tf.core import ragged_files, storage
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import compute_rows, save_row_chunks, transpose_top_k
from tests.support import to_lists


@pytest.mark.parametrize("chunk_count", range(5))
def test_chunks_are_stored_as_one_array(tmp_path, chunk_count):
    generator = np.random.default_rng(chunk_count)
    chunks = []
    for row_count in (700, 0, 1, 30)[:chunk_count]:
        lengths = generator.integers(4, size=row_count)
        values = generator.integers(99, size=lengths.sum())
        chunks.append(RaggedArray.from_lengths(lengths, values, generator.random(len(values))))
    rows = [chunk[row].tolist() for chunk in chunks for row in range(len(chunk))]

    value_count = save_row_chunks(f"{tmp_path}/rows", iter(chunks))

    stored = RaggedArray.load(f"{tmp_path}/rows")
    assert value_count == sum(map(len, rows))
    assert [stored[row].tolist() for row in range(len(stored))] == rows
    assert stored.weights.tolist() == [weight for chunk in chunks for weight in chunk.weights.tolist()]


def test_failed_write_leaves_no_file(tmp_path):
    def generate_chunks():
        yield RaggedArray.from_lists([[1]])
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        save_row_chunks(f"{tmp_path}/rows", generate_chunks())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("min_spilled_bytes", "is_spilled"), [(40, True), (10_000, False)])
def test_compute_rows_gives_same_rows_whether_spilled_or_not(monkeypatch, min_spilled_bytes, is_spilled):
    monkeypatch.setattr(storage, "MIN_SPILLED_BYTES", min_spilled_bytes)
    rows = compute_rows(lambda indices: RaggedArray.from_lists([range(i) for i in indices]), 20, chunk_size=3)
    assert to_lists(rows) == [list(range(length)) for length in range(20)]
    assert storage.is_mapped(rows.values) == is_spilled


@pytest.mark.parametrize("seed", range(5))
def test_transpose_top_k_equals_sorted_columns(monkeypatch, seed):
    monkeypatch.setattr(ragged_files, "ROWS_PER_CHUNK", 7)
    matrix = np.random.default_rng(seed).integers(4, size=(40, 6))  # Many ties, and zeros for no entry.
    rows, columns = matrix.nonzero()
    array = RaggedArray.from_pairs(rows, columns, len(matrix), matrix[rows, columns])

    actual = transpose_top_k(array.take_rows, len(matrix), column_count=6, limit=12)

    expected = [
        sorted(np.flatnonzero(column), key=lambda row: (-column[row], row))[:12] for column in matrix.T
    ]
    assert to_lists(actual) == expected


@pytest.mark.parametrize("row_count", [0, 1, ragged_files.ROWS_PER_CHUNK + 1])
def test_values_are_counted_across_chunks(row_count):
    generator = np.random.default_rng(0)
    lengths = generator.integers(4, size=row_count)
    rows = RaggedArray.from_lengths(lengths, generator.integers(5, size=lengths.sum()))
    counts = ragged_files.count_values(rows.take_rows, row_count, 6)
    assert counts.tolist() == [rows.values.tolist().count(value) for value in range(6)]
