"""Applies rules to the shared model. Expected lists are derived from the same model's lists without rules."""

import dataclasses
import json
import shutil
from collections import Counter

import numpy as np
import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.pipeline.rules_source import RulesSource
from hetmatch_tf.pipeline.rules_stage import write_rules_stage
from hetmatch_tf.policy.rules_file import parse_rules
from hetmatch_tf.query import Principal, Query
from hetmatch_tf.recommender import Recommender
from hetmatch_tf.registry.versions import Version
from tests.pipeline.support import run_cli
from tests.support import SMALL_MODEL_SETTINGS, call_signature

TOP_K = SMALL_MODEL_SETTINGS["top_k"]
KETTLES = "Home > Kitchen > Kettles"
MUGS = "Home > Kitchen > Mugs"
LAMPS = "Home > Lighting > Lamps"
NEW_KETTLE = Query(title="Insulated Glass Kettle", category=KETTLES)
NEW_MUG = Query(title="Large Ceramic Mug", category=MUGS)


@pytest.fixture
def apply_rules(model_directory, tmp_path):
    """Maps the text of a rules file to a recommender."""

    def create_recommender(text):
        version = Version.load(str(model_directory))
        artifacts = Artifacts.from_directory(version.directory)
        source = RulesSource("rules.toml", text, parse_rules(text, "rules.toml"), is_new=True)
        write_rules_stage(source, artifacts, str(tmp_path), version.settings, ())
        return Recommender(dataclasses.replace(artifacts, rules=str(tmp_path)), version.settings.suggest)

    return create_recommender


def list_ad_ids(recommender, category):
    """Includes the ads whose category is predicted."""
    graph = recommender.graph
    is_member = graph.ad_categories == graph.classifier.names.index(category.lower())
    return graph.ads["ad_id"].filter(is_member).to_list()


def list_keywords(suggestions):
    return [suggestion["keyword"] for suggestion in suggestions]


def renumber_rows(suggestions):
    return [suggestion | {"rank": rank} for rank, suggestion in enumerate(suggestions, start=1)]


def test_thinned_list_is_refilled_and_other_ads_are_unchanged(recommender, apply_rules):
    ruled = apply_rules('[[rule]]\ncategory = "home > kitchen"\nmin_searches = 600')
    for query in (Query(list_ad_ids(recommender, KETTLES)[0]), NEW_KETTLE):
        (long_list,) = recommender.suggest_many([dataclasses.replace(query, top_k=1000)])
        expected = renumber_rows([row for row in long_list if row["searches"] >= 600][:TOP_K])
        assert set(list_keywords(expected)) - set(list_keywords(long_list[:TOP_K]))
        assert ruled.suggest_many([query]) == [expected]
    lamp_id = list_ad_ids(recommender, LAMPS)[0]
    assert ruled.suggest(lamp_id, top_k=300) == recommender.suggest(lamp_id, top_k=300)


def test_boost_changes_only_the_order_and_does_not_pass_the_floor(recommender, apply_rules):
    ad_id = list_ad_ids(recommender, KETTLES)[0]
    rows = recommender.suggest(ad_id)
    first, tenth, last = (rows[index]["keyword"] for index in (0, 9, -1))
    floor = (rows[19]["score"] + rows[20]["score"]) / 2
    boosts = f'{{ "{first}" = 1e-5, "{tenth}" = 1e4, "{last}" = 1e6 }}'
    ruled = apply_rules(f"[[rule]]\nmin_score = {floor}\nboost = {boosts}")

    raised = rows[9] | {"reason": rows[9]["reason"] + " (raised by a business rule)"}
    lowered = rows[0] | {"reason": rows[0]["reason"] + " (lowered by a business rule)"}
    expected = renumber_rows([raised, *rows[1:9], *rows[10:20], lowered])
    assert ruled.suggest(ad_id) == expected
    assert ruled.suggest(ad_id, top_k=3) == expected[:3]
    assert list_keywords(ruled.suggest(ad_id, keywords=[first, tenth, last])) == [tenth, first]
    unranked_keywords = list_keywords(ruled.suggest(ad_id, rank=False))
    assert unranked_keywords[0] == tenth and last not in unranked_keywords


def test_allow_list_offers_keywords_that_are_not_candidates(recommender, apply_rules):
    ad = recommender.graph.ads.filter(category=KETTLES).row(0, named=True)
    ad_id, owner = ad["ad_id"], Principal(ad["advertiser_id"])
    best, second = recommender.suggest(ad_id, top_k=2)
    allowed = {best["keyword"], "backpack", "whistling samovar"}
    assert "backpack" not in list_keywords(recommender.suggest(ad_id, top_k=1000))
    ruled = apply_rules(
        f'[[rule]]\nadvertiser_id = "{owner.advertiser_id}"\nallow = {json.dumps([*allowed])}'
    )

    suggestions = ruled.suggest(ad_id)
    assert set(list_keywords(suggestions)) == allowed and suggestions[0] == best
    assert list_keywords(ruled.suggest(ad_id, exclude_keywords=allowed - {"backpack"})) == ["backpack"]
    assert list_keywords(ruled.suggest(ad_id, keywords=[second["keyword"], "backpack", "urn"])) == [
        "backpack"
    ]
    assert list_keywords(ruled.suggest(ad_id, rank=False)) == [best["keyword"], "backpack"]
    assert set(list_keywords(ruled.suggest_many([NEW_KETTLE], principal=owner)[0])) == allowed
    assert ruled.suggest_many([NEW_KETTLE]) == recommender.suggest_many([NEW_KETTLE])


