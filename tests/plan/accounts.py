"""Builds the planner's input from the text of reports, through the real importer and without a model."""

import polars as pl

from hetmatch_tf.logs import ReadOptions
from hetmatch_tf.plan.accounts import select_ads
from hetmatch_tf.plan.batches import read_account_batches
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.source import AccountSource
from hetmatch_tf.platforms import import_reports


def import_source(directory, *report_texts):
    """Imports each text as a CSV file, and returns the `AccountSource`."""
    paths = [directory / f"report{index}.csv" for index in range(len(report_texts))]
    for path, text in zip(paths, report_texts, strict=True):
        path.write_text(text, encoding="utf-8")
    logs_directory = directory / "logs"
    result = import_reports(list(map(str, paths)), str(logs_directory), ReadOptions(), replace=True)
    return AccountSource.from_tables(
        {name: pl.read_parquet(logs_directory / f"{name}.parquet") for name in result.row_counts}
    )


def read_batch(source, **settings):
    """Returns the only `AccountBatch` of a source."""
    plan_settings = PlanSettings(**settings)
    (batch,) = read_account_batches(source, select_ads(source, plan_settings), plan_settings.log_days)
    return batch
