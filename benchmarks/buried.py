"""Does `check` name the pass of each wrong-value fault, alone and in the middle of a real model?

`python benchmarks/buried.py FAULTS [--host MODEL]`. FAULTS is a folder of scripts, each with a
`model()` and a `feed()`. The README.md beside it has a row for each script: its name, its upstream
number, its bad releases, its symptom and the passes that cure it. It runs on the last bad one.
"""

import argparse
import json
import os
import re
import runpy
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Fault(NamedTuple):
    script: Path
    release: str
    # Empty for a fault of the memory planner, which is no pass.
    passes: list[str]

    def load(self) -> tuple[onnx.ModelProto, dict[str, Any]]:
        sys.path.insert(0, str(self.script.parent))
        names = runpy.run_path(str(self.script))
        return names["model"](), names["feed"]()

    @property
    def flags(self) -> list[str]:
        entries = re.findall(r'config_entry\("(.+?)", "(.*?)"\)', self.script.read_text())
        config = [f"--config={key}={value}" for key, value in entries]
        return [f"--ort={self.release}", "--ort-ledger=off", *config]


def wrong_value_faults(folder: Path) -> Iterator[Fault]:
    for line in (folder.parent / "README.md").read_text(encoding="utf-8").splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if cells[3:4] == ["wrong-value"]:
            passes = [name for name in cells[4].split(", ") if " " not in name]
            yield Fault(folder / f"{cells[0]}.py", cells[2].rpartition("-")[2], passes)


def minilm() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


@cache
def _host_at(path: Path, opset: int) -> onnx.ModelProto:
    return onnx.version_converter.convert_version(onnx.load(path), opset)


def buried(fault: Fault, host_path: Path, weight: float) -> onnx.ModelProto:
    """The fault reads the host's middle residual sum, and its result is added to that again."""
    import onnxruntime

    small, feed = fault.load()
    host = onnx.ModelProto()
    host.CopyFrom(_host_at(host_path, small.opset_import[0].version))
    host.ir_version = max(host.ir_version, small.ir_version)
    domains = {each.domain for each in host.opset_import}
    host.opset_import.extend(each for each in small.opset_import if each.domain not in domains)
    graph, nodes = host.graph, list(host.graph.node)
    sums = [at for at, node in enumerate(nodes) if node.name.endswith("/output/LayerNorm/Add_1")]
    at = sums[len(sums) // 2]
    after, nodes[at].output[0] = nodes[at].output[0], "before"
    width = next(t.dims[0] for t in graph.initializer if t.name == nodes[at].input[1])
    added: list[onnx.NodeProto] = []

    def add(kind: str, *operands: Any, output: str = "", **attributes: Any) -> str:
        names = [each if isinstance(each, str) else constant(each) for each in operands]
        added.append(helper.make_node(kind, names, [output or f"glue{len(added)}"], **attributes))
        return added[-1].output[0]

    def constant(value: Any) -> str:
        name = f"constant{len(graph.initializer)}"
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = onnxruntime.InferenceSession(small.SerializeToString(), options).run(None, feed)
    inner = onnx.compose.add_prefix(small, "fault/").graph
    for name, like in feed.items():
        taken = add("Slice", add("Reshape", "before", [-1]), [0], [like.size])
        spread = add("Mul", add("Tanh", add("Reshape", taken, like.shape)), np.float32(like.std()))
        code = helper.np_dtype_to_tensor_dtype(like.dtype)
        add("Cast", add("Add", spread, np.float32(like.mean())), output=f"fault/{name}", to=code)
    added += inner.node
    graph.initializer.extend(inner.initializer)
    row = add("Reshape", add("Cast", inner.output[0].name, to=onnx.TensorProto.FLOAT), [1, -1])
    mixing = np.random.default_rng(0).standard_normal((results[0].size, width))
    mixing *= weight / np.linalg.norm(results[0].astype(float))
    add("Add", "before", add("MatMul", row, mixing.astype("float32")), output=after)
    nodes[at + 1 : at + 1] = added
    graph.ClearField("node")
    graph.node.extend(nodes)
    return host


def command(*words: object, out: Path) -> tuple[int, list[dict[str, Any]], float]:
    """Its exit code, its findings and its seconds. What it printed goes beside its report."""
    started = time.monotonic()
    line = [sys.executable, "-m", "ort_roundtrip", *map(str, words), f"--ort-out={out}"]
    done = subprocess.run(line, capture_output=True, text=True)
    out.mkdir(parents=True, exist_ok=True)
    (out / "output.txt").write_text(done.stdout + done.stderr, encoding="utf-8")
    report = out / "report.json"
    findings = json.loads(report.read_bytes())["findings"] if report.is_file() else []
    return done.returncode, findings, time.monotonic() - started


def is_named(fault: Fault, folder: Path, *flags: str) -> bool:
    words = ("check", folder / "model.onnx", "--timing-seconds=0", *fault.flags, *flags)
    code, findings, seconds = command(*words, out=folder / "report")
    named = [name for row in findings for name in row["passes"] or row["cures"]]
    is_right = code == 1 and bool({*named} & {*(fault.passes or ["no-memory-reuse"])})
    operators = ", ".join(name for row in findings for name in row["operators"])
    print(
        f"{'ok' if is_right else 'MISSED':6} {folder.name} on {fault.release}: exit {code}, "
        f"{seconds:.0f} s; {', '.join(named) or 'no pass'}; {operators[:80]}",
        flush=True,
    )
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", type=Path)
    parser.add_argument("--host", type=Path, help="a BERT export (default: MiniLM)")
    parser.add_argument("--weight", type=float, default=0.01, help="of the fault in the host's sum")
    parser.add_argument("--where", nargs="+", default=["alone", "buried"])
    parser.add_argument("--only", default="", help="a pattern for the scripts' names")
    parser.add_argument("--out", type=Path, default=Path("ort-report/buried"))
    given, results = parser.parse_args(), []
    for fault in wrong_value_faults(given.faults):
        for where in given.where if re.search(given.only, fault.script.stem) else ():
            folder = given.out / f"{fault.script.stem}-{where}"
            folder.mkdir(parents=True, exist_ok=True)
            if where == "alone":
                model, feed = fault.load()
                np.savez(folder / "inputs.npz", **feed)
                flags = [f"--inputs={folder / 'inputs.npz'}"]
            else:
                model, flags = buried(fault, given.host or minilm(), given.weight), []
            onnx.save(model, folder / "model.onnx")
            results.append(is_named(fault, folder, *flags))
    print(f"{sum(results)} of {len(results)}")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
