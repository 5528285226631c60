import polars as pl
import pytest

from hetmatch_tf.backtesting.result import BacktestResult


def create_result(lead, covered_lead=(0.2, 0.1, 0.3), ad_count=100):
    rows = [
        ("hetmatch", "all", "ads_with_pairs", *[float(ad_count)] * 3),
        ("hetmatch", "all", "recall@20", 0.3, 0.2, 0.4),
        ("old", "all", "recall@20", 0.3 - lead[0], 0.0, 1.0),
        ("hetmatch", "all", "recall@20 minus old", *lead),
        ("hetmatch", "covered_by_all", "recall@20 minus old", *covered_lead),
    ]
    table = pl.DataFrame(rows, ["method", "slice", "metric", "value", "low", "high"], orient="row")
    return BacktestResult(table, version=1, period=None, notes=[], forecast_bins=pl.DataFrame())


@pytest.mark.parametrize(
    ("lead", "ad_count", "expected_text"),
    [
        ((0.2, 0.1, 0.3), 100, "HetMatch beats old: Recall@20 is 0.300 against 0.100."),
        ((0.2, -0.1, 0.5), 100, "HetMatch does not differ significantly from old"),
        ((-0.2, -0.3, -0.1), 100, "HetMatch is behind old"),
        ((0.2, 0.1, 0.3), 19, "Only 19 ad(s)"),
    ],
)
def test_conclusion_follows_the_paired_interval(lead, ad_count, expected_text):
    result = create_result(lead, ad_count=ad_count)
    assert result.format_conclusions()[0].startswith(expected_text)
    assert result.is_hetmatch_best == ("beats" in expected_text)


def test_lead_that_depends_on_omitted_ads_is_qualified():
    assert create_result((0.2, 0.1, 0.3)).format_exceptions() == []
    assert create_result((0.2, 0.1, 0.3), covered_lead=(-0.1, -0.15, -0.05)).format_exceptions() == [
        "On the ads that every method covers, the difference from old does not hold: -0.100 [-0.150, -0.050]."
    ]
