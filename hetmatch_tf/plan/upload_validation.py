"""Finds the rows of a review table that cannot go in a platform's upload file, and says why."""

import polars as pl

from hetmatch_tf.core.spreadsheet import FORMULA_START
from hetmatch_tf.plan.bid_limits import add_bid_limits
from hetmatch_tf.plan.codes import IS_ADDITION, IS_BID_CHANGE, IS_NEGATIVE, Action
from hetmatch_tf.platforms.upload_files import ASIN_PATTERN, MODIFIER_TEXT, NAME_FIELDS, list_template_fields
from hetmatch_tf.platforms.upload_formats import UPLOAD_FORMATS, RecordType, UploadFormat
from hetmatch_tf.platforms.vocabulary import PATTERNS

# A condition, and the reason to refuse the rows that meet it.
Check = tuple[pl.Expr, str | pl.Expr]

ID_COLUMNS = ["campaign_id", "ad_group_id", "keyword_id"]
AD_GROUP_KEY = ["advertiser_id", "campaign", "ad_group", "campaign_id", "ad_group_id"]
IS_UNREFUSED = pl.col("refused").is_null()
# The zero-width non-joiner and joiner are part of the spelling in some scripts. U+FFFC and U+FFFD stand for
# lost characters.
_CONTROL_CHARACTER = r"[\p{C}\ufffc\ufffd--[\u200c\u200d]]"
_CAMPAIGN_TYPES_WITHOUT_KEYWORDS = ["shopping", "performance max", "dynamic search", "app"]
_ROUNDED_ID = r"^\d+(?:[.,]\d*)?[eE]\+?\d+$"
_FORMULA_REFUSAL = "a spreadsheet would run its text, or its campaign's or ad group's, as a formula"


def add_refusals(rows: pl.DataFrame, platform: str | None = None) -> pl.DataFrame:
    """Checks each row against the rules of an upload format.

    Args:
        rows: A table with `review_keys.KEY_SCHEMA` and `refused`. A row that is refused already stays so.
        platform: A key of `UPLOAD_FORMATS`, or None to check each row against its own ad's platform.

    Returns:
        `rows`, in which `refused` says why a row cannot be uploaded. It is null if the row can be, or if its
        platform has no upload format.
    """
    upload_platform = pl.lit(platform) if platform else pl.col("platform").str.to_lowercase()
    table = add_bid_limits(rows.with_columns(platform=upload_platform)).with_row_index("row_index")
    parts = [table.clear().select("row_index", "refused")]
    for part in table.partition_by("platform"):
        upload_format = UPLOAD_FORMATS.get(part["platform"][0])
        checked_part = _check_rows(part, upload_format) if upload_format else part
        parts.append(checked_part.select("row_index", "refused"))
    return rows.with_columns(pl.concat(parts).sort("row_index")["refused"])


def refuse_rows(rows: pl.DataFrame, *checks: Check) -> pl.DataFrame:
    """Gives each row that has no refusal yet that of the first check that it fails.

    Args:
        rows: A table with the column `refused`.
        *checks: The checks, in order of precedence. A null condition counts as false.

    Returns:
        `rows` with the new refusals.
    """
    refusals = [
        pl.when(condition).then(pl.lit(reason) if isinstance(reason, str) else reason)
        for condition, reason in checks
    ]
    return rows.with_columns(pl.coalesce("refused", *refusals))


def is_text_refused(text: pl.Expr, platform: pl.Expr, is_negative_phrase: bool = False) -> pl.Expr:
    """Tests whether a platform would refuse a text as a new keyword or negative.

    Args:
        text: A string expression.
        platform: A string expression. Without an upload format, only formulas and control characters fail.
        is_negative_phrase: Whether the limits of a negative phrase apply.

    Returns:
        A Boolean expression without nulls.
    """
    conditions = [text.str.contains(FORMULA_START), text.str.contains(_CONTROL_CHARACTER)]
    for name, upload_format in UPLOAD_FORMATS.items():
        checks = _list_text_checks(upload_format, text, pl.lit(is_negative_phrase))
        is_refused = pl.any_horizontal(condition for condition, _ in checks)
        conditions.append((platform.cast(pl.String).str.to_lowercase() == name) & is_refused)
    return pl.any_horizontal(conditions).fill_null(False)


