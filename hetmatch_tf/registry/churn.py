"""Measures how much of each ad's list changed from the previous version."""

import json
from dataclasses import asdict, dataclass

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.registry import inventory, versions
from hetmatch_tf.registry.blocks import get_output_path
from hetmatch_tf.registry.versions import SUGGESTIONS, Version

CHURN_CUTOFF = 20
_CHURN_FILE = "churn.json"
_MAX_SAMPLED_ADS = 20_000


@dataclass(frozen=True)
class Churn:
    """The difference between the lists of two versions.

    Attributes:
        share: The mean, over the ads that have a list in both, of the fraction of the ad's first
            `CHURN_CUTOFF` keywords that were not among its first `CHURN_CUTOFF` before.
        previous_version: The number of the earlier version.
    """

    share: float
    previous_version: int


def record_churn(version: Version) -> None:
    """Stores a version's churn, so that it remains after the previous version is deleted.

    Args:
        version: A version that has just received its `score` stage.
    """
    if churn := _compute_churn(version):
        inventory.add_file(version.directory, _CHURN_FILE, json.dumps(asdict(churn)).encode())


def read_churn(version: Version) -> Churn | None:
    """Reads a version's churn, or computes it if none is stored.

    Args:
        version: The version.

    Returns:
        The churn. None if no earlier version has suggestions for any of its ads.
    """
    content = storage.read_json_object(f"{version.directory}/{_CHURN_FILE}")
    return Churn(**content) if content else _compute_churn(version)


def compare_lists(previous_rows: pl.DataFrame, rows: pl.DataFrame) -> float | None:
    """Computes `Churn.share`.

    Args:
        previous_rows: The `ad_id` and `keyword` of the first rows of the earlier lists.
        rows: The same for the later lists.

    Returns:
        The share, or None if no ad is in both tables.
    """
    rows = rows.join(previous_rows, "ad_id", "semi")
    rows = rows.join(previous_rows.with_columns(is_kept=True), ["ad_id", "keyword"], "left")
    ad_shares = rows.group_by("ad_id").agg(share=pl.col("is_kept").is_null().mean())
    return ad_shares.select(pl.col("share").sort().mean()).item()


def _compute_churn(version: Version) -> Churn | None:
    earlier_versions = [
        earlier
        for earlier in versions.read_versions(f"{get_output_path(version.directory)}/{versions.MODELS}")
        if earlier.number < version.number
    ]
    previous_version = next(filter(Version.has_suggestions, reversed(earlier_versions)), None)
    if previous_version is None or not version.has_suggestions():
        return None
    try:
        ads = storage.read_table(f"{version.directory}/graph/ads.parquet", ["ad_id"])
        ads = ads.bottom_k(_MAX_SAMPLED_ADS, by=pl.col("ad_id").hash())
        share = compare_lists(_read_top_rows(previous_version, ads), _read_top_rows(version, ads))
    except (FileNotFoundError, pl.exceptions.PolarsError):  # A damaged version must not stop a push.
        return None
    return None if share is None else Churn(share, previous_version.number)


def _read_top_rows(version: Version, ads: pl.DataFrame) -> pl.DataFrame:
    tables = [pl.DataFrame(schema={"ad_id": pl.String, "keyword": pl.String})]
    for file in storage.list_files(f"{version.directory}/score/{SUGGESTIONS}"):
        if file.path.endswith(".parquet"):
            rows = storage.read_table(file.path, ["ad_id", "keyword", "rank"])
            tables.append(rows.filter(pl.col("rank") <= CHURN_CUTOFF).join(ads, "ad_id", "semi").drop("rank"))
    return pl.concat(tables)
