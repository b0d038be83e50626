"""Loads a SavedModel as TensorFlow Serving does, and answers requests without tfuda or Keras.

Usage: session_client.py VERSION_FOLDER REQUESTS.tfrecord RESPONSES.npz
"""

import sys

# TensorFlow imports Keras by itself where it can.
sys.modules["keras"] = sys.modules["tfuda"] = None

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
from tensorflow_serving.apis import prediction_log_pb2  # noqa: E402

folder, requests, responses = sys.argv[1:]
warmup = f"{folder}/assets.extra/tf_serving_warmup_requests"
records = {
    path: list(tf.data.TFRecordDataset(path).as_numpy_iterator()) for path in (warmup, requests)
}

with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def

    def answer(record):
        request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
        signature = signatures[request.model_spec.signature_name]
        feeds = {signature.inputs[k].name: tf.make_ndarray(v) for k, v in request.inputs.items()}
        return session.run({key: info.name for key, info in signature.outputs.items()}, feeds)

    assert [len(answer(record)["classes"]) for record in records[warmup]] == [1, 1, 1, 1]
    answers = [answer(record) for record in records[requests]]

joined = {key: np.concatenate([each[key] for each in answers]) for key in answers[0]}
np.savez(responses, **joined | {"classes": [name.decode() for name in joined["classes"]]})
