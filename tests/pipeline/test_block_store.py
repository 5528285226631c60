"""The block store: concurrent changes, and how loaded models follow it."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.pipeline import block_rules
from hetmatch_tf.policy.rule_tables import normalize_rules
from hetmatch_tf.registry.blocks import BlockStore, BlockWatcher


def add_keyword(directory, keyword):
    rules = normalize_rules(pl.DataFrame({"keyword": [keyword]}))
    return block_rules.add_rules(str(directory), rules, graph_directory="unused")


def test_concurrent_changes_are_all_stored_and_readers_never_fail(tmp_path):
    keywords = [f"keyword {index}" for index in range(8)]

    def add_and_read(keyword):
        add_keyword(tmp_path, keyword)
        return keyword in BlockStore(str(tmp_path)).read_rules()["keyword"]

    with ThreadPoolExecutor(len(keywords)) as executor:
        assert all(executor.map(add_and_read, keywords))
    assert BlockStore(str(tmp_path)).read_rules()["keyword"].to_list() == keywords
    (path,) = (tmp_path / "blocks").glob("*.parquet")
    assert path.name.startswith("revision-0000000008-")


def test_run_inherits_rules_of_base_version_in_another_directory(tmp_path):
    add_keyword(tmp_path / "base", "vorx")
    block_rules.record_negatives(str(tmp_path / "run"), "no-graph", f"{tmp_path}/base/models/1")
    assert BlockStore(str(tmp_path / "run")).read_rules()["keyword"].to_list() == ["vorx"]


def test_repeated_rule_stores_no_revision(tmp_path):
    assert len(add_keyword(tmp_path, "vorx")) == 1
    revision = BlockStore(str(tmp_path)).find_revision()
    assert add_keyword(tmp_path, "vorx").is_empty()
    assert BlockStore(str(tmp_path)).find_revision() == revision


def test_damaged_or_missing_store_unblocks_nothing(tmp_path):
    watcher = BlockWatcher(str(tmp_path))
    assert watcher.poll_rules().is_empty()
    add_keyword(tmp_path, "vorx")
    rules = watcher.poll_rules()
    assert rules["keyword"].to_list() == ["vorx"]

    add_keyword(tmp_path, "other")
    (path,) = (tmp_path / "blocks").glob("*.parquet")
    path.write_bytes(path.read_bytes()[:50])
    assert watcher.poll_rules() is rules
    with pytest.raises(InputError, match="Cannot read the blocked keywords"):
        BlockWatcher(str(tmp_path))
    with pytest.raises(InputError, match="Cannot read the blocked keywords"):
        add_keyword(tmp_path, "third")
    shutil.rmtree(tmp_path / "blocks")
    assert watcher.poll_rules() is rules


@pytest.mark.parametrize(
    ("keywords", "options", "message"),
    [
        ("vorx", {}, "must be a list of strings"),
        ([" "], {}, "keyword must not be blank"),
        ([None], {}, "keyword must be a string"),
        (["\ud800"], {}, "not valid Unicode"),
        (["vorx"], {"ad_id": ""}, "ad_id must not be blank"),
        (["vorx"], {"category": " > "}, "category must not be blank"),
        (["vorx"], {"ad_id": "a", "category": "Home"}, "either ad_id or category"),
        (["vorx"], {"match_type": "fuzzy"}, "exact, phrase, broad"),
        ([], {"remove": True}, "at least one keyword"),
        (["vorx"], {}, "holds no model"),
    ],
)
def test_invalid_arguments_are_refused_before_any_write(tmp_path, keywords, options, message):
    with pytest.raises(InputError, match=message):
        hetmatch_tf.block(tmp_path, keywords, **options)
    assert not list(tmp_path.iterdir())
