"""What does the default gate reach? `python benchmarks/gate_reach.py [RELEASE...]`.

For each release: the passes that fired, and the share of the ledger's faults for that release that
generated cases met. Pinned cases do not count.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from packaging.version import Version

from ort_roundtrip.triage.ledger import shipped_entries

CPU = "CPUExecutionProvider"


def measure(release: str, given: argparse.Namespace) -> bool:
    out = given.out / release
    flags = [f"--ort={release}", f"--ort-seed={given.seed}", f"--ort-out={out}", f"-n{given.jobs}"]
    # A pinned case would stand for its bug in the report, and the timings draw no new model.
    flags += ["-k", "not known_bug and not timing"]
    done = subprocess.run(
        [sys.executable, "-m", "ort_roundtrip", "run", *flags], capture_output=True
    )
    report = json.loads((out / "report.json").read_text(encoding="utf-8"))
    present = {
        entry.id
        for entry in shipped_entries()
        if entry.covers(Version(release), CPU) and not (entry.is_limit or entry.system)
    }
    met = present & {row["known"] for row in report["findings"] if row["origin"] == "generated"}
    print(
        f"{release}: {'red' if done.returncode else 'green'}, "
        f"{sum(report['cases'].values())} round trips, {len(report['reach']['passes'])} passes, "
        f"{len(report['reach']['kernels'])} kernels, "
        f"{len(met)} of {len(present)} faults ({len(met) / len(present):.0%})",
        flush=True,
    )
    return not done.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", default=["1.24.1", "1.29.0", "1.32.0"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2, help="pytest's -n")
    parser.add_argument("--out", type=Path, default=Path("ort-report/gate-reach"))
    given = parser.parse_args()
    greens = [measure(release, given) for release in given.releases]
    return 0 if all(greens) else 1


if __name__ == "__main__":
    sys.exit(main())
