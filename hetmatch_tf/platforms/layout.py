"""Identifies the platform and the kind of a report from its header."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.header import format_header
from hetmatch_tf.platforms.column_mapping import ColumnMapping, normalize_header_name
from hetmatch_tf.platforms.vocabulary import (
    ADS_FAMILY,
    FALLBACK_FIELDS,
    KIND_RULES,
    PLATFORMS,
    POSSIBLE_QUERY_COLUMNS,
    SHARED_FIELDS,
    KindRule,
    ReportKind,
    find_spelling,
)

_CACHE_SIZE = 1 << 14


@dataclass(frozen=True)
class Layout:
    """What a header says about its report.

    Attributes:
        platform: A key of `PLATFORMS`.
        kind: The kind of report.
        column_indices: The index in the header of each field that the report has.
        unread_columns: The names of the header's columns that no field reads.
        mapped_fields: The fields that `--columns` assigned.
        is_platform_assumed: Whether another ad platform fits the header equally well.
        rival_layout: A layout of another family, such as unpaid queries, that fits equally well, or None.
    """

    platform: str
    kind: ReportKind
    column_indices: dict[str, int]
    unread_columns: tuple[str, ...] = ()
    mapped_fields: frozenset[str] = frozenset()
    is_platform_assumed: bool = False
    rival_layout: "Layout | None" = None


def detect_layout(header: Sequence[str], mapping: ColumnMapping) -> Layout | None:
    """Finds the layout that fits a header best.

    A platform that has one of its markers in the header is preferred, then the one that knows most of the
    unmapped columns, then the one that knows most of the mapped ones, and then the first in the schema file.

    Args:
        header: The report's column names.
        mapping: The entries of `--columns`. They take precedence over a platform's own names.

    Returns:
        The layout, or None if the header is not that of any kind of report.
    """
    keys = {index: normalize_header_name(name) for index, name in enumerate(header) if name}
    mapped_indices = {field: index for index, field in mapping.assign_fields(header).items()}
    unmapped_keys = {index: key for index, key in keys.items() if index not in mapped_indices.values()}

    scored_layouts = []
    for platform_key, platform in PLATFORMS.items():
        own_indices = _match_fields(platform_key, unmapped_keys)
        column_indices = _add_shared_fields(platform_key, own_indices, unmapped_keys)
        column_indices |= {
            field: index for field, index in mapped_indices.items() if _is_read_by(platform.family, field)
        }
        if layout := _build_layout(platform_key, header, column_indices):
            has_marker = any(_is_marker(platform_key, key) for key in keys.values())
            read_indices = {*own_indices.values(), *set(mapped_indices.values()) & {*column_indices.values()}}
            known_count = sum(
                bool(_find_fields(platform_key, keys[index])) for index in mapped_indices.values()
            )
            scored_layouts.append(((has_marker, len(read_indices), known_count), layout))
    if not scored_layouts:
        return None

    best_score = max(score for score, _ in scored_layouts)
    best, *others = [layout for score, layout in scored_layouts if score == best_score]
    family = PLATFORMS[best.platform].family
    return replace(
        best,
        mapped_fields=frozenset(mapped_indices),
        is_platform_assumed=bool(others) and family == ADS_FAMILY,
        rival_layout=next((other for other in others if PLATFORMS[other.platform].family != family), None),
    )


def validate_layout(name: str, header: Sequence[str], layout: Layout) -> None:
    """Checks that a header has only one interpretation.

    Args:
        name: The file or the worksheet, for the error message.
        header: Its column names.
        layout: The result of `detect_layout`.

    Raises:
        InputError: The header fits two families of report, or a keyword report has an unread column that
            seems to hold search terms.
    """
    if rival := layout.rival_layout:
        raise InputError(
            f"{name}: is ambiguous, because its columns {format_header(header)} fit both an ad platform's "
            f"{layout.kind} and {PLATFORMS[rival.platform].name} {rival.kind}. Export it with more columns, "
            "or map its term: --columns=YOURS=keyword for paid search terms, or "
            "--columns=report.YOURS=organic_query for unpaid queries."
        )
    if layout.kind not in (ReportKind.KEYWORDS, ReportKind.KEYWORD_METRICS):
        return
    for column in layout.unread_columns:
        if find_spelling(POSSIBLE_QUERY_COLUMNS, normalize_header_name(column)) is not None:
            raise InputError(
                f"{name}: is ambiguous, because it has the columns of a keyword report, but {column!r} seems "
                f"to hold search terms. If it does, pass --columns='ad_clicks.{column}=keyword'. If not, "
                "rename or remove that column."
            )


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _find_fields(platform_key: str, key: str) -> dict[str, int]:
    """Returns the fields that a normalized column name can be, each with the precedence of its spelling."""
    ranks = {field: find_spelling(names, key) for field, names in PLATFORMS[platform_key].fields.items()}
    return {field: rank for field, rank in ranks.items() if rank is not None}


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _is_marker(platform_key: str, key: str) -> bool:
    return find_spelling(PLATFORMS[platform_key].markers, key) is not None


def _is_read_by(family: str, field: str) -> bool:
    return any(field in platform.fields for platform in PLATFORMS.values() if platform.family == family) or (
        family == ADS_FAMILY and field == "attribution_days"
    )


def _match_fields(platform_key: str, keys: dict[int, str]) -> dict[str, int]:
    """Returns the column index of each field, given the normalized column names by index."""
    matches = [
        (rank, index, field)
        for index, key in keys.items()
        for field, rank in _find_fields(platform_key, key).items()
    ]
    return {field: index for _, index, field in sorted(matches, reverse=True)}


def _add_shared_fields(
    platform_key: str, own_indices: dict[str, int], keys: dict[int, str]
) -> dict[str, int]:
    """Adds the `SHARED_FIELDS` that the header has under another ad platform's names."""
    column_indices = dict(own_indices)
    if PLATFORMS[platform_key].family != ADS_FAMILY:
        return column_indices
    unknown_keys = {index: key for index, key in keys.items() if not _find_fields(platform_key, key)}
    for other_key, other in PLATFORMS.items():
        if other.family == ADS_FAMILY:
            for field, index in _match_fields(other_key, unknown_keys).items():
                if field in SHARED_FIELDS:
                    column_indices.setdefault(field, index)
    return column_indices


