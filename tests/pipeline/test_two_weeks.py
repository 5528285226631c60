"""Fourteen nights of real commands on one output directory, with faults in the logs of most nights."""

from datetime import date, datetime, time, timedelta

import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf.generate import generate
from hetmatch_tf.query import Principal
from tests.pipeline.support import (
    build_arguments,
    read_metrics,
    read_service_state,
    read_suggestions,
    run_cli,
)
from tests.support import assert_same_ranking, call_signature, get_keyword_scores, read_logs

pytestmark = [pytest.mark.slow, pytest.mark.extended]

AD_COUNT = 300
# The generated logs have 28 days. The first night has the first 15 of them.
FIRST_NIGHT_DAY = date(2026, 3, 16)
EXIT_HELD_BACK = 3
# The change of the mean from one version to the next. Doubled clicks or a stretched period would exceed it.
EXPECTED_CLICKS_TOLERANCE = 0.25
SESSION_KEYWORD = "stuck mouse button"
CRAWLER_KEYWORD = "qa smoke test"


class Marketplace:
    """Delivers each night's logs, runs the command on them, and checks what is then in service."""

    def __init__(self, directory, capsys):
        generate(AD_COUNT, str(directory / "source"))
        self.tables = read_logs(directory / "source")
        self.tables["ads"] = self.tables["ads"].with_columns(
            time=datetime.combine(FIRST_NIGHT_DAY, time.min), status=pl.lit("enabled")
        )
        self.directory = directory
        self.output_directory = directory / "out"
        self.capsys = capsys
        self.night = 0
        self.has_block = False
        self.active_ad_ids = set(self.tables["ads"]["ad_id"])
        self.forbidden_keywords = {SESSION_KEYWORD, CRAWLER_KEYWORD}
        self.previous_mean_clicks = None

    @property
    def day(self):
        """The last day of the current night's logs."""
        return FIRST_NIGHT_DAY + timedelta(days=self.night - 1)

    @property
    def version(self):
        return hetmatch_tf.load(self.output_directory).version

    def start_night(self, night):
        assert night == self.night + 1
        self.night = night

    def append_rows(self, table, rows):
        """Adds rows that stay in the logs of all later nights."""
        self.tables[table] = pl.concat([self.tables[table], rows], how="diagonal_relaxed")

    def append_session(self, keyword, ad_ids):
        rows = pl.DataFrame({"ad_id": ad_ids}).with_columns(
            keyword=pl.lit(keyword),
            session_id=pl.lit(keyword),
            time=datetime.combine(self.day, time(12)),
            count=1,
        )
        self.append_rows("ad_clicks", rows)

    def append_ad_snapshot(self, ad_id, **values):
        row = self.tables["ads"].filter(ad_id=ad_id).tail(1)
        columns = {name: pl.lit(value) for name, value in values.items()}
        self.append_rows("ads", row.with_columns(time=datetime.combine(self.day, time.min), **columns))

    def deliver_logs(self, missing_tables=(), **replaced_tables):
        """Writes each table's rows up to the current day as `TABLE/part-0.parquet`, and returns the logs."""
        logs_directory = self.directory / f"logs-{self.night}"
        for name, rows in (self.tables | replaced_tables).items():
            if name in missing_tables:
                continue
            if "time" in rows.columns:
                rows = rows.filter(pl.col("time").dt.date() <= self.day)
            (logs_directory / name).mkdir(parents=True)
            rows.write_parquet(logs_directory / name / "part-0.parquet")
        return logs_directory

    def run_command(self, *arguments, expected_status=0):
        return run_cli(self.capsys, *arguments, expected_status=expected_status)

    def assert_published(self, command, logs_directory, *flags):
        """Runs `run` or `score`, and asserts that the night's logs are in service. Returns the output."""
        previous_version = self.version if self.night > 1 else 0
        output = self.run_command(*self._build_arguments(command, logs_directory), *flags)
        recommender = hetmatch_tf.load(self.output_directory)
        assert recommender.version > previous_version
        assert recommender.graph.metadata["days"] == 14 + self.night
        assert "days are empty" not in output
        self.assert_invariants()
        return output

    def assert_held_back(self, command, logs_directory, reason):
        """Runs `run` or `score`, and asserts that it gives `reason` and keeps the version in service."""
        previous_version = self.version
        previous_suggestions = read_suggestions(self.output_directory)
        arguments = self._build_arguments(command, logs_directory)
        output = self.run_command(*arguments, expected_status=EXIT_HELD_BACK)
        assert reason in output
        assert "hetmatch score" not in output
        assert self.version == previous_version
        suggestions = read_suggestions(self.output_directory)
        if not self.has_block:
            assert suggestions.equals(previous_suggestions)
        # The command scores the ads that a block affects again, with the version in service.
        new_rows = suggestions.join(previous_suggestions, ["ad_id", "rank", "keyword"], "anti")
        recommender = hetmatch_tf.load(self.output_directory)
        for ad_id in new_rows["ad_id"].unique():
            actual = get_keyword_scores(suggestions.filter(ad_id=ad_id).to_dicts())
            assert_same_ranking(actual, get_keyword_scores(recommender.suggest(ad_id)))
        self.assert_invariants()

    def assert_invariants(self):
        suggestions = read_suggestions(self.output_directory)
        assert set(suggestions["ad_id"]) == self.active_ad_ids
        assert self.forbidden_keywords.isdisjoint(suggestions["keyword"])

        recommender = hetmatch_tf.load(self.output_directory)
        assert read_service_state(self.output_directory)["suggestions"] == recommender.version
        for ad_id in sorted(self.active_ad_ids)[::30]:
            keywords = {suggestion["keyword"] for suggestion in recommender.suggest(ad_id)}
            assert keywords
            assert self.forbidden_keywords.isdisjoint(keywords)

        mean_clicks = suggestions["expected_clicks"].mean()
        if self.previous_mean_clicks is not None:
            assert mean_clicks == pytest.approx(self.previous_mean_clicks, rel=EXPECTED_CLICKS_TOLERANCE)
        self.previous_mean_clicks = mean_clicks

    def find_most_suggested_keyword(self):
        return read_suggestions(self.output_directory)["keyword"].mode().min()

    def list_saved_model_keywords(self):
        """Returns every keyword that the latest SavedModel gives any active ad."""
        from hetmatch_tf.core.tensorflow_imports import tf

        directory = max((self.output_directory / "serving").iterdir(), key=lambda path: int(path.name))
        saved_model = tf.saved_model.load(str(directory))
        ads = [(ad_id, "", "") for ad_id in sorted(self.active_ad_ids)]
        return set().union(*call_signature(saved_model.signatures["serving_default"], ads))

    def _build_arguments(self, command, logs_directory):
        if command == "run":
            return build_arguments("run", logs_directory, self.output_directory, "--fail_if_held_back")
        return ["score", "--model", self.output_directory, "--logs", logs_directory, "--fail_if_held_back"]


