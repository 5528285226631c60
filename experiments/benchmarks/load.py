"""Load on `hetmatch serve`: requests/s and latency by kind of ad, and errors across a version swap.

    python -m experiments.benchmarks.load --model DIR

It starts its own server on loopback, on a copy of the serving version.
"""

import argparse
import asyncio
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import uvloop

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.registry import versions

CONNECTIONS = 64
TOP_K = 100
_SAMPLED_AD_COUNT = 2000
_LOAD_TIMEOUT_SECONDS = 900
_RESPONSE_TIMEOUT_SECONDS = 60
_HEAD_BYTES = 512  # The headers and the version field are within this many bytes.
_CONTENT_LENGTH_PATTERN = re.compile(rb"content-length: (\d+)")
_VERSION_PATTERN = re.compile(rb'[{,]"version":(\d+)')

Ad = dict[str, Any]


@dataclass
class LoadStatistics:
    """The outcome of a period of load.

    Attributes:
        latencies: The seconds of each successful request.
        errors: The number of failed requests.
        versions: The model versions that responded.
        seconds: The length of the period.
    """

    latencies: list[float] = field(default_factory=list)
    errors: int = 0
    versions: set[int] = field(default_factory=set)
    seconds: float = 0.0

    @property
    def rate(self) -> float:
        """Successful requests per second."""
        return len(self.latencies) / self.seconds

    def get_latency_milliseconds(self, percentile: float) -> float:
        """Returns the latency at `percentile`, from 0 to 100; NaN without a successful request."""
        return float(np.percentile(self.latencies or [np.nan], percentile)) * 1000


class _Client(asyncio.Protocol):
    """One connection with one request in flight. It shares the cores with the server, so it parses little."""

    def __init__(
        self,
        requests: Iterator[bytes],
        statistics: LoadStatistics,
        is_finished: Callable[[LoadStatistics], bool],
    ) -> None:
        self._requests = requests
        self._statistics = statistics
        self._is_finished = is_finished
        self.closed = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self._send_request()

    def _send_request(self) -> None:
        self._remaining_bytes: int | None = None
        self._head = b""
        self._in_flight = not self._is_finished(self._statistics)
        if self._in_flight:
            self.send_time = time.perf_counter()
            self.transport.write(next(self._requests))
        else:
            self.transport.close()

    def data_received(self, data: bytes) -> None:
        if self._remaining_bytes is None:
            self._head += data
            end = self._head.find(b"\r\n\r\n")
            if end < 0 or not (length := _CONTENT_LENGTH_PATTERN.search(self._head, 0, end)):
                return
            self._remaining_bytes = end + 4 + int(length[1]) - len(self._head)
        else:
            self._head += data[: max(_HEAD_BYTES - len(self._head), 0)]
            self._remaining_bytes -= len(data)
        if self._remaining_bytes > 0:
            return
        if self._head.startswith(b"HTTP/1.1 200"):
            self._statistics.latencies.append(time.perf_counter() - self.send_time)
            if version := _VERSION_PATTERN.search(self._head, 0, _HEAD_BYTES):
                self._statistics.versions.add(int(version[1]))
        else:
            self._statistics.errors += 1
        self._send_request()

    def connection_lost(self, error: Exception | None) -> None:
        self._statistics.errors += self._in_flight
        self.closed.set_result(None)


def _encode_request(ad: Ad) -> bytes:
    body = json.dumps(ad).encode()
    head = b"POST /v1/suggest HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    return head + b"content-length: %d\r\n\r\n%b" % (len(body), body)


def send_requests(
    port: int, ads: Sequence[Ad], is_finished: Callable[[LoadStatistics], bool], connections: int
) -> LoadStatistics:
    """Sends requests in a closed loop.

    Args:
        port: The server's port on loopback.
        ads: The request bodies, which are sent in turn.
        is_finished: Decides from the statistics so far when to stop.
        connections: The number of requests in flight.

    Returns:
        The statistics of all requests.
    """
    requests = itertools.cycle([_encode_request(ad) for ad in ads])
    statistics = LoadStatistics()

    async def run_connection() -> None:
        loop = asyncio.get_running_loop()
        _, client = await loop.create_connection(
            lambda: _Client(requests, statistics, is_finished), "127.0.0.1", port
        )
        while not (await asyncio.wait([client.closed], timeout=1))[0]:
            if time.perf_counter() - client.send_time > _RESPONSE_TIMEOUT_SECONDS:
                client.transport.abort()

    async def run_all_connections() -> None:
        start_time = time.perf_counter()
        await asyncio.gather(*(run_connection() for _ in range(connections)))
        statistics.seconds = time.perf_counter() - start_time

    uvloop.run(run_all_connections())
    return statistics


def measure_load(
    port: int, ads: Sequence[Ad], seconds: float, connections: int = CONNECTIONS
) -> LoadStatistics:
    """Calls `send_requests` for `seconds`, after a warm-up of which only the errors count."""

    def send_requests_for(duration: float) -> LoadStatistics:
        end = time.perf_counter() + duration
        return send_requests(
            port,
            ads,
            lambda statistics: time.perf_counter() > end and bool(statistics.latencies or statistics.errors),
            connections,
        )

    errors = send_requests_for(seconds / 5).errors
    statistics = send_requests_for(seconds)
    statistics.errors += errors
    return statistics


