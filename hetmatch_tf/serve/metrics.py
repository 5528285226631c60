"""The Prometheus metrics that `/metrics` exports."""

import functools
import math
import time
from collections import deque
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_LATENCY_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_BATCH_SIZE_BUCKETS = (1, 4, 16, 64, 256)
_RECENT_LIST_COUNT = 1000


class ServerMetrics:
    """The metrics of one server.

    Attributes:
        registry: Contains these metrics and the standard process metrics.
        batch_size: A histogram of the number of ads in each batch.
        queued_cost: The total cost of the queued requests. `limits.py` defines the unit.
        model_version: The number of the served version.
        load_failures: The number of failed attempts to load a version.
    """

    def __init__(self) -> None:
        """Registers the metrics in a new registry, so that servers in one process do not share them."""
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        request_count = Counter(
            "hetmatch_requests", "Completed requests.", ["path", "status"], registry=self.registry
        )
        request_latency = Histogram(
            "hetmatch_request_seconds",
            "Request latency in seconds.",
            ["path"],
            buckets=_LATENCY_BUCKETS_SECONDS,
            registry=self.registry,
        )
        # Looking up a series by its labels takes longer than updating it.
        self._get_count_series = functools.cache(request_count.labels)
        self._get_latency_series = functools.cache(request_latency.labels)

        self.batch_size = Histogram(
            "hetmatch_batch_ads", "Ads per batch.", buckets=_BATCH_SIZE_BUCKETS, registry=self.registry
        )
        self.queued_cost = Gauge(
            "hetmatch_waiting_ads", "Queued ads, weighted by requested keywords.", registry=self.registry
        )
        self.model_version = Gauge("hetmatch_model_version", "The served version.", registry=self.registry)
        self.load_failures = Counter(
            "hetmatch_model_load_failures", "Failed attempts to load a version.", registry=self.registry
        )

        self._model_age = Gauge(
            "hetmatch_model_age_seconds", "Time since the served version was stored.", registry=self.registry
        )
        self._data_age = Gauge(
            "hetmatch_data_age_seconds",
            "Time since the end of the served version's logs.",
            registry=self.registry,
        )
        self.set_model_times(None, None)

        list_count = Counter("hetmatch_lists", "Returned lists.", ["version"], registry=self.registry)
        empty_list_count = Counter(
            "hetmatch_empty_lists", "Empty lists.", ["version"], registry=self.registry
        )
        self._get_list_series = functools.cache(list_count.labels)
        self._get_empty_list_series = functools.cache(empty_list_count.labels)
        self._recent_empty_flags: deque[bool] = deque(maxlen=_RECENT_LIST_COUNT)
        empty_list_share = Gauge(
            "hetmatch_empty_list_share",
            f"The share of the last {_RECENT_LIST_COUNT} lists that were empty.",
            registry=self.registry,
        )
        empty_list_share.set_function(self._compute_empty_list_share)

    def set_model_times(self, creation_time: datetime | None, data_end: datetime | None) -> None:
        """Sets the times that the two ages are measured from. None gives an age of NaN.

        Args:
            creation_time: When the served version was stored.
            data_end: When its logs end.
        """
        self._model_age.set_function(functools.partial(_compute_age, creation_time))
        self._data_age.set_function(functools.partial(_compute_age, data_end))

    def record_list(self, version: int, is_empty: bool) -> None:
        """Counts one ad's list of suggestions.

        Args:
            version: The version that computed it.
            is_empty: Whether it has no keyword.
        """
        self._get_list_series(version).inc()
        self._get_empty_list_series(version).inc(is_empty)
        self._recent_empty_flags.append(is_empty)

    def record_request(self, path: str, status: int, seconds: float) -> None:
        """Counts a completed request and records its latency.

        Args:
            path: The path label. It must come from a bounded set, because each value creates time series.
            status: The HTTP status code of the response.
            seconds: The latency.
        """
        self._get_count_series(path, status).inc()
        self._get_latency_series(path).observe(seconds)

    def _compute_empty_list_share(self) -> float:
        flags = self._recent_empty_flags.copy()  # The model's thread appends to the original.
        return sum(flags) / len(flags) if flags else 0.0


def _compute_age(start_time: datetime | None) -> float:
    return math.nan if start_time is None else time.time() - start_time.timestamp()
