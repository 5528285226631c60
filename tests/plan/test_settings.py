"""The target of a plan."""

import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.plan.settings import PlanSettings, parse_ratio, validate_target_metrics


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        *(("max_acos", text, 0.3) for text in ("0.3", "0,3", "30", "30%", " 30 % ")),
        ("max_acos", "150%", 1.5),
        ("max_acos", "1", 1),
        ("max_acos", "", 0),
        *(("min_roas", text, 4) for text in ("4", "400", "400%")),
        ("min_roas", "12", 12),
    ],
)
def test_ratio_is_read_as_fraction_or_percentage(name, text, expected):
    assert parse_ratio(name, text) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "expected_message"), [("2.5", "2.5% or 250%"), ("low", "'low'"), ("%", "'%'")]
)
def test_unclear_ratio_is_refused(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_ratio("max_acos", text)


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"max_acos": 30}, r"\(3,000%\). For 30%, give 0.3"),
        ({"min_roas": 400}, "For 400%, give 4"),
        ({"max_cpa": 5, "min_roas": 4}, "one target, not --max_cpa and --min_roas"),
        ({"max_acos": float("nan")}, "--max_acos"),
    ],
)
def test_invalid_target_is_refused(values, expected_message):
    with pytest.raises(InputError, match=expected_message):
        PlanSettings(**values)


@pytest.mark.parametrize(
    ("values", "metrics", "expected_message"),
    [
        ({"max_acos": 0.3}, {"cost", "conversions"}, "no sales.*--max_cpa"),
        ({"min_roas": 4}, {"sales"}, "no cost"),
        ({"max_cpa": 5}, {"conversions"}, "no cost"),
    ],
)
def test_target_needs_its_metrics(values, metrics, expected_message):
    with pytest.raises(InputError, match=expected_message):
        validate_target_metrics(PlanSettings(**values), metrics.__contains__)
