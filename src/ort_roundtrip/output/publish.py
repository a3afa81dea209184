"""Write a run's files."""

from pathlib import Path

from ort_roundtrip.output.report import Report


def publish_run(report: Report, out: Path) -> None:
    report.write(out)
