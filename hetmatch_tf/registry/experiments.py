"""The stored definition of an A/B test. The server, batch scoring and the readout all assign ads with it.

Experiments are numbered, and only the latest one can be running. Only its `end_time` ever changes.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.expressions import build_advertiser_key
from hetmatch_tf.registry import versions
from hetmatch_tf.registry.versions import Version

EXPERIMENTS = "experiments"
CONTROL = "control"
TREATMENT = "treatment"

# Files in an experiment's directory. The definition is written last, so it marks completion.
DEFINITION_FILE = "experiment.json"
ADS_FILE = "ads.parquet"
BIDS_FILE = "bids.parquet"
TABLE_FILE = "table.parquet"

_OWNER_COLUMNS = ["ad_id", "advertiser_id"]
_HASH_BYTES = 4
_HASH_RANGE = 256**_HASH_BYTES


@dataclass(frozen=True)
class Arm:
    """One side of an experiment.

    Attributes:
        version: The number that its rows and answers have. An outside table has a number of its own.
        table: The path that an outside table was copied from. None for a model version.
    """

    version: int
    table: str | None = None


@dataclass(frozen=True)
class Experiment:
    """A split of advertisers between two arms. At most one arm is an outside table.

    Attributes:
        output_path: The resolved path of the output directory.
        number: The experiment's number, from 1.
        control: The arm that lifts are relative to.
        treatment: The other arm.
        treatment_share: The probability that an advertiser is in `treatment`.
        salt: The prefix of the hashed keys.
        start_time: An ISO time in UTC.
        end_time: An ISO time in UTC, or None while the experiment is running.
    """

    output_path: str
    number: int
    control: Arm
    treatment: Arm
    treatment_share: float
    salt: str
    start_time: str
    end_time: str | None = None

    @classmethod
    def read(cls, output_path: str, number: int) -> Self | None:
        """Reads a definition.

        Args:
            output_path: The resolved path of an output directory.
            number: The experiment's number.

        Returns:
            The experiment, or None if there is no such definition.

        Raises:
            InputError: The definition is damaged.
        """
        path = f"{output_path}/{EXPERIMENTS}/{number}/{DEFINITION_FILE}"
        if not storage.path_exists(path):
            return None
        content = storage.read_json_object(path) or {}
        try:
            control = Arm(**content.pop(CONTROL))
            treatment = Arm(**content.pop(TREATMENT))
            return cls(output_path, number, control, treatment, **content)
        except (KeyError, TypeError):
            raise InputError(
                f"{path} is truncated, or HetMatch did not write it. Restore it, or move its directory away."
            ) from None

    def write_definition(self) -> None:
        """Creates or replaces the definition."""
        content = asdict(self)
        del content["output_path"], content["number"]
        storage.write_json(f"{self.directory}/{DEFINITION_FILE}", content)

    @property
    def directory(self) -> str:
        """The directory of the experiment's files."""
        return f"{self.output_path}/{EXPERIMENTS}/{self.number}"

    @property
    def version_numbers(self) -> list[int]:
        """The numbers of the control and the treatment arm. They are equal in an A/A test."""
        return [self.control.version, self.treatment.version]

    @property
    def model_numbers(self) -> list[int]:
        """The distinct numbers of the arms that are model versions, in ascending order."""
        return sorted({arm.version for arm in (self.control, self.treatment) if arm.table is None})

    @property
    def table_arm(self) -> Arm | None:
        """The arm that is an outside table, if there is one."""
        return next((arm for arm in (self.control, self.treatment) if arm.table is not None), None)

    def load_versions(self) -> list[Version]:
        """Reads the versions of `model_numbers`.

        Returns:
            The versions. They may be pending or, after the experiment, withdrawn.

        Raises:
            InputError: A version no longer exists.
        """
        arm_versions = []
        for number in self.model_numbers:
            try:
                arm_versions.append(Version.load(self.output_path, number))
            except InputError as error:
                withdrawn_versions = versions.list_withdrawn_versions(self.output_path)
                matches = [version for version in withdrawn_versions if version.number == number]
                if not matches:
                    advice = "" if self.end_time else " `hetmatch experiment stop` ends the experiment."
                    raise InputError(
                        f"Experiment {self.number} needs version {number}. {error}{advice}"
                    ) from None
                arm_versions += matches
        return arm_versions

    def select_arm(self, advertiser_id: str | None, ad_id: str | None = None) -> Arm:
        """Assigns one advertiser, or one ad without an advertiser.

        Args:
            advertiser_id: The advertiser.
            ad_id: The ad. It is used only if `advertiser_id` is None.

        Returns:
            The arm that `assign_ads` gives.
        """
        key = f"+{advertiser_id}" if advertiser_id is not None else f"-{ad_id}"
        return self.treatment if _hash_key(self.salt, key) < self.treatment_share else self.control

    def assign_ads(self, owners: pl.DataFrame) -> pl.DataFrame:
        """Assigns ads by their advertisers. An ad without one is its own advertiser.

        Args:
            owners: The columns `ad_id` and `advertiser_id`.

        Returns:
            Those columns, with the `arm` ("control" or "treatment") and its `version`.
        """
        keys = owners.select(build_advertiser_key()).to_series()
        distinct_keys = keys.unique()
        is_treated = hash_keys(self.salt, distinct_keys) < self.treatment_share
        in_treatment = pl.when(pl.lit(keys).is_in(distinct_keys.filter(is_treated).implode()))
        return owners.select(_OWNER_COLUMNS).with_columns(
            arm=in_treatment.then(pl.lit(TREATMENT)).otherwise(pl.lit(CONTROL)),
            version=in_treatment.then(self.treatment.version).otherwise(self.control.version).cast(pl.Int32),
        )

    def read_assignments(self, *later_owners: pl.DataFrame) -> pl.DataFrame:
        """Reads the arm of each ad. An ad keeps the advertiser that it had at the start.

        Args:
            *later_owners: Tables with `ad_id` and `advertiser_id`, for the ads that were unknown then.

        Returns:
            The columns of `assign_ads`, with one row for each ad.
        """
        assignments = storage.read_table(f"{self.directory}/{ADS_FILE}")
        if not later_owners:
            return assignments
        new_owners = merge_owners(later_owners).join(assignments, "ad_id", "anti")
        return pl.concat([assignments, self.assign_ads(new_owners)])