def test_cap_goes_to_the_best_ads_and_holds_for_every_request(recommender, apply_rules):
    cap = 12
    ruled = apply_rules(f'[[rule]]\ncategory = "{MUGS}"\nmax_ads_per_keyword = {cap}')
    ad_ids = list_ad_ids(recommender, MUGS)
    long_lists = recommender.suggest_many([Query(ad_id, top_k=TOP_K + 100) for ad_id in ad_ids])
    lists = ruled.suggest_many([Query(ad_id) for ad_id in ad_ids])

    expected = [[] for _ in ad_ids]
    ad_counts = Counter()
    pairs = [(index, row) for index, rows in enumerate(long_lists) for row in rows]
    for index, row in sorted(pairs, key=lambda pair: -pair[1]["score"]):
        if len(expected[index]) < TOP_K and ad_counts[row["keyword"]] < cap:
            expected[index].append(row)
            ad_counts[row["keyword"]] += 1
    assert lists == list(map(renumber_rows, expected))

    longest_lists = ruled.suggest_many([Query(ad_id, top_k=1000, exclude="none") for ad_id in ad_ids])
    assert max(Counter(row["keyword"] for rows in longest_lists for row in rows).values()) == cap
    full_keywords = {keyword for keyword, count in ad_counts.items() if count == cap}
    (uncapped_rows,) = recommender.suggest_many([dataclasses.replace(NEW_MUG, top_k=1000)])
    open_keywords = [keyword for keyword in list_keywords(uncapped_rows) if keyword not in full_keywords]
    assert full_keywords and list_keywords(ruled.suggest_many([NEW_MUG])[0]) == open_keywords[:TOP_K]


@pytest.mark.extended
@pytest.mark.parametrize("ranker", ["mlp", "none"])
def test_published_files_obey_the_rules(model_directory, recommender, tmp_path, capsys, ranker):
    output_directory = shutil.copytree(model_directory, tmp_path / "out")
    (kettle_rows,) = recommender.suggest_many([NEW_KETTLE])
    boosted = [row["keyword"] for row in kettle_rows if row["searches"] >= 600][3]
    rules_path = tmp_path / "rules.toml"
    rules_path.write_text(f"""
        [[rule]]
        category = "{KETTLES}"
        min_searches = 600
        boost = {{ "{boosted}" = 1e6 }}
        [[rule]]
        category = "Home > Lighting"
        allow = ["backpack", "large kettle"]
        [[rule]]
        category = "{MUGS}"
        max_ads_per_keyword = 12
        [[rule]]
        category = "Sports"
        {"min_score = 0.05" if ranker == "mlp" else "min_searches = 1"}
    """)
    run_cli(capsys, "score", f"--model={output_directory}", f"--rules={rules_path}", f"--ranker={ranker}")
    ruled = hetmatch_tf.load(output_directory)
    stored = pl.read_parquet(output_directory / "suggestions")
    signature = tf.saved_model.load(str(output_directory / "serving/2")).signatures["serving_default"]

    ad_ids = [list_ad_ids(ruled, category)[0] for category in (KETTLES, LAMPS, MUGS)]
    exported_lists = call_signature(signature, [(ad_id, "", "") for ad_id in ad_ids])
    for ad_id, exported in zip(ad_ids, exported_lists, strict=True):
        expected = list_keywords(ruled.suggest(ad_id))
        assert stored.filter(ad_id=ad_id)["keyword"].to_list() == expected == list(exported)

    new_ads = [
        ("", NEW_KETTLE.title, KETTLES),
        ("", "Brass Desk Lamp", "home>lighting>Lamps"),
        ("", "Stoneware Mug", ""),
        ("", "Small Hiking Backpack", "Sports > Tents"),
    ]
    kettle, lamp, mug, backpack = call_signature(signature, new_ads)
    searches = dict(ruled.graph.keywords.select("keyword", "searches").iter_rows())
    assert next(iter(kettle)) == boosted and max(kettle.values()) > kettle[boosted]
    assert len(kettle) == TOP_K and min(searches[keyword] for keyword in kettle) >= 600
    assert lamp.keys() == {"backpack", "large kettle"}
    ad_counts = Counter(stored.filter(pl.col("ad_id").is_in(list_ad_ids(ruled, MUGS)))["keyword"])
    assert max(ad_counts.values()) == 12 and mug and all(ad_counts[keyword] < 12 for keyword in mug)
    if ranker == "mlp":
        assert 0 < len(backpack) < TOP_K and min(backpack.values()) >= np.float32(0.05)
