"""The table of negative keywords with their scopes, which graphs and the block store both hold."""

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.policy.match_types import find_blocked_keywords
from hetmatch_tf.policy.negatives import Negatives
from hetmatch_tf.text.normalization import map_distinct_values, normalize_category

MATCH_TYPES = ("exact", "phrase", "broad")
# It blocks everything that the other match types block.
DEFAULT_MATCH_TYPE = "broad"
PATTERN_COLUMNS = ["keyword", "match_type"]
SCOPE_COLUMNS = ["ad_id", "advertiser_id", "category"]
RULE_COLUMNS = [*PATTERN_COLUMNS, *SCOPE_COLUMNS]
GRAPH_RULES_FILE = "negatives.parquet"

# The rules that `Negatives` compiles into a graph: those for every ad, and those for one ad id.
IS_COMPILED = pl.col("advertiser_id").is_null() & pl.col("category").is_null()


def normalize_rules(table: pl.DataFrame | None = None) -> pl.DataFrame:
    """Converts rows of the `negatives` table to the form in which equal rules compare equal.

    Args:
        table: Normalized `keyword` texts, and any other of `RULE_COLUMNS`. None gives an empty table.

    Returns:
        The distinct rows, sorted, with `RULE_COLUMNS`. `category` is in lower case, and is null in a rule
        with an `ad_id`, which holds wherever the ad moves.
    """
    rules = pl.DataFrame(schema=dict.fromkeys(RULE_COLUMNS, pl.String))
    if table is not None:
        columns = [name for name in RULE_COLUMNS if name in table.columns]
        rules = pl.concat([rules, table.select(pl.col(columns).cast(pl.String))], how="diagonal")
    categories = map_distinct_values(rules["category"], normalize_category_name)
    rules = rules.with_columns(
        pl.col("match_type").fill_null(DEFAULT_MATCH_TYPE),
        category=pl.when(pl.col("ad_id").is_null()).then(categories),
    )
    return rules.unique().sort(RULE_COLUMNS)


def normalize_category_name(category: str) -> str:
    """Converts a category path to the form that rules and the classifier use.

    Args:
        category: Levels separated by ">".

    Returns:
        The result of `normalize_category`, in lower case.
    """
    return normalize_category(category).lower()


def subtract_rules(rules: pl.DataFrame, other_rules: pl.DataFrame) -> pl.DataFrame:
    """Computes the difference of two rule tables.

    Args:
        rules: A table with `RULE_COLUMNS`.
        other_rules: Another one.

    Returns:
        The rows of `rules` that are not in `other_rules`, in their order.
    """
    return rules.join(other_rules, RULE_COLUMNS, "anti", nulls_equal=True, maintain_order="left")


def select_covered_rules(exact_rules: pl.DataFrame, rules: pl.DataFrame) -> pl.DataFrame:
    """Finds the exact rules that other rules make redundant.

    Args:
        exact_rules: A table with `RULE_COLUMNS`, whose match type is "exact".
        rules: A table with `RULE_COLUMNS`.

    Returns:
        The rows of `exact_rules` whose keyword is blocked by one of `rules` with the same scope.
    """
    if exact_rules.is_empty():
        return exact_rules
    patterns = rules.select(PATTERN_COLUMNS).unique()
    texts = exact_rules["keyword"].unique()
    matches = find_blocked_keywords(patterns, texts)
    pairs = patterns[matches.row_indices].with_columns(text=texts.gather(matches.values))
    covered = pairs.join(rules, PATTERN_COLUMNS).select(*SCOPE_COLUMNS, keyword="text")
    return exact_rules.join(covered, ["keyword", *SCOPE_COLUMNS], "semi", nulls_equal=True)


def has_rule_table(graph_directory: str) -> bool:
    """Tests whether a graph stores its negatives as the logs gave them.

    Args:
        graph_directory: A local or remote graph.

    Returns:
        False for a graph of release 0.1.0.
    """
    return storage.path_exists(f"{graph_directory}/{GRAPH_RULES_FILE}")


def read_graph_rules(graph_directory: str) -> pl.DataFrame:
    """Reads the negatives that a graph was built with.

    Args:
        graph_directory: A local or remote graph.

    Returns:
        A table from `normalize_rules`. A graph of release 0.1.0 stores only the keywords that its negatives
        block, so it gives an exact rule for each of them.
    """
    if has_rule_table(graph_directory):
        return storage.read_table(f"{graph_directory}/{GRAPH_RULES_FILE}")
    if not storage.path_exists(f"{graph_directory}/future_negatives.parquet"):
        return normalize_rules()
    return _reconstruct_rules(storage.get_local_copy(graph_directory))


def _reconstruct_rules(graph_directory: str) -> pl.DataFrame:
    negatives = Negatives.load(graph_directory)
    ad_ids = storage.read_table(f"{graph_directory}/ads.parquet", ["ad_id"]).to_series()
    texts = storage.read_table(f"{graph_directory}/keywords.parquet", ["keyword"]).to_series()
    is_blocked = storage.read_table(f"{graph_directory}/full/keywords.parquet", ["blocked"]).to_series()

    future_rules = negatives.future_ad_rules
    rule_ad_ids = pl.concat([ad_ids.gather(negatives.rules_by_ad.row_indices), future_rules["ad_id"]])
    rule_indices = np.concatenate([negatives.rules_by_ad.values, future_rules["rule"].to_numpy()])
    keywords = negatives.keywords_by_rule.take_rows(rule_indices)
    ad_rules = pl.DataFrame([rule_ad_ids.gather(keywords.row_indices), texts.gather(keywords.values)])
    rules = pl.concat([texts.filter(is_blocked).to_frame(), ad_rules], how="diagonal")
    return normalize_rules(rules.with_columns(match_type=pl.lit("exact")))
