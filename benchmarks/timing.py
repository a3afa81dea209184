"""How often a timing gate cries wolf, and what it catches. `python benchmarks/timing.py`.

Each trial compares a runtime with itself and with a slowed copy: by our verdict, and by
pytest-benchmark's check against a stored run. Another core is busy in the second half. POSIX only.
"""

import argparse
import json
import multiprocessing
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ort_roundtrip import Block, Case, Recipe, Reload
from ort_roundtrip.checks.costs import measure
from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.measure.timer import Terms
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.settings import Settings

# A run takes about 2 ms.
CASE = Case(Recipe((Block("matmul", 4 * 2**20),)), (Reload(sizes=((64,),)),))
# The method that is slowed, by what share, and the metric that should then be `slower`.
RUNTIMES = {
    "identical": ("run", 0, None),
    "run +10%": ("run", 0.10, "run"),
    "load +25%": ("__init__", 0.25, "load"),
}
SLOWDOWN = """
import os, time
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
from onnxruntime import InferenceSession

original = InferenceSession.{method}

def slowed(*arguments, **keywords):
    started = time.thread_time()
    result = original(*arguments, **keywords)
    end = started + (time.thread_time() - started) * (1 + {share})
    while time.thread_time() < end:
        pass
    return result

InferenceSession.{method} = slowed
"""
PLAIN_BENCHMARK = """
import numpy as np, onnxruntime as ort

def test_run(benchmark):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession("model.onnx", options, ["CPUExecutionProvider"])
    benchmark(session.run, None, dict(np.load("inputs.npz")))
"""


def slowed_python(folder: Path, method: str, share: float) -> Path:
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(SLOWDOWN.format(method=method, share=share))
    python, words = folder / "python", shlex.join(["env", f"PYTHONPATH={folder}", sys.executable])
    python.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
    python.chmod(0o755)
    return python


def our_alarms(python: Path, baseline: Path, margin: float) -> tuple[list[str], float]:
    """The metrics that are `slower`, and the seconds that the verdict took."""
    with (
        open_runtime(str(python)) as new,
        open_runtime(str(baseline)) as old,
        run_case(CASE, Runtimes(new, old)) as record,
    ):
        started = time.monotonic()
        result = measure(record, "runtime", Terms(margin))
        return result.having("slower"), time.monotonic() - started


def write_plain_benchmark(folder: Path) -> None:
    with open_runtime(None) as runtime, run_case(CASE, Runtimes(runtime, runtime)) as record:
        (folder / "model.onnx").write_bytes(record.untouched.path.read_bytes())
        np.savez(folder / "inputs.npz", **next(iter(record.feeds.values())))
    (folder / "test_plain.py").write_text(PLAIN_BENCHMARK)


def run_plain_benchmark(python: Path, folder: Path, *flags: str) -> bool:
    """Whether pytest-benchmark raised an alarm."""
    alone = ["--disable-plugin-autoload", "-p", "pytest_benchmark.plugin"]
    command = [python, "-m", "pytest", *alone, *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode and "Performance has regressed" not in done.stdout + done.stderr:
        sys.exit(done.stdout + done.stderr)
    return bool(done.returncode)


def spin() -> None:
    while True:
        pass


@contextmanager
def other_core(state: str) -> Iterator[None]:
    spinner = multiprocessing.Process(target=spin, daemon=True)
    if state == "busy":
        spinner.start()
    yield
    if state == "busy":
        spinner.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100, help="a tenth of them slow the load too")
    trials, margin = parser.parse_args().trials, Settings(Path()).margin
    compare = ("--benchmark-compare", f"--benchmark-compare-fail=mean:{margin:g}%")
    tried: Counter[str] = Counter()
    alarms: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pythons = {
            name: slowed_python(folder / f"runtime-{number}", method, share)
            for number, (name, (method, share, _)) in enumerate(RUNTIMES.items())
        }
        write_plain_benchmark(folder)
        run_plain_benchmark(pythons["identical"], folder, "--benchmark-autosave")
        for trial in range(trials):
            state = "idle" if trial < trials / 2 else "busy"
            # The identical runtime goes last, and is the next trial's stored run.
            names = ["load +25%"] * (trial % 10 == 0) + ["run +10%", "identical"]
            with other_core(state):
                for name in names:
                    slower, took = our_alarms(pythons[name], pythons["identical"], margin / 100)
                    metric = RUNTIMES[name][2]
                    raised = {"ours": metric in slower if metric else bool(slower)}
                    if metric != "load":
                        flags = (*compare, *([] if metric else ["--benchmark-autosave"]))
                        raised["stored run"] = run_plain_benchmark(pythons[name], folder, *flags)
                    for gate, is_alarm in raised.items():
                        alarms[name, gate][state] += is_alarm
                    tried[name] += 1
                    seconds[name].append(took)
                    print(f"{trial + 1} {state}, {name}: {json.dumps(raised)}, {took:.1f} s")
    for (name, gate), counts in sorted(alarms.items()):
        split = f"other core idle {counts['idle']}, busy {counts['busy']}"
        print(f"{name}, {gate}: {counts.total()} alarms in {tried[name]} ({split})")
    for name, each in seconds.items():
        print(f"{name}: our verdict took {statistics.median(each):.1f} s, at most {max(each):.1f}")
    share = {name: alarms[name, "ours"].total() / tried[name] for name in RUNTIMES}
    is_met = share["identical"] <= 0.01 and share["run +10%"] >= 0.95 and share["load +25%"] >= 0.9
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
