"""Parses and validates the TOML file of `--rules`. docs/rules.md describes the format."""

import difflib
import math
import tomllib
from dataclasses import dataclass, field
from typing import Any

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.policy.rule_tables import MATCH_TYPES, normalize_category_name
from hetmatch_tf.text.normalization import normalize_keyword

MAX_RULES = 10_000
MIN_BOOST = 1e-6
MAX_BOOST = 1e6

_TABLE_NAME = "rule"
_EFFECT_KEYS = ("allow", "boost", "min_score", "min_searches", "max_ads_per_keyword")
_KEYS = ("name", "advertiser_id", "category", "match_type", *_EFFECT_KEYS)
_MAX_COUNT = 2**31 - 1
_MAX_SHOWN_LENGTH = 80


@dataclass(frozen=True)
class BusinessRule:
    """One `[[rule]]` table. A rule applies to the ads that match both parts of its scope.

    Attributes:
        label: Identifies the rule in messages, such as "rule 2 ('kettles')".
        advertiser_ids: The advertisers in the scope, sorted. Empty means all.
        categories: The normalized categories in the scope, sorted. Empty means all.
        match_type: How the texts of `allow` and `boost` match a keyword.
        allow: The normalized texts of the allow list. Empty means no allow list.
        boost: The factor of each normalized text, in the file's order.
        min_score: The score floor, or 0.
        min_searches: The minimum search volume, or 0.
        max_ads_per_keyword: The cap, or 0 for none.
    """

    label: str = ""
    advertiser_ids: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    match_type: str = "exact"
    allow: list[str] = field(default_factory=list)
    boost: dict[str, float] = field(default_factory=dict)
    min_score: float = 0.0
    min_searches: int = 0
    max_ads_per_keyword: int = 0


def parse_rules(text: str, path: str) -> list[BusinessRule]:
    """Converts the content of a rules file.

    Args:
        text: The content.
        path: The file's name, for error messages.

    Returns:
        At least one rule, in the file's order.

    Raises:
        InputError: The text is not TOML, has no rule, or has an unknown key or an invalid value.
    """
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = ' Use straight quotes (").' if "“" in text or "”" in text else ""
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None
    tables = document.pop(_TABLE_NAME, [])
    if document:
        raise InputError(
            f"{path}: {next(iter(document))!r} is outside a rule. Start each rule with the line [[rule]]."
        )
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{path}: start each rule with the line [[rule]], with double brackets.")
    if not tables:
        raise InputError(f"{path} has no [[rule]]. To remove a model's rules, use --rules=none.")
    if len(tables) > MAX_RULES:
        raise InputError(f"{path} has {len(tables):,} rules; the limit is {MAX_RULES:,}.")

    rules = []
    for number, table in enumerate(tables, start=1):
        label = f"rule {number} ({table['name']!r})" if "name" in table else f"rule {number}"
        try:
            rules.append(_parse_rule(table, label))
        except InputError as error:
            raise InputError(f"{path}, {label}: {error}") from None
    return rules


def _parse_rule(table: dict[str, Any], label: str) -> BusinessRule:
    _validate_keys(table)
    match_type = table.get("match_type", "exact")
    if match_type not in MATCH_TYPES:
        raise _create_value_error("match_type", f"one of {', '.join(MATCH_TYPES)}", match_type)
    advertiser_ids = [text.strip() for text in _parse_texts(table, "advertiser_id")]
    categories = [normalize_category_name(text) for text in _parse_texts(table, "category")]
    if not all(categories):
        raise _create_value_error("category", 'a path such as "Home > Kitchen"', table["category"])
    return BusinessRule(
        label=label,
        advertiser_ids=sorted(set(advertiser_ids)),
        categories=sorted(set(categories)),
        match_type=match_type,
        allow=list(dict.fromkeys(map(normalize_keyword, _parse_texts(table, "allow")))),
        boost=_parse_boosts(table["boost"]) if "boost" in table else {},
        min_score=_parse_number("min_score", table.get("min_score", 0), 0, 1),
        min_searches=_parse_count(table, "min_searches"),
        max_ads_per_keyword=_parse_count(table, "max_ads_per_keyword"),
    )


def _validate_keys(table: dict[str, Any]) -> None:
    for key in table:
        if key not in _KEYS:
            close_keys = difflib.get_close_matches(key.lower(), _KEYS, n=1)
            hint = f"Did you mean {close_keys[0]!r}?" if close_keys else f"The keys are {', '.join(_KEYS)}."
            raise InputError(f"unknown key {key!r}. {hint}")
    if table.keys().isdisjoint(_EFFECT_KEYS):
        raise InputError(f"it has no effect. Give it one of {', '.join(_EFFECT_KEYS)}.")
    if "match_type" in table and table.keys().isdisjoint(("allow", "boost")):
        raise InputError("match_type applies to allow and boost, and the rule has neither.")


def _parse_texts(table: dict[str, Any], key: str) -> list[str]:
    """Accepts one text or a list of texts. An integer stands for its digits, as in a table of logs."""
    if key not in table:
        return []
    values = table[key] if isinstance(table[key], list) else [table[key]]
    for value in values or [values]:
        if type(value) not in (str, int) or not str(value).strip():
            raise _create_value_error(key, "a non-empty string in quotes, or a non-empty list of them", value)
    return [str(value) for value in values]


def _parse_boosts(factors: Any) -> dict[str, float]:
    if not isinstance(factors, dict) or not factors:
        raise _create_value_error("boost", 'a table such as { "glass kettle" = 2 }', factors)
    boosts: dict[str, float] = {}
    for text, value in factors.items():
        keyword = normalize_keyword(text)
        if not keyword:
            raise InputError("boost has an empty keyword.")
        # TOML puts every key after the line [rule.boost] in that table. "category" = 2 is a valid boost.
        if keyword in _KEYS and ("_" in keyword or isinstance(value, str | list)):
            raise InputError(f"{keyword} is inside the boost table. Move it above the line [rule.boost].")
        if keyword in boosts:
            raise InputError(f"boost has the keyword {keyword!r} twice.")
        boosts[keyword] = _parse_number(f"the boost of {text!r}", value, MIN_BOOST, MAX_BOOST)
    return boosts


def _parse_number(name: str, value: Any, minimum: float, maximum: float) -> float:
    if type(value) not in (int, float) or not minimum <= value <= maximum:
        raise _create_value_error(name, f"a number from {minimum:g} to {maximum:g}", value)
    return float(value)


def _parse_count(table: dict[str, Any], key: str) -> int:
    if key not in table:
        return 0
    value = table[key]
    if type(value) not in (int, float) or not 1 <= value <= _MAX_COUNT or value != math.floor(value):
        raise _create_value_error(key, f"an integer from 1 to {_MAX_COUNT:,}", value)
    return int(value)


def _create_value_error(name: str, expectation: str, value: Any) -> InputError:
    return InputError(f"{name} must be {expectation}, not {repr(value)[:_MAX_SHOWN_LENGTH]}.")
