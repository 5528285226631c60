"""The results of `read_reports` and `import_reports`."""

import enum
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from hetmatch_tf.core.expressions import sum_or_null
from hetmatch_tf.platforms.periods import Period
from hetmatch_tf.platforms.sheets import UnreadPart
from hetmatch_tf.platforms.vocabulary import ReportKind


class SkipReason(enum.StrEnum):
    """Why valid rows of a report were left out.

    Attributes:
        BLANK: They have no value in any cell.
        TOTAL: They are the report's own totals.
        REPEATED_HEADER: They repeat the header.
        NO_TERM: They lack the search term, keyword or product id that the report lists.
        OTHER_RECORD: They are records that the importer does not use, such as ads or a format version.
        ITEM_VARIANT: They are further variants or images of a product.
        OTHER_AD_PRODUCT: They belong to Sponsored Brands or Sponsored Display.
        OUTSIDE_WINDOW: Their days are before `--since` or after `--until`.
        PRODUCT_TARGET: They are product targets whose report does not name the product.
        DUPLICATE: Another report has the same ad and term on days that overlap or may overlap. The rows
            were merged into that report's, and their metrics are not counted.
        REMOVED: They are removed or archived, or their ad group or campaign is.
        REPEATED_ITEM: An earlier row of a catalogue has the same product id.
        UNLINKED_LIST: They are members of a shared list that no campaign links.
    """

    BLANK = enum.auto()
    TOTAL = enum.auto()
    REPEATED_HEADER = enum.auto()
    NO_TERM = enum.auto()
    OTHER_RECORD = enum.auto()
    ITEM_VARIANT = enum.auto()
    OTHER_AD_PRODUCT = enum.auto()
    OUTSIDE_WINDOW = enum.auto()
    PRODUCT_TARGET = enum.auto()
    DUPLICATE = enum.auto()
    REMOVED = enum.auto()
    REPEATED_ITEM = enum.auto()
    UNLINKED_LIST = enum.auto()


class TotalStatus(enum.StrEnum):
    """How the sum of a report's rows compares with the report's own total.

    Attributes:
        MATCH: They are equal, up to the rounding of costs.
        MISMATCH: They differ, so the file may be filtered, edited or truncated.
        ABSENT: The report has no total.
    """

    MATCH = enum.auto()
    MISMATCH = enum.auto()
    ABSENT = enum.auto()


class WarningCode(enum.StrEnum):
    """A condition that does not stop an import.

    Attributes:
        ROW_COUNT_MISMATCH: The report's title states another number of rows, which is `count`.
        GUESSED_ENCODING: The report was assumed to use the code page in `values`.
        UNKNOWN_VALUES: `count` rows have the statuses or match types in `values`, which were read as empty.
        MIXED_CURRENCIES: The reports use the currencies in `values`, which are not converted.
        UNMATCHED_COLUMNS: No report has the columns in `values`, which `--columns` names.
        NO_CLICKS_OR_BIDS: Neither `ad_clicks` nor `bids` was written, and a run needs one of them.
        REPLACED_ROWS: `count` rows of an earlier import into the directory were removed or changed.
        UNKNOWN_ACCOUNT: The reports in `values` name no account, and were kept apart from those that do.
        INFERRED_ACCOUNT: The reports in `values` name no account, and joined one that has their campaigns.
        SUMMED_UNDATED_REPORTS: The undated reports in `values` share terms with other undated reports, but
            have other metrics, so they were taken for other periods and were added.
        UNMATCHED_NEGATIVES: `count` negatives match no ad. They were written with the ad ids in `values`.
        WIDENED_NEGATIVES: `count` negatives of the campaigns or ad groups in `values` were applied to the ads
            whose reports do not name their campaign or ad group.
        EMPTY_SHARED_LISTS: Campaigns link the shared lists in `values`, whose members are in no report.
        UNLINKED_SHARED_LISTS: No campaign links the shared lists in `values`, which have `count` members.
    """

    ROW_COUNT_MISMATCH = enum.auto()
    GUESSED_ENCODING = enum.auto()
    UNKNOWN_VALUES = enum.auto()
    MIXED_CURRENCIES = enum.auto()
    UNMATCHED_COLUMNS = enum.auto()
    NO_CLICKS_OR_BIDS = enum.auto()
    REPLACED_ROWS = enum.auto()
    UNKNOWN_ACCOUNT = enum.auto()
    INFERRED_ACCOUNT = enum.auto()
    SUMMED_UNDATED_REPORTS = enum.auto()
    UNMATCHED_NEGATIVES = enum.auto()
    WIDENED_NEGATIVES = enum.auto()
    EMPTY_SHARED_LISTS = enum.auto()
    UNLINKED_SHARED_LISTS = enum.auto()


