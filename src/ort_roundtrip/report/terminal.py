"""A run in a few lines, for a terminal."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from ort_roundtrip.report.report import Report, Row
from ort_roundtrip.report.wording import counted, headline, nearby, shortened
from ort_roundtrip.text import plain
from ort_roundtrip.values.outcome import Status

_LONGEST_LINE = 160
# Of each kind. The page has them all.
_MOST_FINDINGS, _MOST_NAMES = 8, 3


def summary_lines(report: Report, out: Path) -> list[str]:
    return [plain(line) for line in (*_verdict(report, out), *_background(report), page_line(out))]


def page_line(out: Path) -> str:
    return f"report: {nearby(out / 'report.html')}"


def finding_line(row: Row) -> str:
    kind = "REGRESSION" if row.get("regression") else "FAILED by the known bug"
    label = f"{kind} {row['known']}," if row["known"] else "NEW"
    line = f"{label} {row['symptom']} at {row['stage']}: {headline(row['message'])}"
    return plain(shortened(line, _LONGEST_LINE))


def notes_on(row: Row) -> Iterator[str]:
    """What the experiments showed."""
    for key in ("passes", "operators"):
        if row.get(key):
            yield f"{key}: {', '.join(row[key])}"
    if row.get("regression"):
        yield "a regression: the baseline lacks it"
    if row.get("shrunk") is False:
        yield "shrinking ran out of time"


def _verdict(report: Report, out: Path) -> Iterator[str]:
    counts = ", ".join(f"{report.cases[status]} {status}" for status in get_args(Status))
    yield f"{counted(report.cases.total(), 'round trip')}: {counts}"
    if report.interrupted:
        yield "interrupted: this is what had been found by then"
    elif report.tested_nothing:
        yield "FAILED: no round trip could run, so nothing was tested"
    failing = report.new_findings
    for row in failing[:_MOST_FINDINGS]:
        yield finding_line(row)
        if notes := "; ".join(notes_on(row)):
            yield shortened(f"    {notes}", _LONGEST_LINE)
        if row["bundle"]:
            doubt = "" if row["repeats"] else "; did not repeat in a fresh worker"
            yield f"    {nearby(out / row['bundle'])} ({counted(row['count'], 'case')}{doubt})"
    if rest := failing[_MOST_FINDINGS:]:
        yield f"FAILED by {counted(len(rest), 'more finding')}, which the report has"


def _background(report: Report) -> Iterator[str]:
    others = [row for row in report.findings if row not in report.new_findings]
    others.sort(key=lambda row: -row["count"])
    if known := [row["known"] for row in others if row["known"]]:
        yield f"known bugs met: {_some(known)}"
    if regressions := [row["known"] or row["cause"] for row in others if row.get("regression")]:
        yield f"regressions, which only --ort-strict fails: {_some(regressions)}"
    if report.fixed_here:
        yield f"fixed here: {_some(sorted(report.fixed_here))}"
    for label, reasons in (("unsupported", report.unsupported), ("unjudged", report.unjudged)):
        if reasons:
            listed = "; ".join(f"{why} ({n})" for why, n in reasons.most_common(_MOST_NAMES))
            yield shortened(f"{label}: {listed}", _LONGEST_LINE)
    if report.provider_share:
        yield report.provider_share
    if report.timings:
        verdicts = Counter(row["verdict"] for row in report.timings)
        yield "timings: " + ", ".join(f"{count} {word}" for word, count in verdicts.most_common())
    yield from _costs(report)
    if report.coverage.partners:
        totals = report.coverage.totals()
        reach = report.reach
        reached = f", {len(reach.passes)} passes and {len(reach.kernels)} kernels"
        covered = f"covered {totals['pairs']} pairs of {totals['features']} features"
        yield covered + (reached if reach.kernels else "")
    yield from (f"warning: {warning}" for warning in report.warnings)


def _costs(report: Report) -> Iterator[str]:
    for row in report.timings:
        if row["verdict"] == "inconclusive":
            figures = f"x{row['ratio']:.2f} ({row['low']:.2f} to {row['high']:.2f})"
            yield shortened(
                f"inconclusive: {row['metric']} {figures}: {row['name']}", _LONGEST_LINE
            )
    if sweep := report.sweep:
        measured, missed = sweep["kernels"], sweep["unmeasured_kernels"]
        kernels = f"{len(measured)} of {counted(len(measured) + len(missed), 'kernel')}"
        yield f"cost sweep: {counted(sweep['workloads'], 'workload')}, {kernels}"
        if missed:
            yield f"no model for: {', '.join(name.rpartition('.')[2] for name in missed)}"


def _some(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")
