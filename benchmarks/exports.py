"""Run `check` and `compare` on what real tools export, sound and with one constant damaged.

    python benchmarks/exports.py tiny FOLDER [--damages 3]
    python benchmarks/exports.py minilm FOLDER --polygraphy PATH

For `tiny`, FOLDER holds the models that exporters.py wrote. `minilm` downloads its two models.
"""

import argparse
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Ran(NamedTuple):
    code: int
    output: str
    cpu_seconds: float


def run(*words):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([*map(str, words)], capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Ran(done.returncode, done.stdout + done.stderr, sum(after[:2]) - sum(before[:2]))


def command(*words):
    """Return how a command ended, and the `layers` of its report."""
    with tempfile.TemporaryDirectory() as out:
        quick = ("--timing-seconds=0", "--skip=costs", f"--ort-out={out}")
        ran = run(sys.executable, "-m", "ort_roundtrip", *words, *quick)
        report = Path(out, "report.json")
        return ran, json.loads(report.read_bytes())["layers"] if report.exists() else []


def scale_up(tensor, factor):
    """Multiply the first half of a tensor's values, or its only one."""
    values = numpy_helper.to_array(tensor).copy()
    values.flat[: max(values.size // 2, 1)] *= factor
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def readers(model, name):
    return {node.name for node in model.graph.node if name in node.input}


def damage(model, rng):
    """Damage a threshold, or else a scale, or else a weight. Return the nodes that hold it."""
    for node in model.graph.node:
        given = {each.name: each for each in node.attribute}
        if "nodes_values" in given:
            splits = [at for at, mode in enumerate(given["nodes_modes"].strings) if mode != b"LEAF"]
            values = given["nodes_values"].floats
            # A threshold of 0.5 is on a one-hot column, where a small move changes nothing.
            values[rng.choice([at for at in splits if values[at] != 0.5])] *= 1.1
            return {node.name}
        if "coefficients" in given:
            given["coefficients"].floats[rng.integers(len(given["coefficients"].floats))] += 1
            return {node.name}
    floats = [t for t in model.graph.initializer if t.data_type in (t.FLOAT, t.FLOAT16)]
    scales = [t for t in floats if re.search("(weight|val_\\d+).*scale", t.name)]
    weights = [t for t in floats if len(t.dims) > 1 and "_cache" not in t.name]
    tensor = (scales or weights)[rng.integers(len(scales or weights))]
    scale_up(tensor, 3)
    return readers(model, tensor.name)


def tiny(folder, damages):
    print("| model | `check` | sound: a region stands out | damaged: fails | named first |")
    print("|---|---|---|---|---|")
    for path in sorted(folder.glob("*/model.onnx")):
        name, library = path.parent.name, path.with_name("library.txt")
        options = [f"--custom-ops={library.read_text()}"] if library.exists() else []
        checked, _ = command("check", path, *options)
        reach = re.search(r"reach both sides of .*\)", checked.output)
        sources = (
            path.with_name("float.onnx"),
            folder / re.sub("int4|fp16", "fp32", name) / path.name,
        )
        source, stands_out = next(each for each in sources if each.exists()), ""
        if source != path:
            sound, layers = command("compare", source, path)
            stands_out = "yes" if any(row["stands_out"] for row in layers) else "no"
            # Allow half as much again as the sound copy loses, so that only the damage can fail.
            least = min(map(float, re.findall(r", cosine ([\d.]+)", sound.output)))
            options.append(f"--cosine={1 - 1.5 * (1 - least) - 1e-6}")
        failed = named = 0
        for seed in range(damages):
            model = onnx.load(path)
            culprits = damage(model, np.random.default_rng(seed))
            onnx.save(model, damaged := path.with_name("damaged.onnx"))
            ran, layers = command("compare", source, damaged, *options)
            # A constant that the inputs do not reach is named by the comparison of the files.
            first = layers[0]["nodes"] if layers else re.findall(r"'(.*?)': its", ran.output)[:1]
            failed += ran.code == 1
            named += not culprits.isdisjoint(first)
        result = f"exit {checked.code}" + (f"; inputs {reach[0]}" if reach else "")
        counts = f"{failed} of {damages} | {named} of {damages}"
        print(f"| {name} | {result} | {stands_out} | {counts} |", flush=True)


def minilm(folder, polygraphy):
    from huggingface_hub import hf_hub_download

    source, quantized = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
        for name in ("model", "model_quantized")
    )
    folder.mkdir(parents=True, exist_ok=True)
    damaged, saved = folder / "damaged.onnx", folder / "outputs.json"
    ran, layers = command("compare", source, quantized, "--cosine=0.9")
    print(f"sound: exit {ran.code}, the worst region is {layers[0]}")
    times = {"compare": [], "polygraphy": []}
    for layer in range(6):
        for is_whole in (True, False):
            model = onnx.load(quantized)
            products = [n for n in model.graph.node if n.op_type == "MatMulInteger"]
            products = [n for n in products if f"/layer.{layer}/" in n.name]
            products = products if is_whole else [products[layer]]
            names = [node.input[1].replace("_quantized", "_scale") for node in products]
            for tensor in (t for t in model.graph.initializer if t.name in names):
                scale_up(tensor, 2)
            onnx.save(model, damaged)
            ran, layers = command("compare", source, damaged, "--cosine=0.98")
            is_named = layers[0]["nodes"][0] in [node.name for node in products]
            apart = sum(row["stands_out"] for row in layers)
            what = f"layer {layer}, the scales of {len(products)} of 6 weights"
            print(
                f"{what}: exit {ran.code}, named first: {is_named}, {apart} stand out", flush=True
            )
        times["compare"].append(ran.cpu_seconds)
        shapes = [f"{value.name}:[1,16]" for value in model.graph.input]
        marked = ("--onnxrt", "--onnx-outputs", "mark", "all", "--input-shapes", *shapes)
        first = run(polygraphy, "run", source, *marked, "--save-outputs", saved)
        second = run(polygraphy, "run", damaged, *marked, "--load-outputs", saved)
        times["polygraphy"].append(first.cpu_seconds + second.cpu_seconds)
        wrong = re.findall(r"FAILED \| Output: '(.*?)'", second.output)
        print(f"    polygraphy fails {len(wrong)} values, first {wrong[:1]}")
    for tool, seconds in times.items():
        print(f"{tool}: a median of {statistics.median(seconds):.1f} CPU seconds")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("which", choices=("tiny", "minilm"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--damages", type=int, default=3)
    parser.add_argument("--polygraphy", default="polygraphy")
    given = parser.parse_args()
    if given.which == "tiny":
        tiny(given.folder, given.damages)
    else:
        minilm(given.folder, given.polygraphy)
