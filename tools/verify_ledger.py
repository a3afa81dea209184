"""Hold the ledger against every release: `python tools/verify_ledger.py [ID...]`.

Each pinned case runs on each release. It must show its bug exactly where its entry says, match
no other entry, and its standalone script must fail too: on its first bad release or, for an
unsteady bug, on any.
"""

import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ort_roundtrip.engine.trip import Runtimes

from ort_roundtrip.engine.run import attempt
from ort_roundtrip.report.bundle import write_bundle
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.runtime.runtime import Runtime, open_runtime
from ort_roundtrip.triage.ledger import Entry, shipped_entries
from ort_roundtrip.values.files import read_case

UNSTEADY_TRIES = 20


def script_fails(script: Path, runtime: Runtime, tries: int) -> bool:
    for _ in range(tries):
        done = subprocess.run([runtime.interpreter.path, script], capture_output=True, text=True)
        if done.returncode:
            # These would be the script's own mistakes.
            return not any(name in done.stderr for name in ("NameError", "SyntaxError", "KeyError"))
    return False


def complaints(
    entry: Entry, others: list[Entry], runtimes: Runtimes, scripts: dict[str, str]
) -> Iterator[str]:
    case, runtime = read_case(entry.pinned_case), runtimes.runtime
    is_listed = entry.covers(runtime.version, runtime.provider.name)
    tries = UNSTEADY_TRIES if entry.is_unsteady else 1
    for _ in range(tries):
        with attempt(case, runtimes) as attempted, tempfile.TemporaryDirectory() as out:
            finding = attempted.outcome.finding
            if finding is None:
                continue
            twins = [
                other.id
                for other in others
                if other.covers(runtime.version, entry.provider) and other.describes(case, finding)
            ]
            if not entry.describes(case, finding):
                if is_listed or not twins:
                    yield f"fails in another way: {twins or finding.message}"
            elif not is_listed and not twins:
                yield "shows, but is not listed"
            elif is_listed and twins:
                yield f"also matches {twins}"
            elif is_listed and entry.id not in scripts:
                script = write_bundle(Path(out), attempted, finding, True) / "reproduce.py"
                if script_fails(script, runtime, tries):
                    scripts[entry.id] = str(runtime.version)
                elif not entry.is_unsteady:
                    yield "its standalone script does not show it"
            return
    if is_listed and not entry.is_unsteady:
        yield "is listed, but does not show"


def main(ids: list[str]) -> int:
    on_cpu = [e for e in shipped_entries() if e.provider == "CPUExecutionProvider" and not e.system]
    chosen = [entry for entry in on_cpu if entry.id in ids or not ids]
    found: dict[str, list[str]] = defaultdict(list)
    scripts: dict[str, str] = {}
    for release in RELEASES:
        print(release, end=" ", flush=True)
        with open_runtime(str(release)) as runtime:
            runtimes = Runtimes(runtime, runtime)
            for entry in chosen:
                others = [other for other in on_cpu if other is not entry]
                for complaint in complaints(entry, others, runtimes, scripts):
                    found[f"{entry.id}: {complaint}"].append(str(release))
                if entry.is_unsteady:
                    runtimes.stop_workers()
    for entry in (entry for entry in chosen if entry.id not in scripts):
        found[f"{entry.id}: its standalone script never showed it"].append("any release")
    print(f"\n{len(chosen)} entries, {len(scripts)} shown by script, {len(found)} complaints")
    for complaint, releases in found.items():
        print(f"{complaint} ({', '.join(releases)})")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
