"""Wraps onnxruntime from outside the product. The `plant` fixture copies this into an interpreter.

A fault is Python text that has `ort`, `np`, `onnx`, `os` and `time` in scope. It may patch
anything, and may define either of:

    def on_load(session): ...          # after a session is made, and so after it has saved
    def on_run(session, outputs): ...  # after a run; it changes the list of outputs in place

A session has `path` (None if it came from bytes), `model` (the graph alone; empty for the .ort
format), `has_data_file`, and `saved_to` (None unless it saved a model).
"""

import os
import time
from functools import cached_property

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort


def install(fault):
    names = {"ort": ort, "np": np, "onnx": onnx, "os": os, "time": time}

    class Session(ort.InferenceSession):
        def __init__(self, given, sess_options=None, *arguments, **keywords):
            super().__init__(given, sess_options, *arguments, **keywords)
            self.path = None if isinstance(given, bytes) else os.path.abspath(given)  # noqa: PTH100
            self.saved_to = (sess_options and sess_options.optimized_model_filepath) or None
            if "on_load" in names:
                names["on_load"](self)

        def run(self, *arguments, **keywords):
            outputs = super().run(*arguments, **keywords)
            if "on_run" in names:
                names["on_run"](self, outputs)
            return outputs

        @cached_property
        def model(self):
            if self.path:
                is_onnx = not self.path.endswith(".ort")
                return (
                    onnx.load(self.path, load_external_data=False) if is_onnx else onnx.ModelProto()
                )
            is_onnx = self._model_bytes[4:8] != b"ORTM"
            return onnx.load_from_string(self._model_bytes if is_onnx else b"")

        @cached_property
        def has_data_file(self):
            return any(tensor.external_data for tensor in self.model.graph.initializer)

    ort.InferenceSession = Session
    exec(fault, names)
