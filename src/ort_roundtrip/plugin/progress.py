"""How a search is going: a bar on a terminal, and a line now and then in a log."""

import sys
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from ort_roundtrip.text import counted
from ort_roundtrip.values.report import Report

_LINES_IN_A_LOG, _LONGEST_SILENCE = 4, 30


class SearchProgress:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._next_line = self._interval = min(seconds / _LINES_IN_A_LOG, _LONGEST_SILENCE)
        self._bar: Progress | None = None
        self._is_closed = False

    def show(self, reports: Sequence[Report]) -> None:
        """Show the sum of the reports, of which each process that searches has one."""
        elapsed = max(report.search_seconds for report in reports)
        if elapsed >= self._seconds:
            self.close()
        if self._is_closed or not elapsed:
            return
        cases = sum(report.cases.total() for report in reports)
        causes = {row.cause for report in reports for row in report.new_findings}
        text = (
            f"searched {elapsed:.0f} of {self._seconds:g} s: {counted(cases, 'case')}, "
            f"{counted(len(causes), 'new finding')}"
        )
        if sys.stdout.isatty():
            bar = self._bar or self._open_bar()
            bar.update(bar.task_ids[0], completed=elapsed, description=text, refresh=True)
        elif elapsed >= self._next_line:
            # pytest has left the line of its own progress open.
            print(f"\n{text}", end=" ", flush=True)
            self._next_line = elapsed + self._interval

    def _open_bar(self) -> Progress:
        print()
        columns = (BarColumn(), TextColumn("{task.description}"))
        # No thread and no redirection, because pytest captures the streams between updates.
        self._bar = Progress(
            *columns,
            console=Console(),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._bar.add_task("", total=self._seconds)
        self._bar.start()
        return self._bar

    def close(self) -> None:
        self._is_closed = True
        if self._bar:
            self._bar.stop()
