"""Backtests of the shared model on later logs whose expected results are known."""

import math
import random
import shutil
from collections import defaultdict
from datetime import timedelta
from types import SimpleNamespace

import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf.backtesting import incumbents
from hetmatch_tf.cli.main import COMMANDS
from hetmatch_tf.core.errors import InputError
from tests.support import write_logs

NEW_AD_TITLE = "Breathable Denim Jacket, Black"
MARKUP_LABEL = "<b>=gold</b>"


def run_command(*arguments):
    command = COMMANDS["backtest"]
    command.action(command.parse_arguments("backtest", list(map(str, arguments))))


def compute_expected_metrics(lists, new_pairs, known_keywords):
    """`new_pairs` has the clicks and conversions of each pair."""
    ranks = {}
    for ad_id, keywords in lists.items():
        new_keywords = [
            keyword for keyword in dict.fromkeys(keywords) if keyword not in known_keywords[ad_id]
        ]
        ranks |= {(ad_id, keyword): rank for rank, keyword in enumerate(new_keywords[:20], 1)}
    hits = [pair for pair in new_pairs if pair in ranks]
    gains = []
    for ad_id in {ad_id for ad_id, _ in new_pairs}:
        pairs = [pair for pair in new_pairs if pair[0] == ad_id]
        gain = sum(1 / math.log2(ranks[pair] + 1) for pair in pairs if pair in ranks)
        gains.append(gain / sum(1 / math.log2(rank + 1) for rank in range(1, min(len(pairs), 20) + 1)))
    clicks, conversions = ({pair: values[index] for pair, values in new_pairs.items()} for index in (0, 1))
    return {
        "recall@20": len(hits) / len(new_pairs),
        "click_weighted_recall@20": sum(map(clicks.get, hits)) / sum(clicks.values()),
        "conversion_weighted_recall@20": sum(map(conversions.get, hits)) / sum(conversions.values()),
        "ndcg@20": sum(gains) / len(gains),
    }


@pytest.fixture(scope="module")
def scenario(model_directory, logs_directory, recommender, tmp_path_factory):
    """Random later clicks after a copy of the training clicks, and a rival's shuffled table."""
    directory = tmp_path_factory.mktemp("backtest")
    generator = random.Random(0)
    earlier_clicks = pl.read_parquet(logs_directory / "ad_clicks.parquet")
    earlier_clicks = earlier_clicks.select("ad_id", "keyword", "time", "count", "conversions")
    end_time = earlier_clicks["time"].max()
    known_keywords = defaultdict(set)
    for table in (
        earlier_clicks.filter(pl.col("count") > 0),
        pl.read_parquet(logs_directory / "bids.parquet"),
    ):
        for ad_id, keyword in table["ad_id", "keyword"].rows():
            known_keywords[ad_id].add(keyword)
    stored = pl.read_parquet(model_directory / "suggestions/*.parquet")
    lists = dict(stored.sort("rank").group_by("ad_id").agg("keyword").rows())
    lists["new"] = [row["keyword"] for row in recommender.suggest(title=NEW_AD_TITLE)]

    later_pairs = {("untitled", "novel query"): (1, 0)}
    rival_lists = {}
    for index, ad_id in enumerate([*sorted(lists)[:80], "new"]):
        keywords = [*lists[ad_id][:45], *sorted(known_keywords[ad_id]), "novel query", "other novel query"]
        for keyword in generator.sample(keywords, min(6, len(keywords))):
            later_pairs[ad_id, keyword] = (generator.randint(1, 9), generator.randint(0, 2))
        if index % 5:
            rival_lists[ad_id] = generator.choices(keywords, k=60)
    rows = [
        (*pair, end_time + timedelta(days=1 + index % 14), *values)
        for index, (pair, values) in enumerate(later_pairs.items())
    ]
    # A row of the training period that the version has not read.
    rows.append(("ad-1", "late arrival", end_time, 5, 1))
    clicks = pl.concat([earlier_clicks, pl.DataFrame(rows, earlier_clicks.schema, orient="row")])
    ad_ids = [*sorted(lists)[:40], "new"]
    ads = pl.DataFrame({"ad_id": ad_ids, "title": NEW_AD_TITLE, "Tier": MARKUP_LABEL, "price": range(41)})
    (directory / "logs").mkdir()
    clicks.write_parquet(directory / "logs/ad_clicks.parquet")
    ads.write_csv(directory / "logs/ads.csv")

    rival_rows = [
        (ad_id, f"[{keyword.upper()}]" if rank % 2 else keyword, -rank / 8)
        for ad_id, keywords in rival_lists.items()
        for rank, keyword in enumerate(keywords)
    ]
    generator.shuffle(rival_rows)
    rival = pl.DataFrame([*rival_rows, ("stranger", "mug", 1.0)], ["ad_id", "keyword", "score"], orient="row")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(incumbents, "_ROWS_PER_SHARD", 1000)
        result = hetmatch_tf.backtest(
            model_directory,
            directory / "logs",
            directory / "out",
            suggestions={"rival": rival, "copy": model_directory / "suggestions", "popularity": None},
            slice_by=["tier", "price", "advertiser_size"],
        )
    return SimpleNamespace(
        directory=directory,
        result=result,
        stored=stored,
        lists={"hetmatch": lists, "rival": rival_lists},
        later_pairs=later_pairs,
        new_pairs={
            pair: values for pair, values in later_pairs.items() if pair[1] not in known_keywords[pair[0]]
        },
        known_keywords=known_keywords,
        overlap_count=len(earlier_clicks) + 1,
    )


