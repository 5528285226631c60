import polars as pl
import pytest

from hetmatch_tf.policy.ad_directory import AdDirectory
from hetmatch_tf.policy.rule_tables import RULE_COLUMNS, normalize_rules
from hetmatch_tf.query import Principal


@pytest.fixture(scope="session")
def ads(logs_directory):
    return pl.read_parquet(logs_directory / "ads.parquet")


@pytest.fixture(scope="session")
def advertiser(ads):
    """The advertiser with the most ads."""
    return Principal(ads["advertiser_id"].mode().min())


@pytest.fixture
def block_keyword(recommender, monkeypatch):
    """Makes the shared recommender apply one exact rule, without changing its directory."""

    def apply_rule(keyword, **scope):
        row = {"keyword": keyword, "match_type": "exact", **scope}
        rules = normalize_rules(pl.DataFrame([row], dict.fromkeys(RULE_COLUMNS, pl.String)))
        rules = rules.with_columns(owner_id=pl.lit(None, pl.String))
        monkeypatch.setattr(recommender.graph.policy, "_poll_rules", lambda: rules)

    return apply_rule


@pytest.fixture
def remove_ad(recommender, monkeypatch):
    """Makes the shared recommender treat one ad as removed."""

    def apply_status(ad_id):
        policy = recommender.graph.policy
        ads = recommender.graph.ads.with_columns(
            status=pl.when(pl.col("ad_id") == ad_id).then(pl.lit("removed"))
        )
        monkeypatch.setattr(policy, "ads", AdDirectory(ads, policy.ads.category_names))

    return apply_status
