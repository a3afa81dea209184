"""Make of a failure on a user's model a bundle that is small, and has nothing of theirs."""

from collections.abc import Callable
from dataclasses import replace

from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.run import run_case
from ort_roundtrip.engine.source import Source
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.bundle import Bundle
from ort_roundtrip.report.wording import counted, size_text
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.triage.causes import signature
from ort_roundtrip.triage.diagnose import diagnosed
from ort_roundtrip.triage.reduce.disguise import with_generated_values, with_plain_names
from ort_roundtrip.triage.reduce.nodes import fewest_nodes
from ort_roundtrip.triage.reduce.sizes import smallest_sizes
from ort_roundtrip.triage.reduce.specimen import Specimen, Trial, specimen_case
from ort_roundtrip.triage.verdict import finding_of
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.values.steps import Substitute
from ort_roundtrip.workflows.findings import origin_of
from ort_roundtrip.workflows.run import Run

Say = Callable[[str], None]

# For cutting nodes, and as long again for the rest.
REDUCE_SECONDS = 600
_EXPERIMENT_SECONDS = 60


def reduce(run: Run, bundle: Bundle, say: Say, seconds: float) -> bool:
    """Report the reduced finding. Return whether it shows in a fresh worker."""
    sought, case, source = bundle.finding, bundle.case, bundle.source
    if sought.symptom in ("slower", "larger") or any(isinstance(s, Substitute) for s in case.steps):
        raise InputError("Only a fault in one model can be reduced: not a cost, nor a `compare`.")
    left: list[str] = []
    with run_case(case, run.runtimes, source) as record:
        alike = (f for f in record.at_failures() if signature(finding_of(f)) == signature(sought))
        if (failed := next(alike, None)) is None:
            raise InputError(
                f"{run.runtimes.runtime} does not show this bundle's fault. It was seen on "
                f"{bundle.runtime['version']}: give that with --ort, and any --ort-baseline."
            )
        if failed.failure.expected:
            raise InputError("Stored outputs say nothing of a model's parts, so it cannot be cut.")
        # A generated model has been shrunk already, and is no one's.
        if not source.is_generated:
            specimen, left = _reduced(failed, sought, say, seconds)
            if specimen:
                case, source = specimen_case(failed), specimen.source
    verdict = (
        f"Left of yours, since the fault needs it: {'; '.join(left)}."
        if left
        else "None of your weights, inputs or names is left: only operators, attributes and shapes."
    )
    return _report(run, case, source, say, verdict)


def _reduced(
    failed: Record, sought: Finding, say: Say, seconds: float
) -> tuple[Specimen | None, list[str]]:
    def note(what: str, specimen: Specimen) -> None:
        nodes = counted(sum(len(body.node) for body in bodies(specimen.model)), "node")
        size = specimen.model.ByteSize() + sum(array.nbytes for array in specimen.feed.values())
        say(f"{what}: {nodes}, {size_text(size)} with the inputs")

    cutting = Trial(failed, sought, seconds)
    if (specimen := fewest_nodes(failed, cutting)) is None:
        why = "there was no time to cut it" if cutting.is_overdue else "no part of it fails alone"
        return None, [f"the whole model and its inputs ({why})"]
    note("cut, until the time ran out" if cutting.is_overdue else "cut", specimen)
    fails = Trial(failed, sought, seconds)
    specimen = smallest_sizes(specimen, fails)
    renamed = with_plain_names(specimen)
    is_renamed = fails(renamed)
    specimen, left = with_generated_values(renamed if is_renamed else specimen, fails)
    note("made smaller and plain", specimen)
    return specimen, left if is_renamed else ["the names", *left]


def _report(run: Run, case: Case, source: Source, say: Say, verdict_on_privacy: str) -> bool:
    run.triage.stop_workers()
    with run.triage.verdict(case, source) as verdict:
        run.report.cases[verdict.outcome.status] += 1
        failed, finding = verdict.failed, verdict.outcome.finding
        if not failed or not finding:
            say("The reduced model does not fail in a fresh worker, so there is no bundle.")
            return False
        if not finding.known:
            finding = diagnosed(failed, finding, _EXPERIMENT_SECONDS)
        finding = replace(finding, regression=run.triage.baseline_lacks(failed, finding))
        row = run.findings.count(finding, origin_of(case), "reduced")
        run.findings.bundle(row, failed, finding, clues=[verdict_on_privacy])
        say("\n" + run.findings.story(failed.case, replace(finding, known=None), row))
        if finding.known:
            say(f"It is the known bug {finding.known}: {row['title']}")
    return True
