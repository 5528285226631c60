"""Recognizes payment card numbers and barcodes by their layout and check digit."""

import re

_CARD_LAYOUT = re.compile(r"\d{14,19}|\d{4}([ .-]+\d{4}){3}([ .-]+\d{3})?|\d{4}[ .-]+\d{6}[ .-]+\d{4,5}")
# Issuer prefixes with their lengths. None has 13 digits, the length of an EAN or an ISBN.
_CARD_DIGITS = re.compile(
    r"3[47]\d{13}"  # American Express
    r"|3[0689]\d{12}"  # Diners Club
    r"|(2[2-7]|35|[456]\d|8[12])\d{14}(\d{3})?"  # Mastercard, Mir, JCB, Visa, Discover, UnionPay, RuPay
)
_BARCODE_LAYOUT = re.compile(
    r"\d{12,14}"
    r"|\d[ -]\d{5}[ -]\d{5}[ -]\d"  # UPC-A, as printed
    r"|\d[ -]\d{6}[ -]\d{6}"  # EAN-13, as printed
    r"|97[89]([ -]?\d){10}"  # ISBN-13
)
_NON_DIGIT = re.compile(r"\D")


def is_card_number(number: str) -> bool:
    """Tests for a payment card number.

    Args:
        number: ASCII digits and their separators.

    Returns:
        True if `number` has a card's layout, an issuer's prefix and length, and a valid Luhn check digit.
    """
    if not _CARD_LAYOUT.fullmatch(number) or is_barcode(number):
        return False
    if not _CARD_DIGITS.fullmatch(_NON_DIGIT.sub("", number)):
        return False
    undoubled_digits, doubled_digits = _split_alternate_digits(number)
    checksum = sum(undoubled_digits) + sum(sum(divmod(2 * digit, 10)) for digit in doubled_digits)
    return checksum % 10 == 0


def is_barcode(number: str) -> bool:
    """Tests for a UPC-A, an EAN-13, an ISBN-13 or a GTIN-14.

    Args:
        number: ASCII digits and their separators.

    Returns:
        True if `number` has a barcode's layout and a valid GS1 check digit.
    """
    if not _BARCODE_LAYOUT.fullmatch(number):
        return False
    unweighted_digits, tripled_digits = _split_alternate_digits(number)
    return (sum(unweighted_digits) + 3 * sum(tripled_digits)) % 10 == 0


def _split_alternate_digits(number: str) -> tuple[list[int], list[int]]:
    """Returns the digits at even and at odd offsets from the check digit."""
    digits = [int(digit) for digit in reversed(_NON_DIGIT.sub("", number))]
    return digits[::2], digits[1::2]
