#!/usr/bin/env python3
#
# larger at cost, on onnxruntime 1.27.0 on CPUExecutionProvider: nodes x2.00, 1 node against 0
# nodes on the baseline: constant GreaterOrEqual(float[2,32,512], float[2,32,512]) at opset 12,
# shrunk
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


def cost_of(opener: Any, feed: Any, metric: str) -> float:
    """Seconds, bytes or nodes. The memory is read as Linux gives it."""
    import tempfile
    import timeit

    def peak() -> int:
        with open("/proc/self/status") as status:
            return 1024 * int(status.read().partition("VmHWM:")[2].split()[0])

    def run(session: Any) -> None:
        try:
            session.run(None, feed)
        except RuntimeError as error:
            # It has run, but numpy lacks the type of an output.
            if "numpy" not in str(error).lower():
                raise

    def plain() -> Any:
        return opener(lambda options: None)

    if metric in ("load", "run"):
        session = plain()
        timer = timeit.Timer(plain if metric == "load" else lambda: run(session))
        return min(timer.repeat(repeat=max(3, min(50, int(0.05 / timer.timeit(1)))), number=1))
    if metric.endswith("memory"):
        import ctypes

        # Have the code resident, and large blocks freed at once, as they are at first.
        libc = ctypes.CDLL(None)
        libc.mallopt(-3, 1 << 17)
        run(plain())
        libc.malloc_trim(0)
        with open("/proc/self/clear_refs", "w") as counters:
            counters.write("5")
        idle, session = peak(), plain()
        if metric == "run-memory":
            with open("/proc/self/clear_refs", "w") as counters:
                counters.write("5")
            run(session)
        return peak() - idle

    def count(graph: Any) -> int:
        inner = (each.g for node in graph.node for each in node.attribute if each.HasField("g"))
        return len(graph.node) + sum(map(count, inner))

    def saving(options: Any) -> None:
        options.optimized_model_filepath = os.path.join(folder, "model.onnx")
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, "saved.data")

    with tempfile.TemporaryDirectory() as folder:
        opener(saving)
        if metric == "saved-bytes":
            return sum(os.path.getsize(os.path.join(folder, name)) for name in os.listdir(folder))
        import onnx

        return count(onnx.load(os.path.join(folder, "model.onnx"), load_external_data=False).graph)


def check_cost(openers: Any, feed: Any, metric: str, margin: float, recorded: Any) -> None:
    """Given two ways to open a session, the second costs no more. Given one, it costs no more
    than in the Python that the command line names, or else than was `recorded` there.
    """
    import subprocess
    import sys

    def cost_in(python: str, index: int) -> float:
        command = [python, os.path.abspath(__file__), "--measure", str(index)]
        return float(subprocess.check_output(command).split()[-1])

    if "--measure" in sys.argv:
        print(cost_of(openers[int(sys.argv[-1])], feed, metric))
        raise SystemExit
    new = cost_of(openers[-1], feed, metric)
    if len(openers) == 1 and len(sys.argv) == 1 and recorded is None:
        raise SystemExit(f"{metric}: {new:g} s. To compare, name the faster runtime's Python.")
    pythons = [sys.executable] if len(openers) == 2 else sys.argv[1:]
    old = cost_in(pythons[0], 0) if pythons else recorded
    print(f"{metric}: {new:g} against {old:g}")
    assert new <= old * margin, f"{metric} has grown from {old:g} to {new:g}"


def load(name):
    with np.load(os.path.join(here, name)) as stored:
        arrays = [stored[f"arr_{i}"] for i in range(len(stored["names"]))]
        arrays = [a.astype(object) if a.dtype.kind == "U" else a for a in arrays]
        return dict(zip(stored["names"].tolist(), arrays))


here = os.path.dirname(os.path.abspath(__file__))
scratch = tempfile.TemporaryDirectory()
root = shutil.copytree(os.path.join(here, "files"), os.path.join(scratch.name, "files"))
source = at('source/model.onnx')
feeds = [load(f"inputs-{i}.npz") for i in range(1)]

def after(prepare):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    model = source
    given = model
    prepare(options)
    session = ort.InferenceSession(given, options, providers=['CPUExecutionProvider'], enable_fallback=0)
    return session

check_cost([after], feeds[0], 'nodes', 1.0, 0)

os.chdir(here)
print("No fault on onnxruntime", ort.__version__)
