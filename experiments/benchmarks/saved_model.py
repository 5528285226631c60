"""Latency of a SavedModel for one ad, and for a batch, through the session that TF Serving uses.

python -m experiments.benchmarks.saved_model --model DIR
"""

import statistics
import tempfile
from collections.abc import Sequence
from functools import partial

import numpy as np
from absl import app, flags

import hetmatch_tf
from experiments.benchmarks.common import measure_seconds
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.process import configure_process
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.ranked_lists import RankedModel
from hetmatch_tf.export.saved_model import export_saved_model
from hetmatch_tf.export.stored_lists import read_stored_lists
from hetmatch_tf.registry.versions import Version

CALL_COUNT = 60
BATCH_SIZE = 64
_MODEL = flags.DEFINE_string("model", None, "The --out of a run.", required=True)


def measure_latencies(directory: str, ads: dict[str, list[str]]) -> tuple[list[float], list[set[bytes]]]:
    """Median milliseconds for one known ad, one new ad, and 64 of each; and the new ads' keywords."""
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], directory).signature_def[
            "serving_default"
        ]

        def call_model(column: str, values: list[str]) -> np.ndarray:
            feed = {
                tensor_info.name: values if name == column else [""] * len(values)
                for name, tensor_info in signature.inputs.items()
            }
            return session.run(signature.outputs["keywords"].name, feed)

        latencies = []
        for size in (1, BATCH_SIZE):
            for column, values in ads.items():
                calls = (
                    partial(call_model, column, values[start : start + size]) for start in range(CALL_COUNT)
                )
                latencies.append(1000 * statistics.median(map(measure_seconds, calls)))
        return latencies, [set(keywords) - {b""} for keywords in call_model("title", ads["title"])]


def main(_: Sequence[str]) -> None:
    """Exports the model in both forms, and prints their latencies and their agreement."""
    configure_process()
    recommender = hetmatch_tf.load(_MODEL.value)
    table = recommender.graph.ads
    sampled_ads = table[np.random.default_rng(0).integers(len(table), size=CALL_COUNT + BATCH_SIZE)]
    ads = {column: sampled_ads[column].fill_null("").to_list() for column in ("ad_id", "title")}
    matcher = recommender.matcher
    print(f"{matcher.keyword_count:,} keywords; categories with ScaNN: {len(matcher.index.tuning)}.")
    print("| form | known ad, ms | new ad | 64 known | 64 new |\n| --- | --- | --- | --- | --- |")
    ranked_model = None
    if recommender.ranking:
        directory = Version.load(_MODEL.value).directory
        lists = read_stored_lists(
            recommender.graph, f"{directory}/score/suggestions", recommender.defaults.top_k
        )
        ranked_model = RankedModel(recommender, Artifacts.from_directory(directory), lists)
    keywords_by_form = {}
    for form, with_scann in (("standard ops", False), ("ScaNN", True)):
        with tempfile.TemporaryDirectory() as directory:
            export_saved_model(matcher, directory, recommender.defaults, with_scann, ranked_model)
            latencies, keywords_by_form[form] = measure_latencies(directory, ads)
        print(f"| {form} | " + " | ".join(f"{latency:.1f}" for latency in latencies) + " |", flush=True)
    common_count = sum(
        len(exact & approximate) for exact, approximate in zip(*keywords_by_form.values(), strict=True)
    )
    exact_count = sum(map(len, keywords_by_form["standard ops"]))
    print(f"ScaNN's lists hold {common_count / exact_count:.3f} of the exact ones.")


if __name__ == "__main__":
    app.run(main)
