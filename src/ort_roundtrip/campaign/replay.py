"""Run a bundle's case again, from the bytes that it stored."""

from ort_roundtrip.campaign.campaign import Campaign, Origin
from ort_roundtrip.campaign.investigation import finding_row
from ort_roundtrip.output.bundle import Bundle, write_bundle
from ort_roundtrip.roundtrip.runner import attempt
from ort_roundtrip.values.outcome import Outcome


def replay(campaign: Campaign, bundle: Bundle, keep: bool = True) -> Outcome:
    """With `keep`, a new finding gets a bundle of its own, for the runtime that it was seen on."""
    origin: Origin = "generated" if bundle.subject.is_generated else "model"
    with attempt(bundle.case, campaign.rig, bundle.subject) as attempted:
        outcome, out = attempted.outcome, campaign.settings.out
        campaign.count(bundle.case, outcome, origin)
        if outcome.finding and not outcome.finding.known:
            row = campaign.report.add_finding(finding_row(outcome.finding, origin, "replayed"))
            if keep:
                folder = write_bundle(out, attempted, outcome.finding, repeats=True)
                row |= {"bundle": folder.relative_to(out).as_posix(), "repeats": True}
    return outcome
