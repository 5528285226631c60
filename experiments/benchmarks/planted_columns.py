"""Measures `--features` and `--objective` on generated logs that have a planted dependence on each column.

python -m experiments.benchmarks.planted_columns --ads 3000 --out /tmp/planted
"""

import argparse
import json
from pathlib import Path

import numpy as np
import polars as pl

from hetmatch_tf.core.settings import Settings
from hetmatch_tf.evaluate.objective import PairWeights
from hetmatch_tf.graph.outcomes import look_up_outcomes
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.logs import open_logs
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.stages import Stages

PLANTED_FEATURES = ("ads.price", "ads.region", "items.image_vector", "keywords.intent")
NOISE_FEATURES = ("ads.noise_number", "keywords.noise_label", "items.noise_vector")
MODEL_SETTINGS = {"steps": 150, "width": 32, "latent": 8, "refit": 0.0, "encoder": "none"}
# Weighted recalls need more validation pairs than the default fractions give.
HOLDOUT_SETTINGS = {"warm_holdout": 0.3, "cold_holdout": 0.15}

_ADS_PER_PRODUCT = 200
_KEYWORDS_PER_PRODUCT = 200
_PAIRS_PER_AD = 8
_REGION_COUNT = 6
_INTENT_COUNT = 8
_DIMENSION = 16
_CONVERSION_RATE = 0.08
_LOG_DAYS = 28
_CUTOFF = 20


def generate_tables(ad_count: int, seed: int = 0) -> dict[str, pl.DataFrame]:
    """Generates logs in which an ad's text says only which product it is.

    Among its product's keywords, an ad is clicked for those that suit its price, its region and its item's
    vector, and for those of one intent. Each keyword has its own conversion rate and order size.

    Args:
        ad_count: The number of ads.
        seed: The random seed.

    Returns:
        The tables `ads`, `items`, `keywords` and `ad_clicks`.
    """
    random = np.random.default_rng(seed)
    product_count = max(ad_count // _ADS_PER_PRODUCT, 1)
    keyword_count = product_count * _KEYWORDS_PER_PRODUCT
    products = np.arange(ad_count) % product_count
    log_prices, keyword_log_prices = (random.normal(size=count) for count in (ad_count, keyword_count))
    regions, keyword_regions = (random.integers(_REGION_COUNT, size=n) for n in (ad_count, keyword_count))
    ad_intents, intents = (random.integers(_INTENT_COUNT, size=n) for n in (ad_count, keyword_count))
    vectors, keyword_vectors = (random.normal(size=(n, _DIMENSION)) for n in (ad_count, keyword_count))

    # [ads, keywords of the ad's product]. The Gumbel noise makes the best few a sample of the softmax.
    candidates = products[:, np.newaxis] * _KEYWORDS_PER_PRODUCT + np.arange(_KEYWORDS_PER_PRODUCT)
    logits = random.gumbel(size=candidates.shape) + random.normal(0, 0.5, keyword_count)[candidates]
    logits -= (log_prices[:, np.newaxis] - keyword_log_prices[candidates]) ** 2
    logits += 2.0 * (regions[:, np.newaxis] == keyword_regions[candidates])
    logits += 2.0 * (ad_intents[:, np.newaxis] == intents[candidates])
    logits += 0.3 * np.einsum("ad,akd->ak", vectors, keyword_vectors[candidates])
    keywords = np.take_along_axis(candidates, np.argsort(-logits)[:, :_PAIRS_PER_AD], axis=1).ravel()
    ads = np.arange(ad_count).repeat(_PAIRS_PER_AD)

    prices = (30 * np.exp(log_prices / 2)).round(2)
    clicks = random.geometric(0.2, len(ads))
    conversion_rates = np.minimum(_CONVERSION_RATE * random.lognormal(-0.5, 1, keyword_count), 1)
    conversions = random.binomial(clicks, conversion_rates[keywords])
    order_sizes = prices[ads] * random.lognormal(0, 0.6, keyword_count)[keywords]
    seconds = random.integers(_LOG_DAYS * 24 * 3600, size=len(ads)).astype("timedelta64[s]")

    ad_ids = pl.Series([f"ad-{index}" for index in range(ad_count)])
    item_ids = pl.Series([f"item-{index}" for index in range(ad_count)])
    texts = pl.Series([f"product{i // _KEYWORDS_PER_PRODUCT} model{i}" for i in range(keyword_count)])
    columns = {
        "ads": {
            "ad_id": ad_ids,
            "item_id": item_ids,
            "title": [f"Product{product}" for product in products],
            "category": [f"Products {product}" for product in products],
            "price": prices,
            "region": [f"region {region}" for region in regions],
            "noise_number": random.normal(size=ad_count),
        },
        "items": {
            "item_id": item_ids,
            "image_vector": vectors,
            "noise_vector": random.normal(size=vectors.shape),
        },
        "keywords": {
            "keyword": texts,
            "intent": [f"intent {intent}" for intent in intents],
            "noise_label": [f"label {label}" for label in random.integers(100, size=keyword_count)],
        },
        "ad_clicks": {
            "ad_id": ad_ids.gather(ads),
            "keyword": texts.gather(keywords),
            "time": np.datetime64("2026-01-01", "us") + seconds,
            "count": clicks,
            "conversions": conversions,
            "sales": (conversions * order_sizes * random.lognormal(0, 0.3, len(ads))).round(2),
        },
    }
    return {name: pl.DataFrame(table) for name, table in columns.items()}


def measure_variant(directory: Path, name: str, **values: str) -> dict[str, float | str]:
    """Evaluates the settings `values` on the logs in `directory`, with the default variant's towers."""
    settings = Settings.from_values(**MODEL_SETTINGS, **HOLDOUT_SETTINGS, **values)
    logs = open_logs(str(directory / "logs"), settings.read)
    output_directory = OutputDirectory(str(directory / name))
    stages = Stages(logs, output_directory, settings)
    stages.graph_variants = ("train",)
    if values:
        stages.adopt_stages(str(directory / "default"), "train", "embed")
    with output_directory.acquire_lock():
        stages.run_stage("evaluate")

    ranks = pl.read_parquet(directory / name / "evaluate/ranks.parquet")
    is_hit = ranks["suggestions"].to_numpy() <= _CUTOFF
    result: dict[str, float | str] = {"variant": name, "pairs": len(ranks), "recall": is_hit.mean().round(3)}
    for objective in ("conversions", "sales"):
        outcomes = look_up_outcomes(Graph(stages.get_path("graph")), ranks, objective)
        result[objective] = (PairWeights.from_outcomes(outcomes, objective).values * is_hit).mean().round(3)
    return result


def main() -> None:
    """Prints one line of JSON for each variant, with Recall@20 and its two weighted forms."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ads", type=int, default=3000)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    (arguments.out / "logs").mkdir(parents=True, exist_ok=True)
    for name, table in generate_tables(arguments.ads).items():
        table.write_parquet(arguments.out / "logs" / f"{name}.parquet")

    variants = {
        "default": {},
        "all": {"features": ",".join(PLANTED_FEATURES + NOISE_FEATURES)},
        "conversions": {"objective": "conversions"},
        "sales": {"objective": "sales"},
        "noise": {"features": ",".join(NOISE_FEATURES)},
        **{name: {"features": name} for name in PLANTED_FEATURES},
    }
    for name, values in variants.items():
        print(json.dumps(measure_variant(arguments.out, name, **values)), flush=True)


if __name__ == "__main__":
    main()
