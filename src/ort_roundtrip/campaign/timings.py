"""Time a case, and put the verdicts in the report."""

from ort_roundtrip.campaign.campaign import Campaign
from ort_roundtrip.campaign.investigation import finding_row
from ort_roundtrip.roundtrip.runner import attempt
from ort_roundtrip.roundtrip.timed import time_trip
from ort_roundtrip.timing import Comparison
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Recipe
from ort_roundtrip.values.outcome import Finding

_AGAINST = {"step": "the model before", "runtime": "the baseline runtime"}


def measure(campaign: Campaign, case: Case) -> dict[str, dict[str, Comparison]]:
    """By what it is compared against, then by metric. Empty if the round trip does not pass."""
    with attempt(case, campaign.rig) as attempted:
        return time_trip(attempted.trip) if attempted.outcome.status == "passed" else {}


def record(
    campaign: Campaign, case: Case, name: str, against: str, metric: str, compared: Comparison
) -> str | None:
    """Report one comparison. If it fails the run, return why."""
    figures = {key: round(getattr(compared, key), 3) for key in ("ratio", "low", "high")}
    labels = {"name": name, "against": against, "metric": metric}
    campaign.report.timings.append(labels | figures | {"verdict": compared.verdict})
    if compared.verdict != "slower":
        return None
    message = (
        f"{name}: {metric} takes {compared.ratio:.2f} times as long as on {_AGAINST[against]} "
        f"({compared.low:.2f} to {compared.high:.2f})"
    )
    is_generated = isinstance(case.model, Recipe)
    # On a real model, fixed shapes or mapped weights can honestly be slower.
    if against == "step" and not is_generated:
        campaign.report.warn(message)
        return None
    finding, origin = Finding("timing", "slower", message), "generated" if is_generated else "model"
    campaign.report.add_finding(finding_row(finding, origin, f"{name} {against} {metric}"))
    return message
