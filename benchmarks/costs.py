"""What does the cost sweep find, and how often does it cry wolf? `python benchmarks/costs.py -h`.

Each sweep is `ort-roundtrip run -k cost`, as a user would run it.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

NEIGHBOURS = "1.24.4 1.25.1 1.26.0 1.27.0 1.28.0 1.29.0 1.30.0 1.31.1 1.32.0".split()  # noqa: SIM905


class Fault(NamedTuple):
    good: str
    bad: str
    metric: str
    # The finding's smallest model has this operator, and its text has these words.
    operator: str
    words: tuple[str, ...] = ()


# Real regressions of ORT. This table only judges the reports: the sweep does not read it.
FAULTS = {
    "float16 Gemm": Fault("1.28.0", "1.29.0", "run", "Gemm", ("float16",)),
    "memory of weights in branches": Fault("1.28.0", "1.29.0", "load-memory", "If"),
    "Where": Fault("1.31.1", "1.32.0", "run", "Where"),
    "LayerNormalization": Fault("1.26.0", "1.27.0", "run", "LayerNormalization"),
    "comparison not folded": Fault("1.26.0", "1.27.0", "nodes", "GreaterOrEqual"),
    "load of a tree's categories": Fault("1.20.1", "1.21.1", "load", "TreeEnsembleRegressor"),
    "branch weights saved twice": Fault("1.20.1", "1.21.1", "saved-bytes", "If"),
    "load of float16 weights": Fault("1.22.1", "1.23.2", "load", "MatMul", ("float16",)),
    "BiasGelu not fused": Fault("1.19.2", "1.20.1", "nodes", "Erf", ("BiasGelu",)),
    "scratch of a batched Conv": Fault("1.23.1", "1.23.2", "run-memory", "Conv", ("threads=2",)),
}


def sweep(good: str, bad: str, out: Path, reuse: bool, *more: str) -> dict[str, Any]:
    """Its report.json."""
    path = out / "report.json"
    if not (reuse and path.is_file()):
        flags = ["-k", "cost", f"--ort={bad}", f"--ort-baseline={good}", f"--ort-out={out}", *more]
        started, before = time.monotonic(), sum(os.times()[2:4])
        command = [sys.executable, "-m", "ort_roundtrip", "run", *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode not in (0, 1) or not json.loads(path.read_bytes())["sweep"]:
            sys.exit(done.stdout + done.stderr)
        (out / "output.txt").write_text(done.stdout, encoding="utf-8")
        cpu = sum(os.times()[2:4]) - before
        print(f"{out.name}: {time.monotonic() - started:.0f} s, {cpu:.0f} CPU s")
    report: dict[str, Any] = json.loads(path.read_bytes())
    covered = report["sweep"]
    print(
        f"{out.name}: {covered['workloads']} workloads, {len(covered['kernels'])} kernels, "
        f"{len(report['findings'])} findings",
        flush=True,
    )
    return report


def recall(out: Path, reuse: bool) -> bool:
    pairs = dict.fromkeys((fault.good, fault.bad) for fault in FAULTS.values())
    reports = {
        pair: sweep(*pair, out / "-".join(pair), reuse, "--ort-ledger=off") for pair in pairs
    }
    found = 0
    for name, fault in FAULTS.items():
        messages = [
            row["message"]
            for row in reports[fault.good, fault.bad]["findings"]
            if row["message"].startswith(f"{fault.metric} x")
            and fault.operator in row["operators"]
            and all(word in " ".join([row["message"], *row["explanation"]]) for word in fault.words)
        ]
        found += bool(messages)
        print(f"{name:32} {messages[0][:160] if messages else 'NOT FOUND'}")
    print(f"{found} of {len(FAULTS)} found")
    return found == len(FAULTS)


def unlisted(pairs: dict[str, tuple[str, str]], out: Path, reuse: bool) -> bool:
    """With the ledger on. Return whether no sweep has a new finding."""
    clean = 0
    for name, pair in pairs.items():
        new = [row for row in sweep(*pair, out / name, reuse)["findings"] if not row["known"]]
        clean += not new
        print("".join(f"    NEW {row['message'][:160]}\n" for row in new), end="")
    print(f"{clean} of {len(pairs)} sweeps have no new finding")
    return clean == len(pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "measure",
        choices=("recall", "neighbours", "itself"),
        help="real regressions, with the ledger off; each minor release against the one before; "
        "this interpreter's release against a second install of it",
    )
    parser.add_argument("--times", type=int, default=20, help="for itself")
    parser.add_argument("--out", type=Path, default=Path("ort-report/costs"))
    parser.add_argument("--reuse", action="store_true", help="keep the reports that --out has")
    given = parser.parse_args()
    if given.measure == "recall":
        return not recall(given.out, given.reuse)
    pairs = {f"{good}-{bad}-ledger": (good, bad) for good, bad in pairwise(NEIGHBOURS)}
    if given.measure == "itself":
        from importlib.metadata import version

        pairs = {
            f"itself-{n}": (version("onnxruntime"), sys.executable) for n in range(given.times)
        }
    return not unlisted(pairs, given.out, given.reuse)


if __name__ == "__main__":
    sys.exit(main())
