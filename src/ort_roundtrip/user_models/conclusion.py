"""The one verdict on a user's model, which every command and every report file gives."""

from collections.abc import Iterator
from dataclasses import replace

from ort_roundtrip.engine.record import Record
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.wording import command_line, finding_text, nearby
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.text import Say
from ort_roundtrip.triage.experiments import worded
from ort_roundtrip.triage.known import Fault
from ort_roundtrip.triage.run import Run
from ort_roundtrip.triage.verdict import Verdict, as_failing
from ort_roundtrip.user_models.model_case import leg_name, legs
from ort_roundtrip.user_models.narration import difference_lines, tell
from ort_roundtrip.user_models.plan import LEG_NAMES
from ort_roundtrip.user_models.stale_shapes import require_true_shapes
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.values.rows import FindingRow
from ort_roundtrip.values.steps import OrtSave


def conclude(run: Run, verdict: Verdict, say: Say) -> bool:
    """Count the case, say what is wrong with it, and return whether it passed."""
    outcome, record, case = verdict.outcome, verdict.record, verdict.record.case
    finding, failed = outcome.finding, verdict.failed
    if finding and failed and finding.fails and not finding.regression:
        require_true_shapes(failed)
    if outcome.status != "failed" and (harmful := list(filter(_harms, verdict.known))):
        _fail_by_known_bug(run, verdict, harmful[0], say)
        return False
    run.count(case, outcome, "model")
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
    if not finding.fails:
        entry = run.ledger.get(finding.known)
        what = (
            f"known bug {entry.id}: {entry.title}" if entry else "the baseline has this fault too"
        )
        tell(say, f"{name}: {what}", finding_text(case, finding), *_workarounds(run, finding))
        return True
    measured = difference_lines(failed) if failed else ()
    if failed and any(where.layers for where in failed.last.localized.values()):
        # The two files differ, so no experiment on ORT can add to that.
        tell(say, f"{name}: FAILED, {finding.symptom}", *measured, "")
        filed = run.findings.file(finding, "model", case, failed, repeats=None)
    else:
        tell(say, f"{name}: FAILED, {finding.symptom}; narrowing it down", *measured, "")
        filed = run.investigator.investigate(case, finding, "model").filed
    tell(say, filed.story, *_before_sharing(run, filed.row, record), "")
    for bug in (finding, *outcome.also):
        if entry := run.ledger.get(bug.known):
            tell(say, f"It meets the known bug {entry.id}: {entry.title}", *_workarounds(run, bug))
    return False


def _harms(fault: Fault) -> bool:
    """A known bug that only wastes space, or spoils only what ORT saves, leaves it usable."""
    finding, record = fault.finding, fault.record
    is_of_save = leg_name(record.case, finding.steps_begun) == LEG_NAMES[OrtSave.tag]
    return finding.symptom.startswith("wrong-") or (record.failure.is_fatal and not is_of_save)


def _fail_by_known_bug(run: Run, verdict: Verdict, fault: Fault, say: Say) -> None:
    """Fail a user's model that is wrong, even if the ledger lists the fault."""
    bug, failed = as_failing(fault.finding), fault.record
    others = tuple(each.finding for each in verdict.known if each.finding.known != bug.known)
    outcome = replace(verdict.outcome, finding=bug, also=others, unsupported=None)
    run.count(failed.case, outcome, "model")
    clues = list(_workarounds(run, bug))
    row = run.findings.file(bug, "model", None, failed, clues=clues).row
    name = leg_name(failed.case, bug.steps_begun)
    title = f"{name}: FAILED, by the known bug {bug.known}: {row.title}"
    tell(say, title, *difference_lines(failed), "", finding_text(failed.case, bug), *clues, "")


def _before_sharing(run: Run, row: FindingRow, record: Record) -> Iterator[str]:
    is_of_stored = any(each.basis == "stored" for each in record.last.failures)
    if row.bundle and not record.compares_two_files and not is_of_stored:
        yield "That bundle holds your model and inputs. To make one that you can post in public:"
        bundle = nearby(run.settings.out / row.bundle)
        libraries = (f"--custom-ops={path}" for path in record.case.options.custom_ops)
        yield f"    {command_line('ort-roundtrip', 'reduce', bundle, *libraries)}"


def _workarounds(run: Run, finding: Finding) -> Iterator[str]:
    if not (entry := run.ledger.get(finding.known)):
        return
    if finding.passes:
        yield f"To work around it: InferenceSession(..., disabled_optimizers={[*finding.passes]})"
    if others := [cure for cure in entry.cure if not cure.startswith("disable ")]:
        yield f"It goes away {' and '.join(map(worded, others))}."
    later = (release for release in RELEASES if release > run.runtimes.runtime.version)
    fixed = next((r for r in later if not entry.covers(r, entry.provider)), None)
    yield f"The first release without it is {fixed}." if fixed else "No release has fixed it yet."
