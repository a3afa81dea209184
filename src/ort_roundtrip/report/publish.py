"""Write what people and CI systems read of a run."""

import os
import sys
from pathlib import Path

from ort_roundtrip.report.markdown import markdown_of
from ort_roundtrip.report.matrix import Matrix, Run
from ort_roundtrip.report.page import page_of
from ort_roundtrip.report.report import Report
from ort_roundtrip.values.files import write_page


def publish_run(report: Report, out: Path) -> None:
    report.write(out)
    publish_matrix(Matrix([Run(out, report)]), out)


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
