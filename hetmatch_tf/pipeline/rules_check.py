"""Checks business rules against the logs that they will apply to."""

import difflib
from collections.abc import Sequence

import numpy as np

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.indexing import find_indices
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.pipeline.rules_source import RulesSource
from hetmatch_tf.policy.business_rules import MAX_ALLOWED_CANDIDATES, BusinessRules
from hetmatch_tf.policy.rule_patterns import PatternIndex
from hetmatch_tf.policy.rule_scopes import RuleScopes
from hetmatch_tf.policy.rules_file import BusinessRule
from hetmatch_tf.policy.scopes import AdIdentity, list_ancestors

_MAX_EXAMPLES = 3


def validate_rules(source: RulesSource, graph: Graph, has_ranker: bool) -> list[str]:
    """Checks that every rule can take effect.

    Args:
        source: The rules.
        graph: The full variant of the job's graph.
        has_ranker: Whether the model has a ranker.

    Returns:
        A warning for each scope without ads, if `source.is_new` is false.

    Raises:
        InputError: A rule needs data that the model lacks, or a scope of a new file contains no ad.
    """
    has_searches = graph.keywords["searches"].is_not_null().any()
    for rule in source.rules:
        if rule.min_searches and not has_searches:
            raise InputError(
                f"{source.path}, {rule.label}: min_searches needs the column searches in the keywords table."
            )
        if rule.min_score and not has_ranker:
            raise InputError(
                f"{source.path}, {rule.label}: min_score needs a ranker. With --ranker=none a score is not "
                "a probability."
            )
    problems = describe_empty_scopes(source.rules, graph.policy.ads.list_distinct_groups())
    messages = [f"{source.path}, {problem}" for problem in problems]
    if messages and source.is_new:
        raise InputError("\n".join(messages))
    return messages


def describe_empty_scopes(rules: Sequence[BusinessRule], ads: Sequence[AdIdentity]) -> list[str]:
    """Finds the advertisers, categories and combinations of them that match no ad.

    Args:
        rules: The rules.
        ads: The ads, or one ad of each advertiser and category.

    Returns:
        One sentence for each problem.
    """
    advertiser_ids = {ad.advertiser_id for ad in ads if ad.advertiser_id}
    given_categories = {category for ad in ads for category in ad.categories if category}
    paths = {path for category in given_categories for path in list_ancestors(category)}
    matched_rules = set(np.unique(RuleScopes(rules).find_rules(ads).values).tolist())
    messages = []
    for index, rule in enumerate(rules):
        problems = [
            *_describe_unknown_values("advertiser_id", rule.advertiser_ids, advertiser_ids),
            *_describe_unknown_values("category", rule.categories, paths),
        ]
        if not problems and index not in matched_rules:
            problems.append("no ad has both its advertiser_id and its category.")
        messages += [f"{rule.label}: {problem}" for problem in problems]
    return messages


def describe_unlogged_keywords(rules: BusinessRules, graph: Graph) -> list[str]:
    """Finds the texts of allow lists and boosts that may be mistakes.

    Args:
        rules: The compiled rules.
        graph: The graph that they were compiled against.

    Returns:
        One sentence for each kind of finding.
    """
    limit = f"Up to {MAX_ALLOWED_CANDIDATES} of them are scored for an ad, from their text."
    descriptions = {
        "Allowed keywords that the logs lack": (_list_unmatched_texts(rules.allow_lists, graph), limit),
        "Boosted keywords that the logs lack": (
            _list_unmatched_texts(rules.boosts, graph),
            "A boost does not add a keyword to a list.",
        ),
    }
    return [
        f"{subject}: {len(texts):,}, such as {', '.join(map(repr, texts[:_MAX_EXAMPLES]))}. {consequence}"
        for subject, (texts, consequence) in descriptions.items()
        if texts
    ]


def _describe_unknown_values(key: str, values: Sequence[str], known_values: set[str]) -> list[str]:
    unknown_values = [value for value in values if value not in known_values]
    if not unknown_values:
        return []
    message = f"no ad has the {key} {', '.join(map(repr, unknown_values[:_MAX_EXAMPLES]))}"
    if len(unknown_values) > _MAX_EXAMPLES:
        message += f" or {len(unknown_values) - _MAX_EXAMPLES:,} more"
    if not known_values:
        return [f"{message}. The ads table has no {key} values."]
    # A common mistake is a subcategory without its parents.
    close_values = sorted(value for value in known_values if value.endswith(f"> {unknown_values[0]}"))
    close_values = close_values or difflib.get_close_matches(unknown_values[0], known_values, n=1)
    return [f"{message}. Did you mean {close_values[0]!r}?" if close_values else f"{message}."]


def _list_unmatched_texts(index: PatternIndex, graph: Graph) -> list[str]:
    texts = index.patterns.filter(match_type="exact")["keyword"].unique(maintain_order=True)
    return texts.filter(find_indices(texts, graph.keywords["keyword"]) < 0).to_list()
