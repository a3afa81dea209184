"""Hold the ledger against the releases: `python tools/verify_ledger.py [--on "V;V"] [ID...]`.

Each pinned case runs on each release. It must show its bug exactly where its entry says, and no
other entry may explain the same failure. On one release that has the bug, its standalone script
must fail too, and its model, saved as a plain file, must meet the same entry.
"""

import tempfile
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from packaging.specifiers import SpecifierSet

from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Record, Runtimes
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.bundle import write_bundle
from ort_roundtrip.report.script import script_shows
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.triage.known import Explainer, finding_of
from ort_roundtrip.triage.ledger import Entry, Ledger, read_pinned, shipped_entries
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile

UNSTEADY_TRIES = 20


def explained(
    case: Case, entry: Entry, ledger: Ledger, runtimes: Runtimes, stack: ExitStack
) -> list[tuple[Record, list[str]]]:
    """Each failure, with the entries that explain it."""
    for _ in range(UNSTEADY_TRIES if entry.is_unsteady else 1):
        record = stack.enter_context(run_case(case, runtimes))
        if failures := list(record.at_failures()):
            judge = Explainer(ledger, stack)
            return [(each, [e.id for e in judge.explanations(each)]) for each in failures]
    return []


def as_plain_file(failed: Record, folder: Path) -> Case:
    """The same steps, on a file and inputs such as a user would give."""
    if isinstance(failed.case.model, ModelFile):
        return failed.case
    (folder / "plain.onnx").write_bytes(failed.source.model.SerializeToString())
    np.savez(folder / "inputs.npz", **failed.feeds[failed.stage.sizes or next(iter(failed.feeds))])
    given = ModelFile(str(folder / "plain.onnx"), inputs=str(folder / "inputs.npz"))
    return replace(failed.case, model=given)


def complaints(entry: Entry, ledger: Ledger, runtimes: Runtimes, shown: set[str]) -> Iterator[str]:
    is_listed = entry.is_in(runtimes.runtime)
    everywhere = replace(entry, releases=(SpecifierSet(),))
    ledger = Ledger(tuple(everywhere if each is entry else each for each in ledger.entries))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        found = explained(read_pinned(entry.pinned_case), entry, ledger, runtimes, stack)
        for failed, ids in found:
            if not ids:
                yield f"fails in another way: {' '.join(finding_of(failed).message.split())[:300]}"
            elif ids == [entry.id] and not is_listed:
                yield "shows, but is not listed"
            elif entry.id in ids and len(ids) > 1 and is_listed:
                yield f"also matches {[each for each in ids if each != entry.id]}"
        failed = next((failed for failed, ids in found if entry.id in ids), None)
        if is_listed and not failed and not entry.is_unsteady:
            yield "is listed, but does not show"
        if not is_listed or not failed or entry.id in shown:
            return
        bundle = write_bundle(folder, failed, finding_of(failed), True)
        tries = range(UNSTEADY_TRIES if entry.is_unsteady else 1)
        if not any(script_shows(bundle, failed) for _ in tries):
            return
        shown.add(entry.id)
        is_held_to_cpu = failed.is_held_to_cpu and not failed.last.step and failed.failure.check
        if is_held_to_cpu or failed.failure.basis == "reference":
            # A plain file is held neither to the reference nor to the CPU provider's answers.
            return
        try:
            plain = explained(as_plain_file(failed, folder), entry, ledger, runtimes, stack)
        except InputError as error:
            yield f"as a plain file, it is refused: {' '.join(str(error).split())[:200]}"
            return
        if not plain:
            # The shapes that our rewrite writes into a file may hide it on this release.
            shown.discard(entry.id)
        elif [entry.id] not in (met := [ids for _, ids in plain]):
            yield f"as a plain file, it meets {met}"


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help="default: every entry of the provider")
    parser.add_argument("--on", default=";".join(map(str, RELEASES)), help="runtimes, with ;")
    parser.add_argument("--provider", default="cpu")
    arguments = parser.parse_args()
    found: dict[str, list[str]] = defaultdict(list)
    shown, listed = set(), set()
    for spec in arguments.on.split(";"):
        print(spec, end=" ", flush=True)
        with open_runtime(spec, arguments.provider) as runtime:
            runtimes, ledger = Runtimes(runtime, runtime), Ledger(tuple(shipped_entries()))
            ledger = ledger.on(runtime.system)
            for entry in ledger.entries:
                if entry.provider != runtime.provider.name or entry.id not in (
                    arguments.ids or [entry.id]
                ):
                    continue
                listed.update([entry.id] if entry.is_in(runtime) else [])
                for complaint in complaints(entry, ledger, runtimes, shown):
                    found[f"{entry.id}: {complaint}"].append(str(runtime.version))
                if entry.is_unsteady:
                    runtimes.stop_workers()
    for entry_id in listed - shown:
        found[f"{entry_id}: its script and its plain file never both showed it"].append(
            "any release"
        )
    print(f"\n{len(listed)} entries, {len(shown)} shown by script, {len(found)} complaints")
    for complaint, releases in sorted(found.items()):
        print(f"{complaint} ({', '.join(releases)})")
    return 1 if found else 0


if __name__ == "__main__":
    raise SystemExit(main())
