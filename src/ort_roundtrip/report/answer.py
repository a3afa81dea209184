"""The answer that the page opens with: what is worse, what is better, and what was not judged."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ort_roundtrip.report.matrix import Matrix
from ort_roundtrip.text import counted
from ort_roundtrip.values.report import Report
from ort_roundtrip.values.rows import SizeRow, TimingRow

# Gives the items of one kind in a report, or how many cases there were of each.
Items = Callable[[Report], Iterable[str] | Mapping[str, int]]


class Group(NamedTuple):
    heading: str
    items: Counter[str]


def _ratios(*verdicts: str) -> Items:
    """Choose comparisons with the baseline. That a step saves time says nothing of the build."""

    def items(report: Report) -> list[str]:
        rows: list[TimingRow | SizeRow] = [*report.timings, *report.costs]
        rows.sort(key=lambda row: min(row.ratio, 1 / (row.ratio or 1)))
        is_open = "inconclusive" in verdicts
        return [str(r) for r in rows if r.verdict in verdicts and (is_open or r.against != "step")]

    return items


def _regressions(report: Report) -> list[str]:
    rows = (row for row in report.findings if row.regression and not row.fails)
    return [f"{row.known}: {row.title}" for row in rows]


_GROUPS: dict[str, list[tuple[str, str, Items]]] = {
    "worse": [
        ("test", "failed with no finding", lambda r: [] if r.new_findings else r.failed_tests),
        ("known regression", "that only --ort-strict fails", _regressions),
        ("measurement", "slower or larger", _ratios("slower", "larger")),
    ],
    "better": [
        ("known bug", "fixed", lambda report: sorted(report.fixed_here)),
        ("case", "failed only on the baseline", lambda report: report.better),
        ("measurement", "faster or smaller", _ratios("faster", "smaller")),
    ],
    "unjudged": [
        ("run", "ended early", lambda report: ["it was interrupted"] * report.interrupted),
        ("run", "tested nothing", lambda report: ["no case could run"] * report.tested_nothing),
        ("case", "could not run", lambda report: report.unsupported),
        ("check", "left out", lambda report: report.unjudged),
        ("timing", "inconclusive", _ratios("inconclusive")),
    ],
}


def answer_of(matrix: Matrix) -> dict[str, list[Group]]:
    """Return the groups of each part of the answer. The findings that fail are not among them."""
    answer: dict[str, list[Group]] = {part: [] for part in _GROUPS}
    for part, noun, rest, items_of in ((p, *g) for p, groups in _GROUPS.items() for g in groups):
        items = Counter[str]()
        for run in matrix.runs:
            place = f" (on {run.label})" if len(matrix.columns) > 1 else ""
            items.update({f"{k}{place}": n for k, n in Counter(items_of(run.report)).items()})
        if items:
            answer[part].append(Group(f"{counted(items.total(), noun)} {rest}", items))
    return answer
