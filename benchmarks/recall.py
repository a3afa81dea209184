"""How many known faults does the search find by itself? `python benchmarks/recall.py --help`.

Each search runs with the ledger off. Afterwards the ledger only names what was found.
"""

import argparse
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from searching import search_report

from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.report.bundle import Bundle, read_bundle
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.triage.known import Explainer, finding_of
from ort_roundtrip.triage.ledger import open_ledger

RELEASES = ["1.19.2", "1.22.1", "1.23.0", "1.24.1", "1.29.0", "1.32.0"]
# The faults that were known before the search existed. It must find each on every seed.
REQUIRED = {
    "compiler-callback-address",
    "download-cache-escapes",
    "empty-external-tensor-aborts",
    "fix-tool-follows-model-link",
    "fused-reshapes-lose-allowzero",
    "fused-weight-saved-as-address",
    "if-condition-external",
    "large-shape-input-in-memory",
    "ort-format-strings",
    "saved-offsets-unaligned",
    "saved-shape-input-external",
    "small-tensor-keeps-source-file",
    "sparse-prepacked-save",
    "subgraph-initializer-saved-twice",
}
LEDGER = open_ledger(None).on("Linux")


def entries_for(bundle: Bundle, runtimes: Runtimes) -> list[str]:
    """Those whose cure removes the bundle's failure."""
    with ExitStack() as stack:
        record = stack.enter_context(run_case(bundle.case, runtimes, bundle.source))
        for failed in record.at_failures():
            if finding_of(failed).signature == bundle.finding.signature:
                return [entry.id for entry in Explainer(LEDGER, stack).explanations(failed)][:1]
    return []


def search(release: str, seed: int, seconds: float, out: Path) -> set[str]:
    """The ids of the ledger entries that the search's findings match."""
    folder = out / f"{release}-seed-{seed}"
    report = search_report(seconds, seed, folder, f"--ort={release}", "--ort-ledger=off")
    found, unlisted = set(), []
    with open_runtime(release) as runtime:
        for row in report["findings"]:
            names = entries_for(read_bundle(folder / row["bundle"]), Runtimes(runtime, runtime))
            if names and row["origin"] == "generated":
                found.update(names)
            else:
                unlisted.append(f"\n    not in the ledger: {folder / row['bundle']}")
    print(
        f"{release}, seed {seed}: {sum(report['cases'].values())} cases, "
        f"{len(report['findings'])} findings, {len(found)} ledger entries{''.join(unlisted)}",
        flush=True,
    )
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--releases", nargs="+", default=RELEASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--jobs", type=int, default=1, help="searches at a time; one core each")
    parser.add_argument("--out", type=Path, default=Path("ort-report/recall"))
    given = parser.parse_args()
    runs = list(product(given.seeds, given.releases))
    with ThreadPoolExecutor(given.jobs) as pool:
        results = pool.map(lambda run: search(run[1], run[0], given.seconds, given.out), runs)
        seeds_of: dict[str, set[int]] = defaultdict(set)
        for (seed, _), found in zip(runs, results, strict=True):
            for name in found:
                seeds_of[name].add(seed)
    for name in sorted(seeds_of.keys() | REQUIRED, key=lambda name: (name not in REQUIRED, name)):
        mark = "required" if name in REQUIRED else ""
        print(f"{name:45} {len(seeds_of.get(name, ()))} of {len(given.seeds)} seeds  {mark}")
    always = {name for name, seeds in seeds_of.items() if len(seeds) == len(given.seeds)}
    print(
        f"{len(always & REQUIRED)} of {len(REQUIRED)} required faults on every seed; "
        f"{len(always - REQUIRED)} others on every seed, {len(seeds_of.keys() - REQUIRED)} on some"
    )
    return 0 if always >= REQUIRED else 1


if __name__ == "__main__":
    sys.exit(main())
