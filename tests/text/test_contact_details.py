import phonenumbers
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetmatch_tf.text.contact_details import has_contact_details
from hetmatch_tf.text.normalization import normalize_keyword
from hetmatch_tf.text.phone_numbers import NATIONAL_REGIONS
from tests.support import hypothesis_settings

CONTACTS = [
    "jane.doe+shop@example.co.uk",
    "order status ＪＯ＠example.com",
    "415-555-0123",
    "plumber (415) 555 0123",
    "4155550123 refund",
    "+44 20 7946 0958",
    "020 7946 0958",
    "01 99 00 12 34",
    "电话13800138000",
    "call me 555-0123",
    "smith auto parts 415-555-0123",
    "spare part +44 20 7946 0958",
    "312–555–0187",
    "312 − 555 − 0187",
    "312/555/0187",
    "312-555\u200b-01\u00ad87",
    "312-555-0188x4",
    "312-555-0188ext12",
    "kettle-312-555-0187",
    "model 3 312-555-0187",
    "91234 56780",
    "kettle 2 91234 56780 5 pack",
    "९१२३४ ५६७८०",
    "٠٥٠ ١٢٣ ٤٥٦٧",
    "919123456781",
    "(21) 98765-4321",
    "21987654321",
    "8 (912) 345-67-89",
    "090ー1234ー5678",
    "0151 23456789",
    "55 1234 5678",
    "612 34 56 78",
    "612 345 678",
    "312-555-0187/312-555-0188",
    "312-555-0187(2)",
    "800-500-1000",
    "8 (912) 345-67-89x4",
    "8123 4567",
    "+44 (0) 20 7946 0958",
    "teléfono 612345678",
    "tel3125550187",
    "sam.lee@outlook",
    "sam @ gmail",
    "sam.lee@acme",
    "sam@example com",
    "sam%40example.com",
    "sam [at] example [dot] com",
    "sam at gmail dot com",
    "sam@exam\u200bple.com",
    # The card networks' test numbers.
    "4111 1111 1111 1111",
    "refund 5555-5555-5555-4444 12/28",
    "4242424242424242",
    "3782 822463 10005",
    "3056 930902 5904",
    "serial 6011111111111117",
]
NOT_CONTACTS = [
    "wr55x10942",
    "da29-00020b filter",
    "whirlpool 4396841",
    "bosch 00611327 pump",
    "90915-10003",
    "part number 530-450-6469",
    "part no. 5304506469",
    "isbn 0306406152",
    "9780306406157",
    "tyres 205 55 16",
    "ab-415-555-0123",
    "2019-2020 calendar",
    "100 ft @ 12 awg",
    "call of duty 4",
    "4111 1111 1111 1112",  # Fails the Luhn check.
    "1234567812345670",  # Passes the Luhn check, but has no issuer prefix.
    "4006381333931",
    "4 006381 333931",
    "978-0-306-40615-7",
    "0-306-40615-2",
    "schlage 043156889938",
    "black and decker 90567077",
    "husqvarna 532197253",
    "honeywell filter 50028044-001",
    "1000.051.824 drill bit set",
    "57 1/2 37 1/2",
    "filter 19.75 21.50",
    "cabinet 600 600 1200",
    "jeans 30 32 34 36",
    "5000-10000mah",
    "1920x1080 2560x1440",
    "2024-01-15",
    "velux 2222/2230/2234/2246",
    "folding@home",
    "kettles at walmart.com",
    "",
]


@pytest.mark.parametrize("text", CONTACTS + NOT_CONTACTS)
def test_has_contact_details_distinguishes_contacts_from_part_numbers(text):
    assert pl.select(has_contact_details(pl.lit(normalize_keyword(text)))).item() == (text in CONTACTS)


def detect_contacts(texts):
    return pl.select(has_contact_details(pl.lit(pl.Series(texts, dtype=pl.String)))).to_series().to_list()


def test_has_contact_details_keeps_row_order_and_nulls():
    texts = [normalize_keyword(text) for text in NOT_CONTACTS + CONTACTS]
    assert detect_contacts([None, *texts]) == [None] + [False] * len(NOT_CONTACTS) + [True] * len(CONTACTS)
    assert detect_contacts([]) == []


@pytest.mark.parametrize("format_name", ["NATIONAL", "INTERNATIONAL", "E164"])
def test_has_contact_details_detects_example_mobile_number_of_each_region(format_name):
    number_format = getattr(phonenumbers.PhoneNumberFormat, format_name)
    mobile = phonenumbers.PhoneNumberType.MOBILE
    numbers = [phonenumbers.example_number_for_type(region, mobile) for region in NATIONAL_REGIONS]
    texts = [f"kettle {phonenumbers.format_number(number, number_format)} refund" for number in numbers]
    assert [text for text, found in zip(texts, detect_contacts(texts), strict=True) if not found] == []


@hypothesis_settings
@given(st.text("0123456789", min_size=14, max_size=14))
def test_exactly_one_check_digit_completes_a_card_number(digits):
    assert sum(detect_contacts([f"4{digits}{check_digit}" for check_digit in range(10)])) == 1


@hypothesis_settings
@given(st.text("0123456789", min_size=11, max_size=12))
def test_barcodes_are_not_contact_details(digits):
    weighted_sum = sum(int(digit) * (1 + 2 * (index % 2)) for index, digit in enumerate(digits.zfill(12)))
    assert detect_contacts([f"kettle {digits}{-weighted_sum % 10}"]) == [False]


@hypothesis_settings
@given(st.text(max_size=8), st.text("0123456789 ()+-./x٣", max_size=30))
def test_adjacent_text_does_not_hide_a_phone_number(prefix, digits):
    assert detect_contacts([normalize_keyword(f"{prefix}{digits} kettle 312-555-0187")]) == [True]
