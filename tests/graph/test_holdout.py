"""Which pairs are held out, and that nothing of them reaches training."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.graph.store import TRAIN, Graph
from tests.support import (
    build_test_graph,
    create_stages,
    find_differing_files,
    get_named_edges,
    read_logs,
    write_logs,
)

PAIR_COLUMNS = ["ad_id", "keyword"]


@pytest.fixture(scope="module")
def graph(logs_directory, tmp_path_factory):
    """The training variant of the generated logs."""
    full_graph = build_test_graph(tmp_path_factory.mktemp("holdout"), read_logs(logs_directory))
    return Graph(full_graph.directory, TRAIN)


def read_held_out_pairs(graph):
    """Returns `graph.held_out`, with the ad's id in `ad_id` and the keyword's text in `keyword`."""
    pairs = graph.held_out
    return pairs.with_columns(
        ad_id=graph.read_ids("ad").gather(pairs["ad"]),
        keyword=graph.read_ids("keyword").gather(pairs["keyword"]),
    )


def test_holdout_selects_pairs_with_latest_first_time(graph, logs_directory):
    tables = read_logs(logs_directory)
    held_out = read_held_out_pairs(graph)
    events = pl.concat(tables[name].select(*PAIR_COLUMNS, "time") for name in ("ad_clicks", "bids"))
    first_times = events.group_by(PAIR_COLUMNS).agg(pl.min("time"))
    warm_pairs = first_times.join(held_out.filter(~pl.col("new_ad")), PAIR_COLUMNS)
    training_pairs = first_times.join(held_out, PAIR_COLUMNS, "anti")
    assert training_pairs["time"].max() < warm_pairs["time"].min()
    assert 0.1 < len(warm_pairs) / len(first_times) < 0.2


def test_training_variant_omits_exactly_held_out_pairs(graph):
    full_links = get_named_edges(Graph(graph.directory), "ad_link", "ad", "keyword")
    held_out_pairs = set(read_held_out_pairs(graph).select(PAIR_COLUMNS).rows())
    expected = {pair: weight for pair, weight in full_links.items() if pair not in held_out_pairs}
    assert len(expected) < len(full_links)
    assert get_named_edges(graph, "ad_link", "ad", "keyword") == expected


def test_training_variant_omits_all_edges_of_new_ads(graph):
    new_ads = graph.held_out.filter("new_ad")["ad"].unique().to_numpy()
    assert len(new_ads) > 10
    for relation in ("ad_link", "ad_co_click", "ad_conversion"):
        assert Graph(graph.directory).get_edges(relation).lengths[new_ads].any()
        assert not graph.get_edges(relation).lengths[new_ads].any()
    assert not np.isin(graph.get_edges("item_co_click").values, new_ads).any()


def test_cold_column_marks_ads_without_training_links(graph):
    link_counts = graph.get_edges("ad_link").lengths[graph.held_out["ad"].to_numpy()]
    assert graph.held_out["cold"].to_list() == (link_counts == 0).tolist()


def test_get_target_pairs_separates_fitting_and_validation_ads(graph):
    fitting_ads = set(graph.get_target_pairs(validation=False)["ad"])
    validation_ads = set(graph.get_target_pairs(validation=True)["ad"])
    assert not fitting_ads & validation_ads
    assert len(validation_ads) / (len(validation_ads) + len(fitting_ads)) == pytest.approx(0.3, abs=0.08)


def test_get_target_pairs_caps_ads_and_keeps_all_their_pairs(graph):
    all_pairs = graph.get_target_pairs(validation=True)
    first_ads = sorted(set(all_pairs["ad"]), key=graph.get_hash_ranks("ad").__getitem__)[:10]
    expected = all_pairs.filter(pl.col("ad").is_in(first_ads))
    assert 10 < len(expected) < len(all_pairs)
    assert graph.get_target_pairs(True, 10).equals(expected)


def test_get_target_pairs_omits_unclicked_pairs_and_unknown_keywords(logs_directory, tmp_path):
    tables = read_logs(logs_directory)
    graph = build_test_graph(tmp_path, {name: tables[name] for name in ("ad_clicks", "bids")})
    held_out = read_held_out_pairs(graph)
    logged_pairs = pl.concat(tables[name].select(PAIR_COLUMNS) for name in ("ad_clicks", "bids"))
    training_keywords = logged_pairs.join(held_out, PAIR_COLUMNS, "anti")["keyword"]

    fitting_pairs = held_out.filter(~pl.col("validation"))
    clicked_pairs = fitting_pairs.filter(pl.col("clicks") > 0)
    expected = clicked_pairs.filter(pl.col("keyword").is_in(training_keywords.implode()))
    assert len(expected) < len(clicked_pairs) < len(fitting_pairs)
    actual = graph.get_target_pairs(validation=False)
    assert actual["ad"].equals(expected["ad"])
    assert graph.read_ids("keyword").gather(actual["keyword"]).equals(expected["keyword"])


@pytest.mark.slow
def test_holdout_by_hash_is_stable_when_logs_grow(logs_directory, tmp_path):
    all_clicks = read_logs(logs_directory)["ad_clicks"].select(PAIR_COLUMNS)
    early_clicks = all_clicks.head(3000)
    early_graph = build_test_graph(tmp_path / "early", {"ad_clicks": early_clicks})
    later_graph = build_test_graph(tmp_path / "later", {"ad_clicks": all_clicks})
    early_pairs = read_held_out_pairs(early_graph).select(PAIR_COLUMNS)
    later_pairs = read_held_out_pairs(later_graph).select(PAIR_COLUMNS)
    assert len(early_pairs) > 100
    assert set(early_pairs.rows()) == set(later_pairs.join(early_clicks, PAIR_COLUMNS).rows())


def test_holdout_uses_hash_if_all_times_are_equal(logs_directory, tmp_path):
    clicks = read_logs(logs_directory)["ad_clicks"].select(*PAIR_COLUMNS, time=datetime(2026, 3, 1))
    graph = build_test_graph(tmp_path, {"ad_clicks": clicks})
    assert graph.metadata["holdout"] == "pairs chosen by a hash of their ids"
    warm_pair_count = len(graph.held_out.filter(~pl.col("new_ad")))
    assert 0.1 < warm_pair_count / clicks.n_unique() < 0.2


def test_holdout_days_start_at_cutoff_or_first_click(logs_directory, tmp_path):
    tables = read_logs(logs_directory)
    old_bids = tables["bids"].with_columns(time=datetime(2020, 1, 1))
    graph = build_test_graph(tmp_path, {"ad_clicks": tables["ad_clicks"], "bids": old_bids})
    assert graph.held_out["days"].max() <= graph.metadata["days"] < 60

    (new_ad_days,) = graph.held_out.filter("new_ad")["days"].unique()
    (warm_ad_days,) = graph.held_out.filter(~pl.col("new_ad"))["days"].unique()
    click_times = tables["ad_clicks"]["time"]
    click_period = click_times.max() - click_times.min()
    assert new_ad_days == pytest.approx(click_period.total_seconds() / 86_400, abs=1e-3)
    assert warm_ad_days < new_ad_days


def perturb_pairs(tables, pairs):
    """Moves the rows of each pair to a keyword that its ad does not have, and triples their metrics."""
    used_pairs = {pair for name in ("ad_clicks", "bids") for pair in tables[name].select(PAIR_COLUMNS).rows()}
    keywords = tables["keywords"]["keyword"].to_list()
    generator = np.random.default_rng(0)
    replacements = []
    for ad_id, keyword in pairs.select(PAIR_COLUMNS).rows():
        new_keyword = keyword
        while (ad_id, new_keyword) in used_pairs:
            new_keyword = keywords[generator.integers(len(keywords))]
        used_pairs.add((ad_id, new_keyword))
        replacements.append({"ad_id": ad_id, "keyword": keyword, "new_keyword": new_keyword})

    def perturb_table(table, *metric_columns):
        table = table.join(pl.DataFrame(replacements), PAIR_COLUMNS, "left")
        factor = pl.when(pl.col("new_keyword").is_null()).then(1).otherwise(3)
        return table.with_columns(
            pl.col(*metric_columns) * factor, keyword=pl.coalesce("new_keyword", "keyword")
        )

    return tables | {
        "ad_clicks": perturb_table(
            tables["ad_clicks"], "count", "impressions", "cost", "conversions", "quality"
        ),
        "bids": perturb_table(tables["bids"], "bid"),
    }


def run_stages(directory, tables, stage_names, **settings):
    """Writes `tables` as logs, runs the named stages, and returns the output directory."""
    stages = create_stages(write_logs(directory / "logs", **tables), directory / "out", **settings)
    for stage_name in stage_names:
        stages.run_stage(stage_name)
    return directory / "out"


def read_full_confidence_candidates(output_directory):
    candidates = Graph(str(output_directory / "graph"), TRAIN).category_keywords
    return candidates.values[candidates.weights >= 1].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("is_single_block", [True, False])
def test_held_out_rows_do_not_affect_training_inputs(logs_directory, tmp_path, is_single_block):
    tables = read_logs(logs_directory)
    del tables["co_clicks"]  # Co-clicks are then derived from the clicks too.
    # Without these columns, an ad's category and a keyword's sampling weight come from edges.
    keeps_text = pl.int_range(pl.len()) % 5 > 0
    tables["ads"] = tables["ads"].with_columns(pl.when(keeps_text).then(pl.col("title", "category")))
    tables["keywords"] = tables["keywords"].select("keyword")
    if is_single_block:
        tables["ads"] = tables["ads"].drop("item_id")
    block_settings = {} if is_single_block else {"block_nodes": 400, "block_ads": 60}
    settings = {"encoder": "none", **block_settings}

    stage_names = ["sample", "evidence"]
    original = run_stages(tmp_path / "original", tables, stage_names, **settings)
    held_out = read_held_out_pairs(Graph(str(original / "graph")))
    perturbed = run_stages(tmp_path / "perturbed", perturb_pairs(tables, held_out), stage_names, **settings)
    assert len(Graph(str(perturbed / "graph")).held_out) == len(held_out) > 500

    # The confidence threshold of the candidate sets is tuned on the ranker's pairs, so only it may change.
    assert all("candidates" in name for name in find_differing_files(original, perturbed, "graph/train/*"))
    assert read_full_confidence_candidates(original) == read_full_confidence_candidates(perturbed)
    for pattern in (
        "graph/texts/*",
        "graph/vocabulary/*",
        "graph/categories/*",
        "graph/keywords.parquet",
        "sample/train/*",
        "evidence/train/network*",
    ):
        assert not find_differing_files(original, perturbed, pattern)
    for relation in ("keyword_click", "keyword_bid", "keyword_session", "keyword_co_click", "advertiser_bid"):
        assert find_differing_files(original, perturbed, f"graph/full/{relation}.*")


@pytest.mark.extended
@pytest.mark.slow
def test_validation_rows_do_not_affect_candidates_or_ranker_inputs(logs_directory, graph, tmp_path):
    tables = read_logs(logs_directory)
    validation_pairs = read_held_out_pairs(graph).filter("validation")
    original = run_stages(tmp_path / "original", tables, ["evidence"])
    perturbed = run_stages(tmp_path / "perturbed", perturb_pairs(tables, validation_pairs), ["evidence"])
    assert not find_differing_files(original, perturbed, "graph/train/*")
    assert not find_differing_files(original, perturbed, "evidence/train/*")
    assert find_differing_files(original, perturbed, "evidence/full/*")
