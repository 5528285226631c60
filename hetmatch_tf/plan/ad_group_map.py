"""Reads `--ad_group_map`: the user's table of the ad group that receives each ad group's queries."""

import csv
import difflib
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.spreadsheet import WORKBOOK_SIGNATURES
from hetmatch_tf.logs.batch import LINE_COLUMN
from hetmatch_tf.logs.text_files import TextFile
from hetmatch_tf.platforms.workbooks import load_worksheets
from hetmatch_tf.text.normalization import normalize_column_name, normalize_keyword

MAX_FILE_MEBIBYTES = 8
_MAX_FILE_BYTES = MAX_FILE_MEBIBYTES * 2**20
_SEPARATORS = ",;\t|"
_MAX_TITLE_ROW_COUNT = 20
_SIDE_WORDS = {"source": "source|from", "destination": "destination|dest|to|target"}
_LEVEL = r"(?:(?P<campaign>campaign)|adgroup|ad|group)?(?:name|id)?"
_LEVEL_SEPARATOR = " > "

_NumberedRows = Sequence[tuple[int, Sequence[str | None]]]


@dataclass(frozen=True)
class _Reference:
    """One side of a row. An empty name stands for any."""

    campaign: str
    ad_group: str

    def __str__(self) -> str:
        return _LEVEL_SEPARATOR.join(filter(None, [self.campaign, self.ad_group]))


@dataclass(frozen=True)
class _MapRow:
    row_number: int
    source: _Reference
    destination: _Reference


