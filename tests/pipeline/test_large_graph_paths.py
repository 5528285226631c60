"""Runs a small job through the code that otherwise only a large graph reaches."""

import dataclasses
import shutil

import pytest

import hetmatch_tf
from hetmatch_tf.core import memory, ragged_files, storage
from hetmatch_tf.core.storage import mapped_files
from hetmatch_tf.generate import generate
from hetmatch_tf.match import index
from hetmatch_tf.rank import lexicon, meaning
from tests.pipeline.support import read_suggestions
from tests.support import SMALL_MODEL_SETTINGS

pytestmark = [pytest.mark.slow, pytest.mark.extended]


def test_spilling_and_chunking_do_not_change_suggestions(
    logs_directory, model_directory, tmp_path, monkeypatch
):
    for module in (storage, mapped_files):
        monkeypatch.setattr(module, "MIN_SPILLED_BYTES", 64)
    for function in (ragged_files.iterate_row_ranges, ragged_files.compute_rows):
        monkeypatch.setattr(function, "__defaults__", (257,))
    monkeypatch.setattr(lexicon, "_MEMBERS_PER_CHUNK", 300)
    monkeypatch.setattr(index, "_MAX_CACHED_KEYWORDS", 1)
    monkeypatch.setattr(memory, "RESIDENT_BUDGET_BYTES", 0)

    hetmatch_tf.run(logs_directory, tmp_path, min_shards=3, **SMALL_MODEL_SETTINGS)

    assert read_suggestions(tmp_path).equals(read_suggestions(model_directory))


def test_recommender_with_scann_indexes_outlives_its_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(meaning, "MAX_DOCUMENTS_PER_INDEX", 100)
    index_settings = dataclasses.replace(meaning._INDEX_SETTINGS, exact_below=256)
    monkeypatch.setattr(meaning, "_INDEX_SETTINGS", index_settings)
    monkeypatch.setattr(index, "_MAX_CACHED_KEYWORDS", 1)
    generate(900, f"{tmp_path}/logs")
    hetmatch_tf.run(tmp_path / "logs", tmp_path / "out", exact_below=256, **SMALL_MODEL_SETTINGS)
    assert len(list(tmp_path.glob("out/evidence/full/meaning/documents/scann/*"))) > 1
    stored_suggestions = read_suggestions(tmp_path / "out")

    recommender = hetmatch_tf.load(tmp_path / "out")
    shutil.rmtree(tmp_path / "out/models")

    for ad in recommender.graph.ads.unique("category").iter_rows(named=True):
        expected_keywords = stored_suggestions.filter(ad_id=ad["ad_id"])["keyword"].to_list()
        assert [row["keyword"] for row in recommender.suggest(ad["ad_id"])] == expected_keywords
        assert recommender.suggest(title=ad["title"])
