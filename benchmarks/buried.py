"""Does `check` name the pass of each wrong-value fault, alone and in the middle of a real model?

`python benchmarks/buried.py [FAULTS] [--host MODEL]`. Each fault runs on its last bad release.

By default they are the pinned graphs of the ledger that a pass gets wrong, saved as plain files.
FAULTS is a folder of scripts, each with a `model()` and a `feed()`. The README.md beside it has a
row for each: its name, its upstream number, its bad releases, its symptom and the passes at fault.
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

from ort_roundtrip.generate.mutant import build_mutant
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.triage.ledger import read_pinned, shipped_entries
from ort_roundtrip.values.models import Mutant

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# The part of the fault's result in the host's sum, and the most of its values that are taken.
WEIGHT, MOST_VALUES = 0.01, 4096


class Fault(NamedTuple):
    name: str
    release: str
    # Empty for a fault of the memory planner, which is no pass.
    passes: list[str]
    model: onnx.ModelProto
    feed: dict[str, Any]
    config: tuple[tuple[str, str], ...]
    level: str = "all"

    @property
    def flags(self) -> list[str]:
        config = [f"--config={key}={value}" for key, value in self.config]
        return [f"--ort={self.release}", "--ort-ledger=off", f"--level={self.level}", *config]


def scripted_faults(folder: Path) -> Iterator[Fault]:
    sys.path.insert(0, str(folder))
    for line in (folder.parent / "README.md").read_text(encoding="utf-8").splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if cells[3:4] == ["wrong-value"]:
            script, release = folder / f"{cells[0]}.py", cells[2].rpartition("-")[2]
            passes = [name for name in cells[4].split(", ") if " " not in name]
            config = re.findall(r'config_entry\("(.+?)", "(.*?)"\)', script.read_text())
            names = runpy.run_path(str(script))
            yield Fault(cells[0], release, passes, names["model"](), names["feed"](), (*config,))


def pinned_faults() -> Iterator[Fault]:
    for entry in shipped_entries():
        cures = [cure.split() for cure in entry.cure]
        passes = [name for cure, *names in cures if cure == "disable" for name in names]
        if "wrong-value" not in entry.symptoms or not passes or not entry.pinned_case.is_file():
            continue
        case = read_pinned(entry.pinned_case)
        # `check` cannot be told to turn another pass off first.
        if isinstance(case.model, Mutant) and not case.options.disabled:
            built, options = build_mutant(case.model, case.seed), case.options
            release = str(max(filter(entry.is_in_release, RELEASES)))
            feed = built.feeds((2,))
            yield Fault(entry.id, release, passes, built.model, feed, options.config, options.level)


def minilm() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


@cache
def _host_at(path: Path, opset: int) -> onnx.ModelProto:
    return onnx.version_converter.convert_version(onnx.load(path), opset)


def buried(fault: Fault, host_path: Path) -> onnx.ModelProto:
    """The fault's inputs hang on the host's middle residual sum, and its results join that."""
    small, host = fault.model, onnx.ModelProto()
    host.CopyFrom(_host_at(host_path, next(e.version for e in small.opset_import if not e.domain)))
    host.ir_version = max(host.ir_version, small.ir_version)
    domains = {each.domain for each in host.opset_import}
    host.opset_import.extend(each for each in small.opset_import if each.domain not in domains)
    host.functions.extend(small.functions)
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

    inner = onnx.compose.add_prefix(small, "fault/", rename_functions=False).graph
    # Always 0, but no optimizer can know that.
    first = add("Gather", add("Reshape", "before", [-1]), 0)
    zero = add("Cast", add("Mul", add("Tanh", first), np.float32(0.5)), to=onnx.TensorProto.INT64)
    for name, value in fault.feed.items():
        add("Gather", value[np.newaxis], zero, output=f"fault/{name}")
    added += inner.node
    fed = {f"fault/{name}" for name in fault.feed}
    graph.initializer.extend(each for each in inner.initializer if each.name not in fed)
    graph.input.extend(each for each in inner.input if each.name not in fed)
    rows = [
        add("Reshape", add("Cast", value.name, to=onnx.TensorProto.FLOAT), [1, -1])
        for value in inner.output
    ]
    padded = add("Concat", *rows, np.zeros((1, MOST_VALUES), "float32"), axis=1)
    row = add("LpNormalization", add("Slice", padded, [0], [MOST_VALUES], [1]))
    mixing = WEIGHT * np.random.default_rng(0).standard_normal((MOST_VALUES, width))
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
    parser.add_argument("faults", type=Path, nargs="?")
    parser.add_argument("--host", type=Path, help="a BERT export (default: MiniLM)")
    parser.add_argument("--where", nargs="+", default=["alone", "buried"])
    parser.add_argument("--only", default="", help="a pattern for the faults' names")
    parser.add_argument("--out", type=Path, default=Path("ort-report/buried"))
    given, results = parser.parse_args(), []
    for fault in scripted_faults(given.faults) if given.faults else pinned_faults():
        for where in given.where if re.search(given.only, fault.name) else ():
            folder = given.out / f"{fault.name}-{where}"
            folder.mkdir(parents=True, exist_ok=True)
            if where == "alone":
                np.savez(folder / "inputs.npz", **fault.feed)
                model, flags = fault.model, [f"--inputs={folder / 'inputs.npz'}"]
            else:
                model, flags = buried(fault, given.host or minilm()), []
            onnx.save(model, folder / "model.onnx")
            results.append(is_named(fault, folder, *(flags if fault.feed else ())))
    print(f"{sum(results)} of {len(results)}")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
