"""The number parser that every column shares."""

import polars as pl
import pytest

from hetmatch_tf.logs.numbers import infer_decimal_mark, parse_numbers

POINT_NUMBERS = {
    ".25": 0.25,
    "$.40": 0.4,
    "6.0E-01": 0.6,
    "1.5e+3": 1500,
    "-$2.50": -2.5,
    "$-2.50": -2.5,
    "($2.50)": -2.5,
    "US$ 1,200.5": 1200.5,
    "USD.25": 0.25,
    "USD $3.5": 3.5,
    "$3.5 USD": 3.5,
    "3.5GBP": 3.5,
    "Rs. 12.5": 12.5,
    "RM4.20": 4.2,
    "￥１２０": 120,
    "120円": 120,
    "\u200f7.5 د.إ.\u200f": 7.5,
    "$ -": 0,
}
COMMA_NUMBERS = {",25": 0.25, "6,0E-01": 0.6, "R$ 1.200,5": 1200.5, "3,5 zł": 3.5, "12,5 руб.": 12.5}
SPREADSHEET_ERRORS = ["#DIV/0!", "#N/A", "#VALUE!", "#NAME?", "#¡DIV/0!", "#NV", "#####", "Err:502"]


@pytest.mark.parametrize(("decimal_mark", "expected"), [(".", POINT_NUMBERS), (",", COMMA_NUMBERS)])
def test_number_formats_are_parsed_with_and_without_decimal_mark(decimal_mark, expected):
    texts = pl.Series(list(expected))

    assert infer_decimal_mark(texts) == decimal_mark
    assert parse_numbers(texts, decimal_mark).to_list() == list(expected.values())
    assert parse_numbers(texts, "").to_list() == list(expected.values())


@pytest.mark.parametrize("decimal_mark", [".", ",", ""])
def test_text_with_digits_is_not_a_number(decimal_mark):
    texts = pl.Series([*SPREADSHEET_ERRORS, "$", "USD", ".", "e5", "1-2", "5%", "< 10", "2 pans", "inf", "7"])

    assert parse_numbers(texts, decimal_mark).drop_nulls().to_list() == [7]


@pytest.mark.parametrize("decimal_mark", [".", ",", ""])
def test_scientific_notation_has_no_thousands_separator(decimal_mark):
    assert parse_numbers(pl.Series(["2.000E+01", "2,000E+01", "1.5e2"]), decimal_mark).to_list() == [
        20,
        20,
        150,
    ]


@pytest.mark.parametrize(("impressions", "cost"), [("30,415", "7,50"), ("30.415", "7.50")])
def test_impressions_have_no_fraction_under_decimal_mark_of_cost(read_content, impressions, cost):
    batch = read_content(f"ad_id;keyword;impressions;cost\n1;rug;{impressions};{cost}\n")

    assert batch.rows.select("impressions", "cost").rows() == [(30415, 7.5)]


def test_spreadsheet_error_damages_summed_column_and_is_missing_bid(read_content):
    bid_rows = [f"1,kettle,{error},2" for error in SPREADSHEET_ERRORS]
    cost_rows = [f"2,kettle,0.5,{error}" for error in SPREADSHEET_ERRORS if error != "#N/A"]

    batch = read_content("\n".join(["ad_id,keyword,bid,cost", *bid_rows, *cost_rows]), "bids.csv")

    assert batch.rows.select("ad_id", "bid", "cost").rows() == [("1", None, 2)] * len(bid_rows)
    assert batch.damaged["reason"].to_list() == ["cost is a spreadsheet error"] * len(cost_rows)
