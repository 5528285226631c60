"""The export stage: writes the SavedModel and TF Serving's warm-up requests."""

import tempfile

from hetmatch_tf.core import storage
from hetmatch_tf.core.memory import release_memory
from hetmatch_tf.core.settings import SuggestSettings
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.block_asset import write_composed_texts
from hetmatch_tf.export.block_table import BlockTable
from hetmatch_tf.export.ranked_lists import RankedModel
from hetmatch_tf.export.serving_module import AD_INPUT_NAMES, ServingModule
from hetmatch_tf.export.stored_lists import StoredLists
from hetmatch_tf.match.matcher import Matcher

_WARM_UP_BATCH_REPEATS = 8


def export_saved_model(
    matcher: Matcher,
    output_directory: str,
    settings: SuggestSettings,
    with_scann: bool,
    ranked_model: RankedModel | None = None,
    tower_lists: StoredLists | None = None,
) -> None:
    """Writes a SavedModel.

    Args:
        matcher: The towers and their index, on the full variant.
        output_directory: A local or remote directory that receives the SavedModel.
        settings: The `top_k` and `exclude` of every request.
        with_scann: Whether to search large categories with ScaNN's ops, which stock TF Serving lacks.
        ranked_model: The ranker and its lists, for the same `matcher` and `settings`. None gives the towers'
            own keywords and scores, as `--ranker=none` does.
        tower_lists: The lists of the known ads, for a model that has business rules and no ranker.

    Raises:
        ValueError: The model has business rules, and both `ranked_model` and `tower_lists` are None.
    """
    if matcher.policy.business_rules and ranked_model is None and tower_lists is None:
        raise ValueError("A model with business rules needs ranked_model or tower_lists.")
    options = tf.saved_model.SaveOptions(
        namespace_whitelist=["Scann"] if with_scann else [], experimental_custom_gradients=False
    )
    first_ad = matcher.graph.ads.row(0, named=True)
    composed_texts = ranked_model.stored_lists.composed_texts if ranked_model else None
    with (
        tempfile.TemporaryDirectory() as asset_directory,
        storage.create_local_output(output_directory) as local_directory,
    ):
        block_table = BlockTable(matcher.graph, composed_texts, asset_directory)
        module = ServingModule(matcher, settings, with_scann, block_table, ranked_model, tower_lists)
        release_memory()
        tf.saved_model.save(module, local_directory, module.create_signatures(), options)
        _write_warm_up_requests(local_directory, first_ad["ad_id"], first_ad["title"] or "new ad")
        if composed_texts is not None and len(composed_texts):
            write_composed_texts(local_directory, composed_texts)


def _write_warm_up_requests(model_directory: str, ad_id: str, title: str) -> None:
    """Writes requests that TF Serving replays on load, so that they initialize every branch of the graph."""
    from tensorflow_serving.apis import prediction_log_pb2

    known_ad = (ad_id, "", "")
    new_ad = ("", title, "")
    non_ascii_ad = ("", f"{title} é", "")
    batches = [[known_ad], [new_ad], [known_ad, non_ascii_ad] * _WARM_UP_BATCH_REPEATS]

    tf.io.gfile.makedirs(f"{model_directory}/assets.extra")
    with tf.io.TFRecordWriter(f"{model_directory}/assets.extra/tf_serving_warmup_requests") as writer:
        for ads in batches:
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = "serving_default"
            for column, name in enumerate(AD_INPUT_NAMES):
                values = [ad[column] for ad in ads]
                request.inputs[name].CopyFrom(tf.make_tensor_proto(values, tf.string))
            writer.write(log.SerializeToString())
