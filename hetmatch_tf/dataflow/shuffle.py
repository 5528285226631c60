"""Map and reduce over Arrow tables. Beam groups references to spilled batches, never rows.

If every task wrote a batch for every shard, the number of batches would grow with the square of the data.
Above `MAX_FAN_OUT` shards, rows therefore reach their shard in several rounds. In each round, a task merges
the rows that some consecutive tasks have for a range of shards, and divides them into narrower ranges.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import polars as pl

from hetmatch_tf.dataflow.runner import beam
from hetmatch_tf.dataflow.spill import BatchReference, read_batches, write_batches
from hetmatch_tf.dataflow.threaded_dofn import ThreadedDoFn

SHARD_COLUMN = "shard"
# The most batches that a table is divided into. A further round copies all rows once more.
MAX_FAN_OUT = 64

_RANGE_COLUMN = "_shard_range"

Mapper = Callable[[Any], Iterable[tuple[str, pl.DataFrame]]]
Reducer = Callable[[str, int, pl.DataFrame], None]
_Group = tuple[str, list[BatchReference]]


class _GroupKey(NamedTuple):
    """Identifies the input of one task of the next round. Beam gets it as a string."""

    channel: str
    range_index: int
    task_index: int

    @classmethod
    def from_string(cls, text: str) -> Self:
        channel, range_index, task_index = text.rsplit("/", 2)
        return cls(channel, int(range_index), int(task_index))

    def to_string(self) -> str:
        return "/".join(map(str, self))


@dataclass(frozen=True)
class _Round:
    """How the tasks of one round divide their rows.

    Attributes:
        directory: Where they write.
        task_count: The number of positions that they have.
        range_width: The number of shards in a range. As many tasks of the next round share the range's rows,
            so each gets about the rows of one shard.
    """

    directory: str
    task_count: int
    range_width: int

    def spill_tables(
        self, task_index: int, tables: Iterable[tuple[str, pl.DataFrame]]
    ) -> list[tuple[str, BatchReference]]:
        """Writes the tables of one task, and returns the keyed references to their batches."""
        next_task_index = task_index * self.range_width // self.task_count

        def generate_batches() -> Iterator[tuple[str, pl.DataFrame]]:
            for channel, table in tables:
                for range_index, batch in self._divide_table(table):
                    yield _GroupKey(channel, range_index, next_task_index).to_string(), batch

        return list(write_batches(self.directory, task_index, generate_batches()))

    def _divide_table(self, table: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
        shards = pl.col(SHARD_COLUMN).cast(pl.Int32)
        table = table.with_columns(shards, (shards // self.range_width).alias(_RANGE_COLUMN))
        if self.range_width == 1:
            table = table.drop(SHARD_COLUMN)
        ranges = table[_RANGE_COLUMN]
        if len(table) and ranges.min() == ranges.max():
            yield ranges[0], table.drop(_RANGE_COLUMN)  # Partitioning would copy every row.
            return
        batches = table.partition_by(_RANGE_COLUMN, as_dict=True, include_key=False)
        # A retry may have its rows in another order, but must number its batches alike.
        for key in sorted(batches):
            yield key[0], batches[key]


class ShuffleTables(beam.PTransform):
    """Runs `mapper` on each task, and `reducer` on the rows of each channel and shard.

    A channel is a name for tables that are reduced together. The tables are spilled to files, which keeps
    memory constant on runners that group in memory. The rows of a task that runs twice are counted once.

    Args:
        tasks: The picklable inputs of `mapper`.
        mapper: Takes a task, and yields (channel, table). Each table has an integer column `SHARD_COLUMN`.
        reducer: Takes a channel, a shard index and that shard's rows, in task order and without
            `SHARD_COLUMN`. A column that only some tables have is null in the rows of the others. It is not
            called for a shard without rows.
        spill_directory: A directory that all workers can reach. The caller removes it afterwards.
        shard_count: An exclusive upper bound on `SHARD_COLUMN`.
    """

    def __init__(
        self, tasks: Sequence[Any], mapper: Mapper, reducer: Reducer, spill_directory: str, shard_count: int
    ) -> None:
        super().__init__()
        self._tasks = tasks
        self._mapper = mapper
        self._reducer = reducer
        self._rounds = _plan_rounds(spill_directory, len(tasks), shard_count)

    def expand(self, pipeline: Any) -> Any:
        """Adds the shuffle to a pipeline.

        Args:
            pipeline: The root of the pipeline.

        Returns:
            A PCollection with one key for each call of the reducer.
        """
        first_round, *later_rounds = self._rounds
        tasks = pipeline | "Tasks" >> beam.Create(list(enumerate(self._tasks)))
        references = tasks | "Map" >> beam.ParDo(_MapAndSpill(self._mapper, first_round))
        for index, later_round in enumerate(later_rounds):
            groups = references | f"Group{index}" >> _group_references()
            references = groups | f"Merge{index}" >> beam.ParDo(_MergeAndSpill(later_round))
        groups = references | "Group" >> _group_references()
        return groups | "Reduce" >> beam.ParDo(_ReadAndReduce(self._reducer))


def _plan_rounds(directory: str, task_count: int, shard_count: int) -> list[_Round]:
    """Chooses the fewest rounds, and then the lowest fan-out, that separate all shards."""
    round_count = next(count for count in itertools.count(1) if MAX_FAN_OUT**count >= shard_count)
    fan_out = next(base for base in itertools.count(1) if base**round_count >= shard_count)
    rounds = []
    for exponent in reversed(range(round_count)):
        rounds.append(_Round(directory, task_count, range_width=fan_out**exponent))
        task_count = fan_out**exponent
    return rounds


def _group_references() -> beam.PTransform:
    # A runner's iterable of values may not outlive `process`, and `ThreadedDoFn` reads it later.
    return beam.GroupByKey() | beam.MapTuple(lambda key, references: (key, list(references)))


class _MapAndSpill(ThreadedDoFn):
    """Writes the mapper's tables, and outputs a keyed reference to each batch."""

    def __init__(self, mapper: Mapper, first_round: _Round) -> None:
        self._mapper = mapper
        self._round = first_round

    def process_task(self, indexed_task: tuple[int, Any]) -> list[tuple[str, BatchReference]]:
        task_index, task = indexed_task
        return self._round.spill_tables(task_index, self._mapper(task))


class _MergeAndSpill(ThreadedDoFn):
    """Divides the batches of one range of shards into narrower ranges."""

    def __init__(self, later_round: _Round) -> None:
        self._round = later_round

    def process_task(self, group: _Group) -> list[tuple[str, BatchReference]]:
        key_text, references = group
        key = _GroupKey.from_string(key_text)
        return self._round.spill_tables(key.task_index, [(key.channel, read_batches(references))])


class _ReadAndReduce(ThreadedDoFn):
    """Reads the batches of one channel and shard, and passes them to the reducer as one table."""

    def __init__(self, reducer: Reducer) -> None:
        self._reducer = reducer

    def process_task(self, group: _Group) -> list[str]:
        key_text, references = group
        key = _GroupKey.from_string(key_text)
        self._reducer(key.channel, key.range_index, read_batches(references))
        return [key_text]
