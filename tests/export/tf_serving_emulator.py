"""Loads a SavedModel as TF Serving does, replays its warm-up requests, and answers requests.

It is a script, so that a test can run it in a process that imports neither HetMatch nor ScaNN. The argument
is the model's directory. Standard input is JSON: {label: [signature name, inputs]}. Standard output is JSON:
{label: outputs}, and under "warm-up" the best keyword of each ad of each warm-up request.
"""

import json
import sys

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

model_directory = sys.argv[1]
session = tf.compat.v1.Session(graph=tf.Graph())
meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], model_directory)


def run_signature(signature_name, inputs):
    signature = meta_graph.signature_def[signature_name]
    feeds = {tensor.name: inputs[name] for name, tensor in signature.inputs.items()}
    fetches = {name: tensor.name for name, tensor in signature.outputs.items()}
    return session.run(fetches, feeds)


def answer_request(signature_name, inputs):
    """The inputs of the `examples` signature are hexadecimal strings."""
    if signature_name == "examples":
        inputs = {"examples": [bytes.fromhex(example) for example in inputs]}
    try:
        outputs = run_signature(signature_name, inputs)
    except tf.errors.InvalidArgumentError as error:
        return {"error": error.message}
    response = {name: array.tolist() for name, array in outputs.items()}
    response["shapes"] = {name: array.shape for name, array in outputs.items()}
    return response


def replay_warm_up_requests():
    best_keywords = []
    for record in tf.data.TFRecordDataset(f"{model_directory}/assets.extra/tf_serving_warmup_requests"):
        request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        outputs = run_signature(request.model_spec.signature_name, inputs)
        best_keywords.append(outputs["keywords"][:, 0].tolist())
    return best_keywords


responses = {"warm-up": replay_warm_up_requests()}
for label, (signature_name, inputs) in json.load(sys.stdin).items():
    responses[label] = answer_request(signature_name, inputs)
assert not [name for name in sys.modules if name.startswith(("scann", "hetmatch"))]
json.dump(responses, sys.stdout, default=bytes.decode)