class _AdIndex:
    """Finds ads by their names or ids, in any letter case."""

    def __init__(self, ads: pl.DataFrame) -> None:
        self._ads: defaultdict[tuple[str, str], defaultdict[int, list[int]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._full_names = []
        for row in ads.iter_rows(named=True):
            full_name = str(_Reference(row["campaign"], row["ad_group"])) or row["ad_id"]
            self._full_names.append(full_name)
            campaigns = {_normalize_name(name) for name in ("", row["campaign"], row["campaign_id"])}
            names = ("", row["ad_group"], row["ad_group_id"], row["ad_id"], full_name)
            for ad_group in {_normalize_name(name) for name in names}:
                for campaign in campaigns:
                    self._ads[campaign, ad_group][row["account"]].append(row["ad"])

    def find_ads(self, reference: _Reference) -> dict[int, list[int]]:
        """Returns the matching ads of each account."""
        return self._ads.get((_normalize_name(reference.campaign), _normalize_name(reference.ad_group)), {})

    def format_hint(self, reference: _Reference) -> str:
        """Returns a sentence with the most similar name, or an empty string."""
        similar_names = difflib.get_close_matches(str(reference), self._full_names, n=1)
        return f" Did you mean {similar_names[0]!r}?" if similar_names else ""


def validate_ad_group_map(path: str, ads: pl.DataFrame) -> None:
    """Checks that each row of a map identifies a source and a destination.

    Args:
        path: The value of `--ad_group_map`. An empty string is no map.
        ads: All the rows of `select_ads`.

    Raises:
        InputError: The file cannot be read, or a row is unknown, ambiguous or spans two accounts.
    """
    if not path:
        return
    index = _AdIndex(ads)
    for row in _read_map(path):
        location = f"{path}, row {row.row_number}"
        for side, reference in (("source", row.source), ("destination", row.destination)):
            ads_by_account = index.find_ads(reference)
            if not ads_by_account:
                raise InputError(
                    f"{location}: the {side} {str(reference)!r} is not in the reports."
                    f"{index.format_hint(reference)} An ad group without clicks is only in a keyword report "
                    "or a bulk download."
                )
            if reference.ad_group and max(map(len, ads_by_account.values())) > 1:
                raise InputError(
                    f"{location}: several ad groups have the name {reference.ad_group!r}. "
                    f"Give its campaign in the column {side}_campaign."
                )
        if index.find_ads(row.source).keys().isdisjoint(index.find_ads(row.destination)):
            raise InputError(f"{location}: the source and the destination are in different accounts.")


def resolve_ad_group_map(path: str, ads: pl.DataFrame) -> dict[int, list[int]]:
    """Applies a map to some ads. A row for an ad group replaces the rows for its whole campaign.

    Args:
        path: The value of `--ad_group_map`. An empty string is no map.
        ads: Rows of `select_ads`, for whole accounts.

    Returns:
        The destinations of each source ad that the map names, in the order of its rows.

    Raises:
        InputError: The file cannot be read.
    """
    if not path:
        return {}
    index = _AdIndex(ads)
    by_campaign: defaultdict[int, list[int]] = defaultdict(list)
    by_ad_group: defaultdict[int, list[int]] = defaultdict(list)
    for row in _read_map(path):
        destinations = by_ad_group if row.source.ad_group else by_campaign
        destination_ads = index.find_ads(row.destination)
        for account, source_ads in index.find_ads(row.source).items():
            for source_ad in source_ads if account in destination_ads else ():
                destinations[source_ad] += destination_ads[account]
    return {**by_campaign, **by_ad_group}


def _normalize_name(name: str | None) -> str:
    """A workbook gives a numeric name a decimal point."""
    return re.sub(r"^(\d+)\.0$", r"\1", normalize_keyword(name or ""))


def _read_map(path: str) -> list[_MapRow]:
    for rows in _iterate_tables(path):
        for row_index, (_, cells) in enumerate(rows[:_MAX_TITLE_ROW_COUNT]):
            columns = _match_header(cells)
            if {side for side, _ in columns} == _SIDE_WORDS.keys():
                return list(_parse_rows(path, rows[row_index + 1 :], columns))
    raise InputError(
        f"{path}: has no header that --ad_group_map can use. Name the columns source_campaign, "
        "source_ad_group, destination_campaign and destination_ad_group."
    )


def _iterate_tables(path: str) -> Iterator[_NumberedRows]:
    """Yields each visible worksheet, or else the text as split by each separator."""
    resolved_path = storage.resolve_path(path)
    try:
        with storage.open_file(resolved_path) as stream:
            content = stream.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}. --ad_group_map must name a table.") from None
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"{path}: the --ad_group_map file must be at most {MAX_FILE_MEBIBYTES} MiB.")

    if content.startswith(WORKBOOK_SIGNATURES):
        for worksheet in filter(None, load_worksheets(resolved_path).values()):
            cells = worksheet.cells
            yield list(zip(cells[LINE_COLUMN], cells.drop(LINE_COLUMN).iter_rows(), strict=True))
        return
    text = b"".join(TextFile.from_path(resolved_path, "").read_blocks()).decode(errors="replace")
    for separator in _SEPARATORS:
        lines = io.StringIO(text.removeprefix("\ufeff"), newline="")
        try:
            yield list(enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1))
        except csv.Error as error:
            raise InputError(f"{path}: the --ad_group_map file is not a valid CSV file: {error}.") from None


def _match_header(cells: Sequence[str | None]) -> dict[tuple[str, str], int]:
    """Returns the index of each (side, level) column, such as "From campaign" or "Ad group (target)"."""
    columns: dict[tuple[str, str], int] = {}
    for column_index, cell in enumerate(cells):
        name = normalize_column_name(cell or "")
        for side, words in _SIDE_WORDS.items():
            if match := re.fullmatch(f"(?:{words}){_LEVEL}", name) or re.fullmatch(
                f"{_LEVEL}(?:{words})", name
            ):
                columns.setdefault((side, match["campaign"] or "ad_group"), column_index)
    return columns


def _parse_rows(path: str, rows: _NumberedRows, columns: dict[tuple[str, str], int]) -> Iterator[_MapRow]:
    for row_number, cells in rows:
        names = {key: (cells[index] or "").strip() for key, index in columns.items() if index < len(cells)}
        references = {
            side: _Reference(names.get((side, "campaign"), ""), names.get((side, "ad_group"), ""))
            for side in _SIDE_WORDS
        }
        empty_sides = [side for side, reference in references.items() if not str(reference)]
        if not empty_sides:
            yield _MapRow(row_number, **references)
        elif len(empty_sides) == 1:
            raise InputError(f"{path}, row {row_number}: the {empty_sides[0]} is empty.")
