"""Keeps users' text from running as a formula in files that people open in a spreadsheet.

A formula can also start inside a value. A spreadsheet that splits on semicolons or tabs ignores the quotation
marks around a comma-separated field, because they are not at the start of one of its own fields. It therefore
starts a cell after every semicolon, tab or line break, and only an apostrophe there disables the formula.
"""

import polars as pl

# A ZIP archive (.xlsx, .ods) and a compound document (.xls).
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Some spreadsheets treat the full-width signs as the ASCII ones.
_FORMULA_SIGN = r"[=+@＝＋＠－-]"
_LEADING_FORMULA = rf"[\s\x00]*{_FORMULA_SIGN}|[\t\r]"
# A delimiter, followed by the characters that a CSV parser may strip from the start of a cell.
_CELL_BOUNDARY = r'[;\t\n\v\f\r\x85\u2028\u2029][\s\x00"]*'
FORMULA_START = rf"^(?:{_LEADING_FORMULA})|{_CELL_BOUNDARY}{_FORMULA_SIGN}"
# Text that looks escaped already is escaped again, so that unescaping is unambiguous.
_ESCAPED_LEADING_FORMULA = rf"('*(?:{_LEADING_FORMULA}))"
_ESCAPED_SIGN = rf"('*{_FORMULA_SIGN})"
_LIST_SEPARATOR = " | "


def join_lists(table: pl.DataFrame) -> pl.DataFrame:
    """Converts lists of strings to text, because a CSV cell cannot hold a list.

    Args:
        table: Any table. Call `escape_formulas` on the result, not on the argument.

    Returns:
        The table, in which `["a", "b"]` is `a | b` and an empty list is null.
    """
    lists = pl.col(pl.List(pl.String))
    return table.with_columns(lists.list.join(_LIST_SEPARATOR).replace("", None))


def escape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """Puts an apostrophe before any text that a spreadsheet would run as a formula.

    Args:
        table: Any table. Only its string columns change.

    Returns:
        The escaped table, in which `=1` is `'=1` and `a;=1` is `a;'=1`. `unescape_formulas` restores the
        original.
    """
    text = pl.col(pl.String)
    text = text.str.replace_all(f"({_CELL_BOUNDARY}){_ESCAPED_SIGN}", "${1}'${2}")
    text = text.str.replace(f"^{_ESCAPED_LEADING_FORMULA}", "'${1}")
    return table.with_columns(text)


def unescape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """Removes the apostrophes that `escape_formulas` added.

    Args:
        table: A table that was read back from an escaped file.

    Returns:
        The table with its original text.
    """
    text = pl.col(pl.String)
    text = text.str.replace(f"^'{_ESCAPED_LEADING_FORMULA}", "${1}")
    text = text.str.replace_all(f"({_CELL_BOUNDARY})'{_ESCAPED_SIGN}", "${1}${2}")
    return table.with_columns(text)
