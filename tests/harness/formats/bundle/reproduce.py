#!/usr/bin/env python3
#
# crash at reload, on onnxruntime 1.30.0 on CPUExecutionProvider: the process died of SIGABRT
# terminate called after throwing an instance of 'std::bad_function_call'   what():
# bad_function_call
#
# Needs only onnx, numpy and onnxruntime. It ends in an error or a crash if the fault is there.
from __future__ import annotations

import os
import shutil
import tempfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort


def at(*parts):
    return os.path.join(root, *parts)


def run(session, feed):
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feed)))


def load(name):
    with np.load(os.path.join(here, name)) as stored:
        arrays = [stored[f"arr_{i}"] for i in range(len(stored["names"]))]
        return dict(zip(stored["names"].tolist(), arrays))


here = os.path.dirname(os.path.abspath(__file__))
scratch = tempfile.TemporaryDirectory()
root = shutil.copytree(os.path.join(here, "files"), os.path.join(scratch.name, "files"))
source = at('source/model.onnx')
feeds = [load(f"inputs-{i}.npz") for i in range(1)]

options = ort.SessionOptions()
options.intra_op_num_threads = 1
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
model = at('1-externalize/model.onnx')
given = model
session = ort.InferenceSession(given, options, providers=['CPUExecutionProvider'], enable_fallback=0)
result = [(i, run(session, feeds[i])) for i in [0]]

os.chdir(here)
print("No fault on onnxruntime", ort.__version__)