@pytest.mark.parametrize("method", ["hetmatch", "rival"])
def test_metrics_equal_an_independent_computation(scenario, method):
    expected = compute_expected_metrics(scenario.lists[method], scenario.new_pairs, scenario.known_keywords)
    table = pl.read_csv(scenario.directory / "out/backtest.csv").filter(method=method, slice="all")
    assert table.columns == ["method", "slice", "metric", "value", "low", "high"]
    for metric, expected_value in expected.items():
        value, low, high = table.filter(metric=metric)["value", "low", "high"].row()
        assert value == pytest.approx(expected_value, abs=1e-6)
        assert 0 < low < value < high < 1


def test_every_new_pair_counts_and_the_training_period_does_not(scenario, recommender):
    result = scenario.result
    assert result.get_count("pairs") == len(scenario.new_pairs) < len(scenario.later_pairs)
    logged_keywords = set(recommender.graph.read_ids("keyword"))
    expected_count = sum(keyword not in logged_keywords for _, keyword in scenario.new_pairs)
    assert result.get_count("new_keyword_pairs") == expected_count > 0
    assert result.notes[0].startswith(f"Ignored {scenario.overlap_count:,} rows of the later logs")
    assert result.get_count("ads", "new_ads") == 2
    assert result.get_estimate("recall@50", slice_name="new_ads").value > 0
    assert result.get_estimate("coverage", "rival").value == pytest.approx(64 / 602, abs=1e-6)


def test_differences_are_paired(scenario):
    get_estimate = scenario.result.get_estimate
    tie = get_estimate("recall@20", slice_name="warm", minus="copy")
    assert (tie.value, tie.low, tie.high) == (0, 0, 0)
    lead = get_estimate("recall@20", minus="rival")
    expected_lead = get_estimate("recall@20").value - get_estimate("recall@20", "rival").value
    assert lead.value == pytest.approx(expected_lead, abs=2e-6)
    assert get_estimate("recall@20", "rival", minus="hetmatch").low == -lead.high


def test_forecast_covers_every_stored_row_over_the_later_period(scenario):
    rows = scenario.stored.drop_nulls("expected_clicks")
    actual_clicks = sum(
        scenario.later_pairs.get((ad_id, spelling), (0, 0))[0]
        for ad_id, keyword, variants in rows["ad_id", "keyword", "variants"].rows()
        for spelling in [keyword, *variants]
    )
    assert scenario.result.get_estimate("actual_clicks").value == pytest.approx(actual_clicks)
    # The later period has 14 days, and a forecast covers 7.
    assert scenario.result.get_estimate("forecast_clicks").value == pytest.approx(
        2 * rows["expected_clicks"].sum()
    )