def test_two_weeks_of_faults_leave_a_good_model_in_service(tmp_path, capsys):
    market = Marketplace(tmp_path, capsys)
    ad_ids = sorted(market.active_ad_ids)
    click_day = pl.col("time").dt.date()

    market.start_night(1)
    market.assert_published("run", market.deliver_logs())

    market.start_night(2)  # A file is delivered twice, and the logs get a new negative keyword.
    negative_keyword = market.find_most_suggested_keyword()
    market.append_rows("negatives", pl.DataFrame({"keyword": [negative_keyword], "match_type": ["exact"]}))
    market.forbidden_keywords.add(negative_keyword)
    logs_directory = market.deliver_logs()
    (logs_directory / "ad_clicks/part-1.parquet").hardlink_to(logs_directory / "ad_clicks/part-0.parquet")
    market.assert_published("score", logs_directory)

    market.start_night(3)  # A past day is delivered again, in a file of its own.
    logs_directory = market.deliver_logs()
    repeated_rows = market.tables["ad_clicks"].filter(click_day == date(2026, 3, 10))
    repeated_rows.write_parquet(logs_directory / "ad_clicks/part-1.parquet")
    clicks = repeated_rows["count"].sum()
    market.assert_held_back("score", logs_directory, f"2026-03-10 from {clicks:,.0f} to {2 * clicks:,.0f}")

    market.start_night(4)  # One session clicks 100,000 times, and a crawler clicks every ad.
    market.append_session(SESSION_KEYWORD, ad_ids[:1] * 100_000)
    market.append_session(CRAWLER_KEYWORD, ad_ids)
    market.assert_published("score", market.deliver_logs())

    market.start_night(5)  # The logs have ten rows.
    ten_rows = market.tables["ad_clicks"].filter(click_day == FIRST_NIGHT_DAY).unique("ad_id").head(10)
    logs_directory = market.deliver_logs(market.tables.keys() - {"ad_clicks"}, ad_clicks=ten_rows)
    market.assert_held_back("score", logs_directory, f"The number of ads fell from {AD_COUNT} to 10.")

    market.start_night(6)  # One click has a timestamp of 0.
    market.append_rows(
        "ad_clicks", market.tables["ad_clicks"].head(1).with_columns(time=datetime(1970, 1, 1))
    )
    market.assert_published("score", market.deliver_logs())

    market.start_night(7)  # The negatives table is missing.
    market.assert_held_back("score", market.deliver_logs(["negatives"]), "The negatives table is missing.")

    market.start_night(8)  # The bids table is missing.
    market.assert_held_back("score", market.deliver_logs(["bids"]), "The bids table is missing.")

    market.start_night(9)  # One ad gets another title and owner, and another ad is removed.
    changed_ad_id, removed_ad_id = ad_ids[1:3]
    old_owner = market.tables["ads"].filter(ad_id=changed_ad_id)["advertiser_id"].item()
    market.append_ad_snapshot(changed_ad_id, title="Aardvark kettle", advertiser_id="a-new-owner")
    market.append_ad_snapshot(removed_ad_id, status="removed")
    market.active_ad_ids.remove(removed_ad_id)
    market.assert_published("score", market.deliver_logs())
    assert_ad_changed(market, changed_ad_id, old_owner)
    restored_version = market.version

    market.start_night(10)  # The user accepts logs without the negatives table, and blocks a keyword.
    market.assert_published("score", market.deliver_logs(["negatives"]), "--force_push")
    blocked_keyword = market.find_most_suggested_keyword()
    market.run_command("block", "--model", market.output_directory, "--match_type=exact", blocked_keyword)
    market.forbidden_keywords.add(blocked_keyword)
    market.has_block = True
    market.assert_invariants()

    market.start_night(11)  # The rollback restores a version from before the block.
    market.run_command("rollback", "--model", market.output_directory)
    assert market.version == restored_version
    market.assert_invariants()
    assert market.forbidden_keywords.isdisjoint(market.list_saved_model_keywords())

    market.start_night(12)  # An outage empties the last 14 days of ad clicks.
    earlier_clicks = market.tables["ad_clicks"].filter(click_day <= market.day - timedelta(days=14))
    market.assert_held_back(
        "run", market.deliver_logs(ad_clicks=earlier_clicks), "The last 14 days are empty"
    )

    market.start_night(13)  # The clicks are back.
    market.assert_published("score", market.deliver_logs())

    market.start_night(14)  # A new model is trained on logs that still have both sessions and the timestamp.
    market.assert_published("run", market.deliver_logs())
    changed_days = read_metrics(market.output_directory)["input_changes"]["days"]
    assert {entry["day"] for entry in changed_days} == {"2026-03-29"}
    assert_ad_changed(market, changed_ad_id, old_owner)
    assert market.forbidden_keywords.isdisjoint(market.list_saved_model_keywords())


def assert_ad_changed(market, ad_id, old_owner):
    recommender = hetmatch_tf.load(market.output_directory)
    assert recommender.graph.ads.filter(ad_id=ad_id)["title"].item() == "Aardvark kettle"
    assert recommender.suggest(ad_id, principal=Principal("a-new-owner"))
    with pytest.raises(hetmatch_tf.InputError):
        recommender.suggest(ad_id, principal=Principal(old_owner))
