import re

import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.pipeline.rules_check import describe_empty_scopes
from hetmatch_tf.pipeline.rules_source import find_rules_source
from hetmatch_tf.policy.rules_file import BusinessRule, parse_rules
from hetmatch_tf.policy.scopes import AdIdentity

COMPLETE_RULE = """
[[rule]]
name = "café"
advertiser_id = [17, " acme "]
category = "Home>KITCHEN"
allow = ["Glass  Kettle", "glass kettle", "Ｔea"]
min_score = 0.25
min_searches = 1e3
max_ads_per_keyword = 5
[rule.boost]
"Tea" = 2
"""


def test_values_are_normalized():
    expected = BusinessRule(
        label="rule 1 ('café')",
        advertiser_ids=["17", "acme"],
        categories=["home > kitchen"],
        allow=["glass kettle", "tea"],
        boost={"tea": 2.0},
        min_score=0.25,
        min_searches=1000,
        max_ads_per_keyword=5,
    )
    assert parse_rules(COMPLETE_RULE, "r.toml") == [expected]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("min_scor = 0.1", "rule 2: unknown key 'min_scor'. Did you mean 'min_score'?"),
        ("zzz = 1", "unknown key 'zzz'. The keys are name, advertiser_id"),
        ('category = "a"', "it has no effect"),
        ("min_score = 5", "min_score must be a number from 0 to 1, not 5."),
        ("min_score = nan", "min_score must be a number from 0 to 1, not nan."),
        ('min_score = "0.1"', "min_score must be a number from 0 to 1, not '0.1'."),
        ("min_searches = 1.5", "min_searches must be an integer"),
        ("max_ads_per_keyword = 0", "max_ads_per_keyword must be an integer from 1"),
        ("max_ads_per_keyword = true", "not True."),
        ("allow = []", "allow must be a non-empty string"),
        ('allow = ["a", " "]', "not ' '."),
        ('allow = "a"\nadvertiser_id = ""', "advertiser_id must be a non-empty string"),
        ('allow = "a"\ncategory = " > "', "category must be a path"),
        ('allow = "a"\nmatch_type = "fuzzy"', "match_type must be one of exact, phrase, broad"),
        ('min_score = 0.1\nmatch_type = "broad"', "match_type applies to allow and boost"),
        ("boost = 2", "boost must be a table"),
        ("boost = { tea = 0 }", "the boost of 'tea' must be a number from 1e-06"),
        ("boost = { tea = 2, TEA = 3 }", "boost has the keyword 'tea' twice."),
        ("[rule.boost]\ntea = 2\nmin_score = 0.1", "min_score is inside the boost table."),
        ('[rule.boost]\ntea = 2\ncategory = "a"', "category is inside the boost table."),
        ("allow = [“tea”]", "(at line 4, column 10). Use straight quotes"),
    ],
)
def test_invalid_rule_is_named(body, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_rules(f"[[rule]]\nmin_score = 0.1\n[[rule]]\n{body}", "r.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# Nothing yet.", "has no [[rule]]. To remove a model's rules, use --rules=none."),
        ("min_score = 0.1", "'min_score' is outside a rule."),
        ("[[rules]]\nmin_score = 0.1", "'rules' is outside a rule."),
        ("[rule]\nmin_score = 0.1", "with double brackets"),
    ],
)
def test_invalid_layout_is_named(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_rules(text, "r.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_file_saved_on_windows_gives_the_same_text(tmp_path, encoding):
    text = COMPLETE_RULE.replace("Ｔ", "T")
    path = tmp_path / "rules.toml"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert find_rules_source(str(path), str(tmp_path)).text == text


@pytest.mark.parametrize(("name", "message"), [("absent.toml", "does not exist"), ("", "is a directory")])
def test_unreadable_path_is_named(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        find_rules_source(str(tmp_path / name), str(tmp_path))


def test_every_scope_value_must_match_an_ad():
    ads = [AdIdentity(None, "acme", ("Home > Kitchen", None)), AdIdentity(None, "zenith", (None, "toys"))]
    rules = [
        BusinessRule("a", ["acme"], ["home"]),
        BusinessRule("b", ["acme", "zenit"]),
        BusinessRule("c", categories=["kitchen"]),
        BusinessRule("d", ["acme"], ["toys"]),
        BusinessRule("e"),
    ]
    assert describe_empty_scopes(rules, ads) == [
        "b: no ad has the advertiser_id 'zenit'. Did you mean 'zenith'?",
        "c: no ad has the category 'kitchen'. Did you mean 'home > kitchen'?",
        "d: no ad has both its advertiser_id and its category.",
    ]
