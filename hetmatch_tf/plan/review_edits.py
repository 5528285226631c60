"""Interprets the cells of an edited review table: decisions, edits, and a spreadsheet's conversions."""

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.spreadsheet import unescape_formulas
from hetmatch_tf.logs.numbers import find_spreadsheet_errors, infer_decimal_mark, parse_numbers
from hetmatch_tf.plan.codes import IS_ADDITION, IS_NEGATIVE, Action
from hetmatch_tf.plan.review import REVIEW_SCHEMA, conform_columns
from hetmatch_tf.plan.review_keys import KEY_SCHEMA, decode_row_keys
from hetmatch_tf.plan.upload_validation import ID_COLUMNS, refuse_rows
from hetmatch_tf.platforms.keywords import is_automatic_target, is_product_target
from hetmatch_tf.platforms.upload_files import ASIN_PATTERN

LOCATION_COLUMN = "#location"
NUMBER_COLUMNS = [name for name, dtype in REVIEW_SCHEMA.items() if dtype.is_numeric()]
PARSED_SCHEMA = pl.Schema(
    {
        **REVIEW_SCHEMA,
        **KEY_SCHEMA,
        "accept": pl.Boolean(),
        "original_keyword": pl.String(),
        "original_match_type": pl.String(),
    }
)
# A spreadsheet saves a Boolean cell in its own language.
_DECISIONS = {
    **dict.fromkeys(
        ["yes", "y", "x", "true", "1", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar"], True
    ),
    **dict.fromkeys(["no", "n", "false", "0", "falsch", "faux", "falso", "onwaar"], False),
}
NAME_COLUMNS = ["campaign", "ad_group"]
_TARGET_COLUMNS = ["keyword", "match_type", *NAME_COLUMNS, *ID_COLUMNS]
_EDITABLE_COLUMNS = ["action", "bid", *_TARGET_COLUMNS]
_WORD_COLUMNS = ["action", "match_type", "platform", "target_kind", "status"]
_NEW_TARGET_ACTIONS = [Action.ADD.value, Action.NEGATIVE.value]

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?|mrz|mär|mai|okt|dez)"
)
# Text that a spreadsheet reads as a date or a time, and the forms in which it saves one.
_DATE_TEXT = (
    rf"(?i)^(?:{_MONTH}[ ,-]*\d[\d ,-]*|\d+[ .-]*{_MONTH}[\d ,-]*|\d{{1,4}}(?:[./:-]\d{{1,4}}){{1,2}})$"
)
_SAVED_DATE = rf"(?i)^(?:{_MONTH}[ -]\d\d|\d\d?(?:-|\. ){_MONTH}(?:-\d\d)?|\d+[./:-]\d+[./:-]\d\d+(?: .*)?)$"
# A spreadsheet keeps 15 significant digits, and may save as few as 2 in scientific notation.
_PLAIN_TOLERANCE = 1e-14
_SCIENTIFIC_TOLERANCE = 0.05
# A bid without its decimal mark is 100 times too high.
_MAX_BID_EDIT_FACTOR = 50


def parse_review(table: pl.DataFrame) -> pl.DataFrame:
    """Interprets a review table after an analyst or a spreadsheet has changed it.

    Args:
        table: Any of the review columns, as strings or typed. `LOCATION_COLUMN` may name each row for errors.

    Returns:
        The rows that are not blank, with `PARSED_SCHEMA`. `accept` is null for an undecided row. Absent and
        damaged cells are restored from `row_key`. `refused` is set only where an edit cannot be applied.

    Raises:
        InputError: A value of `accept` is not a decision, or an accepted row has an unknown action.
    """
    cells = _clean_cells(table)
    originals = decode_row_keys(cells["row_key"]).select(pl.all().name.prefix("original_"))
    rows = pl.concat([cells, originals], how="horizontal")
    rows = _parse_numbers(_parse_decisions(rows))
    if "bid" not in table.columns:
        rows = rows.with_columns(bid=_get_original("bid"))
    rows = _restore_cells(rows)
    _validate_actions(rows)
    rows = _refuse_invalid_edits(rows.with_columns(refused=pl.lit(None, pl.String)))
    return conform_columns(_propagate_edits(rows), PARSED_SCHEMA)


def _get_original(column: str) -> pl.Expr:
    return pl.col(f"original_{column}")


def _is_edited(*columns: str) -> pl.Expr:
    """Filling in an empty cell is not an edit."""
    return pl.any_horizontal(pl.col(column) != _get_original(column) for column in columns).fill_null(False)


