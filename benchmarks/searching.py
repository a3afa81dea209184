"""One search, run as a user would run it, for the benchmarks that measure searches."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any


def search_report(seconds: float, seed: int, out: Path, *more: str) -> dict[str, Any]:
    """Its report.json. Findings are expected, but a search that broke off measures nothing."""
    flags = [f"--ort-explore={seconds}", f"--ort-seed={seed}", f"--ort-out={out}"]
    command = [sys.executable, "-m", "ort_roundtrip", "run", *flags, *more]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(done.stdout + done.stderr)
    report: dict[str, Any] = json.loads((out / "report.json").read_text(encoding="utf-8"))
    if report["search_seconds"] < seconds - 0.1:
        sys.exit(f"The search ended early.\n{done.stdout}")
    return report
