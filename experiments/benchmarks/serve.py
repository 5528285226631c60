"""Requests/s for new ads: `hetmatch serve` beside our towers and TFRS's ScaNN layer behind a plain endpoint.

    python -m experiments.benchmarks.serve --model DIR

Both run under the same uvicorn settings, one after the other, and get the same requests from the same client.
"""

import argparse
import json
import math
from collections.abc import Callable

import numpy as np
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel

import hetmatch_tf
from experiments.benchmarks import load
from hetmatch_tf.core import storage
from hetmatch_tf.core.process import configure_process
from hetmatch_tf.core.progress import log_message
from hetmatch_tf.graph.text_features import extract_tags
from hetmatch_tf.serve import server
from hetmatch_tf.text.normalization import normalize_category

# Fixed, in the peer's favour: it is not made to fetch more when the filter leaves its list short.
OVER_FETCH = 4
DURATION_SECONDS = 5


class PeerRequest(BaseModel):
    """The body of a request to the peer."""

    title: str
    category: str | None = None
    top_k: int


def _create_peer_search(model_directory: str) -> Callable[[PeerRequest], list[dict[str, object]]]:
    """Text to filtered keywords in one `tf.function`."""
    from hetmatch_tf.core.process import silence_native_logs
    from hetmatch_tf.core.tensorflow_imports import tf, tfrs

    matcher = hetmatch_tf.load(model_directory).matcher
    graph = matcher.graph
    members = matcher.index.members
    shared_keywords = np.unique(members.values)
    fetch_count = min(load.TOP_K * (OVER_FETCH if len(members) > 1 else 1), len(shared_keywords))
    leaves = math.isqrt(len(shared_keywords))
    # A tenth of the leaves, as the layer's defaults have it, but enough to hold what is fetched.
    searched_leaves = min(max(leaves // 10, math.ceil(2 * fetch_count / leaves)), leaves)
    layer = tfrs.layers.factorized_top_k.ScaNN(
        k=fetch_count,
        num_leaves=leaves,
        num_leaves_to_search=searched_leaves,
        num_reordering_candidates=fetch_count,
        parallelize_batch_searches=False,
    )
    with silence_native_logs():
        layer.index(
            tf.constant(matcher.keys[shared_keywords], tf.float32), tf.constant(shared_keywords, tf.int64)
        )
    pairs = members.row_indices.astype(np.int64) * matcher.keyword_count + members.values
    in_category = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(pairs, np.ones_like(pairs)), 0
    )
    view_weights = tf.constant(
        [weight for weight in matcher.towers.get_view_weights().values() if weight], tf.float32
    )
    encode = matcher.encoder.encode

    specs = [tf.TensorSpec([1], tf.string), tf.TensorSpec([None], tf.int32), tf.TensorSpec([1], tf.int32)]

    @tf.function(input_signature=specs, autograph=False)
    def search_index(title: tf.Tensor, tags: tf.Tensor, category: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ad = encode(title, tf.constant([""]), tags, tf.stack([0, tf.size(tags, tf.int64)]), category)
        scores, keywords = layer(tf.linalg.matvec(ad.queries[0], view_weights, transpose_a=True))
        is_in_category = (
            in_category.lookup(tf.cast(ad.categories[0], tf.int64) * matcher.keyword_count + keywords) > 0
        )
        kept_indices = tf.where(is_in_category & ~tf.math.is_nan(scores))
        return tf.gather_nd(keywords, kept_indices), tf.gather_nd(scores, kept_indices)

    texts = graph.keywords["keyword"].to_numpy()
    tag_indices, categories = (
        {name: index for index, name in enumerate(names)}
        for names in (graph.vocabulary.tags, graph.classifier.names)
    )
    traced_search = search_index.get_concrete_function()

    def suggest_keywords(ad: PeerRequest) -> list[dict[str, object]]:
        tags = [tag_indices[tag] for tag in extract_tags(vars(ad)) if tag in tag_indices]
        category = categories.get(normalize_category(ad.category or "").lower(), -1)
        outputs = traced_search(tf.constant([ad.title]), tf.constant(tags, tf.int32), tf.constant([category]))
        keywords, scores = (part.numpy()[: ad.top_k] for part in outputs)
        return [
            {"keyword": keyword, "score": score}
            for keyword, score in zip(texts[keywords], scores.tolist(), strict=True)
        ]

    return suggest_keywords


def _run_peer(model_directory: str) -> None:
    app = FastAPI()
    search = _create_peer_search(model_directory)

    # A plain `def`, as FastAPI advises for blocking work, so that requests run on all cores.
    @app.post("/v1/suggest")
    def handle_request(ad: PeerRequest) -> JSONResponse:
        return JSONResponse({"suggestions": search(ad)})

    with server.bind_socket("127.0.0.1", 0) as listener:
        listener.listen()
        log_message(f"The peer is at {server.format_base_url(listener)}")
        server.create_http_server(app).run([listener])


def _measure_rate(
    port: int, ads: list[load.Ad], seconds: float, connections: int = load.CONNECTIONS
) -> float:
    statistics = load.measure_load(port, ads, seconds, connections)
    if statistics.errors:
        raise RuntimeError(f"{statistics.errors} requests failed, so the rate would mean nothing.")
    return statistics.rate


def measure_request_rates(model_directory: str, seconds: float = DURATION_SECONDS) -> dict[str, float]:
    """Requests/s of the peer, and of ours with matching only and ranked."""
    model_directory = storage.resolve_path(model_directory)
    matching, ranked = (load.sample_ads(model_directory, rank=rank)["new"] for rank in (False, True))
    with load.start_server("experiments.benchmarks.serve", f"--model={model_directory}", "--peer") as port:
        # Many threads can slow the peer down, so it gets the better of two loads.
        peer = max(
            _measure_rate(port, matching, seconds, connections) for connections in (4, load.CONNECTIONS)
        )
    with load.start_server("hetmatch_tf", "serve", f"--model={model_directory}", "--port=0") as port:
        return {
            "peer": peer,
            "matching": _measure_rate(port, matching, seconds),
            "ranked": _measure_rate(port, ranked, seconds),
        }


def main() -> None:
    """Prints the request rates as JSON, or with `--peer` runs only the peer server."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", required=True, help="the --out of a run")
    parser.add_argument("--peer", action="store_true", help="only run the peer, on a free port")
    arguments = parser.parse_args()
    configure_process()
    if arguments.peer:
        _run_peer(arguments.model)
    else:
        print(json.dumps(measure_request_rates(arguments.model)))


if __name__ == "__main__":
    main()
