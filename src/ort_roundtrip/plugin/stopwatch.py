"""What the `stopwatch` fixture gives a test."""

import re
from collections.abc import Sequence

import pytest

from ort_roundtrip.costs.race import Result
from ort_roundtrip.costs.rounds import METRICS
from ort_roundtrip.costs.timed import Against, last_change, race_record, race_without_late_folds
from ort_roundtrip.engine.record import Record
from ort_roundtrip.errors import InputError
from ort_roundtrip.plugin.benchmarks import asks_for_benchmarks
from ort_roundtrip.plugin.fixtures import RoundtripFailed, Route
from ort_roundtrip.plugin.session import Session
from ort_roundtrip.report.report import Row
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.storage.references import files_state
from ort_roundtrip.workflows.timings import report_timing, report_trade, terms_for, timing_row

# Only a large model comes near this.
_MOST_SECONDS = 120


class _Playback:
    """A clock that moves by times measured in a worker, so pytest-benchmark records those."""

    def __init__(self, seconds: Sequence[float]) -> None:
        self._now, self._seconds = 0.0, iter(seconds)

    def worker_time(self) -> float:
        return self._now

    def advance(self) -> None:
        self._now += next(self._seconds, 0) or 1e-9


class Stopwatch:
    def __init__(self, request: pytest.FixtureRequest, session: Session) -> None:
        self._request, self._session = request, session

    def assert_no_slower(self, route: Route, metric: str = "run") -> None:
        """Compare `load`, `first-run` or `run` with that before the route's last change.

        A route that changes nothing is compared with --ort-baseline. Use it once in a test.
        """
        if metric not in METRICS:
            raise InputError(f"There is no metric {metric!r}; use one of {', '.join(METRICS)}.")
        run, races, case = self._session.run, self._session.races, route._complete_case()
        against: Against = "step" if last_change(case) else "runtime"
        if against == "runtime" and not run.runtimes.are_two:
            pytest.skip("nothing to compare with: the route has no step, and no --ort-baseline")
        # One race gives all the metrics, though each may have a test of its own.
        key = case, files_state(case.model)
        if key not in races:
            route.assert_matches_baseline()
        with run.triage.verdict(case) as verdict:
            record, outcome = verdict.record, verdict.outcome
            if outcome.finding and outcome.finding.fails:
                raise RoundtripFailed(f"It passed once, then failed: {outcome.finding.message}")
            if outcome.status != "passed":
                known = outcome.finding and f"known bug {outcome.finding.known}"
                pytest.skip(f"nothing to time: {known or outcome.unsupported}")
            if against == "runtime" and outcome.baseline_finding:
                pytest.skip("nothing to compare with: the baseline runtime fails on this model")
            if key not in races:
                terms = terms_for(run, self._count_comparisons(), _MOST_SECONDS)
                try:
                    races[key] = race_record(record, against, terms)
                except WorkerFault as fault:
                    raise RoundtripFailed(f"{fault.symptom} while timing: {fault}") from None
            row = timing_row(self._name(metric), against, metric, races[key])
            if self._is_a_trade(record, races[key], metric):
                report_trade(run, row, races[key])
                lead = None
            else:
                lead = report_timing(run, record, row)
        self._show(row, races[key].metrics[metric].candidate_seconds)
        if lead:
            raise RoundtripFailed(lead.text)

    def _is_a_trade(self, record: Record, result: Result, metric: str) -> bool:
        """A load is slower only by work that it takes off every run."""
        if metric not in result.having("slower") or "run" in result.having("slower"):
            return False
        terms = terms_for(self._session.run, self._count_comparisons(), _MOST_SECONDS)
        again = race_without_late_folds(record, terms)
        return again is not None and metric not in again.having("slower")

    def _count_comparisons(self) -> int:
        items = self._request.session.items
        return sum("stopwatch" in getattr(item, "fixturenames", ()) for item in items) or 1

    def _name(self, metric: str) -> str:
        """The test's, less the metric."""
        return re.sub(rf"\[{metric}\]$|-{metric}(?=\]$)", "", self._request.node.name)

    def _show(self, row: Row, seconds: Sequence[float]) -> None:
        """Only for the record: pytest-benchmark turns itself off under xdist."""
        if not asks_for_benchmarks(self._request.config):
            return
        clock = _Playback(seconds)
        marker = pytest.mark.benchmark(timer=clock.worker_time, group=row["metric"])
        self._request.applymarker(marker)
        benchmark = self._request.getfixturevalue("benchmark")
        benchmark.extra_info.update(row)
        benchmark.pedantic(clock.advance, rounds=len(seconds))
