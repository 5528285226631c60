import polars as pl
import pytest

from hetmatch_tf.generate import generate


@pytest.fixture(scope="package")
def log_tables(tmp_path_factory):
    """The tables of 1,500 ads at seed 0, by name."""
    directory = tmp_path_factory.mktemp("generated") / "logs"
    row_counts = generate(1500, str(directory))
    return {name: pl.read_parquet(directory / f"{name}.parquet") for name in row_counts}
