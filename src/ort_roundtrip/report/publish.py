"""Write what people and CI systems read of a run."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import get_args

from ort_roundtrip.report.matrix import Cause, Matrix, StoredRun
from ort_roundtrip.report.page import page_of
from ort_roundtrip.report.wording import fenced
from ort_roundtrip.text import plain, shortened
from ort_roundtrip.values.files import write_document, write_page
from ort_roundtrip.values.outcome import Status
from ort_roundtrip.values.report import COVERAGE_FORMAT, REPORT_FORMAT, Report


def publish_run(report: Report, out: Path) -> None:
    write_document(out / "report.json", REPORT_FORMAT, report.to_json())
    if report.coverage.partners:
        write_document(out / "coverage.json", COVERAGE_FORMAT, report.coverage.to_json())
    publish_matrix(Matrix([StoredRun(out, report)]), out)


def publish_matrix(matrix: Matrix, out: Path) -> None:
    write_page(out / "report.html", page_of(matrix, out))
    write_page(out / "summary.md", summary := markdown_of(matrix))
    if job_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(job_summary).open("a", encoding="utf-8", errors="backslashreplace") as stream:
                stream.write(f"\n{summary}")
        except OSError as error:
            # A container often has the variable without the file. The run's result stands.
            print(f"warning: cannot add to $GITHUB_STEP_SUMMARY: {error}", file=sys.stderr)


# GitHub drops a summary of over 1 MiB.
_MOST_SHOWN, _LONGEST_TEXT, _LONGEST_TITLE = 20, 2000, 130


_STATUSES = get_args(Status)


def markdown_of(matrix: Matrix) -> str:
    headings = ["ONNX Runtime", "result", *_STATUSES, "timings"]
    sections = [f"## ort-roundtrip: {matrix.verdict}", _table(headings, map(_run, matrix.runs))]
    for number, fault in enumerate(matrix.new[:_MOST_SHOWN], 1):
        sections += _finding(number, fault)
    if rest := matrix.new[_MOST_SHOWN:]:
        sections.append(f"report.html has {len(rest)} more.")
    for run in matrix.runs:
        report = run.report
        failed = [] if report.new_findings else [f"FAILED {test}" for test in report.failed_tests]
        if lines := [*failed, *(f"warning: {warning}" for warning in report.warnings)]:
            sections += [f"On {_code(run.label)}:", _block("\n".join(lines))]
    if matrix.known:
        rows = (
            [_code(f.known or shortened(f.title, _LONGEST_TITLE)), *_cells(f, matrix.columns)]
            for f in matrix.known
        )
        table = _table(["fault", *map(_code, matrix.columns)], rows)
        sections += [
            f"<details><summary>Known and old faults: {len(matrix.known)}</summary>",
            table,
        ]
        sections.append("</details>")
    return "\n\n".join(sections) + "\n"


def _run(run: StoredRun) -> list[str]:
    report = run.report
    verdicts = Counter(row.verdict for row in report.timings).most_common()
    timings = ", ".join(f"{count} {verdict}" for verdict, count in verdicts)
    result = report.result if report.result == "passed" else f"**{report.result}**"
    counts = (str(report.cases[status]) for status in _STATUSES)
    return [_code(run.label), result, *counts, timings and _code(timings)]


def _finding(number: int, fault: Cause) -> Iterator[str]:
    seen = fault.latest
    yield f"### {number}. {_code(shortened(fault.title, _LONGEST_TITLE))}"
    yield f"On {', '.join(map(_code, fault.cases))}."
    yield _block(seen.row.message)
    if case := seen.row.case:
        yield _block(case, "python")
    if seen.replay:
        yield _block(seen.replay, "sh")


def _cells(fault: Cause, columns: list[str]) -> list[str]:
    return [str(fault.cases[c] or ("fixed" if c in fault.fixed_in else "")) for c in columns]


def _table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def _code(text: str) -> str:
    """Names and messages go in code spans, where nothing is a link, a tag or a mention."""
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{ticks} {' '.join(plain(text).split())} {ticks}"


def _block(text: str, language: str = "text") -> str:
    return fenced(shortened(plain(text), _LONGEST_TEXT), language)
