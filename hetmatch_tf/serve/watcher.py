"""Keeps the serving version, or an experiment's arms, loaded. A change is loaded in the background."""

import gc
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from hetmatch_tf.core import storage
from hetmatch_tf.core.progress import log_message
from hetmatch_tf.pipeline import history
from hetmatch_tf.registry.experiments import AdRouter, Experiment, read_running_experiment
from hetmatch_tf.registry.versions import MODELS, Version
from hetmatch_tf.serve.metrics import ServerMetrics
from hetmatch_tf.serve.model import ServingModel
from hetmatch_tf.serve.split_model import SplitModel

if TYPE_CHECKING:
    from hetmatch_tf.recommender import Recommender

POLL_INTERVAL_SECONDS = 1.0
_MAX_BACKOFF_SECONDS = 30.0
_BACKOFF_FACTOR = 2
_LOADING_SWITCH_INTERVAL_SECONDS = 1e-4


class _LoadedVersion(NamedTuple):
    version: Version
    recommender: "Recommender"
    load_start_time: float


class _Deployment(NamedTuple):
    """What an output directory says to serve.

    Attributes:
        serving_version: The serving version. During an experiment it only provides the owners of new ads.
        experiment: The running experiment, or None.
        versions: The versions that answer requests, in ascending order.
    """

    serving_version: Version
    experiment: Experiment | None
    versions: list[Version]


class VersionWatcher:
    """Holds the loaded model, and replaces it when the serving version or the running experiment changes."""

    _model: ServingModel
    _deployment: _Deployment
    _creation_time: datetime

    def __init__(self, output_directory: str, metrics: ServerMetrics) -> None:
        """Loads the serving version.

        Args:
            output_directory: The `--out` directory of a run.
            metrics: Records the loaded version and the load failures.

        Raises:
            InputError: `output_directory` has no model.
        """
        self._output_directory = storage.resolve_path(output_directory)
        self._metrics = metrics
        self._loaded_versions: dict[str, _LoadedVersion] = {}
        self._load_deployment(self._read_deployment())
        _collect_and_freeze_objects()

    def get_model(self) -> ServingModel:
        """Returns the most recently loaded model. Any thread may call this."""
        return self._model

    def get_creation_time(self) -> datetime:
        """Returns when the oldest loaded version was stored. Any thread may call this."""
        return self._creation_time

    def describe_model(self) -> str:
        """Returns what is served, as a phrase such as "version 3"."""
        if experiment := self._deployment.experiment:
            control_number, treatment_number = experiment.version_numbers
            return f"versions {control_number} and {treatment_number} in experiment {experiment.number}"
        return f"version {self._deployment.serving_version.number}"

    @contextmanager
    def poll_in_background(self) -> Iterator[None]:
        """Polls for version changes on a thread.

        Yields:
            None. On exit the thread stops, after it has completed any load in progress.
        """
        stop_event = threading.Event()
        thread = threading.Thread(target=self._poll_versions, args=(stop_event,), name="watcher")
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()

    def _poll_versions(self, stop_event: threading.Event) -> None:
        delay_seconds = POLL_INTERVAL_SECONDS
        was_reloaded = False
        while not stop_event.wait(delay_seconds):
            if was_reloaded:
                # This waits one interval after the swap, so that no request still uses the previous model.
                _collect_and_freeze_objects()
            try:
                was_reloaded = self._reload_if_changed()
                delay_seconds = POLL_INTERVAL_SECONDS
            except Exception as error:  # The loaded model still works, whatever the state of the directory.
                self._metrics.load_failures.inc()
                log_message(f"Still serving {self.describe_model()}; cannot load another: {error}")
                was_reloaded = False
                delay_seconds = min(_BACKOFF_FACTOR * delay_seconds, _MAX_BACKOFF_SECONDS)

    def _read_deployment(self) -> _Deployment:
        serving_version = Version.load(self._output_directory)
        experiment = read_running_experiment(self._output_directory)
        return _Deployment(
            serving_version, experiment, experiment.load_versions() if experiment else [serving_version]
        )

    def _reload_if_changed(self) -> bool:
        """Returns True if it replaced the model."""
        deployment = self._read_deployment()
        # The comparison includes the manifests: a directory that was deleted and rebuilt reuses its numbers.
        if deployment == self._deployment:
            self._remove_unused_downloads()
            return False
        # A version that failed to load keeps its downloads only while it is the one to retry.
        self._remove_unused_downloads(deployment.versions)
        self._load_deployment(deployment)
        log_message(f"Now serving {self.describe_model()}.")
        return True

    def _load_deployment(self, deployment: _Deployment) -> None:
        creation_time = min(map(history.read_creation_time, deployment.versions))
        data_end = min(filter(None, map(history.read_data_end, deployment.versions)), default=None)
        with _reduce_switch_interval():
            loaded_versions = [self._load_version(version) for version in deployment.versions]
            recommenders = {loaded.version.number: loaded.recommender for loaded in loaded_versions}
            if experiment := deployment.experiment:
                router = AdRouter(experiment, deployment.serving_version)
                self._model = SplitModel(experiment, recommenders, router, self._metrics)
            else:
                self._model = ServingModel(recommenders[deployment.serving_version.number], self._metrics)
        self._deployment = deployment
        self._creation_time = creation_time
        self._loaded_versions = {loaded.version.directory: loaded for loaded in loaded_versions}
        self._metrics.set_model_times(creation_time, data_end)
        self._metrics.model_version.set(self._model.metadata.version)

    def _load_version(self, version: Version) -> _LoadedVersion:
        # An invalid --model should not have to wait for this import.
        from hetmatch_tf.recommender import Recommender

        loaded = self._loaded_versions.get(version.directory)
        if loaded and loaded.version == version:
            return loaded
        start_time = time.monotonic()
        return _LoadedVersion(version, Recommender.from_version(version), start_time)

    def _remove_unused_downloads(self, next_versions: Sequence[Version] = ()) -> None:
        """Deletes the local copies of every version other than the loaded ones and `next_versions`."""

        def is_unused(download: storage.Download) -> bool:
            for directory, loaded in self._loaded_versions.items():
                if download.source.startswith(f"{directory}/"):
                    # An earlier request was for a deleted version that had the same number.
                    return download.request_time < loaded.load_start_time
            if any(download.source.startswith(f"{version.directory}/") for version in next_versions):
                return False
            return download.source.startswith(f"{self._output_directory}/{MODELS}/")

        storage.remove_local_copies(is_unused)


@contextmanager
def _reduce_switch_interval() -> Iterator[None]:
    """Limits the latency that loading adds to requests.

    A request releases the GIL hundreds of times. With the default interval, the loading thread would hold
    it for 5 ms each time.
    """
    previous_interval = sys.getswitchinterval()
    sys.setswitchinterval(_LOADING_SWITCH_INTERVAL_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(previous_interval)


def _collect_and_freeze_objects() -> None:
    """Frees the previous model, and exempts all live objects from garbage collection.

    Otherwise each full collection would traverse TensorFlow's objects and pause the requests in progress.
    """
    gc.unfreeze()
    gc.collect()
    gc.freeze()
