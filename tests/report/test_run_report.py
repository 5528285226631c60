"""The `report.html` of a run."""

import copy
import json
import re
import warnings
from html.parser import HTMLParser

import pytest

import hetmatch_tf
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.policy.eligibility import Eligibility
from hetmatch_tf.report import samples, write_run_report

pytestmark = pytest.mark.slow

# HTML, scripts that Matplotlib's font lacks, and invalid mathtext.
MARKUP_TITLE = "<script>alert(1)</script> 电热水壶 غلاية $x^$"


class ParsedReport(HTMLParser):
    """An HTML file's tag names, link targets and whitespace-normalized text."""

    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.links = []
        self._text_nodes = []
        self.feed(re.sub(r"<style.*?</style>", "", path.read_text("utf-8"), flags=re.DOTALL))
        self.text = " ".join(" ".join(self._text_nodes).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href", "xlink:href")]

    def handle_data(self, data):
        self._text_nodes.append(data)


@pytest.fixture(scope="module")
def metrics(model_directory):
    return json.loads((model_directory / "metrics.json").read_text())


@pytest.fixture(scope="module")
def report(model_directory):
    return ParsedReport(model_directory / "report.html")


def render_report_text(model_directory, metrics, output_directory):
    path = output_directory / "report.html"
    write_run_report(Artifacts.from_directory(str(model_directory)), metrics, str(path))
    return ParsedReport(path).text


def test_report_starts_with_verdict(report, metrics):
    recalls = {name: recall["all"]["20"] for name, recall in metrics["validation"]["recall"].items()}
    assert f"find {recalls['suggestions']:.0%} of the held-out keywords" in report.text[:250]
    assert f"finds {max(recalls['popularity'], recalls['term_match']):.0%}." in report.text[:250]
    assert report.text.index("dense enough") < report.text.index("Recall against K")


def test_report_has_recall_table_charts_and_examples(report, metrics):
    recalls = metrics["validation"]["recall"]["suggestions"]
    expected_cells = [f"{recall_by_cutoff['20']:.3f}" for recall_by_cutoff in recalls.values()]
    assert " ".join(["Suggestions", *expected_cells]) in report.text
    assert report.tags.count("svg") == 9
    assert "Reliability of the score" in report.text
    assert report.tags.count("article") == 6


def test_report_lists_only_non_default_settings(report):
    assert "--steps=30" in report.text
    assert "--learning_rate=" not in report.text


def test_report_loads_no_external_resources(report):
    assert not {"script", "link", "img", "iframe"} & set(report.tags)
    assert all(link.startswith("#") for link in report.links)


def test_report_examples_match_recommender(report, recommender):
    ad_ids = re.findall(r"Ad (ad-\d+)", report.text)
    assert len(ad_ids) == 6
    for ad_id in ad_ids:
        first, second = recommender.suggest(ad_id=ad_id, top_k=20, exclude="seen")[:2]
        assert f"{first['keyword']} {first['reason']} {second['keyword']}" in report.text


def test_report_examples_are_sorted_by_descending_degree(report):
    degrees = [int(count) for count in re.findall(r"Has (\d+) keyword", report.text)]
    assert degrees == sorted(degrees, reverse=True)
    assert degrees[0] > degrees[-1]


def test_sample_suggestions_omits_private_queries(recommender, monkeypatch):
    # Show every sampled ad with all its keywords, so that some have a private query.
    monkeypatch.setattr(samples, "_EXAMPLE_COUNT", 1000)
    monkeypatch.setattr(samples, "_KEYWORDS_PER_EXAMPLE", 1000)
    examples = samples.sample_suggestions(recommender)["ads"]
    assert any(len(example["has"]) < example["degree"] for example in examples)
    shown_keywords = [keyword for example in examples for keyword in example["has"]]
    codes = recommender.graph.policy.check_keywords([None] * len(shown_keywords), shown_keywords)
    assert set(codes) == {Eligibility.ELIGIBLE}


def test_report_distinguishes_missing_metric_from_zero(model_directory, metrics, tmp_path):
    modified_metrics = copy.deepcopy(metrics)
    recalls = modified_metrics["validation"]["recall"]
    modified_metrics["validation"]["pairs"]["cold"] = 0
    for recall in recalls.values():
        recall["cold"] = dict.fromkeys(recall["cold"])
    recalls["term_match"] = None
    recalls["popularity"]["tail"]["20"] = 0.0
    text = render_report_text(model_directory, modified_metrics, tmp_path)
    assert "Term match" + " not computed" * 5 in text
    assert re.search(r"Popularity [\d.]+ [\d.]+ not computed [\d.]+ 0\.000", text)


def test_report_warns_of_weak_unblessed_model(model_directory, metrics, tmp_path):
    modified_metrics = metrics | {"weak": True, "blessed": False, "version": None}
    text = render_report_text(model_directory, modified_metrics, tmp_path)
    assert "not clearly better than" in text
    assert "Not blessed" in text


def test_report_escapes_markup_and_omits_private_text_on_tiny_logs(tmp_path):
    logs_directory = tmp_path / "logs"
    logs_directory.mkdir()
    (logs_directory / "ads.csv").write_text(f"ad_id,title\n<b>1</b>,{MARKUP_TITLE}\n2,水壶\n", "utf-8")
    click_lines = [
        "ad_id,keyword,count",
        "<b>1</b>,<i>水壶</i>,1",
        "2,غلاية,1",
        "2,me@example.com,9",
        "2,secret query,many",
    ]
    (logs_directory / "ad_clicks.csv").write_text("\n".join(click_lines) + "\n", "utf-8")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")  # Matplotlib's warning for a character that its font lacks.
        hetmatch_tf.run(
            logs_directory, tmp_path / "out", encoder="none", ranker="none", max_damaged_share=0.5, width=8
        )

    report = ParsedReport(tmp_path / "out" / "report.html")
    assert MARKUP_TITLE in report.text
    assert "<i>水壶</i>" in report.text
    assert "script" not in report.tags
    for expected in (
        "too small to measure",
        "too sparse",
        "Recall was not computed",
        "No towers were trained",
    ):
        assert expected in report.text
    assert re.search(r"Rows of ad_clicks.csv: 1 .*count.*line 5", report.text)
    assert "Keywords withheld: 1 an e-mail" in report.text
    assert "me@example.com" not in report.text
    assert "secret query" not in report.text
