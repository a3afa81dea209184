"""Run a bundle's case again, from the bytes that it stored."""

from collections.abc import Iterator
from contextlib import contextmanager

from ort_roundtrip.engine.source import Source
from ort_roundtrip.report.bundle import Bundle
from ort_roundtrip.triage.findings import origin_of
from ort_roundtrip.triage.run import Run
from ort_roundtrip.triage.verdict import Verdict
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import COST, Finding, Outcome


def replay(run: Run, bundle: Bundle) -> Outcome:
    """A finding that fails gets a bundle of its own, for the runtime that it was seen on."""
    with replayed(run, bundle.case, bundle.source, bundle.finding) as verdict:
        finding = verdict.outcome.finding
        if finding and finding.fails:
            run.findings.file(finding, origin_of(bundle.case), "replayed", verdict.failed)
    return verdict.outcome


@contextmanager
def replayed(run: Run, case: Case, source: Source | None, sought: Finding) -> Iterator[Verdict]:
    """Run and count the case, or measure it if what is sought is a cost."""
    if sought.cost:
        judging = run.remeasured(case, source, sought.cost, is_sweep=sought.stage == COST)
    else:
        judging = run.triage.verdict(case, source)
    with judging as verdict:
        run.count(case, verdict.outcome, "pinned" if sought.cost else origin_of(case))
        yield verdict