def format_missing_fields(upload_format: UploadFormat, action: str) -> str:
    """Says which fields an action on a keyword needs, and how to provide them.

    Args:
        upload_format: The format of the upload file.
        action: An `Action`.

    Returns:
        A predicate such as "needs the campaign and ad_group: import a report that has them, ...".
    """
    return _format_required_fields(upload_format.get_keyword_record(action))


def _format_required_fields(record: RecordType) -> str:
    *columns, last_column = record.required_fields[0]
    if record.required_fields[0][0] in ID_COLUMNS:
        remedy = "import the bulk download too"
    elif record.action in (Action.BID, Action.PAUSE):
        remedy = "import a keyword report too"
    else:
        remedy = "import a report that has them, or give --campaign and --ad_group"
    return f"needs the {' and '.join(filter(None, [', '.join(columns), last_column]))}: {remedy}"


def _check_rows(rows: pl.DataFrame, upload_format: UploadFormat) -> pl.DataFrame:
    rows = rows.with_columns(record_index=upload_format.build_record_index())
    no_record = pl.format(f"{upload_format.display_name} has no such row for a {{}} target", "target_kind")
    checks: list[Check] = [
        (pl.col("record_index").is_null(), no_record),
        (pl.col("keyword").is_null(), "has no keyword"),
        *_restrict_checks(IS_ADDITION, _list_destination_checks()),
    ]
    for index in rows["record_index"].drop_nulls().unique():
        record_checks = _list_record_checks(upload_format, upload_format.records[index])
        checks += _restrict_checks(pl.col("record_index") == index, record_checks)
    checks += _restrict_checks(IS_ADDITION | IS_NEGATIVE, _list_new_target_checks(upload_format))
    checks += _list_id_checks(upload_format) + _list_bid_checks()
    # Only the rows that passed the other checks count towards the size of an ad group.
    return refuse_rows(refuse_rows(rows, *checks), *_list_size_checks(upload_format))


def _restrict_checks(applies: pl.Expr, checks: list[Check]) -> list[Check]:
    return [(applies & condition, reason) for condition, reason in checks]


def _list_destination_checks() -> list[Check]:
    campaign_type = pl.col("campaign_type")
    return [
        (pl.col("is_automatic"), "an automatic campaign takes no keywords: add it to a manual one"),
        (
            campaign_type.is_in(_CAMPAIGN_TYPES_WITHOUT_KEYWORDS),
            pl.format("a campaign of the type '{}' takes no keywords", campaign_type),
        ),
    ]


def _list_record_checks(upload_format: UploadFormat, record: RecordType) -> list[Check]:
    fields = list_template_fields(upload_format, record)
    checks: list[Check] = [(~record.has_required_fields(), _format_required_fields(record))]
    if record.match_types:
        is_permitted = pl.col("match_type").is_in(list(record.match_types))
        # The id of an existing keyword identifies it without a match type.
        is_permitted = is_permitted.fill_null("keyword_id" in fields)
        checks.append((~is_permitted, f"needs one of the match types {', '.join(record.match_types)}"))
    # An apostrophe would escape a formula, but the platform would take it for part of the text.
    for text in (pl.col(column) for column in NAME_FIELDS if column in fields):
        checks.append(
            (text.str.contains(FORMULA_START) & ~text.str.contains(MODIFIER_TEXT), _FORMULA_REFUSAL)
        )
    return checks


