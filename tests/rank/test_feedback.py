"""How accepted and rejected keywords become the ranker's labels, and how many of them it is given."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.graph.feedback import LABEL_SCHEMA
from hetmatch_tf.graph.store import TRAIN, Graph
from hetmatch_tf.match.matcher import Matcher
from hetmatch_tf.rank.candidates import CandidateGenerator
from hetmatch_tf.rank.context import RankingContext
from hetmatch_tf.rank.feedback_fitting import FittedRanker, fit_with_feedback
from hetmatch_tf.rank.labels import CandidateLabeler
from hetmatch_tf.rank.sources import list_source_names


@pytest.mark.parametrize(
    ("ad_count", "hits_by_ad_count", "expected_ad_count", "expected_note"),
    [
        (0, {0: 100}, 0, None),
        (500, {0: 100, 60: 95}, 60, None),
        (500, {0: 100, 60: 94, 20: 96}, 20, "33%"),
        (30, {0: 100, 30: 80, 10: 90, 3: 94}, 0, " 0%"),
        (30, {0: 40_000, 30: 39_500, 10: 39_700}, 10, "33%"),
    ],
)
def test_feedback_is_reduced_until_recall_holds(ad_count, hits_by_ad_count, expected_ad_count, expected_note):
    tried_ad_counts = []

    def fit_ranker(feedback):
        tried_ad_counts.append(feedback["ad"].n_unique())
        metrics = SimpleNamespace(hit_counts={"mlp": hits_by_ad_count[tried_ad_counts[-1]]})
        return FittedRanker(SimpleNamespace(kind="mlp"), metrics, len(feedback))

    fitted, notes = fit_with_feedback(fit_ranker, pl.DataFrame({"ad": np.arange(ad_count).repeat(2)}), 60)

    assert tried_ad_counts == list(hits_by_ad_count)
    assert fitted.decision_count == 2 * expected_ad_count
    assert [expected_note in note for note in notes] == ([True] if expected_note else [])


def test_decisions_override_click_labels(model_directory):
    artifacts = Artifacts.from_directory(str(model_directory / "models/1"))
    graph = Graph.from_artifacts(artifacts, TRAIN)
    context = RankingContext(Matcher(graph, artifacts.train, artifacts.embed), artifacts.evidence)
    generator = CandidateGenerator(context, list_source_names())
    fitting_pairs = graph.get_target_pairs(False)
    ads = fitting_pairs.group_by("ad").len().sort("len", "ad").tail(1)
    ad = ads["ad"].item()
    clicked_nodes = set(fitting_pairs.filter(ad=ad)["keyword"])
    # The ad rejects its clicked keywords, and accepts all others.
    rows = [(ad, node, node not in clicked_nodes) for node in range(graph.counts["keyword"])]

    (clicks,) = CandidateLabeler(generator).generate_batches(ads)
    labeler = CandidateLabeler(generator, pl.DataFrame(rows, LABEL_SCHEMA, orient="row"))
    (decisions,) = labeler.generate_batches(ads)

    assert clicks.is_target.any() and not clicks.is_rejected.any()
    assert decisions.is_rejected.tolist() == clicks.is_target.tolist()
    assert decisions.is_target.tolist() == (~clicks.is_target).tolist()
    assert set(labeler.select_fitting_ads(max_ads=0)["ad"]) == {ad}