def _clean_cells(table: pl.DataFrame) -> pl.DataFrame:
    """Returns every review column as trimmed strings, with null for an empty cell."""
    cells = conform_columns(table, pl.Schema(dict.fromkeys([*REVIEW_SCHEMA, LOCATION_COLUMN], pl.String())))
    cells = cells.with_columns(pl.all().str.strip_chars().replace("", None))
    cells = cells.with_columns(
        pl.col(_WORD_COLUMNS).str.to_lowercase(),
        pl.col(LOCATION_COLUMN).fill_null(pl.format("Row {}", pl.int_range(1, pl.len() + 1))),
    )
    # A row that was cleared may keep its hidden key, or a decision that was filled down.
    return cells.filter(pl.any_horizontal(pl.col("action", "keyword").is_not_null()))


def _parse_decisions(rows: pl.DataFrame) -> pl.DataFrame:
    decision = (
        pl.col("accept").str.to_lowercase().replace_strict(_DECISIONS, default=None, return_dtype=pl.Boolean)
    )
    # A header is repeated where two tables were pasted together.
    rows = rows.filter(pl.col("action").ne_missing("action"))
    invalid_rows = rows.filter(pl.col("accept").is_not_null(), decision.is_null())
    if not invalid_rows.is_empty():
        location, value = invalid_rows.select(LOCATION_COLUMN, "accept").row(0)
        raise InputError(f"{location}: accept is {value!r}. Expected yes, no or an empty cell.")
    return rows.with_columns(accept=decision)


def _parse_numbers(rows: pl.DataFrame) -> pl.DataFrame:
    """Converts `NUMBER_COLUMNS`, and keeps the text of the bid as `bid_text`."""
    texts = pl.concat([rows[column] for column in NUMBER_COLUMNS]).drop_nulls().unique()
    decimal_mark = infer_decimal_mark(texts) or "."
    numbers = parse_numbers(texts, decimal_mark)
    if numbers.has_nulls():
        # An analyst may type a number with the other decimal mark.
        numbers = numbers.fill_null(parse_numbers(texts, "." if decimal_mark == "," else ","))
    parsed_columns = pl.col(NUMBER_COLUMNS).replace_strict(
        texts, numbers, default=None, return_dtype=pl.Float64
    )
    return rows.with_columns(parsed_columns, bid_text="bid")


def _restore_cells(rows: pl.DataFrame) -> pl.DataFrame:
    """Takes from the key each field that cannot be edited, is empty, or was converted by a spreadsheet."""
    fixed_columns = [column for column in KEY_SCHEMA if column not in _EDITABLE_COLUMNS]
    restored = {
        column: pl.coalesce(_get_original(column), *([column] if column in rows.columns else []))
        for column in fixed_columns
    }
    for column in _TARGET_COLUMNS:
        is_restored = _is_converted(rows[column], rows[f"original_{column}"])
        if column != "keyword":
            is_restored |= rows[column].is_null()
        restored[column] = pl.when(is_restored).then(_get_original(column)).otherwise(column)
    rows = rows.with_columns(**restored)

    # A new target is of the kind that its text says, and so is the target of a row without a key.
    is_product = pl.col("keyword").str.contains(ASIN_PATTERN) & pl.col("match_type").is_null()
    inferred_kind = (
        pl.when(is_product | is_product_target())
        .then(pl.lit("product"))
        .when(is_automatic_target() & pl.col("match_type").is_null())
        .then(pl.lit("automatic"))
        .otherwise(pl.lit("keyword"))
    )
    return rows.with_columns(pl.col("target_kind").fill_null(inferred_kind))


