"""Business rules in the related queries and the vectors."""

import dataclasses

import pytest

from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.pipeline.rules_source import RulesSource
from hetmatch_tf.pipeline.rules_stage import write_rules_stage
from hetmatch_tf.policy.rules_file import parse_rules
from hetmatch_tf.query import Query
from hetmatch_tf.recommender import Recommender
from hetmatch_tf.registry.versions import Version

RULES = "[[rule]]\nmin_searches = 300\nmax_ads_per_keyword = 2"


@pytest.mark.extended
def test_cap_limits_the_ads_but_hides_no_keyword(recommender, model_directory, tmp_path):
    version = Version.load(str(model_directory))
    artifacts = Artifacts.from_directory(version.directory)
    source = RulesSource("rules.toml", RULES, parse_rules(RULES, "rules.toml"), is_new=True)
    write_rules_stage(source, artifacts, str(tmp_path), version.settings, ())
    ruled = Recommender(dataclasses.replace(artifacts, rules=str(tmp_path)), version.settings.suggest)

    keywords = recommender.graph.keywords.join(recommender.get_vectors("keyword"), "keyword", "semi")
    expected = keywords.filter(keywords["searches"] >= 300).sort("searches", descending=True)["keyword"]
    assert 0 < len(expected) < len(keywords)
    assert set(ruled.get_vectors("keyword")["keyword"]) == set(expected)

    rows = recommender.find_similar_keywords(expected[0], 50)
    expected_similar = [row["keyword"] for row in rows if row["keyword"] in expected][:3]
    assert [row["keyword"] for row in ruled.find_similar_keywords(expected[0], 3)] == expected_similar
    assert len(ruled.find_ads_for_keyword(expected[0])) == 2

    (answer,) = ruled.answer_queries([Query("ad-2", top_k=1000)])
    assert answer.notice.endswith(" Business rules apply to this ad.")
