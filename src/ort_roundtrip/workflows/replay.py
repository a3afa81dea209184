"""Run a bundle's case again, from the bytes that it stored."""

from dataclasses import replace

from ort_roundtrip.costs.timed import race_trip, timing_check
from ort_roundtrip.engine.run import Attempt, attempt
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.bundle import Bundle
from ort_roundtrip.report.wording import timing_text
from ort_roundtrip.values.outcome import Finding, Outcome
from ort_roundtrip.workflows.findings import Origin
from ort_roundtrip.workflows.run import Run
from ort_roundtrip.workflows.timings import slowdown, terms_for, timing_row, what_was_timed


def replay(run: Run, bundle: Bundle, keep: bool = True) -> Outcome:
    """With `keep`, a new finding gets a bundle of its own, for the runtime that it was seen on."""
    origin: Origin = "generated" if bundle.subject.is_generated else "model"
    with attempt(bundle.case, run.runtimes, bundle.subject) as attempted:
        if bundle.finding.symptom == "slower" and attempted.outcome.status == "passed":
            attempted = _timed(run, attempted, bundle.finding)
        outcome = attempted.outcome
        run.count(bundle.case, outcome, origin)
        if outcome.finding and not outcome.finding.known:
            row = run.filer.count(outcome.finding, origin, "replayed")
            if keep:
                run.filer.bundle(row, attempted, outcome.finding)
    return outcome


def _timed(run: Run, passed: Attempt, sought: Finding) -> Attempt:
    trip, (against, metric) = passed.trip, what_was_timed(sought)
    if against == "runtime" and run.runtimes.baseline is run.runtimes.runtime:
        raise InputError("This finding compares two runtimes. Name the faster with --ort-baseline.")
    row = timing_row("replay", against, metric, race_trip(trip, against, terms_for(run, 1)))
    run.report.timings.append(row)
    if row["verdict"] == "inconclusive":
        return replace(passed, outcome=Outcome(unsupported=f"inconclusive; {timing_text(row)}"))
    if row["verdict"] != "slower":
        return passed
    check = timing_check(trip, against, metric, row["margin"])
    return Attempt(Outcome(slowdown(row, trip)), trip, check)
