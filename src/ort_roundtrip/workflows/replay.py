"""Run a bundle's case again, from the bytes that it stored."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ort_roundtrip.costs.timed import race_record
from ort_roundtrip.engine.record import COST
from ort_roundtrip.engine.source import Source
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.bundle import Bundle
from ort_roundtrip.report.wording import timing_text
from ort_roundtrip.triage.verdict import Verdict
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Finding, Outcome
from ort_roundtrip.workflows.cost_findings import retried
from ort_roundtrip.workflows.findings import origin_of
from ort_roundtrip.workflows.run import Run
from ort_roundtrip.workflows.timings import slowdown, terms_for, timing_row, what_was_timed


def replay(run: Run, bundle: Bundle) -> Outcome:
    """A finding that fails gets a bundle of its own, for the runtime that it was seen on."""
    with replayed(run, bundle.case, bundle.source, bundle.finding) as verdict:
        finding = verdict.outcome.finding
        if finding and finding.fails and verdict.failed:
            row = run.findings.count(finding, origin_of(bundle.case), "replayed")
            run.findings.bundle(row, verdict.failed, finding)
    return verdict.outcome


@contextmanager
def replayed(run: Run, case: Case, source: Source | None, sought: Finding) -> Iterator[Verdict]:
    """If what is sought is a slowdown, a case that passes is timed."""
    if sought.stage == COST:
        with retried(run, case, source, sought) as verdict:
            run.count(case, verdict.outcome, "pinned")
            yield verdict
        return
    with run.triage.verdict(case, source) as verdict:
        if sought.symptom == "slower" and verdict.outcome.status == "passed":
            verdict = _timed(run, verdict, sought)
        run.count(case, verdict.outcome, origin_of(case))
        yield verdict


def _timed(run: Run, passed: Verdict, sought: Finding) -> Verdict:
    record, (against, metric) = passed.record, what_was_timed(sought)
    if against == "runtime" and not record.runtimes.are_two:
        raise InputError("This finding compares two runtimes. Name the faster with --ort-baseline.")
    row = timing_row("replay", against, metric, race_record(record, against, terms_for(run, 1)))
    run.report.timings.append(row)
    if row["verdict"] == "inconclusive":
        return replace(passed, outcome=Outcome(unsupported=f"inconclusive; {timing_text(row)}"))
    if row["verdict"] != "slower":
        return passed
    finding, failed = slowdown(row, record)
    return Verdict(Outcome(finding), record, failed)
