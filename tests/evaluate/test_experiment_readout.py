"""Assignment and the readout, on tables that are small enough to count by hand."""

import dataclasses
import hashlib

import polars as pl
import pytest

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.evaluate.experiment_readout import compute_readout, read_experiment_logs
from hetmatch_tf.registry.experiments import ADS_FILE, BIDS_FILE, Arm, Experiment, read_running_experiment

ADVERTISER_COUNT = 60
START_TIME = "2026-05-10T00:00:00+00:00"
END_TIME = "2026-05-20T00:00:00+00:00"


def is_treated(key, salt="salt", share=0.5):
    """The rule of docs/experiments.md."""
    return int(hashlib.sha256(f"{salt}:{key}".encode()).hexdigest()[:8], 16) < share * 2**32


TREATED_IDS = [str(index) for index in range(ADVERTISER_COUNT) if is_treated(f"+{index}")]
CONTROL_IDS = [str(index) for index in range(ADVERTISER_COUNT) if not is_treated(f"+{index}")]
# The ad of each advertiser has the advertiser's id with the prefix "ad".
TREATED_AD = f"ad{TREATED_IDS[0]}"
CONTROL_AD = f"ad{CONTROL_IDS[0]}"


@pytest.fixture
def experiment(tmp_path):
    experiment = Experiment(str(tmp_path / "out"), 1, Arm(1), Arm(2), 0.5, "salt", START_TIME, END_TIME)
    owners = pl.DataFrame({"advertiser_id": CONTROL_IDS + TREATED_IDS})
    assignments = experiment.assign_ads(owners.with_columns(ad_id="ad" + pl.col("advertiser_id")))
    storage.write_table(f"{experiment.directory}/{ADS_FILE}", assignments)
    storage.write_table(
        f"{experiment.directory}/{BIDS_FILE}", pl.DataFrame({"ad_id": TREATED_AD, "keyword": "old"})
    )
    return experiment


@pytest.fixture
def read_out(experiment, tmp_path):
    """Maps the CSV lines of each table to the readout."""

    def read_out_tables(published_pairs=(), options=None, **lines_by_table):
        for table, lines in lines_by_table.items():
            storage.write_text(f"{tmp_path}/logs/{table}.csv", "\n".join(lines) + "\n")
        logs = read_experiment_logs(experiment, f"{tmp_path}/logs", options or ReadOptions())
        published = pl.DataFrame(published_pairs, {"ad_id": pl.String, "keyword": pl.String}, orient="row")
        return compute_readout(experiment, logs, iter([published]))

    return read_out_tables


def get_arm_totals(readout, metric):
    row = readout.metrics.filter(metric=metric).row(0, named=True)
    if metric == "adoption_rate":
        return pytest.approx((row["control"], row["treatment"]))
    return pytest.approx((row["control"] * len(CONTROL_IDS), row["treatment"] * len(TREATED_IDS)))


def test_assignment_follows_documented_hash(experiment):
    experiment = dataclasses.replace(experiment, treatment_share=0.3, salt="sél")
    rows = [(f"ad{index}", f"é{index // 2}" if index % 3 else None) for index in range(200)]
    expected = [2 if is_treated(f"+{owner}" if owner else f"-{ad}", "sél", 0.3) else 1 for ad, owner in rows]
    owners = pl.DataFrame(rows, ["ad_id", "advertiser_id"], orient="row")
    assert experiment.assign_ads(owners)["version"].to_list() == expected
    assert [experiment.select_arm(owner, ad).version for ad, owner in rows] == expected


def test_damaged_definition_does_not_end_experiment(experiment):
    dataclasses.replace(experiment, end_time=None).write_definition()
    assert read_running_experiment(experiment.output_path).salt == "salt"
    storage.write_text(f"{experiment.directory}/experiment.json", '{"control": ')
    with pytest.raises(InputError, match="truncated"):
        read_running_experiment(experiment.output_path)


@pytest.mark.parametrize(("click_time", "expected"), [("2026-05-09", True), ("2026-05-11", False)])
def test_readout_warns_if_clicks_end_before_period(read_out, click_time, expected):
    readout = read_out(
        feedback=["ad_id,keyword,action,time", f"{TREATED_AD},a,accepted,2026-05-12"],
        ad_clicks=["ad_id,keyword,time", f"{TREATED_AD},a,{click_time}"],
    )
    assert any(warning.startswith("ad_clicks has no row") for warning in readout.warnings) == expected


