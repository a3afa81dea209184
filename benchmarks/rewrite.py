"""Measure `ort-roundtrip rewrite` beside `cp` and two other rewriters. For Linux.

    python benchmarks/rewrite.py FOLDER [--rounds 5] [--check | --growth]

FOLDER needs 13 GB of room. make_dynamic_shape_fixed takes about 8 GB of memory.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

WIDTH = 2048
LAYER_BYTES = WIDTH * WIDTH * 4
COMMAND = [sys.executable, "-m", "ort_roundtrip"]

# A child's peak memory starts from its parent's, so this process never imports onnx.
_BUILD = """
import sys
import numpy as np
from onnx import TensorProto, helper, save

folder, width, layers, extra_nodes = sys.argv[1], *map(int, sys.argv[2:])
rng, weights = np.random.default_rng(0), []
nodes = [helper.make_node("MatMul", [f"v{i}", f"w{i}"], [f"v{i + 1}"]) for i in range(layers)]
with open(f"{folder}/model.onnx.data", "wb") as stream:
    for i in range(layers):
        weight = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[width, width])
        weight.data_location = TensorProto.EXTERNAL
        keys = {"location": "model.onnx.data", "offset": stream.tell(), "length": width**2 * 4}
        for key, value in keys.items():
            weight.external_data.add(key=key, value=str(value))
        stream.write((rng.standard_normal((width, width), np.float32) / width**0.5).tobytes())
        weights.append(weight)
# Exporters reshape by a computed shape all the time, and that is what costs inference most.
for i in range(layers, layers + extra_nodes // 2):
    nodes.append(helper.make_node("Shape", [f"v{i}"], [f"s{i}"]))
    nodes.append(helper.make_node("Reshape", [f"v{i}", f"s{i}"], [f"v{i + 1}"]))
x, y = (
    helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])
    for name in ("v0", nodes[-1].output[0])
)
graph = helper.make_graph(nodes, "chain", [x], [y], weights)
model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
save(model, f"{folder}/model.onnx")
"""
_SCATTER = """
import sys
import onnx

model = onnx.load(sys.argv[1])
apart = {"all_tensors_to_one_file": False, "size_threshold": 0}
onnx.save(model, sys.argv[2], save_as_external_data=True, **apart)
"""
_ONNX_IR = """
import sys
import onnx_ir as ir

model = ir.load(sys.argv[1])
for value in (*model.graph.inputs, *model.graph.outputs):
    value.shape = ir.Shape([1, value.shape[1]])
ir.save(model, sys.argv[2], external_data="model.onnx.data")
"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    code: int


def build(folder: Path, width: int, layers: int, extra_nodes: int = 0) -> Path:
    folder.mkdir()
    sizes = map(str, (width, layers, extra_nodes))
    subprocess.run([sys.executable, "-c", _BUILD, folder, *sizes], check=True)
    return folder / "model.onnx"


def measure(command: list[str], out: Path) -> Run:
    """Until all that it wrote to the new folder `out` is on the disk."""
    out.mkdir()
    os.sync()
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    for path in filter(Path.is_file, out.iterdir()):
        with path.open("rb") as stream:
            os.fsync(stream.fileno())
    seconds = time.perf_counter() - started
    shutil.rmtree(out)
    return Run(
        seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, process.returncode
    )


def tools(model: Path, out: Path) -> dict[str, list[str]]:
    paths = [str(model), str(out / "model.onnx")]
    fixer = [sys.executable, "-m", "onnxruntime.tools.make_dynamic_shape_fixed"]
    ours = [*COMMAND, "rewrite", *paths, "--dim", "batch=1"]
    return {
        "cp": ["cp", "--reflink=never", *map(str, model.parent.iterdir()), str(out)],
        "rewrite": ours,
        "rewrite --no-verify": [*ours, "--no-verify"],
        "onnx-ir": [sys.executable, "-c", _ONNX_IR, *paths],
        "make_dynamic_shape_fixed": [*fixer, "--dim_param=batch", "--dim_value=1", *paths],
    }


def show(label: str, runs: list[Run]) -> None:
    times = [run.seconds for run in runs]
    spread = f"{statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})"
    result = f"fails with exit code {runs[-1].code}" if runs[-1].code else "ok"
    peak = max(run.megabytes for run in runs)
    cpu = statistics.median(run.cpu_seconds for run in runs)
    print(f"| {label} | {spread} | {cpu:.1f} s | {peak:,.0f} MB | {result} |", flush=True)


def race(commands: dict[str, list[str]], out: Path, rounds: int) -> None:
    """In turns, so that the machine's other work slows all alike. A tool that fails is out."""
    runs: dict[str, list[Run]] = {tool: [] for tool in commands}
    for _ in range(rounds):
        for tool, command in commands.items():
            if not any(run.code for run in runs[tool]):
                runs[tool].append(measure(command, out))
    for tool, made in runs.items():
        show(tool, made)


def growth(scratch: Path, rounds: int) -> None:
    """With a data file for each tensor: `rewrite` in place, and `audit` with all of them gone."""
    counts, work, out = (300, 3000), scratch / "work", scratch / "out"
    for count in counts:
        model, apart = build(scratch / f"chain-{count}", 16, count), scratch / f"apart-{count}"
        apart.mkdir()
        subprocess.run([sys.executable, "-c", _SCATTER, model, apart / model.name], check=True)
    path = str(work / "model.onnx")
    for job, *words in (("rewrite", path, path), ("audit", path, f"--ort-out={out}")):
        runs: dict[int, list[Run]] = {count: [] for count in counts}
        for count in counts * rounds:
            shutil.copytree(scratch / f"apart-{count}", work)
            # The files are renamed, not removed, so that the folder stays as large.
            for file in list(work.glob("w*")) if job == "audit" else ():
                file.rename(file.with_suffix(".moved"))
            run = measure([*COMMAND, job, *words], out)
            runs[count].append(run._replace(code=run.code - (job == "audit")))
            shutil.rmtree(work)
        for count in counts:
            show(f"{count:,} files, {job}", runs[count])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--check", action="store_true", help="also run `check` on the 3 GB model")
    parser.add_argument("--growth", action="store_true", help="only time ever more data files")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    print(
        "| run | median time (range) | CPU time | peak memory | result |",
        "|---" * 5 + "|",
        sep="\n",
    )
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        os.environ["TMPDIR"], out = scratch, Path(scratch) / "out"
        if arguments.growth:
            growth(Path(scratch), arguments.rounds)
            return
        graphs = {n: build(Path(scratch) / str(n), 32, 2, n) for n in (10_000, 100_000)}
        commands = {f"{n:,} nodes, rewrite": tools(m, out)["rewrite"] for n, m in graphs.items()}
        race(commands, out, arguments.rounds)
        for layers in (18, 180):
            model = build(Path(scratch) / str(layers), WIDTH, layers)
            size = f"{layers * LAYER_BYTES / 1e9:.1f} GB"
            race({f"{size}, {t}": c for t, c in tools(model, out).items()}, out, arguments.rounds)
        if arguments.check:
            race({f"{size}, check": [*COMMAND, "check", str(model), f"--ort-out={out}"]}, out, 1)


if __name__ == "__main__":
    main()
