"""Fixtures that write log files and read them back."""

import polars as pl
import pytest

from hetmatch_tf.logs import Batch, ReadOptions, file_part, open_table, read_split, text_files


def _encode_content(content):
    return content.encode() if isinstance(content, str) else content


@pytest.fixture(scope="session")
def read_table():
    """A function that reads all splits of a file or a directory as one batch."""

    def read_splits(path, table="ad_clicks", **options):
        batches = [read_split(split) for split in open_table(str(path), table, ReadOptions(**options))]
        rows = pl.concat(batch.rows for batch in batches)
        damaged = pl.concat(batch.damaged for batch in batches)
        return Batch(rows, damaged)

    return read_splits


@pytest.fixture(scope="session")
def read_content(tmp_path_factory, read_table):
    """A function that reads text or bytes as a file. The stem of `file_name` is the table."""
    directory = tmp_path_factory.mktemp("content")

    def write_and_read(content, file_name="ad_clicks.csv", **options):
        path = directory / file_name
        path.write_bytes(_encode_content(content))
        return read_table(path, table=file_name.split(".")[0], **options)

    return write_and_read


@pytest.fixture
def write_files(tmp_path):
    """A function that adds {relative path: content} to one logs directory, and returns its path."""
    directory = tmp_path / "logs"

    def write_contents(contents):
        for relative_path, content in contents.items():
            path = directory / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_encode_content(content))
        return str(directory)

    return write_contents


@pytest.fixture
def small_splits(monkeypatch):
    """Lowers the size limits, so that a file of a few hundred rows has several splits."""
    monkeypatch.setattr(file_part, "ROWS_PER_PART", 40)
    monkeypatch.setattr(text_files, "BYTES_PER_BLOCK", 301)
    monkeypatch.setattr(text_files, "BYTES_PER_SAMPLE", 200)
