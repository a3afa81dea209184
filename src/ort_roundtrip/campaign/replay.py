"""Run a bundle's case again, from the bytes that it stored."""

from dataclasses import replace

from ort_roundtrip.campaign.campaign import Campaign
from ort_roundtrip.campaign.filing import Origin
from ort_roundtrip.campaign.timings import slowdown, terms_for, timing_row, what_was_timed
from ort_roundtrip.errors import InputError
from ort_roundtrip.output.bundle import Bundle
from ort_roundtrip.output.wording import timing_text
from ort_roundtrip.roundtrip.runner import Attempt, attempt
from ort_roundtrip.roundtrip.timed import race_trip, timing_check
from ort_roundtrip.values.outcome import Finding, Outcome


def replay(campaign: Campaign, bundle: Bundle, keep: bool = True) -> Outcome:
    """With `keep`, a new finding gets a bundle of its own, for the runtime that it was seen on."""
    origin: Origin = "generated" if bundle.subject.is_generated else "model"
    with attempt(bundle.case, campaign.rig, bundle.subject) as attempted:
        if bundle.finding.symptom == "slower" and attempted.outcome.status == "passed":
            attempted = _timed(campaign, attempted, bundle.finding)
        outcome = attempted.outcome
        campaign.count(bundle.case, outcome, origin)
        if outcome.finding and not outcome.finding.known:
            row = campaign.filer.count(outcome.finding, origin, "replayed")
            if keep:
                campaign.filer.bundle(row, attempted, outcome.finding)
    return outcome


def _timed(campaign: Campaign, passed: Attempt, sought: Finding) -> Attempt:
    trip, (against, metric) = passed.trip, what_was_timed(sought)
    if against == "runtime" and campaign.rig.baseline is campaign.rig.runtime:
        raise InputError("This finding compares two runtimes. Name the faster with --ort-baseline.")
    row = timing_row("replay", against, metric, race_trip(trip, against, terms_for(campaign, 1)))
    campaign.report.timings.append(row)
    if row["verdict"] == "inconclusive":
        return replace(passed, outcome=Outcome(unsupported=f"inconclusive; {timing_text(row)}"))
    if row["verdict"] != "slower":
        return passed
    check = timing_check(trip, against, metric, row["margin"])
    return Attempt(Outcome(slowdown(row, trip)), trip, check)
