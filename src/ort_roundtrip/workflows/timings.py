"""Put a race's verdicts in the report, and make a finding of a `slower`."""

import hashlib
import math
from statistics import median

from ort_roundtrip.costs.race import Result, Terms
from ort_roundtrip.costs.timed import Against, last_change, timing_check
from ort_roundtrip.engine.run import Attempt
from ort_roundtrip.engine.trip import Trip
from ort_roundtrip.report.report import Row
from ort_roundtrip.report.wording import timing_text
from ort_roundtrip.triage.causes import signature
from ort_roundtrip.values.outcome import Finding, Outcome
from ort_roundtrip.workflows.findings import origin_of
from ort_roundtrip.workflows.investigation import Lead
from ort_roundtrip.workflows.run import Run


def terms_for(run: Run, comparisons: int, seconds: float = math.inf) -> Terms:
    return Terms(run.settings.margin / 100, comparisons, seconds)


def timing_row(name: str, against: Against, metric: str, result: Result) -> Row:
    compared = result.metrics[metric]
    return {
        "name": name,
        "against": against,
        "metric": metric,
        **{key: round(getattr(compared, key), 3) for key in ("ratio", "low", "high", "margin")},
        "verdict": compared.verdict,
        "rounds": len(compared.candidate_seconds),
        "seconds": round(median(compared.candidate_seconds), 7),
        "baseline_seconds": round(median(compared.baseline_seconds), 7),
        "peak_bytes": result.candidate_peak,
        "baseline_peak_bytes": result.baseline_peak,
    }


def slowdown(row: Row, trip: Trip) -> Finding:
    facts = (f"against={row['against']}", f"metric={row['metric']}")
    return Finding("timing", "slower", timing_text(row), len(trip.case.steps), facts)


def what_was_timed(finding: Finding) -> tuple[Against, str]:
    """What a slowdown was against, and its metric."""
    facts = dict(fact.split("=") for fact in finding.facts)
    return "step" if facts["against"] == "step" else "runtime", facts["metric"]


def record(run: Run, trip: Trip, row: Row) -> Lead | None:
    """Report one comparison. If it fails the run, return the finding."""
    run.report.timings.append(row)
    if row["verdict"] != "slower":
        return None
    finding, origin = slowdown(row, trip), origin_of(trip.case)
    # On a real model, fixed shapes or mapped weights can honestly be slower.
    if row["against"] == "step" and origin == "model":
        run.report.warn(finding.message)
        return None
    culprit = last_change(trip.case) if row["against"] == "step" else None
    model = trip.case.model if origin == "model" else None
    identity = repr((finding.facts, culprit and culprit.tag, model)).encode()
    filed = run.filer.count(finding, origin, hashlib.sha256(identity).hexdigest()[:8])
    if filed["bundle"] is None:
        check = timing_check(trip, row["against"], row["metric"], row["margin"])
        run.filer.bundle(filed, Attempt(Outcome(finding), trip, check), finding)
    story = run.filer.story(trip.case, finding, filed)
    return Lead(signature(finding), frozenset(), filed, story)
