"""How many known faults does the search find by itself? `python benchmarks/recall.py --help`.

Each search runs with the ledger off. Afterwards the ledger only names what was found.
"""

import argparse
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from packaging.version import Version
from searching import search_report

from ort_roundtrip.report.bundle import read_bundle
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


def search(release: str, seed: int, seconds: float, out: Path) -> set[str]:
    """The ids of the ledger entries that the search's findings match."""
    folder = out / f"{release}-seed-{seed}"
    report = search_report(seconds, seed, folder, f"--ort={release}", "--ort-ledger=off")
    found, unlisted = set(), []
    for row in report["findings"]:
        bundle = read_bundle(folder / row["bundle"])
        entry = LEDGER.match(bundle.case, bundle.finding, Version(release), bundle.provider)
        if entry and row["origin"] == "generated":
            found.add(entry.id)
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