@pytest.mark.parametrize(("column", "slice_count"), [("Tier", 2), ("price", 6), ("advertiser_size", None)])
def test_slices_of_a_column_partition_the_pairs(scenario, column, slice_count):
    rows = scenario.result.table.filter(
        pl.col("slice").str.starts_with(f"{column}="), method="rival", metric="pairs"
    )
    assert rows["value"].sum() == len(scenario.new_pairs)
    assert len(rows) == slice_count if slice_count else "advertiser_size=2-9 ads" in rows["slice"]


def test_report_has_charts_and_escapes_labels(scenario):
    html = (scenario.directory / "out/report.html").read_text()
    assert html.count("<svg") == 3
    assert MARKUP_LABEL not in html
    assert "&lt;b&gt;=gold" in html


def test_command_matches_close_variants_for_every_method_and_drops_automated_sessions(
    scenario, model_directory, tmp_path, capsys
):
    rows = [("ad-1", "zebra lamps", "s1"), ("ad-1", "zebra lamp", "s2"), ("ad-2", "zebra lamps", "s3")]
    clicks = pl.DataFrame(
        [*rows, *[("ad-3", "zebra", "bot")] * 200], ["ad_id", "keyword", "session_id"], orient="row"
    )
    write_logs(tmp_path / "logs", ad_clicks=clicks)
    (tmp_path / "old.csv").write_text("ad_id,keyword,rank\nad-1,zebra lamp,1\nad-2,Zebra-Lamp,1\n")
    run_command(
        *("--model", model_directory, "--logs", tmp_path / "logs", "--out", tmp_path / "out", "--version", 1),
        *("--suggestions", f"old={tmp_path}/old.csv", "--suggestions", "popularity", "--slice_by", "shop"),
    )

    table = pl.read_csv(tmp_path / "out/backtest.csv").filter(method="old", slice="all")
    values = dict(table["metric", "value"].rows())
    assert (values["pairs"], values["recall@20"]) == (3, pytest.approx(1 / 3, abs=1e-6))
    assert (values["variant_pairs"], values["variant_recall@20"]) == (2, 1)
    output = capsys.readouterr().out
    assert "The later logs have no click times" in output
    assert "too few to compare" in output


def test_version_without_stored_suggestions_is_scored(scenario, model_directory, tmp_path):
    shutil.copytree(
        model_directory / "models", tmp_path / "models", ignore=shutil.ignore_patterns("score", "export")
    )
    result = hetmatch_tf.backtest(tmp_path, scenario.directory / "logs")
    assert result.methods == ["hetmatch", "popularity"]
    for metric in ("recall@20", "ndcg@50", "actual_clicks"):
        assert result.get_estimate(metric) == scenario.result.get_estimate(metric)


def test_training_logs_are_refused(model_directory, logs_directory):
    with pytest.raises(InputError, match=r"has no click after .* where the version's own logs end"):
        hetmatch_tf.backtest(model_directory, logs_directory)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--suggestions", "old"], "write NAME=FILE"),
        (["--suggestions", "hetmatch=a.csv"], "not a valid method name"),
        (["--suggestions", "a=a.csv", "--suggestions", "a=b.csv"], "twice"),
        (["--suggestions", "a=absent.csv"], "no such file"),
        (["--slice_by", "colour"], "no ads table has this column"),
        (["--version", "9"], "has no version 9"),
        (["--until", "2001-01-01"], "is not after the training logs"),
    ],
)
def test_invalid_flags_are_refused(scenario, model_directory, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        run_command(
            "--model", model_directory, "--logs", scenario.directory / "logs", "--out", tmp_path, *flags
        )


def test_files_of_other_commands_are_not_replaced(scenario, model_directory, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    for output_directory, message in [
        (tmp_path, "not written by a backtest"),
        (model_directory, "contains a run"),
    ]:
        with pytest.raises(InputError, match=message):
            hetmatch_tf.backtest(model_directory, scenario.directory / "logs", output_directory)
    assert (tmp_path / "report.html").read_text() == "mine"