@dataclass(frozen=True)
class WarningRecord:
    """One warning. `WarningCode` says which attributes each code sets.

    Attributes:
        code: The condition.
        count: The number that the warning is about.
        values: The names that the warning is about.
    """

    code: WarningCode
    count: int = 0
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class RowTotals:
    """The sums of some report rows.

    Attributes:
        row_count: The number of rows.
        clicks: The sum of their clicks, or None if none of them has a value.
        cost: The sum of their costs, or None if none of them has a value or they have several currencies.
        costs_by_currency: The sum in each currency if there are several, with "" for an unknown one.
    """

    row_count: int
    clicks: float | None
    cost: float | None
    costs_by_currency: dict[str, float] = field(default_factory=dict, hash=False)

    @classmethod
    def from_rows(cls, rows: pl.DataFrame, row_count: int | None = None) -> Self:
        """Sums rows.

        Args:
            rows: Rows with the columns `clicks` and `cost`, and optionally `currency`.
            row_count: The number of report rows that `rows` are the sums of. None means their own number.

        Returns:
            Their totals.
        """
        row_count = rows.height if row_count is None else row_count
        clicks, cost = rows.select(sum_or_null("clicks"), sum_or_null("cost")).row(0)
        currencies = rows.get_column("currency", default=pl.Series([None])).drop_nulls()
        if cost is None or currencies.is_empty() or (currencies == currencies[0]).all():
            return cls(row_count, clicks, cost)
        costs = rows.drop_nulls("cost").group_by(pl.col("currency").fill_null("")).agg(pl.sum("cost"))
        return cls(row_count, clicks, None, dict(costs.sort("currency").iter_rows()))


@dataclass(frozen=True)
class Reconciliation:
    """The comparison of a report's rows with its own total rows.

    Attributes:
        status: The outcome.
        label: The label of the total that matches, or else of the first total. Empty if there is none.
        stated_totals: The values of that total, or None if there is none.
        hidden_clicks: The clicks on search terms that the platform does not list, or None if not stated.
        hidden_cost: The cost of those clicks, or None if not stated.
    """

    status: TotalStatus
    label: str = ""
    stated_totals: RowTotals | None = None
    hidden_clicks: float | None = None
    hidden_cost: float | None = None


@dataclass(frozen=True)
class ReportSummary:
    """What was read from one text file or worksheet.

    Attributes:
        name: The path, followed by the sheet's name if the workbook has several.
        platform: A key of `PLATFORMS`, such as "google".
        kind: The kind of report.
        period: The days that the report covers, or None if they are unknown.
        row_count: The number of valid data rows, without those of other ad products.
        totals: The sums of the terms, keywords and targets, including the skipped ones.
        reconciliation: The comparison of `totals` with the report's own. None if it has no clicks.
        skipped: The totals of the rows that were left out, for each reason that occurred. A row has at
            most one reason.
        warnings: The warnings about this report.
        input_row_count: The number of rows below the header: written, skipped or damaged.
        written: The totals of the rows that were read, by the table that they went to. Only terms, keywords
            and targets have clicks and costs.
        damaged_row_count: The number of rows that could not be read.
        unread_columns: The names of the columns that were not read.
        is_platform_assumed: Whether no column identifies the platform, so that `platform` is the default.
    """

    name: str
    platform: str
    kind: ReportKind
    period: Period | None
    row_count: int
    totals: RowTotals
    reconciliation: Reconciliation | None
    skipped: dict[SkipReason, RowTotals]
    warnings: list[WarningRecord]
    input_row_count: int
    written: dict[str, RowTotals]
    damaged_row_count: int
    unread_columns: tuple[str, ...]
    is_platform_assumed: bool = False


@dataclass(frozen=True)
class ImportedReports:
    """Reports as logs tables in memory.

    Attributes:
        tables: The logs tables that have rows, by name.
        reports: One summary for each report, highest precedence first.
        damaged: The rows that could not be read, with the columns `file`, `line`, `reason` and `text`.
        warnings: The warnings about the reports as a whole.
        unread_parts: The worksheets and archive members that were not read.
    """

    tables: dict[str, pl.DataFrame]
    reports: list[ReportSummary]
    damaged: pl.DataFrame
    warnings: list[WarningRecord]
    unread_parts: list[UnreadPart]


@dataclass(frozen=True)
class ImportResult:
    """What an import read and wrote.

    Attributes:
        output_directory: The logs directory, as the caller named it.
        reports: One summary for each report, highest precedence first.
        damaged: The rows that could not be read, with the columns `file`, `line`, `reason` and `text`.
        row_counts: The number of rows of each table that was written.
        click_count: The number of clicks in `ad_clicks`.
        warnings: The warnings about the import as a whole.
        unread_parts: The worksheets and archive members that were not read.
    """

    output_directory: str
    reports: list[ReportSummary]
    damaged: pl.DataFrame
    row_counts: dict[str, int]
    click_count: float
    warnings: list[WarningRecord]
    unread_parts: list[UnreadPart]