def _is_converted(cells: pl.Series, originals: pl.Series) -> pl.Series:
    """Marks the cells that differ from their originals only as a spreadsheet or a code page changes text."""
    is_converted = pl.repeat(False, len(cells), eager=True)
    indices = (cells != originals).arg_true()
    if indices.is_empty():
        return is_converted
    pairs = pl.DataFrame({"cell": cells[indices], "original": originals[indices]})
    pairs = pairs.with_columns(unescaped=unescape_formulas(pairs.select("original")).to_series())
    cell = pl.col("cell")
    original = pl.col("original")

    def reduce_to_ascii(text: pl.Expr) -> pl.Expr:
        return text.str.replace_all(r"[^ -~]|\?", "").str.strip_chars()

    tolerance = pl.when(cell.str.contains(r"\d[eE]")).then(_SCIENTIFIC_TOLERANCE).otherwise(_PLAIN_TOLERANCE)
    original_number = _parse_cell_numbers(pairs["original"])
    difference = _parse_cell_numbers(pairs["cell"]) - original_number
    is_same_number = difference.abs() <= tolerance * original_number.abs()
    is_date = original.str.contains(_DATE_TEXT) & cell.str.contains(_SAVED_DATE)
    is_boolean = original.str.contains("(?i)^(true|false)$") & cell.str.to_lowercase().is_in(list(_DECISIONS))
    # A code page replaces the characters that it lacks. A wrong one turns UTF-8 into pairs such as "Ã©".
    has_encoding_damage = cell.str.contains(r"[?\ufffd]|[Â-ô][\x80-¿Œ-™]") & original.str.contains("[^ -~]")
    is_miscoded = has_encoding_damage & (reduce_to_ascii(cell) == reduce_to_ascii(original))
    is_same_text = (cell == pl.col("unescaped").str.strip_chars()) | (cell == original.str.strip_chars())
    conditions = [
        is_same_number,
        is_date,
        is_boolean,
        is_miscoded,
        is_same_text,
        pl.lit(find_spreadsheet_errors(pairs["cell"])),
    ]
    return is_converted.scatter(
        indices, pairs.select(pl.any_horizontal(conditions).fill_null(False)).to_series()
    )


def _parse_cell_numbers(texts: pl.Series) -> pl.Expr:
    """Reads text as a spreadsheet does: "1,000", "$5" and "10%" are numbers."""
    numbers = pl.lit(parse_numbers(texts.str.strip_chars_end("% "), ""))
    return pl.when(texts.str.ends_with("%")).then(numbers / 100).otherwise(numbers)


def _validate_actions(rows: pl.DataFrame) -> None:
    actions = [action.value for action in Action]
    invalid_rows = rows.filter("accept", ~pl.col("action").is_in(actions).fill_null(False))
    if not invalid_rows.is_empty():
        location, value = invalid_rows.select(LOCATION_COLUMN, pl.col("action").fill_null("")).row(0)
        raise InputError(f"{location}: action is {value!r}. Expected one of {', '.join(actions)}.")


def _refuse_invalid_edits(rows: pl.DataFrame) -> pl.DataFrame:
    is_new_target = IS_ADDITION | IS_NEGATIVE
    was_new_target = _get_original("action").is_in(_NEW_TARGET_ACTIONS)
    has_bid = pl.col("action").is_in([Action.ADD.value, Action.BID.value])
    reference_bid = pl.coalesce(_get_original("bid"), "current_bid")
    return refuse_rows(
        rows,
        (
            pl.col("row_key").is_not_null() & _get_original("action").is_null(),
            "its row_key is damaged: copy the row again from the original table",
        ),
        (
            is_new_target != was_new_target,
            pl.format("cannot be changed from {} to {}", "original_action", "action"),
        ),
        (
            ~is_new_target & _is_edited(*_TARGET_COLUMNS),
            "names an existing target, so its keyword, match type, names and ids cannot be edited",
        ),
        (
            has_bid & pl.col("bid_text").is_not_null() & pl.col("bid").is_null(),
            pl.format("its bid '{}' is not a number", "bid_text"),
        ),
        (
            has_bid & (pl.col("bid") >= _MAX_BID_EDIT_FACTOR * reference_bid),
            pl.format("its bid is far above the proposed {}: check the decimal mark", reference_bid),
        ),
    )


def _propagate_edits(rows: pl.DataFrame) -> pl.DataFrame:
    """Clears the fields that an edit of another field has made wrong."""

    def clear_stale_id(column: str, is_stale: pl.Expr) -> pl.Expr:
        return pl.when(~is_stale | _is_edited(column)).then(column)

    is_moved = _is_edited(*NAME_COLUMNS, "campaign_id", "ad_group_id")
    is_other_campaign = _is_edited("campaign", "campaign_id")
    return rows.with_columns(
        clear_stale_id("campaign_id", _is_edited("campaign")),
        clear_stale_id("ad_group_id", _is_edited(*NAME_COLUMNS)),
        pl.when(~is_moved).then(pl.col("existing_keyword_count", "existing_negative_count")),
        pl.when(~is_other_campaign).then(pl.col("is_automatic", "campaign_type", "bid_strategy")),
        pl.when(~_is_edited("action")).then("move_id"),
    )
