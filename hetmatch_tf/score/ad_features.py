"""Reads the table of `score --ads` together with the values that it gives for a model's `--features`."""

from dataclasses import replace

import polars as pl

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.graph.feature_columns import FeatureColumns
from hetmatch_tf.logs import open_table
from hetmatch_tf.logs.feature_tables import read_feature_values
from hetmatch_tf.score.ads_table import read_ads


def read_ads_with_features(path: str, options: ReadOptions, graph_directory: str) -> pl.DataFrame:
    """Does what `read_ads` does, and reads the columns of `ads` and `items` that the model uses.

    Args:
        path: A file, or a directory of files. It may lack any of those columns.
        options: The read options.
        graph_directory: The model's graph.

    Returns:
        The result of `read_ads`. If the file has any such value, the struct column `features` has them.

    Raises:
        InputError: As for `read_ads`, or too many values of a column are not of the model's kind.
    """
    if not options.features:
        return read_ads(path, options)
    stored = FeatureColumns(storage.get_local_copy(graph_directory))
    columns = {
        column.spec.column if stored.find_column(column.spec.column) is column else column.spec.name: column
        for column in stored.columns
        if column.spec.table != "keywords"
    }
    options = replace(options, features=",".join(f"ads.{name}:{columns[name].spec.kind}" for name in columns))
    dimensions = {f"ads.{name}": column.dimension for name, column in columns.items()}

    ads = read_ads(path, options)
    features = ads.select("ad_id")
    for spec, ids, values, notes in read_feature_values(
        open_table(path, "ads", options), options, dimensions
    ):
        for note in notes:
            progress.log_message(note)
        if not values.is_empty():
            table = pl.DataFrame({"ad_id": ids, columns[spec.column].spec.name: values})
            features = features.join(table, "ad_id", "left", maintain_order="left")
    return ads.with_columns(features=features.drop("ad_id").to_struct()) if features.width > 1 else ads
