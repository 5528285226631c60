"""The `block` command."""

from typing import TYPE_CHECKING

import polars as pl

import hetmatch_tf
from hetmatch_tf.cli.parsing import MODEL_FLAG, Arguments, Command, Flag
from hetmatch_tf.cli.suggest import replace_control_characters
from hetmatch_tf.policy.rule_tables import MATCH_TYPES, SCOPE_COLUMNS

if TYPE_CHECKING:
    from hetmatch_tf.pipeline.block import BlockResult

_MAX_LISTED_CHANGES = 20


def _format_rules(rules: pl.DataFrame) -> list[str]:
    lines = []
    for rule in rules.iter_rows(named=True):
        scope = ", ".join(f"{name}={rule[name]}" for name in SCOPE_COLUMNS if rule[name] is not None)
        source = f" (source: {rule['source']})" if "source" in rule else ""
        line = f'  {rule["match_type"]:<7}"{rule["keyword"]}" for {scope or "every ad"}{source}'
        lines.append(replace_control_characters(line))
    return lines


def _format_section(heading: str, rules: pl.DataFrame) -> list[str]:
    omitted_count = len(rules) - _MAX_LISTED_CHANGES
    lines = [heading, *_format_rules(rules.head(_MAX_LISTED_CHANGES))]
    return [*lines, f"  and {omitted_count:,} more"] if omitted_count > 0 else lines


def _format_addition(result: "BlockResult") -> list[str]:
    lines = ["These rules were already stored."]
    if not result.changed_rules.is_empty():
        lines = _format_section("Blocked:", result.changed_rules)
    if not result.has_ads_in_scope:
        lines.append("No ad of the serving version is in this scope, so the rules apply only to new ads.")
    return lines


def _format_removal(result: "BlockResult") -> list[str]:
    lines = [
        "No stored rule has these keywords and this scope. Without keywords, the command lists the rules."
    ]
    if not result.changed_rules.is_empty():
        lines = _format_section("Removed:", result.changed_rules)
    if not result.built_in_rules.is_empty():
        lines += _format_section(
            "Still blocked, because the serving version's logs list them:", result.built_in_rules
        )
        lines.append(
            "Delete their rows from the `negatives` table before the next run or `hetmatch score --logs`, "
            "which would otherwise store them again."
        )
    return lines


def _run_block_command(arguments: Arguments) -> None:
    keywords = arguments.extra_arguments
    result = hetmatch_tf.block(
        arguments["model"],
        keywords,
        match_type=arguments["match_type"],
        remove=arguments["remove"],
        **{name: arguments[name] for name in SCOPE_COLUMNS},
    )
    if not keywords:
        lines = _format_rules(result.rules) or ["No keyword is blocked."]
    elif arguments["remove"]:
        lines = _format_removal(result)
    else:
        lines = _format_addition(result)
    print("\n".join(lines))


COMMANDS = {
    "block": Command(
        _run_block_command,
        "Block keywords at once in every version, lift blocks, or list them.\n\n"
        "Quote a keyword of several words. Without keywords, the command lists the rules.",
        "--model DIR [KEYWORD...] [--match_type T] [--ad_id X] [--remove] [flags]",
        [
            MODEL_FLAG,
            Flag(
                "match_type",
                None,
                "By default, broad rules are added, which block the most, and rules of any type are removed.",
                choices=MATCH_TYPES,
            ),
            Flag("ad_id", None, "Block only for this ad."),
            Flag("advertiser_id", None, "Block only for this advertiser's ads."),
            Flag("category", None, "Block only in this category and its subcategories."),
            Flag("remove", False, "Lift the rules that have these keywords and this scope."),
        ],
        "keywords",
    )
}
