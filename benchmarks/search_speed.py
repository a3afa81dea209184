"""The search's round trips a second, beside a bare loop's. `python benchmarks/search_speed.py`.

The bare loop builds four 32 x 32 MatMuls, saves them with external data, opens two sessions and
compares their outputs, all in one process. The two take turns, on one core and then on two.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper
from searching import search_report

LEAST_SCALING = 1.6


def bare_round_trip(rng: np.random.Generator, folder: Path) -> None:
    weights = [numpy_helper.from_array(rng.random((32, 32), np.float32), f"w{n}") for n in range(4)]
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(4)]
    x, y = (helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["n", 32]) for n in (0, 4))
    graph = helper.make_graph(nodes, "bare", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    inline = model.SerializeToString()
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.data")
    options, feed = ort.SessionOptions(), {"x0": rng.random((2, 32), np.float32)}
    options.intra_op_num_threads = 1
    np.testing.assert_array_equal(
        *(
            ort.InferenceSession(given, options, ["CPUExecutionProvider"]).run(None, feed)[0]
            for given in (inline, str(folder / "model.onnx"))
        )
    )


def bare_loop(seconds: float) -> float:
    rng, done, started = np.random.default_rng(0), 0, time.monotonic()
    while time.monotonic() - started < seconds:
        with tempfile.TemporaryDirectory() as folder:
            bare_round_trip(rng, Path(folder))
        done += 1
    return done / (time.monotonic() - started)


def bare_rate(cores: int, seconds: float) -> float:
    with ProcessPoolExecutor(cores) as pool:
        return sum(pool.map(bare_loop, [seconds] * cores))


def search_rate(cores: int, seconds: float, seed: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        workers = ["-n", str(cores)] if cores > 1 else []
        report = search_report(seconds, seed, Path(out), *workers)
    return sum(report["cases"].values()) / report["search_seconds"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="of each search")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    given = parser.parse_args()
    bare: dict[int, list[float]] = {1: [], 2: []}
    search: dict[int, list[float]] = {1: [], 2: []}
    for seed in given.seeds:
        for cores in bare:
            bare[cores].append(bare_rate(cores, given.seconds / 6))
            search[cores].append(search_rate(cores, given.seconds, seed))
            rates = f"bare loop {bare[cores][-1]:.0f}/s, search {search[cores][-1]:.0f}/s"
            print(f"seed {seed}, {cores} at a time: {rates}", flush=True)
    bare_one, bare_two, one, two = map(statistics.mean, (*bare.values(), *search.values()))
    print(f"the search makes {one / bare_one:.2f} of the bare loop's round trips")
    print(f"two cores give the search {two / one:.2f}x, the bare loop {bare_two / bare_one:.2f}x")
    scales = two / one >= LEAST_SCALING or bare_two / bare_one < LEAST_SCALING
    return 0 if scales else 1


if __name__ == "__main__":
    sys.exit(main())
