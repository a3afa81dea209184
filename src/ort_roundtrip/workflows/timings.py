"""Put a race's verdicts in the report, and make a finding of a `slower`."""

import hashlib
import math
from dataclasses import replace
from statistics import median

from ort_roundtrip.costs.race import Result, Terms
from ort_roundtrip.costs.timed import Against, last_change, timing_check
from ort_roundtrip.engine.record import Failure, Record, StepRecord
from ort_roundtrip.report.report import Row
from ort_roundtrip.report.wording import timing_text
from ort_roundtrip.triage.verdict import finding_of
from ort_roundtrip.values.outcome import Finding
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


def slowdown(row: Row, record: Record) -> tuple[Finding, Record]:
    """The finding, and the record at it."""
    check = timing_check(record, row["against"], row["metric"], row["margin"])
    failure = Failure("slower", timing_text(row), check)
    failed = record.then(StepRecord("timing", record.stage, failures=(failure,)))
    facts = (f"against={row['against']}", f"metric={row['metric']}")
    regression = row["against"] == "runtime"
    return replace(finding_of(failed), facts=facts, regression=regression), failed


def what_was_timed(finding: Finding) -> tuple[Against, str]:
    """What a slowdown was against, and its metric."""
    facts = dict(fact.split("=") for fact in finding.facts)
    return "step" if facts["against"] == "step" else "runtime", facts["metric"]


def report_timing(run: Run, record: Record, row: Row) -> Lead | None:
    """Report one comparison. If it fails the run, return the finding."""
    run.report.timings.append(row)
    if row["verdict"] != "slower":
        return None
    (finding, failed), origin = slowdown(row, record), origin_of(record.case)
    # On a real model, fixed shapes or mapped weights can honestly be slower.
    if row["against"] == "step" and origin == "model":
        run.report.warn(finding.message)
        return None
    culprit = last_change(record.case) if row["against"] == "step" else None
    model = record.case.model if origin == "model" else None
    identity = repr((finding.facts, culprit and culprit.tag, model)).encode()
    filed = run.findings.count(finding, origin, hashlib.sha256(identity).hexdigest()[:8])
    if filed["bundle"] is None:
        run.findings.bundle(filed, failed, finding)
    story = run.findings.story(record.case, finding, filed)
    return Lead(finding, frozenset(), filed, story)


def report_trade(run: Run, row: Row, result: Result) -> None:
    run.report.timings.append(row)
    run.report.warn(
        f"{row['name']}: {row['metric']} takes {row['ratio']:.2f} times as long, and a run "
        f"{result.metrics['run'].ratio:.2f} times, as the saved model's load folds constants that "
        "the source computes in each run. With ConstantFolding off it is not slower."
    )
