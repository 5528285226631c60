"""Identifies the shared list of a list's own download, which has the keywords but not the list's name."""

import re
from pathlib import PurePath

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.platforms.sheets import Sheet
from hetmatch_tf.platforms.vocabulary import PATTERNS, Role
from hetmatch_tf.text.normalization import normalize_column_name

# Until the list is identified, `shared_list` is this prefix and the name of the sheet.
_PLACEHOLDER_PREFIX = "\0"
_SCOPE_FIELDS = {"shared_list", "campaign", "campaign_id", "ad_group", "ad_group_id"}
_SHARED_LIST = pl.col("shared_list")


def mark_list_download(sheet: Sheet, rows: pl.DataFrame) -> pl.DataFrame:
    """Sets `shared_list` to a placeholder if the sheet is the download of a shared list.

    Args:
        sheet: The sheet, for its title lines and its layout.
        rows: Its rows.

    Returns:
        The same rows.
    """
    has_title = any(re.search(PATTERNS["shared_list_title"], line) for line in sheet.title_lines)
    if not has_title or sheet.layout.column_indices.keys() & _SCOPE_FIELDS:
        return rows
    return rows.with_columns(shared_list=pl.lit(_PLACEHOLDER_PREFIX + sheet.name))


def resolve_list_names(entities: pl.DataFrame) -> pl.DataFrame:
    """Replaces the placeholders of `mark_list_download`.

    A download belongs to the linked list that its file is named after, or else to the only linked list
    without members. If no such list remains, its negatives apply to the whole account.

    Args:
        entities: The entities of all reports, with `platform`, `role` and `shared_list`.

    Returns:
        The same entities.

    Raises:
        InputError: The downloads can be matched to the lists in several ways.
    """
    lists = entities.select("platform", "role", "shared_list").drop_nulls("shared_list").unique()
    downloads = lists.filter(_SHARED_LIST.str.starts_with(_PLACEHOLDER_PREFIX))
    if downloads.is_empty():
        return entities
    lists = lists.join(downloads, "platform", "semi")
    linked_names = set(lists.filter(role=Role.LIST_LINK)["shared_list"])
    names_by_key = {normalize_column_name(name): name for name in sorted(linked_names)}
    list_names = {
        placeholder: names_by_key.get(_normalize_file_stem(placeholder))
        for placeholder in downloads["shared_list"]
    }

    unmatched = sorted(placeholder for placeholder, name in list_names.items() if name is None)
    filled_names = {*lists.filter(role=Role.NEGATIVE)["shared_list"], *list_names.values()}
    empty_names = sorted(linked_names - filled_names)
    if len(unmatched) == len(empty_names) == 1:
        list_names[unmatched[0]] = empty_names[0]
    elif unmatched and empty_names:
        raise InputError(
            f"{unmatched[0].removeprefix(_PLACEHOLDER_PREFIX)}: is ambiguous, because it does not name its "
            f"shared list. Name the file after one of the linked lists {empty_names}, or add the column "
            "'Negative keyword list'."
        )
    return entities.with_columns(_SHARED_LIST.replace(list_names))


def _normalize_file_stem(placeholder: str) -> str:
    return normalize_column_name(PurePath(placeholder.removeprefix(_PLACEHOLDER_PREFIX)).stem)
