"""Writes the block list as an asset of the SavedModel. Replacing that one file needs no TensorFlow.

Each line is a key, a tab, and an int32 array in base64. A text in a key is in base64 too.
`stored_lists.py` defines keyword ids.

    composed                 Present if the ids include composed keywords. Otherwise the model returns none.
    global                   The keyword ids that are blocked for every ad.
    keyword/TEXT             Present if the keyword is a node and one of those.
    ad/ID                    The scopes that contain a known ad, or that name a new ad's id.
    category/PATH            The scope that names a category.
    category_index/INDEX     The scopes that contain one of the model's categories.
    scope/INDEX              The rules of a scope.
    rule/INDEX               The keyword ids that a rule blocks.
"""

import base64
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.policy.eligibility import EligibilityPolicy
from hetmatch_tf.policy.match_types import find_blocked_keywords
from hetmatch_tf.policy.scopes import AdIdentity, ScopeIndex

# The path in a SavedModel's directory.
BLOCK_ASSET_PATH = "assets/blocks.tsv"
_COMPOSED_TEXTS_PATH = "assets.extra/composed_keywords.parquet"
# TensorFlow refuses an empty table file.
_HEADER = "format\t1\n"

_Entry = tuple[str, np.ndarray]


def write_composed_texts(saved_model_directory: str, composed_texts: pl.Series) -> None:
    """Stores a SavedModel's composed keywords, so that later rules can be matched against them.

    Args:
        saved_model_directory: The SavedModel.
        composed_texts: `StoredLists.composed_texts`.
    """
    storage.write_table(f"{saved_model_directory}/{_COMPOSED_TEXTS_PATH}", composed_texts.to_frame("keyword"))


def read_composed_texts(saved_model_directory: str) -> pl.Series | None:
    """Reads what `write_composed_texts` wrote.

    Args:
        saved_model_directory: The SavedModel.

    Returns:
        The texts, or None if the file is absent.
    """
    path = f"{saved_model_directory}/{_COMPOSED_TEXTS_PATH}"
    return storage.read_table(path)["keyword"] if storage.path_exists(path) else None


def format_block_asset(graph: Graph, composed_texts: pl.Series | None = None) -> str:
    """Serializes the current block list of a graph's policy.

    Args:
        graph: The full variant of the SavedModel's graph.
        composed_texts: The SavedModel's composed keywords. None if it has none, or if they cannot be read.

    Returns:
        The content of the asset. Rules that block no shared or composed keyword do not affect it.
    """
    policy = graph.policy
    block_list = policy.get_block_list()
    keywords_by_rule = policy.filter_shared(block_list.keywords_by_rule)
    has_composed_keywords = composed_texts is not None and len(composed_texts) > 0
    if composed_texts is not None:
        matches = find_blocked_keywords(block_list.rules, composed_texts)
        composed_ids = matches.replace_values(matches.values + graph.counts["keyword"])
        keywords_by_rule = RaggedArray.concat_columns(keywords_by_rule, composed_ids)
    effective_rules = np.flatnonzero(keywords_by_rule.lengths)
    table = block_list.table.filter(pl.col("rule").is_in(effective_rules.tolist()))
    scope_index = ScopeIndex(table.with_columns(pl.col("rule").rank("dense") - 1))

    global_rules = block_list.rules["is_global"].arg_true().to_numpy()
    global_ids = np.unique(keywords_by_rule.take_rows(global_rules).values)
    global_texts = graph.keywords["keyword"].gather(global_ids[global_ids < graph.counts["keyword"]])
    entries = [
        ("composed", np.ones(int(has_composed_keywords))),
        ("global", global_ids),
        *((f"keyword/{_encode_text(text)}", np.ones(1)) for text in global_texts),
    ]
    if not scope_index.scopes.is_empty():
        entries += _list_scope_entries(policy, scope_index)
        entries += _list_indexed_entries("scope", scope_index.rules_by_scope)
        entries += _list_indexed_entries("rule", keywords_by_rule.take_rows(effective_rules))
    lines = (
        f"{key}\t{_encode_bytes(values.astype('<i4').tobytes())}\n" for key, values in entries if len(values)
    )
    return _HEADER + "".join(lines)


def _list_scope_entries(policy: EligibilityPolicy, scope_index: ScopeIndex) -> Iterator[_Entry]:
    """Yields the scopes of each ad id and each category."""
    ad_ids = policy.ads.ad_ids
    named_ids = scope_index.scopes["ad_id"].drop_nulls().unique(maintain_order=True)
    new_ids = named_ids.filter(~named_ids.is_in(ad_ids.implode()))
    ads = [*policy.ads.identify_known_ads(np.arange(len(ad_ids))), *map(AdIdentity, new_ids)]
    yield from _list_named_entries("ad", [*ad_ids, *new_ids], scope_index.find_scopes(ads))

    model_categories = [AdIdentity(categories=(name,)) for name in policy.ads.category_names]
    yield from _list_indexed_entries("category_index", scope_index.find_scopes(model_categories))

    # A request has no advertiser. Standard ops cannot normalize its text, so both Unicode forms are keys.
    scopes = scope_index.scopes.with_row_index().filter(pl.col("advertiser_id").is_null())
    for index, category in scopes.drop_nulls("category").select("index", "category").iter_rows():
        for path in sorted({category, unicodedata.normalize("NFD", category)}):
            yield f"category/{_encode_text(path)}", np.array([index])


def _list_named_entries(prefix: str, names: Iterable[str], rows: RaggedArray) -> Iterator[_Entry]:
    for index, (name, length) in enumerate(zip(names, rows.lengths.tolist(), strict=True)):
        if length:
            yield f"{prefix}/{_encode_text(name)}", rows[index]


def _list_indexed_entries(prefix: str, rows: RaggedArray) -> Iterator[_Entry]:
    return ((f"{prefix}/{index}", rows[index]) for index in range(len(rows)))


def _encode_text(text: str) -> str:
    return _encode_bytes(text.encode())


def _encode_bytes(content: bytes) -> str:
    """Gives the result of `tf.io.encode_base64`: URL-safe, without padding."""
    return base64.urlsafe_b64encode(content).decode().rstrip("=")
