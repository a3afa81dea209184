"""Time `reduce` beside polygraphy's `debug reduce`, on a model whose optimizer gets it wrong.

`python benchmarks/reduce.py MODEL PYTHON`. `benchmarks/buried.py` leaves such models. PYTHON has
polygraphy, onnx-graphsurgeon and the same onnxruntime as this interpreter. Both tools start from
the model and inputs in the bundle of `check`.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# polygraphy's recipe gives each cut the values that the whole model has there.
_INNER_VALUES = """
import sys, numpy as np, onnx, onnxruntime as ort
from polygraphy.json import save_json

model, feed = onnx.load(sys.argv[1]), dict(np.load("feed.npz"))
ends = {value.name for value in model.graph.output}
made = [name for node in model.graph.node for name in node.output if name and name not in ends]
model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in made)
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
values = ort.InferenceSession(model.SerializeToString(), options).run(made, feed)
feed.update(zip(made, values))
np.savez("values.npz", **feed)
save_json([feed], "values.json")
"""
_IS_RIGHT = """
import sys, numpy as np, onnxruntime as ort

def outputs(level):
    options, values = ort.SessionOptions(), np.load("values.npz")
    options.graph_optimization_level, options.intra_op_num_threads = level, 1
    session = ort.InferenceSession("polygraphy_debug.onnx", options)
    return session.run(None, {each.name: values[each.name] for each in session.get_inputs()})

levels = ort.GraphOptimizationLevel
for want, got in zip(outputs(levels.ORT_DISABLE_ALL), outputs(levels.ORT_ENABLE_ALL)):
    if want.dtype.kind == "f" and np.abs(got - want).max() > 1e-5 * np.abs(want).max():
        sys.exit("WRONG")
"""


def run(*words: object, cwd: Path, code: int = 0) -> None:
    done = subprocess.run([*map(str, words)], cwd=cwd, capture_output=True, text=True)
    if done.returncode != code:
        sys.exit(f"{words[:4]} ended with {done.returncode}:\n{done.stdout}{done.stderr}")


def bundle_in(out: Path) -> Path:
    return out / str(json.loads((out / "report.json").read_bytes())["findings"][0]["bundle"])


def by_us(bundle: Path, folder: Path) -> Path:
    words = ("reduce", bundle, "--ort-ledger=off", "--ort-out=reduced")
    run(sys.executable, "-m", "ort_roundtrip", *words, cwd=folder)
    return bundle_in(folder / "reduced") / "files/source/model.onnx"


def by_polygraphy(bundle: Path, folder: Path, python: Path) -> Path:
    with np.load(bundle / "inputs-0.npz") as stored:
        feed = {name: stored[f"arr_{at}"] for at, name in enumerate(stored["names"].tolist())}
    np.savez(folder / "feed.npz", **feed)
    (folder / "is_right.py").write_text(_IS_RIGHT)
    tool, model = python.with_name("polygraphy"), bundle / "files/source/model.onnx"
    shapes = [f"{name}:{list(array.shape)}".replace(" ", "") for name, array in feed.items()]
    folding = ("--fold-constants", "--override-input-shapes", *shapes)
    run(tool, "surgeon", "sanitize", model, "-o", "folded.onnx", *folding, cwd=folder)
    run(python, "-c", _INNER_VALUES, "folded.onnx", cwd=folder)
    how = (
        "--load-inputs",
        "values.json",
        "--fail-regex",
        "WRONG",
        "--check",
        python,
        "is_right.py",
    )
    run(tool, "debug", "reduce", "folded.onnx", "-o", "theirs.onnx", *how, cwd=folder)
    return folder / "theirs.onnx"


def show(tool: str, reducing: Callable[[], Path]) -> None:
    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, spent = time.monotonic(), cpu_seconds()
    path = reducing()
    times = f"{time.monotonic() - started:.0f} s | {cpu_seconds() - spent:.0f} s"
    nodes = len(onnx.load(path).graph.node)
    print(f"| {tool} | {times} | {nodes} | {path.stat().st_size:,} B |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("python", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, flags = Path(scratch), ("--timing-seconds=0", "--ort-ledger=off", "--ort-out=found")
        checking = (sys.executable, "-m", "ort_roundtrip", "check", given.model.absolute(), *flags)
        run(*checking, cwd=folder, code=1)
        bundle = bundle_in(folder / "found")
        print("| tool | time | CPU time | nodes | model |\n|---|---|---|---|---|")
        show("`reduce`", lambda: by_us(bundle, folder))
        show("polygraphy", lambda: by_polygraphy(bundle, folder, given.python.absolute()))


if __name__ == "__main__":
    main()
