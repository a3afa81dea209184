"""What `check` and `compare` make of the verdict on a user's model."""

from collections.abc import Iterator
from dataclasses import replace

from ort_roundtrip.engine.record import Record
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.report import Row
from ort_roundtrip.report.wording import command_line, finding_text, nearby
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.triage.experiments import worded
from ort_roundtrip.triage.ledger import Entry
from ort_roundtrip.triage.verdict import Verdict
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.values.steps import OrtSave
from ort_roundtrip.workflows.model_case import leg_name, legs
from ort_roundtrip.workflows.narration import Say, difference_lines, tell
from ort_roundtrip.workflows.plan import LEG_NAMES
from ort_roundtrip.workflows.run import Run


def conclude(run: Run, verdict: Verdict, say: Say) -> bool:
    """Count the case, say what is wrong with it, and return whether it passed."""
    outcome, record, case = verdict.outcome, verdict.record, verdict.record.case
    wrong = [pair for pair in verdict.known if pair[0].symptom.startswith("wrong-")]
    if wrong and outcome.status != "failed":
        _fail_by_known_bug(run, verdict, *wrong[-1], say)
        return False
    run.count(case, outcome, "model")
    finding = outcome.finding
    name = leg_name(case, finding.steps_begun if finding else record.steps_begun)
    if outcome.unsupported and not legs(record):
        run.publish()
        raise InputError(
            f"{run.runtimes.runtime} cannot run this model: {outcome.unsupported}. "
            "Choose a runtime that can with --ort."
        )
    if outcome.unsupported:
        raise InputError(f"The check cannot get past {name!r}: {outcome.unsupported}.")
    if finding is None:
        return True
    if not finding.fails and (entry := run.ledger.get(finding.known)):
        say(f"{name}: known bug {entry.id}: {entry.title}\n{finding_text(case, finding)}")
        tell(say, *_workarounds(entry, finding, run.runtimes.runtime))
        # One that only spoils what ORT itself saves leaves the user's model usable.
        return record.is_complete or name == LEG_NAMES[OrtSave.tag]
    measured = difference_lines(verdict.failed) if verdict.failed else ()
    tell(say, f"{name}: FAILED, {finding.symptom}; narrowing it down", *measured, "")
    lead = run.investigator.investigate(case, finding, "model")
    tell(say, lead.text, *_before_sharing(run, lead.row, record), "")
    for bug in (each for each in (finding, *outcome.also) if each.known):
        if entry := run.ledger.get(bug.known):
            title = f"It meets the known bug {entry.id}: {entry.title}"
            tell(say, title, *_workarounds(entry, bug, run.runtimes.runtime))
    return False


def _fail_by_known_bug(run: Run, verdict: Verdict, bug: Finding, failed: Record, say: Say) -> None:
    """That the ledger lists a wrong answer is no comfort to those who would ship it."""
    bug, entry = replace(bug, enforced=True), run.ledger.get(bug.known)
    assert entry
    others = tuple(each for each, _ in verdict.known if each.known != bug.known)
    outcome = replace(verdict.outcome, finding=bug, also=others, unsupported=None)
    run.count(failed.case, outcome, "model")
    row = run.findings.count(bug, "model", entry.id)
    clues = list(_workarounds(entry, bug, run.runtimes.runtime))
    run.findings.bundle(row, failed, replace(bug, enforced=False), clues=clues)
    name = leg_name(failed.case, bug.steps_begun)
    title = f"{name}: FAILED, by the known bug {entry.id}: {entry.title}"
    tell(say, title, *difference_lines(failed), "", finding_text(failed.case, bug), *clues, "")


def _before_sharing(run: Run, row: Row, record: Record) -> Iterator[str]:
    bundle = nearby(run.settings.out / row["bundle"])
    if not record.compares_two_files and not any(each.expected for each in record.last.failures):
        yield "That bundle holds your model and inputs. To make one that you can post in public:"
        yield f"    {command_line('ort-roundtrip', 'reduce', bundle)}"


def _workarounds(entry: Entry, finding: Finding, runtime: Runtime) -> Iterator[str]:
    if finding.passes:
        yield f"To work around it: InferenceSession(..., disabled_optimizers={[*finding.passes]})"
    if others := [cure for cure in entry.cure if not cure.startswith("disable ")]:
        yield f"It goes away {' and '.join(map(worded, others))}."
    later = (release for release in RELEASES if release > runtime.version)
    fixed = next((r for r in later if not entry.covers(r, entry.provider)), None)
    yield f"The first release without it is {fixed}." if fixed else "No release has fixed it yet."
