"""A run in a few lines, for a terminal."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from ort_roundtrip.report.wording import nearby, what_happened
from ort_roundtrip.text import counted, plain, shortened
from ort_roundtrip.values.messages import headline
from ort_roundtrip.values.outcome import Status
from ort_roundtrip.values.report import Report
from ort_roundtrip.values.rows import FindingRow

_LONGEST_LINE = 160
# Of each kind. The page has them all.
_MOST_FINDINGS, _MOST_NAMES = 8, 3


def summary_lines(report: Report, out: Path) -> list[str]:
    return [plain(line) for line in (*_verdict(report, out), *_background(report), page_line(out))]


def page_line(out: Path) -> str:
    return f"report: {nearby(out / 'report.html')}"


def finding_line(row: FindingRow) -> str:
    label = "REGRESSION" if row.regression else "FAILED by the known bug" if row.known else "NEW"
    label += f" {row.known}" if row.known else ""
    line = f"{label}: {what_happened(row.symptom, row.stage)}: {headline(row.message)}"
    return plain(shortened(line, _LONGEST_LINE))


def expected_failure_text(row: FindingRow) -> str:
    if row.known:
        return f"known bug {row.known}: {row.title}"
    return f"the baseline fails too: {shortened(headline(row.message), _LONGEST_LINE)}"


def notes_on(row: FindingRow) -> Iterator[str]:
    """Say what the experiments showed."""
    for label, names in (("passes", row.passes), ("operators", row.operators)):
        if names:
            yield f"{label}: {', '.join(names)}"
    if row.shrunk is False:
        yield "shrinking ran out of time"


def _verdict(report: Report, out: Path) -> Iterator[str]:
    statuses = (each for each in get_args(Status) if each != "old" or report.baseline)
    counts = ", ".join(f"{report.cases[status]} {status}" for status in statuses)
    yield f"{counted(report.cases.total(), 'case')}: {counts}"
    if report.interrupted:
        yield "interrupted: this is what had been found by then"
    elif report.tested_nothing:
        yield "FAILED: no case could run, so nothing was tested"
    failing = report.new_findings
    for row in failing[:_MOST_FINDINGS]:
        yield finding_line(row)
        if notes := "; ".join(notes_on(row)):
            yield shortened(f"    {notes}", _LONGEST_LINE)
        if row.bundle:
            doubt = "; did not repeat in a fresh worker" if row.repeats is False else ""
            yield f"    {nearby(out / row.bundle)} ({counted(row.count, 'case')}{doubt})"
    if rest := failing[_MOST_FINDINGS:]:
        yield f"FAILED by {counted(len(rest), 'more finding')}, which the report has"


def _background(report: Report) -> Iterator[str]:
    others = sorted((row for row in report.findings if not row.fails), key=lambda row: -row.count)
    if known := [row.known for row in others if row.known]:
        yield f"known bugs met: {_some(known)}"
    if unlisted := [row for row in others if not row.known]:
        yield f"old faults that the baseline has too, and the ledger lacks: {len(unlisted)}"
    if regressions := [row.known or row.cause for row in others if row.regression]:
        yield f"regressions, which only --ort-strict fails: {_some(regressions)}"
    if report.fixed_here:
        yield f"fixed here: {_some(sorted(report.fixed_here))}"
    for label, reasons in (
        ("wrong only on the baseline", report.better),
        ("unsupported", report.unsupported),
        ("not judged", report.unjudged),
    ):
        if reasons:
            listed = "; ".join(f"{why} ({n})" for why, n in reasons.most_common(_MOST_NAMES))
            yield shortened(f"{label}: {listed}", _LONGEST_LINE)
    if report.provider_share:
        yield report.provider_share
    if report.timings:
        verdicts = Counter(row.verdict for row in report.timings)
        yield "timings: " + ", ".join(f"{count} {word}" for word, count in verdicts.most_common())
    yield from _costs(report)
    if drawn := report.reach.operators:
        kernels = f"{len(report.reach.compared & drawn)} of {counted(len(drawn), 'kernel')}"
        yield f"single operators: the values of {kernels} were compared"
        if missed := sorted(name.rpartition(".")[2] for name in drawn - report.reach.compared):
            yield shortened(f"not compared: {', '.join(missed)}", _LONGEST_LINE)
    if report.reach.kernels:
        passes, kernels = len(report.reach.passes), counted(len(report.reach.kernels), "kernel")
        yield f"reached {passes} pass{'es' * (passes != 1)} and {kernels}"
    yield from (f"warning: {warning}" for warning in report.warnings)


def _costs(report: Report) -> Iterator[str]:
    for row in (row for row in report.timings if row.verdict == "inconclusive"):
        figures = f"x{row.ratio:.2f} ({row.low:.2f} to {row.high:.2f})"
        yield shortened(f"inconclusive: {row.metric} {figures}: {row.name}", _LONGEST_LINE)
    if sweep := report.sweep:
        measured, missed = sweep.kernels, sweep.unmeasured_kernels
        kernels = f"{len(measured)} of {counted(len(measured) + len(missed), 'kernel')}"
        yield f"cost sweep: {counted(sweep.workloads, 'workload')}, {kernels}"
        if missed:
            yield f"no model for: {', '.join(name.rpartition('.')[2] for name in missed)}"


def _some(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")