def test_readout_counts_feedback_and_traffic_of_period(read_out):
    readout = read_out(
        ads=["ad_id,advertiser_id", f"later,{TREATED_IDS[1]}", "stranger,unknown"],
        feedback=[
            "ad_id,keyword,action,time,version",
            *(f"{TREATED_AD},{keyword},shown,2026-05-11,2" for keyword in ("a", "a", "b", "c", "d", "old")),
            f"{TREATED_AD},A,accepted,2026-05-12,2",
            f"{TREATED_AD},b,rejected,2026-05-13,2",
            f"{TREATED_AD},b,accepted,2026-05-12,2",
            f"{TREATED_AD},d,accepted,2026-05-21,2",
            *(f"{CONTROL_AD},{keyword},shown,2026-05-11,1" for keyword in "abcde"),
            f"{CONTROL_AD},a,accepted,2026-05-11,1",
            f"{CONTROL_AD},z,accepted,2026-05-09,7",
        ],
        bids=[
            "ad_id,keyword,time",
            *(f"{TREATED_AD},{keyword},2026-05-14" for keyword in ("c", "old", "never shown")),
        ],
        ad_clicks=[
            "ad_id,keyword,time,count,cost",
            f"{TREATED_AD},a,2026-05-15,3,1.5",
            f"{TREATED_AD},b,2026-05-15,4,2",
            f"{TREATED_AD},a,2026-05-25,100,100",
            "later,a,2026-05-15,5,",
            "stranger,a,2026-05-15,100,100",
            f"{CONTROL_AD},a,2026-05-15,2,4",
            f"{CONTROL_AD},a,2026-01-01,100,100",
        ],
    )
    assert get_arm_totals(readout, "adoption_rate") == (1 / 5, 2 / 4)
    assert get_arm_totals(readout, "keywords_adopted") == (1, 2)
    assert get_arm_totals(readout, "clicks") == (2, 12)
    assert get_arm_totals(readout, "spend") == (4, 3.5)
    assert get_arm_totals(readout, "clicks_on_adopted") == (2, 3)
    assert get_arm_totals(readout, "spend_on_adopted") == (4, 1.5)
    assert not readout.metrics["significant"].any()
    assert readout.warnings == []
    assert any(note.startswith("1 ads are left out") for note in readout.notes)


def test_readout_uses_published_lists_without_shown_rows(read_out):
    readout = read_out(
        [(ad_id, keyword) for ad_id in (TREATED_AD, CONTROL_AD) for keyword in ("a", "b", "old")],
        bids=[
            "ad_id,keyword,time",
            f"{TREATED_AD},a,2026-05-14",
            f"{CONTROL_AD},old,2026-05-14",
            f"{CONTROL_AD},a,2026-05-14",
            f"{CONTROL_AD},b,2026-05-14",
            f"{CONTROL_AD},b,2026-05-01",
        ],
    )
    assert readout.metrics["metric"].to_list() == ["adoption_rate", "keywords_adopted"]
    assert get_arm_totals(readout, "adoption_rate") == (2 / 2, 1 / 2)


def test_baseline_removes_differences_in_advertiser_size(read_out):
    lines = ["ad_id,keyword,time,count"]
    for advertiser_id in CONTROL_IDS + TREATED_IDS:
        size = 10 * int(advertiser_id) ** 3
        later_count = size * 11 // 10 if advertiser_id in TREATED_IDS else size
        lines += [f"ad{advertiser_id},a,2026-05-01,{size}", f"ad{advertiser_id},a,2026-05-11,{later_count}"]
    (row,) = read_out(ad_clicks=lines).metrics.to_dicts()
    assert row["adjusted"]
    assert (row["low"], row["lift"], row["high"]) == pytest.approx((0.1, 0.1, 0.1))


def test_readout_warns_of_split_that_is_not_as_designed(read_out):
    readout = read_out(
        ads=["ad_id,advertiser_id", f"{CONTROL_AD},{TREATED_IDS[0]}"],
        ad_clicks=["ad_id,keyword", *(f"ad{advertiser_id},a" for advertiser_id in TREATED_IDS)],
        feedback=["ad_id,keyword,action,version", f"{TREATED_AD},a,shown,1"],
    )
    mismatch, wrong_version, moved_ad = readout.warnings
    assert mismatch.startswith(f"Sample ratio mismatch: 100.0% of the {len(TREATED_IDS)} advertisers with")
    assert wrong_version.startswith("1 of 1 ads have feedback on a version other")
    assert moved_ad.startswith("1 ads now belong to an advertiser of the other arm")


def test_readout_rejects_logs_of_other_period_or_other_ads(read_out):
    lines = ["ad_id,keyword,time", f"{TREATED_AD},a,2011-10-01"]
    with pytest.raises(InputError, match="give it with --since and --until"):
        read_out(ad_clicks=lines)
    assert get_arm_totals(read_out(options=ReadOptions(since="2011-10-01")), "clicks") == (0, 1)
    with pytest.raises(InputError, match="same ad_id values"):
        read_out(ad_clicks=["ad_id,keyword", "other,a"])
