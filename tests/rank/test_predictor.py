import numpy as np
import pytest

from hetmatch_tf.rank.predictor import PAIRS_PER_CHUNK, load_predictor
from hetmatch_tf.rank.rankers import Ranker, save_ranker
from tests.support import run_in_subprocess


@pytest.mark.parametrize("kind", ["mlp", "ffm"])
def test_stored_predictor_agrees_with_keras_heads(tmp_path, kind):
    generator = np.random.default_rng(0)
    ranker = Ranker(kind, ["towers/score", "semantic/mean", "statistics/ads"])
    ranker.set_weights([generator.normal(0, 0.5, weight.shape) for weight in ranker.weights])
    save_ranker(ranker, str(tmp_path))
    features = generator.normal(0, 20, (PAIRS_PER_CHUNK + 5, 3)).astype(np.float32)

    actual = load_predictor(str(tmp_path)).predict_pairs(features.T)

    standardized = ((features - ranker.standardizer.mean.numpy()) * ranker.standardizer.scale.numpy()).clip(
        -8, 8
    )
    expected = [head(standardized)[:, 0] for head in (ranker.relevance_head, ranker.click_head)]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_command_answers_known_ad_without_tensorflow(model_directory, recommender):
    ad_id = recommender.graph.ads["ad_id"][0]
    code = """
        import sys
        from hetmatch_tf.loading import load_recommender

        suggestions = load_recommender(sys.argv[1]).suggest(ad_id=sys.argv[2])
        print("tensorflow" in sys.modules, suggestions[0]["keyword"])
    """
    expected_keyword = recommender.suggest(ad_id=ad_id)[0]["keyword"]
    assert run_in_subprocess(code, model_directory, ad_id) == f"False {expected_keyword}\n"
