"""Validation of `Query` and `Principal`, which needs no model."""

import re

import pytest

from hetmatch_tf import InputError
from hetmatch_tf.query import OPERATOR, Principal, Query


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "Give an ad_id"),
        ({"title": " ", "brand": "Acme"}, "Give an ad_id"),
        ({"ad_id": 7}, "ad_id must be a string, not 7."),
        ({"title": "mug", "shop": b"x"}, "shop must be a string, not b'x'."),
        ({"title": "x" * 10_001}, "title has 10,001 characters; the limit is 10,000."),
        ({"title": "\ud800"}, "title is not valid Unicode."),
        ({"title": "mug", "top_k": 0}, "top_k must be an integer from 1 to 1000, not 0."),
        ({"title": "mug", "top_k": 1001}, "not 1001."),
        ({"title": "mug", "top_k": True}, "not True."),
        ({"title": "mug", "exclude": "all"}, "exclude must be one of bid, seen, none, not 'all'."),
        ({"title": "mug", "exclude_keywords": "mug"}, "exclude_keywords must be a list of strings, not str."),
        ({"title": "mug", "exclude_keywords": None}, "must be a list of strings, not NoneType."),
        ({"title": "mug", "keywords": 5}, "keywords must be a list of strings, not int."),
        ({"title": "mug", "keywords": ["mug", None]}, "keywords[1] must be a string, not None."),
        ({"title": "mug", "keywords": ["mug"] * 5001}, "keywords has 5,001 keywords; the limit is 5,000."),
    ],
)
def test_query_error_names_field_and_value(fields, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Query(**fields)


def test_query_accepts_values_at_limits():
    assert Query(description="x" * 10_000, top_k=1000, keywords=["mug"] * 5000).has_text
    assert not Query("ad-1", top_k=1, keywords=[]).has_text


def test_principal_is_operator_only_without_advertiser_id():
    assert Principal() == OPERATOR
    assert OPERATOR.is_operator
    assert not Principal("acme").is_operator
    assert not Principal("").is_operator


def test_principal_rejects_non_string_advertiser_id():
    with pytest.raises(InputError, match="advertiser_id must be a string, not 7"):
        Principal(7)
