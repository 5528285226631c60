"""Writes `format_1.tar.xz`. It imports the release's module paths, so it runs only with commit 6047de3:

    git worktree add release 6047de3
    PYTHONPATH=release python tests/compatibility/write_format_1.py

The archive holds generated logs, an output directory with two versions, and the release's results on them.
"""

import json
import shutil
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl
from hetmatch_tf.settings import TowerSettings

import hetmatch_tf
from hetmatch_tf.cli.main import main
from hetmatch_tf.generate import generate
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.embed import GraphReader
from hetmatch_tf.model import saving

ARCHIVE_PATH = Path(__file__).resolve().with_name("format_1.tar.xz")
SETTINGS = {"steps": 30, "width": 8, "latent": 4, "top_k": 20, "exact_below": 256, "force_push": True}
TOWER_VARIANTS = {
    "sage": {"convolution": "sage"},
    "han": {"convolution": "han"},
    "intentgc": {"convolution": "intentgc"},
    "paper": {"residual": False, "ad_ids": True, "pooling": "sum", "similarity": "dot"},
}


def write_logs():
    """Writes `logs`, and `refreshed_logs` with the latest tenth of the clicks added."""
    generate(300, "generated")
    tables = {path.stem: pl.read_parquet(path) for path in Path("generated").glob("*.parquet")}
    shutil.rmtree("generated")
    # Two top-level categories, so that one is large enough for a ScaNN index.
    smallest_category = tables["ads"]["category"].drop_nulls().min()
    category = (
        pl.when(pl.col("category") == smallest_category).then(pl.lit("Small")).otherwise(pl.lit("Large"))
    )
    for name in ("ads", "items", "keywords"):
        if "category" in tables[name].columns:
            tables[name] = tables[name].with_columns(category=category)
    keywords = (
        tables["ad_clicks"]["keyword"].value_counts().sort("count", "keyword", descending=True)["keyword"]
    )
    tables["negatives"] = pl.DataFrame(
        {
            "ad_id": [None, tables["ads"]["ad_id"][0], "future-ad"],
            "keyword": [keywords[0], tables["ads"]["title"][0].split()[-1], keywords[1]],
            "match_type": ["exact", "broad", "phrase"],
        }
    )
    cutoff = tables["ad_clicks"]["time"].quantile(0.9)
    for directory in ("logs", "refreshed_logs"):
        Path(directory).mkdir()
        for name, table in tables.items():
            if directory == "logs" and name == "ad_clicks":
                table = table.filter(pl.col("time") <= cutoff)
            table.write_parquet(f"{directory}/{name}.parquet")
    return tables["ads"], keywords


def write_suggestions(ads, keywords):
    queries = [{"ad_id": ad_id} for ad_id in ads["ad_id"][:12]]
    queries += [{"title": title} for title in ads["title"][20:26]]
    queries += [
        {"ad_id": ads["ad_id"][0], "rank": False},
        {"ad_id": ads["ad_id"][1], "exclude": "seen", "top_k": 100},
        {"ad_id": ads["ad_id"][2], "exclude": "none"},
        {"ad_id": ads["ad_id"][3], "keywords": keywords[:10].to_list()},
        {"ad_id": "future-ad", "title": keywords[1]},
        {"title": ads["title"][30], "category": "Small", "description": ads["title"][31]},
        {"title": f"Crème {ads['title'][32]} 水壶 2L", "rank": False},
    ]
    cases = []
    for version in (1, 2):
        recommender = hetmatch_tf.load("out", version)
        for query in queries:
            cases.append({"version": version, "query": query, "suggestions": recommender.suggest(**query)})
    Path("expected/suggestions.json").write_text(json.dumps(cases))


def write_tower_variants():
    """Stores random weights, so that loading one into the wrong variable changes the result."""
    graph = Graph("out/models/2/graph")
    random = np.random.default_rng(0)
    for name, settings in TOWER_VARIANTS.items():
        towers = saving.new_towers(graph, saving.shape_of(graph, 5), TowerSettings(4, 2, **settings))
        for weight in towers.trainable_weights:
            weight.assign(random.integers(-4, 5, weight.shape).astype(np.float32) / 8)
        saving.save_towers(towers, f"towers/{name}")
        queries, keys = GraphReader(towers, graph).vectors()
        np.savez(f"expected/towers_{name}.npz", queries=queries[:50], keys=keys[:50])


def write_command_results():
    assert main(["plan", "--model=out", "--out=expected/plan.csv", "--max_add=5"]) == 0
    assert main(["score", "--model=out", "--logs=refreshed_logs", "--out=rescored"]) == 0
    shutil.move("rescored/suggestions", "expected/rescored")


def remove_host_names():
    for path in list(Path("out").rglob("events.out.tfevents.*")):
        parts = path.name.split(".")
        path.rename(path.with_name(".".join([*parts[:4], "host", *parts[-2:]])))


def write_archive():
    def remove_owner(member):
        member.uname = member.gname = ""
        return member

    with tarfile.open(ARCHIVE_PATH, "w:xz", preset=9) as archive:
        for name in ("logs", "refreshed_logs", "out", "towers", "expected"):
            archive.add(name, filter=remove_owner)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        ads, keywords = write_logs()
        Path("expected").mkdir()
        hetmatch_tf.run("logs", "out", **SETTINGS, ranker="ffm", seed=1)
        hetmatch_tf.run("logs", "out", **SETTINGS)
        write_suggestions(ads, keywords)
        write_tower_variants()
        write_command_results()
        remove_host_names()
        write_archive()
