"""Feedback from a server reaches the next run's lists, SavedModel, ranker and report."""

import shutil

import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.policy.eligibility import Eligibility
from hetmatch_tf.registry.blocks import BlockStore
from hetmatch_tf.serve.model import ServingModel
from tests.serve.support import run_feedback_server
from tests.support import SMALL_MODEL_SETTINGS, call_signature

pytestmark = pytest.mark.extended


def list_spellings(suggestions):
    return {text for row in suggestions for text in (row["keyword"], *row["variants"])}


def add_misspelling(logs, keyword):
    """Lists `keyword` with a doubled letter in its longest word, and gives that spelling some clicks."""
    word = max(keyword.split(), key=len)
    misspelling = keyword.replace(word, word[:3] + word[2:])
    for table, row_count in (("ad_clicks", 3), ("keywords", 1)):
        rows = pl.read_parquet(logs / f"{table}.parquet")
        new_rows = rows.filter(keyword=keyword).head(row_count).with_columns(keyword=pl.lit(misspelling))
        new_rows = new_rows.drop("searches", "session_id", strict=False)
        pl.concat([rows, new_rows], how="diagonal").write_parquet(logs / f"{table}.parquet")
    return misspelling


def test_rejected_keywords_do_not_return_until_accepted(
    tmp_path, logs_directory, model_directory, recommender
):
    logs = shutil.copytree(logs_directory, tmp_path / "logs")
    output_directory = shutil.copytree(model_directory, tmp_path / "out")
    ads = recommender.graph.ads.sort("ad_id").head(40).to_dicts()
    requests = [{"ad_id": ad["ad_id"]} for ad in ads] + [{"ad_id": "planned", "title": ads[0]["title"]}]
    serving_model = ServingModel(recommender)
    rejected_rows = {}
    with run_feedback_server(lambda: serving_model, logs / "feedback") as client:
        for request in requests:
            answer = client.post("/v1/suggest", json=request).json()
            rows = rejected_rows[request["ad_id"]] = answer["suggestions"][:5]
            body = {"ad_id": request["ad_id"], "rejected": [row["keyword"] for row in rows]}
            client.post("/v1/feedback", json=body | {"request_id": answer["request_id"]}).raise_for_status()
        lifted_row = rejected_rows["planned"].pop(0)
        client.post("/v1/feedback", json={"ad_id": "planned", "accepted": [lifted_row["keyword"]]})
    misspelling = add_misspelling(logs, rejected_rows[ads[0]["ad_id"]][0]["keyword"])

    metrics = hetmatch_tf.run(logs, output_directory, **SMALL_MODEL_SETTINGS)

    assert metrics["version"] == 2, metrics["verdict"]
    assert (
        BlockStore(str(output_directory)).read_rules().equals(BlockStore(str(model_directory)).read_rules())
    )
    new_recommender = hetmatch_tf.load(output_directory)
    codes = new_recommender.graph.policy.check_keywords([ads[0]["ad_id"], None], [misspelling] * 2)
    assert codes == [Eligibility.REJECTED, Eligibility.ELIGIBLE]
    batch_rows = pl.read_parquet(output_directory / "suggestions/*.parquet")
    signature = tf.saved_model.load(str(output_directory / "serving/2")).signatures["serving_default"]
    for request in requests:
        ad_id = request["ad_id"]
        rejected = list_spellings(rejected_rows[ad_id])
        for options in ({}, {"rank": False}, {"exclude": "none", "top_k": 500}):
            spellings = list_spellings(new_recommender.suggest(**request, **options))
            assert spellings and spellings.isdisjoint(rejected)
        assert new_recommender.suggest(**request, keywords=sorted(rejected)) == []
        assert list_spellings(batch_rows.filter(ad_id=ad_id).to_dicts()).isdisjoint(rejected)
        (exported,) = call_signature(signature, [(ad_id, request.get("title", ""), "")])
        assert exported and rejected.isdisjoint(exported)
    assert lifted_row["keyword"] in list_spellings(new_recommender.suggest(**requests[-1]))
    assert list_spellings(new_recommender.suggest(title=ads[0]["title"])) & list_spellings(
        rejected_rows["planned"]
    )

    report = " ".join((output_directory / "report.html").read_text().split())
    assert f"<td>1</td> <td>{len(requests) * 5 - 1}</td>" in report.partition("By version")[2]