class AdRouter:
    """Selects the arm of a query that names no advertiser.

    Args:
        experiment: The running experiment.
        serving_version: It provides the owners of the ads that were unknown at the start.
    """

    def __init__(self, experiment: Experiment, serving_version: Version) -> None:
        assignments = experiment.read_assignments(read_owners(f"{serving_version.directory}/graph"))
        self._experiment = experiment
        self._versions_by_ad: dict[str | None, int] = dict(assignments.select("ad_id", "version").iter_rows())
        self._has_advertisers = assignments["advertiser_id"].count() > 0

    def select_version(self, ad_id: str | None) -> int:
        """Assigns a query.

        Args:
            ad_id: The id of a known or a new ad, or None.

        Returns:
            The version number of its arm.
        """
        experiment = self._experiment
        if ad_id in self._versions_by_ad:
            return self._versions_by_ad[ad_id]
        if ad_id and not self._has_advertisers:
            return experiment.select_arm(None, ad_id).version
        # A table cannot answer a new ad.
        return experiment.model_numbers[0] if experiment.table_arm else experiment.control.version


def hash_keys(salt: str, keys: Iterable[str]) -> np.ndarray:
    """Maps keys to uniform numbers: the first four bytes of the SHA-256 of `SALT:KEY`, divided by 2**32.

    Args:
        salt: The experiment's salt.
        keys: Values of `build_advertiser_key`.

    Returns:
        [keys] numbers in [0, 1).
    """
    return np.array([_hash_key(salt, key) for key in keys], np.float64)


def read_owners(graph_directory: str) -> pl.DataFrame:
    """Reads the advertiser of each ad.

    Args:
        graph_directory: A `graph` stage.

    Returns:
        The columns `ad_id` and `advertiser_id`.
    """
    return storage.read_table(f"{graph_directory}/ads.parquet", _OWNER_COLUMNS)


def merge_owners(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Combines several sources of ownership.

    Args:
        tables: Tables with `ad_id` and `advertiser_id`, in order of precedence.

    Returns:
        One row for each ad, sorted by `ad_id`, with its first `advertiser_id` that is not null.
    """
    owners = pl.concat([table.select(_OWNER_COLUMNS) for table in tables])
    return owners.group_by("ad_id").agg(pl.col("advertiser_id").drop_nulls().first()).sort("ad_id")


def list_experiments(output_path: str) -> list[Experiment]:
    """Reads every definition.

    Args:
        output_path: The resolved path of an output directory.

    Returns:
        The experiments, oldest first.
    """
    numbers = versions.list_numbered_directories(f"{output_path}/{EXPERIMENTS}")
    return [experiment for number in numbers if (experiment := Experiment.read(output_path, number))]


def read_latest_experiment(output_path: str) -> Experiment | None:
    """Reads the definition with the highest number.

    Args:
        output_path: The resolved path of an output directory.

    Returns:
        The experiment, or None if none was ever started.
    """
    for number in reversed(versions.list_numbered_directories(f"{output_path}/{EXPERIMENTS}")):
        if experiment := Experiment.read(output_path, number):
            return experiment
    return None


def read_running_experiment(output_path: str) -> Experiment | None:
    """Reads the experiment that decides what is served.

    Args:
        output_path: The resolved path of an output directory.

    Returns:
        The experiment, or None if none is running.
    """
    experiment = read_latest_experiment(output_path)
    return experiment if experiment and experiment.end_time is None else None


def validate_not_arm(output_path: str, version_number: int, action: str) -> None:
    """Checks that changing a version would not change the running experiment.

    Args:
        output_path: The resolved path of an output directory.
        version_number: The version.
        action: The change, as a past participle such as "withdrawn".

    Raises:
        InputError: The version is an arm of the running experiment.
    """
    experiment = read_running_experiment(output_path)
    if experiment and version_number in experiment.version_numbers:
        raise InputError(
            f"Version {version_number} cannot be {action}, because it is an arm of experiment "
            f"{experiment.number}. Run `hetmatch experiment stop` first."
        )


def _hash_key(salt: str, key: str) -> float:
    digest = hashlib.sha256(f"{salt}:{key}".encode()).digest()
    return int.from_bytes(digest[:_HASH_BYTES], "big") / _HASH_RANGE
