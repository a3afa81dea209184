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
from importlib import import_module
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort

# The key of an external tensor's file name, as protobuf writes it.
_LOCATION_KEY = b"\n\x08location"


class _LazyOnnx:
    """Importing onnx takes a second, and a fault that crashes starts many workers."""

    def __getattr__(self, name):
        return getattr(import_module("onnx"), name)


def install(fault):
    onnx = _LazyOnnx()
    names = {"ort": ort, "np": np, "onnx": onnx, "os": os, "time": time}

    class Session(ort.InferenceSession):
        def __init__(self, given, sess_options=None, *arguments, **keywords):
            super().__init__(given, sess_options, *arguments, **keywords)
            self._given = given
            self.path = None if isinstance(given, bytes) else str(Path(given).absolute())
            self.saved_to = (sess_options and sess_options.optimized_model_filepath) or None
            if "on_load" in names:
                names["on_load"](self)

        def run(self, *arguments, **keywords):
            outputs = super().run(*arguments, **keywords)
            if "on_run" in names:
                names["on_run"](self, outputs)
            return outputs

        @cached_property
        def _onnx_bytes(self):
            content = Path(self.path).read_bytes() if self.path else self._given
            return b"" if content[4:8] == b"ORTM" else content

        @cached_property
        def model(self):
            return onnx.load_from_string(self._onnx_bytes)

        @cached_property
        def has_data_file(self):
            return _LOCATION_KEY in self._onnx_bytes

    ort.InferenceSession = Session
    exec(fault, names)
