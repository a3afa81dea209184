"""Would the gate have stopped what ORT shipped? `python benchmarks/shipped_regressions.py`.

Each release that brought one of ten regressions is gated against the release before it. A
regression counts as stopped when a generated finding is a regression with its symptom, and its
smallest case or its message has all of its marks.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple


class Regression(NamedTuple):
    good: str
    bad: str
    symptom: str
    marks: tuple[str, ...]


REGRESSIONS = {
    "float16 Clip without a bound": Regression(
        "1.18.1", "1.19.0", "wrong-value", ("= Clip", "float16")
    ),
    "float16 MatMulNBits at level 4": Regression(
        "1.18.1", "1.19.0", "wrong-value", ("MatMulNBits.*accuracy_level = 4", "float16")
    ),
    "an output shares its input's memory": Regression(
        "1.18.1", "1.19.0", "wrong-value", ("kept-outputs",)
    ),
    "float16 LayerNormalization that broadcasts": Regression(
        "1.19.2", "1.20.0", "error", ("= LayerNormalization", "Size of scale and bias", "float16")
    ),
    "float16 SkipLayerNormalization of several rows": Regression(
        "1.19.2", "1.20.0", "wrong-value", (r"\.SkipLayerNormalization", "float16")
    ),
    "LayerNormalization of one element": Regression(
        "1.20.1", "1.21.0", "error", ("= LayerNormalization", "larger than 1")
    ),
    "float16 weight behind a Cast": Regression("1.22.1", "1.23.0", "crash", ("= Cast", "float16")),
    "edge Pad that crops to nothing": Regression("1.23.2", "1.24.1", "error", ("= Pad.*edge",)),
    "forest of two classes": Regression(
        "1.25.1", "1.26.0", "wrong-value", ("TreeEnsembleClassifier",)
    ),
    # An Einsum's sum has the same fault and ledger entry, so one finding stands for both.
    "int64 ReduceSum is rounded": Regression(
        "1.26.0", "1.27.0", "wrong-value", ("= (ReduceSum|Einsum)", r"int64\[")
    ),
}


def shows(row: dict[str, Any], fault: Regression) -> bool:
    text = f"{row['message']}\n{row.get('case', '')}"
    return (
        (row["origin"], row["symptom"]) == ("generated", fault.symptom)
        and row["regression"]
        and all(re.search(mark, text) for mark in fault.marks)
    )


def gate(good: str, bad: str, given: argparse.Namespace) -> list[dict[str, Any]]:
    out = given.out / f"{bad}-{given.seed}"
    if not (given.reuse and (out / "report.json").is_file()):
        flags = [f"--ort={bad}", f"--ort-baseline={good}", "--ort-strict", f"--ort-out={out}"]
        flags += ["-k", given.k, f"--ort-seed={given.seed}"]
        command = [sys.executable, "-m", "ort_roundtrip", "run", *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode not in (0, 1):
            sys.exit(done.stdout + done.stderr)
    return json.loads((out / "report.json").read_text(encoding="utf-8"))["findings"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="not timing and not cost and not known_bug")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("ort-report/shipped-regressions"))
    parser.add_argument("--reuse", action="store_true", help="take the reports that --out has")
    given = parser.parse_args()
    pairs = dict.fromkeys(fault[:2] for fault in REGRESSIONS.values())
    findings = {pair: gate(*pair, given) for pair in pairs}
    stopped = 0
    for name, fault in REGRESSIONS.items():
        is_stopped = any(shows(row, fault) for row in findings[fault[:2]])
        stopped += is_stopped
        print(f"{name:48} {fault.bad}  {'stopped' if is_stopped else 'MISSED'}")
    print(f"{stopped} of {len(REGRESSIONS)} stopped")
    return 0 if stopped == len(REGRESSIONS) else 1


if __name__ == "__main__":
    sys.exit(main())
