"""Plans for ads in several currencies."""

import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.plan.accounts import select_ads
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.source import AccountSource

ADS = {"ad_id": ["a", "b", "c"], "advertiser_id": ["acme", "acme", "bolt"], "currency": ["EUR", "JPY", "EUR"]}
SOURCE = AccountSource.from_tables({"ads": pl.DataFrame(ADS)})


def test_each_currency_is_own_account():
    assert select_ads(SOURCE, PlanSettings())["account"].n_unique() == 3


@pytest.mark.parametrize("setting", ["budget", "max_bid", "max_cpa"])
def test_amount_needs_single_currency(setting):
    with pytest.raises(InputError, match=f"--{setting} .* EUR, JPY. Choose with --advertiser"):
        select_ads(SOURCE, PlanSettings(**{setting: 5.0}))

    assert select_ads(SOURCE, PlanSettings(advertiser="bolt", **{setting: 5.0}))["ad_id"].to_list() == ["c"]
