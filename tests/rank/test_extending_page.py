"""Applies the examples of `docs/extending.md`, and runs the pipeline with them."""

import importlib
import json
import re
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf.core import schema
from hetmatch_tf.query import Query
from hetmatch_tf.rank import features, sources
from hetmatch_tf.rank.predictor import load_predictor
from tests.support import SMALL_MODEL_SETTINGS

pytestmark = pytest.mark.slow

PAGE_PATH = Path(__file__).parents[2] / "docs" / "extending.md"
# A code block whose first line is a comment with the path of its file.
EXAMPLE_PATTERN = re.compile(r"```\w+\n# (\S+)\n(.*?)```", re.DOTALL)


@pytest.fixture
def applied_examples(monkeypatch, tmp_path):
    """The paths of the page's examples, which are in effect until the test ends."""
    monkeypatch.setattr(sources, "SOURCES", dict(sources.SOURCES))
    monkeypatch.setattr(features, "FEATURE_FAMILIES", dict(features.FEATURE_FAMILIES))
    examples = EXAMPLE_PATTERN.findall(PAGE_PATH.read_text())
    module_names = []
    for file_name, code in examples:
        path = Path(file_name)
        if path.suffix == ".toml":
            monkeypatch.setitem(schema.METAPATHS, "walks", schema.METAPATHS["walks"] | tomllib.loads(code))
            continue
        package = importlib.import_module(".".join(path.parent.parts))
        if path.name == "__init__.py":
            exec(code, dict(vars(package)))
            continue
        directory = tmp_path / path.stem
        directory.mkdir()
        (directory / path.name).write_text(code)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(directory)])
        module_names.append(f"{package.__name__}.{path.stem}")
    yield [file_name for file_name, _ in examples]
    for module_name in module_names:
        sys.modules.pop(module_name, None)


@pytest.mark.extended
def test_examples_train_and_serve(applied_examples, logs_directory, tmp_path):
    assert len(applied_examples) == 7
    output_directory = tmp_path / "extended"
    metrics = hetmatch_tf.run(logs_directory, output_directory, encoder="none", **SMALL_MODEL_SETTINGS)

    source_names = {"session_then_auction", "most_searched", "title_prefix"}
    assert source_names <= set(metrics["ranking"]["sources"])
    assert metrics["ranking"]["order"] == "mlp"
    feature_names = json.loads((output_directory / "rank" / "ranker.json").read_text())["names"]
    recommender = hetmatch_tf.load(output_directory)
    # The standardizer gives a feature that never varied a scale of zero.
    scales = dict(zip(feature_names, load_predictor(str(output_directory / "rank")).scales, strict=True))
    for name in ["digits/in_keyword", *(f"paths/{source}_relative" for source in source_names)]:
        assert scales[name] > 0, name

    # These keywords are never clicked, so they score below the end of an ordinary list.
    recommender.ranking.summary["min_score"] = 0
    known_keywords = recommender.graph.read_ids("keyword").implode()
    queries = [Query(ad_id, top_k=1000) for ad_id in recommender.graph.read_ids("ad")[:20]]
    new_rows = pl.concat(recommender.suggest_tables(queries)).filter(~pl.col("keyword").is_in(known_keywords))
    assert len(new_rows) > 0
    assert set(new_rows["reason"]) == {"All its words are in the title"}
    assert new_rows["searches"].is_null().all()
