"""The timings of whole models: `python benchmarks/timing.py [alarms|releases]`. POSIX only.

alarms: how often a gate cries wolf, and what it catches. Each trial compares a runtime with itself
and with slowed copies, by our verdict and by pytest-benchmark's check against a stored run.

releases: each model's times and peak memory on each minor release, as ratios to the first.
"""

import argparse
import math
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

import numpy as np

from ort_roundtrip import Case, Reload
from ort_roundtrip.checks.costs import contest_of
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.engine.run import stored_case
from ort_roundtrip.measure.timer import Measurement, Terms, race
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.search.timeable import ACROSS_RUNTIMES, ACROSS_STEPS
from ort_roundtrip.settings import Settings
from ort_roundtrip.values.outcome import TIMES

CASES = {
    name: Case(model, (Reload(sizes=(sizes,)),)) for name, (model, sizes) in ACROSS_RUNTIMES.items()
}
RACED = ("decoder-4-bit-prompt", "decoder-4-bit-token", "convolutional-float32")
# As many intervals share the risk as in a gate with a baseline, which times four kinds of step.
COMPARISONS = len(TIMES) * (4 * len(ACROSS_STEPS) + len(ACROSS_RUNTIMES))
FIRST_MINOR = 24
# pytest-benchmark, and the runtime that loads 25% slower, take part in one of so many trials.
PLAIN_ONE_IN, LOAD_ONE_IN = 5, 10
MARGIN = Settings(Path()).margin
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


def raced(runtimes: Runtimes, names: Iterable[str], margin: float) -> dict[str, Measurement]:
    with ExitStack() as stack:
        records = {name: stack.enter_context(stored_case(CASES[name], runtimes)) for name in names}
        contests = [stack.enter_context(contest_of(each, "runtime")) for each in records.values()]
        found = dict(zip(records, race(contests, Terms(margin / 100, COMPARISONS)), strict=True))
    if fault := next((each.fault for each in found.values() if each.fault), None):
        raise fault
    return found


def write_plain_benchmark(folder: Path, runtimes: Runtimes) -> None:
    with stored_case(CASES[RACED[-1]], runtimes) as record:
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


def alarms(trials: int, minutes: float, slowdown: float, margin: float) -> bool:
    # Each has the method that is slowed, by what share, and the metrics that may raise its alarm.
    rivals = {
        "slower load": ("__init__", 0.25, {"load"}),
        "slower run": ("run", slowdown / 100, {"run"}),
        # It goes last, and is pytest-benchmark's stored run for the next time.
        "identical": ("run", 0, {*TIMES}),
    }
    raised: dict[tuple[str, str], list[bool]] = defaultdict(list)
    seconds, deadline = defaultdict(list), time.monotonic() + 60 * minutes
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder, pairs = Path(scratch), {}
        pythons = {
            name: slowed_python(folder / name.replace(" ", "-"), method, share)
            for name, (method, share, _) in rivals.items()
        }
        baseline = stack.enter_context(open_runtime(str(pythons["identical"])))
        for name, python in pythons.items():
            pairs[name] = Runtimes(stack.enter_context(open_runtime(str(python))), baseline)
        write_plain_benchmark(folder, pairs["identical"])
        run_plain_benchmark(pythons["identical"], folder, "--benchmark-autosave")
        for trial in takewhile(lambda _: time.monotonic() < deadline, range(1, trials + 1)):
            for name, (method, share, metrics) in rivals.items():
                if method != "run" and trial % LOAD_ONE_IN:
                    continue
                started, found = time.monotonic(), raced(pairs[name], RACED, margin)
                seconds[name].append(time.monotonic() - started)
                for model, measured in found.items():
                    raised[name, model].append(bool(metrics & {*measured.having("slower")}))
                if method == "run" and trial % PLAIN_ONE_IN == 0:
                    flags = ["--benchmark-compare", f"--benchmark-compare-fail=mean:{margin:g}%"]
                    flags += [] if share else ["--benchmark-autosave"]
                    alarm = run_plain_benchmark(pythons[name], folder, *flags)
                    raised[name, "pytest-benchmark"].append(alarm)
                runs = (f"{m.timing('run').ratio:.3f} {m.verdict('run')}" for m in found.values())
                print(f"{trial}, {name}: {', '.join(runs)}", flush=True)
    for (name, model), each in raised.items():
        print(f"{name}, {model}: {sum(each)} alarms in {len(each)}")
    for name, took in seconds.items():
        print(f"{name}: the verdicts took {statistics.median(took):.1f} s, at most {max(took):.1f}")
    return all(
        not any(raised["identical", model]) and statistics.mean(raised["slower run", model]) >= 0.95
        for model in RACED
    )


def print_releases() -> None:
    """Print a table of steady runs and peak memory. A time is bold if it is `slower`."""
    first, *later = {each.minor: each for each in RELEASES if each.minor >= FIRST_MINOR}.values()
    rows: dict[str, list[str]] = defaultdict(list)
    with open_runtime(str(first)) as baseline:
        for release in later:
            with open_runtime(str(release)) as runtime:
                found = raced(Runtimes(runtime, baseline), CASES, MARGIN)
            for name, measured in found.items():
                for metric in measured.having("slower"):
                    print(f"{release}, against {first}: {measured.row(name, metric)}", flush=True)
                mark = "**" * (measured.verdict("run") == "slower")
                old, new = map(max, *map(measured.sizes, ("load-memory", "run-memory")))
                rows[name].append(f"{mark}{measured.timing('run').ratio:.2f}{mark}/{new / old:.2f}")
    print(f"| model | {' | '.join(map(str, later))} |")
    print("|---" * (1 + len(later)) + "|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="?", choices=("alarms", "releases"), default="alarms")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--minutes", type=float, default=math.inf, help="begin no trial after that")
    parser.add_argument("--slowdown", type=float, default=10, help="of a run, in percent")
    parser.add_argument("--margin", type=float, default=MARGIN, help="as --ort-margin")
    given = parser.parse_args()
    if given.what == "releases":
        print_releases()
        return 0
    return 0 if alarms(given.trials, given.minutes, given.slowdown, given.margin) else 1


if __name__ == "__main__":
    sys.exit(main())
