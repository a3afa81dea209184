"""summary.md: what a CI job shows of its runs."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from ort_roundtrip.report.matrix import Fault, Matrix, Run
from ort_roundtrip.report.wording import fenced, shortened
from ort_roundtrip.text import plain

# GitHub drops a summary of over 1 MiB.
_MOST_SHOWN, _LONGEST_TEXT, _LONGEST_TITLE = 20, 2000, 130
_STATUSES = ("passed", "failed", "known", "unsupported")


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
        rows = ([_code(f.known or ""), *_cells(f, matrix.columns)] for f in matrix.known)
        table = _table(["fault", *map(_code, matrix.columns)], rows)
        sections += [f"<details><summary>Known bugs: {len(matrix.known)}</summary>", table]
        sections.append("</details>")
    return "\n\n".join(sections) + "\n"


def _run(run: Run) -> list[str]:
    report = run.report
    verdicts = Counter(row["verdict"] for row in report.timings).most_common()
    timings = ", ".join(f"{count} {verdict}" for verdict, count in verdicts)
    result = report.result if report.result == "passed" else f"**{report.result}**"
    counts = (str(report.cases[status]) for status in _STATUSES)
    return [_code(run.label), result, *counts, timings and _code(timings)]


def _finding(number: int, fault: Fault) -> Iterator[str]:
    seen = fault.latest
    yield f"### {number}. {_code(shortened(fault.title, _LONGEST_TITLE))}"
    yield f"On {', '.join(map(_code, fault.cases))}."
    yield _block(seen.row["message"])
    if case := seen.row.get("case"):
        yield _block(case, "python")
    if seen.replay:
        yield _block(seen.replay, "sh")


def _cells(fault: Fault, columns: list[str]) -> list[str]:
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
