"""Check ONNX exports on onnxruntime, in the peer environment: `python -m benchmarks.onnx_runtime`.

It runs the tests' random models, and needs the `test` extra. An argument names another Python
interpreter that has onnxruntime.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benchmarks.environments import PEER_PYTHON
from benchmarks.peers import run_onnx_session
from benchmarks.worker import Worker
from steepest import MiniBatchKMeans, SGDClassifier, export_model
from tests.export_cases import (
    CASES,
    build_onnx_inputs,
    check_outputs,
    create_case,
    predict_expected,
)


def iter_models():
    yield from ((name, *create_case(name)) for name in CASES)
    X = np.random.default_rng(0).normal(size=(200, 5))
    yield "boolean labels", SGDClassifier("log_loss").fit(X, X[:, 0] > X[:, 1] ** 2), X
    yield "integer labels", SGDClassifier("log_loss").fit(X, (X**2).argmax(axis=1)), X
    yield "k-means estimator", MiniBatchKMeans(4, random_state=0).fit(X), X


def check_models(python):
    worker = Worker(python)
    with TemporaryDirectory() as directory:
        for name, model, rows in iter_models():
            export_model(model, path := Path(directory, "model.onnx"))
            names = [value.name for value in onnx.load(path).graph.input]
            inputs = {"X": rows} if names == ["X"] else build_onnx_inputs(names, rows)
            outputs = worker.call_function(run_onnx_session, str(path), inputs)
            check_outputs([*outputs, None][:2], predict_expected(model, rows))
            print(f"{name}: matches")
    worker.close()


if __name__ == "__main__":
    check_models(sys.argv[1] if sys.argv[1:] else PEER_PYTHON)
