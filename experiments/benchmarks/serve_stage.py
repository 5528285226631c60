"""Reports the measurements of `serve.py` in the stage table."""

from collections.abc import Iterator

import hetmatch_tf
from experiments.benchmarks import serve
from experiments.benchmarks.common import BenchmarkContext, BenchmarkResult

PEER_NAME = "TFRS's ScaNN layer behind FastAPI"


def run_benchmark(context: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yields requests/s for new ads, without and with ranking. Trains a model if `context` has none."""
    model_directory = context.model_directory
    if not model_directory:
        model_directory = f"{context.scratch_directory}/model"
        hetmatch_tf.run(context.logs_directory, model_directory)
    rates = serve.measure_request_rates(model_directory, serve.DURATION_SECONDS * context.effort)
    note = f"New ads, on {context.model_directory or 'a run on the logs'}."
    yield BenchmarkResult(
        "serve, matching only", PEER_NAME, rates["matching"], rates["peer"], "requests/s", note
    )
    yield BenchmarkResult(
        "serve, ranked", PEER_NAME, rates["ranked"], rates["peer"], "requests/s", "The peer does not rank."
    )