def _build_layout(platform_key: str, header: Sequence[str], column_indices: dict[str, int]) -> Layout | None:
    column_indices = _add_dependent_fields(column_indices)
    rule = _find_kind_rule(PLATFORMS[platform_key].family, column_indices)
    if rule is None:
        return None
    column_indices = {
        rule.renames.get(field, field): index
        for field, index in column_indices.items()
        if field not in rule.ignored
    }
    if "plain_keyword" in rule.renames.values():
        column_indices = _add_dependent_fields(column_indices)
    read_indices = set(column_indices.values())
    unread_columns = tuple(name for index, name in enumerate(header) if name and index not in read_indices)
    return Layout(platform_key, ReportKind(rule.name), column_indices, unread_columns)


def _add_dependent_fields(column_indices: dict[str, int]) -> dict[str, int]:
    """Adds the fields that the header has only in the form of another field."""
    resolved = dict(column_indices)
    for field, fallbacks in FALLBACK_FIELDS.items():
        for fallback in fallbacks:
            if fallback in resolved:
                resolved.setdefault(field, resolved[fallback])
    # Beside a search term, "Match type" says how the query matched. Otherwise it belongs to the keyword.
    if "query" not in resolved and "row_match_type" in resolved:
        resolved.setdefault("match_type", resolved["row_match_type"])
    return resolved


def _find_kind_rule(family: str, column_indices: dict[str, int]) -> KindRule | None:
    fields = column_indices.keys()
    for rule in KIND_RULES:
        if rule.family == family and fields >= set(rule.fields) and fields.isdisjoint(rule.without):
            return rule
    return None
