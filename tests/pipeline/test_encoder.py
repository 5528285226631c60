"""The encode stage in a nightly job, with a tiny encoder from a directory."""

import re
import shutil

import pytest

import hetmatch_tf
from tests.encoder.checkpoints import write_checkpoint
from tests.pipeline.support import IS_NEW_AD, build_arguments, parse_built_stages, read_suggestions, run_cli
from tests.support import assert_same_ranking, get_keyword_scores, read_logs

pytestmark = pytest.mark.slow


def parse_encoded_counts(output):
    counts = re.search(r"encoded ([\d,]+) new texts of ([\d,]+)", output).groups()
    return [int(count.replace(",", "")) for count in counts]


@pytest.mark.extended
def test_model_scores_refreshed_logs_without_checkpoint_and_encodes_only_new_texts(
    capsys, tmp_path, first_logs_directory, second_logs_directory
):
    write_checkpoint(tmp_path / "checkpoint")
    output_directory = tmp_path / "out"
    flags = [f"--encoder={tmp_path}/checkpoint", "--force_push"]
    arguments = build_arguments("run", first_logs_directory, output_directory, *flags)
    new_count, first_count = parse_encoded_counts(run_cli(capsys, *arguments))
    assert new_count == first_count
    assert parse_built_stages(run_cli(capsys, *arguments)) == []

    shutil.rmtree(tmp_path / "checkpoint")
    output = run_cli(capsys, "score", f"--model={output_directory}", f"--logs={second_logs_directory}")
    new_count, second_count = parse_encoded_counts(output)
    assert 0 < new_count == second_count - first_count

    new_ad = read_logs(second_logs_directory)["ads"].filter(IS_NEW_AD).row(0, named=True)
    batch_rows = read_suggestions(output_directory).filter(ad_id=new_ad["ad_id"]).to_dicts()
    recommender = hetmatch_tf.load(output_directory)
    assert_same_ranking(
        get_keyword_scores(recommender.suggest(new_ad["ad_id"])), get_keyword_scores(batch_rows)
    )
    assert recommender.suggest(title=new_ad["title"])
