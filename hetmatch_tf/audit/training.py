"""Decides whether an audit trains the towers, and trains them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.core.storage.temporary_space import create_temporary_directory
from hetmatch_tf.plan.source import AccountSource

if TYPE_CHECKING:
    from hetmatch_tf.recommender import Recommender

# The towers suggest to one ad group what worked in similar ones, so they need queries that link ad groups.
MIN_SHARED_QUERY_COUNT = 5_000


class TrainingDecision(NamedTuple):
    """Whether to train, and a sentence that says why."""

    should_train: bool
    notice: str


def count_shared_queries(source: AccountSource, ads: pl.DataFrame) -> int:
    """Counts the queries that converted in several ad groups of one account.

    Args:
        source: The tables.
        ads: Rows of `select_ads`.

    Returns:
        The count in the account that has the most.
    """
    conversions = source.scan_table("ad_clicks").filter(pl.col("conversions") > 0)
    conversions = conversions.join(ads.lazy().select("ad_id", "account"), "ad_id")
    queries = conversions.group_by("account", "keyword").agg(ad_count=pl.col("ad_id").n_unique())
    counts = queries.filter(pl.col("ad_count") > 1).group_by("account").len()
    return counts.select(pl.max("len")).collect().item() or 0


def decide_training(source: AccountSource, ads: pl.DataFrame, train: bool | None) -> TrainingDecision:
    """Decides whether the accounts are large enough to gain from the towers.

    Args:
        source: The tables.
        ads: Rows of `select_ads`.
        train: Forces the decision, unless it is None.

    Returns:
        The decision.
    """
    should_train = train
    cause = ""
    if should_train is None:
        query_count = count_shared_queries(source, ads)
        should_train = query_count >= MIN_SHARED_QUERY_COUNT
        cause = (
            f": that takes {MIN_SHARED_QUERY_COUNT:,} queries that converted in several ad groups, "
            f"and the reports have {query_count:,}"
        )
    if should_train:
        return TrainingDecision(
            True, f"A keyword model was trained{cause}. Additions may be its suggestions."
        )
    return TrainingDecision(
        False, f"No keyword model was trained{cause}. Additions come from your own queries."
    )


@contextmanager
def train_recommender(tables: Mapping[str, pl.DataFrame], settings: Settings) -> Iterator["Recommender"]:
    """Trains a model in a temporary directory.

    Args:
        tables: Logs tables by name.
        settings: The settings of the run.

    Yields:
        The recommender. Its files are removed when the block ends.

    Raises:
        InputError: The tables have too little data to train on.
    """
    # Imported here, because they load TensorFlow and Beam.
    from hetmatch_tf.pipeline.run import run_job
    from hetmatch_tf.recommender import Recommender
    from hetmatch_tf.registry.versions import Version

    with create_temporary_directory() as directory:
        for name, table in tables.items():
            storage.write_table(f"{directory}/logs/{name}.parquet", table)
        run_job(f"{directory}/logs", f"{directory}/model", settings, last_stage="export")
        yield Recommender.from_version(Version.load(f"{directory}/model", None))
