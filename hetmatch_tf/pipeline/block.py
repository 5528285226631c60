"""Blocks keywords in every version of an output directory, or lifts blocks, without a run."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.pipeline import block_rules, service
from hetmatch_tf.policy import rule_tables
from hetmatch_tf.policy.rule_tables import DEFAULT_MATCH_TYPE, MATCH_TYPES, RULE_COLUMNS
from hetmatch_tf.policy.scopes import ScopeIndex
from hetmatch_tf.query import validate_text
from hetmatch_tf.registry.blocks import get_output_path
from hetmatch_tf.registry.versions import Version
from hetmatch_tf.text.normalization import normalize_keyword


@dataclass(frozen=True)
class BlockResult:
    """The outcome of `block_keywords`.

    Each table has the columns `keyword`, `match_type`, `ad_id`, `advertiser_id` and `category`.

    Attributes:
        rules: All rules that are now stored, with their `source`: "command", "logs" or "version".
        changed_rules: The rules that were added or removed.
        built_in_rules: After a removal, the named rules that still apply, because the serving version was
            built from a `negatives` table that lists them.
        has_ads_in_scope: False if rules were added for a scope that contains no ad of the serving version.
    """

    rules: pl.DataFrame
    changed_rules: pl.DataFrame
    built_in_rules: pl.DataFrame
    has_ads_in_scope: bool = True


def block_keywords(
    output_path: str,
    keywords: Collection[str],
    match_type: str | None = None,
    ad_id: str | None = None,
    advertiser_id: str | None = None,
    category: str | None = None,
    remove: bool = False,
) -> BlockResult:
    """Changes the block store, and publishes the suggestions and SavedModels that follow from it.

    It does not need the output directory's lock. Repeating an interrupted call completes it.

    Args:
        output_path: The `--out` of a run.
        keywords: The keywords, in any spelling. Without any, nothing changes.
        match_type: "exact", "phrase" or "broad". None adds broad rules, and removes rules of every type.
        ad_id: Limits the rules to one ad.
        advertiser_id: Limits the rules to one advertiser's ads.
        category: Limits the rules to a category and its subcategories.
        remove: Whether to remove the rules that have exactly this scope, instead of adding them.

    Returns:
        The stored rules, and what changed.

    Raises:
        InputError: An argument is invalid, `output_path` has no model, or a published file cannot be
            replaced. In the last case the rules are stored, and loaded models apply them.
    """
    scope = {"ad_id": ad_id, "advertiser_id": advertiser_id, "category": category}
    named_rules = _create_rules(keywords, _select_match_types(match_type, remove), scope)
    if not keywords and (remove or match_type or any(scope.values())):
        raise InputError("Give at least one keyword. To list the rules, give only the model's directory.")
    version = Version.load(output_path)
    output_path = get_output_path(version.directory)
    graph_directory = f"{version.directory}/graph"

    changed_rules = built_in_rules = named_rules.clear()
    has_ads_in_scope = True
    if keywords and remove:
        changed_rules = block_rules.remove_rules(output_path, named_rules)
        service.apply_blocks(output_path)
        lifted_rules = pl.concat([named_rules, changed_rules])
        graph_rules = rule_tables.read_graph_rules(graph_directory)
        built_in_rules = graph_rules.join(lifted_rules, RULE_COLUMNS, "semi", nulls_equal=True)
    elif keywords:
        changed_rules = block_rules.add_rules(output_path, named_rules, graph_directory)
        service.apply_blocks(output_path)
        has_ads_in_scope = _has_ads_in_scope(version, named_rules)
    rules = block_rules.read_rules(output_path).drop("owner_id")
    return BlockResult(rules, changed_rules, built_in_rules, has_ads_in_scope)


def _select_match_types(match_type: str | None, remove: bool) -> list[str]:
    if match_type is None:
        return list(MATCH_TYPES) if remove else [DEFAULT_MATCH_TYPE]
    if match_type not in MATCH_TYPES:
        raise InputError(f"match_type must be one of {', '.join(MATCH_TYPES)}, not {match_type!r}.")
    return [match_type]


def _create_rules(
    keywords: Collection[str], match_types: list[str], scope: dict[str, str | None]
) -> pl.DataFrame:
    """Validates the arguments, and returns a rule for each keyword and match type."""
    if isinstance(keywords, str):
        raise InputError(f"keywords must be a list of strings, not the string {keywords!r}.")
    for name, text in [*(("keyword", keyword) for keyword in keywords), *scope.items()]:
        if text is not None or name == "keyword":
            validate_text(name, text)
            # A blank scope must not become a rule for every ad.
            if not normalize_keyword(text or "").strip("> "):
                raise InputError(f"{name} must not be blank. Received: {text!r}.")
    if scope["ad_id"] and scope["category"]:
        raise InputError("Give either ad_id or category. A rule for an ad applies in every category.")
    scope = {name: text and text.strip() for name, text in scope.items()}
    rows = [
        {"keyword": normalize_keyword(keyword), "match_type": match_type, **scope}
        for keyword in keywords
        for match_type in match_types
    ]
    return rule_tables.normalize_rules(pl.DataFrame(rows, dict.fromkeys(RULE_COLUMNS, pl.String)))


def _has_ads_in_scope(version: Version, rules: pl.DataFrame) -> bool:
    scope_index = ScopeIndex(rules.with_row_index("rule"))
    if scope_index.scopes.is_empty():
        return True
    ads = Graph.from_artifacts(Artifacts.from_directory(version.directory)).policy.ads
    return len(scope_index.find_scopes(ads.identify_known_ads(np.arange(len(ads.ad_ids)))).values) > 0