def _list_new_target_checks(upload_format: UploadFormat) -> list[Check]:
    keyword = pl.col("keyword")
    is_keyword = pl.col("target_kind") == "keyword"
    is_product = keyword.str.contains(f"{ASIN_PATTERN}|{PATTERNS['target_expression']}")
    is_negative_phrase = IS_NEGATIVE & (pl.col("match_type") == "phrase")
    return [
        (keyword.str.contains(_CONTROL_CHARACTER), "has a control or invisible character"),
        (keyword.str.contains(FORMULA_START), _FORMULA_REFUSAL),
        (~is_keyword & ~is_product, "is neither an ASIN nor a product targeting expression"),
        *_restrict_checks(is_keyword, _list_text_checks(upload_format, keyword, is_negative_phrase)),
    ]


def _list_text_checks(upload_format: UploadFormat, text: pl.Expr, is_negative_phrase: pl.Expr) -> list[Check]:
    forbidden_character = text.str.extract(upload_format.forbidden_character, 0)
    max_characters = upload_format.max_characters
    checks: list[Check] = [
        (text.str.len_chars() > max_characters, f"has more than {max_characters} characters"),
        (forbidden_character.is_not_null(), pl.format("has the character '{}'", forbidden_character)),
    ]
    checks += [
        (text.str.contains(pattern), reason) for reason, pattern in upload_format.forbidden_patterns.items()
    ]
    word_count = text.str.count_matches(r"\S+")
    if limit := upload_format.max_negative_phrase_words:
        checks.append((is_negative_phrase & (word_count > limit), f"is a phrase of more than {limit} words"))
    if limit := upload_format.max_words:
        checks.append((word_count > limit, f"has more than {limit} words"))
    return checks


def _list_id_checks(upload_format: UploadFormat) -> list[Check]:
    fields = {
        name for record in upload_format.records for name in list_template_fields(upload_format, record)
    }
    checks: list[Check] = []
    for column in sorted(fields.intersection(ID_COLUMNS)):
        reason = f"a spreadsheet has rounded its {column}: restore the id, or the row_key column"
        checks.append((pl.col(column).str.contains(_ROUNDED_ID), reason))
        checks.append((pl.col(column).str.contains(FORMULA_START), _FORMULA_REFUSAL))
        if upload_format.console_id:
            reason = f"its {column} is from the console: import the bulk download, which has other ids"
            checks.append((pl.col(column).str.contains(upload_format.console_id), reason))
    return checks


def _list_bid_checks() -> list[Check]:
    bid = pl.col("bid")
    is_bid_change = IS_BID_CHANGE
    has_bid = IS_ADDITION | is_bid_change
    return [
        (is_bid_change & bid.is_null(), "has no bid"),
        (is_bid_change & (pl.col("bid_strategy") == "automated"), "its campaign's bids are automated"),
        (has_bid & (bid < pl.col("min_bid")), pl.format("its bid is below the minimum of {}", "min_bid")),
        (has_bid & (bid > pl.col("max_bid")), pl.format("its bid is above the maximum of {}", "max_bid")),
    ]


def _list_size_checks(upload_format: UploadFormat) -> list[Check]:
    def count_rows(is_counted: pl.Expr, existing_column: str) -> pl.Expr:
        # Without names or ids, a row has been refused already.
        new_count = (is_counted & IS_UNREFUSED).cum_sum().over(AD_GROUP_KEY)
        return pl.col(existing_column).fill_null(0) + new_count

    keyword_count = count_rows(IS_ADDITION, "existing_keyword_count")
    negative_count = count_rows(IS_NEGATIVE, "existing_negative_count")
    if upload_format.negatives_count_as_keywords:
        keyword_count = negative_count = keyword_count + negative_count
    limits = [
        (IS_ADDITION, keyword_count, upload_format.max_keywords, "keywords"),
        (IS_NEGATIVE, negative_count, upload_format.max_negatives, "negatives"),
    ]
    return [
        (is_counted & (count > limit), f"the ad group would have more than {limit:,} {noun}")
        for is_counted, count, limit, noun in limits
        if limit
    ]