@contextmanager
def start_server(*arguments: str) -> Iterator[int]:
    """Runs `python -m` with `arguments` for a server that prints its address, and yields its port."""
    environment = {name: value for name, value in os.environ.items() if name != "HETMATCH_TOKEN"}
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-m", *arguments], stderr=log, env=environment, cwd=Path(__file__).parents[2]
        )
        try:
            deadline = time.monotonic() + _LOAD_TIMEOUT_SECONDS
            while not (
                address_match := re.search(
                    r"http://127.0.0.1:(\d+)\n", log_text := Path(log.name).read_text()
                )
            ):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The server did not start:\n{log_text}")
                time.sleep(0.1)
            yield int(address_match[1])
        finally:
            process.kill()
            process.wait()


def sample_ads(model_directory: str, **options: Any) -> dict[str, list[Ad]]:
    """Returns request bodies for "known" and "new" ads. Without titles, keywords serve as titles."""
    graph = Graph(f"{versions.resolve_version_directory(model_directory)[1]}/graph")
    ads = graph.ads.sample(min(_SAMPLED_AD_COUNT, graph.ads.height), shuffle=True, seed=0).to_dicts()
    new = [
        {"title": ad["title"], "category": ad.get("category")}
        for ad in ads
        if (ad.get("title") or "").strip()
    ]
    new = new or [{"title": keyword} for keyword in graph.read_ids("keyword").head(_SAMPLED_AD_COUNT)]
    kinds = {"known": [{"ad_id": ad["ad_id"]} for ad in ads], "new": new}
    return {kind: [ad | {"top_k": TOP_K} | options for ad in requests] for kind, requests in kinds.items()}


def _add_version(source: str, output_directory: str, number: int) -> None:
    storage.copy_directory(source, f"{output_directory}/next")
    storage.move_directory(f"{output_directory}/next", f"{output_directory}/{versions.MODELS}/{number}")


def _measure_version_swap(
    port: int, ads: Sequence[Ad], source: str, output_directory: str, connections: int
) -> LoadStatistics:
    """From before version 2 appears until a second after its first answer."""
    end = time.perf_counter() + _LOAD_TIMEOUT_SECONDS
    is_pushed = False
    is_swapped = False

    def is_finished(statistics: LoadStatistics) -> bool:
        nonlocal end, is_pushed, is_swapped
        if statistics.versions and not is_pushed:
            _add_version(source, output_directory, 2)
            is_pushed = True
        if 2 in statistics.versions and not is_swapped:
            end = time.perf_counter() + 1
            is_swapped = True
        return time.perf_counter() > end

    return send_requests(port, ads, is_finished, connections)


def measure_all_cases(
    model_directory: str, seconds: float, connections: int = CONNECTIONS
) -> dict[str, LoadStatistics]:
    """Starts a server, and returns the statistics of each kind of request and of a version swap."""
    source = versions.resolve_version_directory(model_directory)[1]
    cases = {
        f"{kind} ads, {'ranked' if rank else 'matching only'}": ads
        for rank in (True, False)
        for kind, ads in sample_ads(model_directory, rank=rank).items()
    }
    with tempfile.TemporaryDirectory() as output_directory:
        _add_version(source, output_directory, 1)
        with start_server("hetmatch_tf", "serve", f"--model={output_directory}", "--port=0") as port:
            statistics_by_case = {
                name: measure_load(port, ads, seconds, connections) for name, ads in cases.items()
            }
            mixed = [ad for group in zip(*cases.values(), strict=False) for ad in group]
            return statistics_by_case | {
                "all four, across a swap": _measure_version_swap(
                    port, mixed, source, output_directory, connections
                )
            }


def main(command_line: Sequence[str] | None = None) -> int:
    """Prints the load table. Returns 1 if a request failed or the swap was not observed."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", required=True, help="the --out of a run")
    parser.add_argument("--seconds", type=float, default=5, help="for each kind of request")
    parser.add_argument("--connections", type=int, default=CONNECTIONS, help="1 gives the idle latency")
    arguments = parser.parse_args(command_line)
    if not (0 < arguments.seconds <= 600 and 1 <= arguments.connections <= 1000):
        parser.error("--seconds goes up to 600, and --connections from 1 to 1000")
    try:
        statistics_by_case = measure_all_cases(arguments.model, arguments.seconds, arguments.connections)
    except InputError as error:
        parser.error(str(error))
    print(f"{arguments.connections} connections, top_k {TOP_K}")
    print(f"{'':<26}{'requests/s':>11}{'p50 ms':>9}{'p99 ms':>9}{'errors':>8}  versions")
    for name, statistics in statistics_by_case.items():
        median, tail = (statistics.get_latency_milliseconds(percentile) for percentile in (50, 99))
        measurements = f"{statistics.rate:>11,.0f}{median:>9.1f}{tail:>9.1f}{statistics.errors:>8}"
        print(f"{name:<26}{measurements}  {', '.join(map(str, sorted(statistics.versions)))}")
    is_swapped = any(statistics.versions == {1, 2} for statistics in statistics_by_case.values())
    return 0 if is_swapped and not any(statistics.errors for statistics in statistics_by_case.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
