"""Amazon's product ids."""

import polars as pl

# Unanchored regular expressions, in upper case.
GENERATED_ASIN = "B0[A-Z0-9]{8}"
# The ASIN of a book is its ISBN-10.
PRODUCT_ID = GENERATED_ASIN + "|[0-9]{9}[0-9X]"


def unwrap_asin_expression(text: pl.Expr) -> pl.Expr:
    """Converts a product target to the search term that it matches.

    Args:
        text: Normalized text, such as `asin="b0abcd1234"`.

    Returns:
        The ASIN of such a target. Any other text is unchanged.
    """
    return text.str.replace(r'^asin="(.*)"$', "${1}")
