"""Does a focused search find the optimizer's known faults? `python benchmarks/optimizer_recall.py`.

Each search runs with the ledger off. A fault counts as found when a generated finding has its
symptom, names its pass, and has its marks in the smallest case or the message.
"""

import argparse
import json
import re
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from searching import search_report

RELEASES = ("1.17.3", "1.21.1", "1.26.0", "1.32.0")


class Fault(NamedTuple):
    releases: tuple[str, ...]
    symptom: str
    # A pattern for the guilty pass or rule. The memory planner is none.
    guilty: str
    # Patterns that tell it from the other faults of that pass.
    marks: tuple[str, ...] = ()


QDQ, NORM = "QDQSelectorActionTransformer", "LayerNormFusion"
FAULTS = {
    "Div and Mul fused behind an idle Cast": Fault(
        RELEASES, "error", "DivMulFusion|CastElimination", (r"= Cast", r"= Div", r"= Mul")
    ),
    "idle Transpose folded into Gemm": Fault(
        RELEASES[:3], "wrong-value", "GemmTransposeFusion", (r"perm = \[0, 1\]",)
    ),
    "norm whose means drop their axis": Fault(RELEASES, "wrong-value", NORM, ("keepdims = 0",)),
    "norm with a widening scale": Fault(
        RELEASES, "error", NORM, (r"X\.shape|Size of X|scale.*size",)
    ),
    "Pad folded into MaxPool": Fault(RELEASES[:3], "wrong-value", "Pad_Fusion", ("= MaxPool",)),
    "propagated pair loses its sign": Fault(
        RELEASES[:3],
        "wrong-value",
        "QDQPropagationTransformer",
        (r"\bint(8|16|4)\[", r"= DequantizeLinear[^(]*\(\w+, \w+\)"),
    ),
    "quantized Gemm scales its bias": Fault(RELEASES[:3], "wrong-value", QDQ, ("= Gemm <.*alpha",)),
    "QuickGelu in float64": Fault(RELEASES[:3], "error", "QuickGeluFusion", (r"double\[",)),
    "blocked AveragePool with ceil_mode": Fault(
        ("1.26.0",), "wrong-value", "NchwcTransformer", ("ceil_mode = 1", "count_include_pad = 1")
    ),
    "4-bit buffer reused for 8 bits": Fault(RELEASES[1:3], "wrong-value", "^$|memory", ("int4",)),
    "lookup-table kernel drops the bias": Fault(
        ("1.26.0",), "wrong-value", "MatMulNBitsFusion", ("use_lut_gemm",)
    ),
    "MaxPool under a negative scale": Fault(
        ("1.17.3",), "wrong-value", QDQ, ("= MaxPool", r"scale\w* = \{-")
    ),
    "float weight quantized": Fault(
        ("1.21.1",), "wrong-value", "WeightBiasQuantization", (r"\A(?![\s\S]*= QuantizeLinear)",)
    ),
    "transposed matrix times a vector": Fault(
        RELEASES, "wrong-value", "MatmulTransposeFusion", (r"float\[\w+\] ",)
    ),
    "output_dtype left at int8": Fault(
        RELEASES[1:], "error", "QDQS8ToU8Transformer", ("output_dtype = 3",)
    ),
}


def shows(row: dict[str, Any], fault: Fault) -> bool:
    text = f"{row['message']}\n{row.get('case', '')}"
    return bool(
        (row["origin"], row["symptom"]) == ("generated", fault.symptom)
        and re.search(fault.guilty, " ".join(row["passes"]))
        and all(re.search(mark, text) for mark in fault.marks)
    )


def search(release: str, seed: int, given: argparse.Namespace) -> set[str]:
    folder = given.out / f"{release}-{seed}"
    if given.reuse and (folder / "report.json").is_file():
        report = json.loads((folder / "report.json").read_text(encoding="utf-8"))
    else:
        flags = f"--ort={release}", "--ort-ledger=off", "--ort-focus=optimizer"
        report = search_report(given.seconds, seed, folder, *flags)
    present = {name: fault for name, fault in FAULTS.items() if release in fault.releases}
    found = {n for n, fault in present.items() if any(shows(r, fault) for r in report["findings"])}
    print(
        f"{release}, seed {seed}: {sum(report['cases'].values())} cases, "
        f"{len(report['findings'])} findings, {len(found)} of the {len(present)} faults there",
        *(f"\n    missed: {name}" for name in present.keys() - found),
        flush=True,
    )
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--releases", nargs="+", default=RELEASES, choices=RELEASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--jobs", type=int, default=1, help="searches at a time; one core each")
    parser.add_argument("--out", type=Path, default=Path("ort-report/optimizer-recall"))
    parser.add_argument("--reuse", action="store_true", help="take the reports that --out has")
    given = parser.parse_args()
    runs = list(product(given.seeds, given.releases))
    seeds_of: dict[str, set[int]] = defaultdict(set)
    with ThreadPoolExecutor(given.jobs) as pool:
        results = pool.map(lambda run: search(run[1], run[0], given), runs)
        for (seed, _), found in zip(runs, results, strict=True):
            for name in found:
                seeds_of[name].add(seed)
    for name in FAULTS:
        print(f"{name:45} {len(seeds_of[name])} of {len(given.seeds)} seeds")
    mostly = [name for name in FAULTS if 2 * len(seeds_of[name]) > len(given.seeds)]
    print(f"{len(mostly)} of {len(FAULTS)} faults on most seeds")
    return 0 if len(mostly) == len(FAULTS) else 1


if __name__ == "__main__":
    sys.exit(main())
