import numpy as np
import polars as pl
import pytest

from hetmatch_tf.dataflow import shuffle, spill
from hetmatch_tf.dataflow.runner import run_pipeline
from hetmatch_tf.dataflow.shuffle import SHARD_COLUMN, ShuffleTables

EXPECTED_ROWS = {
    "numbers-0": [{"value": 10}, {"value": 12}, {"value": 20}, {"value": 22}],
    "numbers-1": [{"value": 11}, {"value": 21}],
    "nested/labels-0": [{"from_10": "x", "from_20": None}, {"from_10": None, "from_20": "x"}],
}


def map_task(base):
    yield "numbers", pl.DataFrame({"value": [base, base + 1], SHARD_COLUMN: [0, 1]})
    yield "numbers", pl.DataFrame({"value": [base + 2], SHARD_COLUMN: [0]})
    yield "nested/labels", pl.DataFrame({f"from_{base}": ["x"], SHARD_COLUMN: [0]})


def run_shuffle(directory):
    """Shuffles two tasks, and returns the rows that the reducer received, by channel and shard."""
    output_directory = directory / "reduced"

    def write_rows(channel, shard_index, rows):
        rows.write_parquet(output_directory / f"{channel}-{shard_index}.parquet", mkdir=True)

    with run_pipeline([]) as pipeline:
        pipeline | ShuffleTables([10, 20], map_task, write_rows, str(directory / "spill"), 2)
    return {
        str(path.relative_to(output_directory).with_suffix("")): pl.read_parquet(path).to_dicts()
        for path in output_directory.rglob("*.parquet")
    }


def test_shuffle_groups_rows_by_channel_and_shard_in_task_order(tmp_path):
    assert run_shuffle(tmp_path) == EXPECTED_ROWS


def test_shuffle_counts_retried_task_once(tmp_path, monkeypatch):
    process_once = shuffle._MapAndSpill.process_task

    def process_twice(dofn, task):
        return process_once(dofn, task) + process_once(dofn, task)

    monkeypatch.setattr(shuffle._MapAndSpill, "process_task", process_twice)
    assert run_shuffle(tmp_path) == EXPECTED_ROWS
    assert len(list((tmp_path / "spill").iterdir())) == 4


def shuffle_numbers(directory, shards_by_task, shard_count):
    """Numbers all rows in task order, shuffles them, and returns the numbers that each shard received."""
    starts = np.cumsum([0, *map(len, shards_by_task)])

    def map_numbers(task_index):
        numbers = np.arange(starts[task_index], starts[task_index + 1])
        yield "a/b", pl.DataFrame({"number": numbers, SHARD_COLUMN: shards_by_task[task_index]})

    def write_rows(channel, shard_index, rows):
        assert (channel, rows.columns) == ("a/b", ["number"])
        with open(directory / f"{shard_index}.npy", "xb") as stream:
            np.save(stream, rows["number"].to_numpy())

    tasks = range(len(shards_by_task))
    with run_pipeline([]) as pipeline:
        pipeline | ShuffleTables(tasks, map_numbers, write_rows, str(directory / "spill"), shard_count)
    return {int(path.stem): np.load(path).tolist() for path in directory.glob("*.npy")}


@pytest.mark.parametrize(("task_count", "shard_count"), [(1, 4), (2, 10), (7, 9), (20, 5), (5, 28)])
def test_shuffle_in_several_rounds_keeps_order_despite_retries(
    tmp_path, monkeypatch, task_count, shard_count
):
    merge_once = shuffle._MergeAndSpill.process_task
    monkeypatch.setattr(shuffle, "MAX_FAN_OUT", 3)
    monkeypatch.setattr(
        shuffle._MergeAndSpill,
        "process_task",
        lambda dofn, group: merge_once(dofn, group) + merge_once(dofn, group),
    )
    generator = np.random.default_rng(shard_count)
    shards_by_task = [generator.integers(shard_count, size=size) for size in range(30, 30 - task_count, -1)]

    all_shards = np.concatenate(shards_by_task)
    expected = {shard: np.flatnonzero(all_shards == shard).tolist() for shard in set(all_shards.tolist())}
    assert shuffle_numbers(tmp_path, shards_by_task, shard_count) == expected


def test_shuffle_reads_far_fewer_batches_than_tasks_times_shards(tmp_path, monkeypatch):
    row_counts = []
    read_batch = spill._read_batch

    def read_and_count(reference):
        batch = read_batch(reference)
        row_counts.append(len(batch))
        return batch

    monkeypatch.setattr(shuffle, "MAX_FAN_OUT", 6)
    monkeypatch.setattr(spill, "_read_batch", read_and_count)
    shuffle_numbers(tmp_path, [np.arange(36)] * 36, shard_count=36)

    # Two rounds of 36 tasks that write 6 batches each, in place of 36 * 36 batches of one row.
    assert row_counts == [6] * (2 * 36 * 6)
    assert len(list((tmp_path / "spill").iterdir())) == 2 * 36
