"""What the `stopwatch` fixture gives a test."""

import re
from collections.abc import Sequence

import msgspec
import pytest

from ort_roundtrip.checks.costs import (
    baseline_cannot_be_timed,
    is_a_late_fold,
    last_change,
    measure,
)
from ort_roundtrip.errors import InputError
from ort_roundtrip.plugin.fixtures import RoundtripFailed, Trip
from ort_roundtrip.plugin.session import Session
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.storage.references import files_state
from ort_roundtrip.values.outcome import TIMES, Against
from ort_roundtrip.values.rows import SizeRow, TimingRow

# Only a large model comes near this.
_MOST_SECONDS = 120
_LATE_FOLD = (
    "The saved model's load folds constants that the source computes in each run. With "
    "ConstantFolding off it is not slower."
)
_RESULTS = ("enable", "verbose", "save", "autosave", "json", "compare", "histogram")
_LOOKS = ("--benchmark-columns", "--benchmark-sort", "--benchmark-group-by", "--benchmark-name")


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

    def assert_no_slower(self, route: Trip, metric: str = "run") -> None:
        """Compare `load`, `first-run` or `run` with that before the route's last change.

        A route that changes nothing is compared with --ort-baseline. Use it once in a test.
        """
        if metric not in TIMES:
            raise InputError(f"There is no metric {metric!r}; use one of {', '.join(TIMES)}.")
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
                fault = (
                    outcome.finding and f"fault {outcome.finding.known or 'of the baseline too'}"
                )
                pytest.skip(f"nothing to time: {fault or outcome.unsupported}")
            if against == "runtime" and outcome.baseline_finding:
                pytest.skip("nothing to compare with: the baseline runtime fails on this model")
            if key not in races:
                terms = run.terms(self._count_comparisons(), _MOST_SECONDS)
                try:
                    races[key] = measure(record, against, terms)
                except WorkerFault as fault:
                    if run.runtimes.are_two and baseline_cannot_be_timed(record, against, terms):
                        pytest.skip("nothing to time: the baseline runtime fails in repeated runs")
                    raise RoundtripFailed(f"{fault.symptom} while timing: {fault}") from None
            measured, name, filed = races[key], self._name(metric), None
            if is_a_late_fold(record, measured, metric):
                run.report.add_cost(row := measured.row(name, metric))
                run.report.warn(f"{row}. {_LATE_FOLD}")
            else:
                filed = run.check_cost(record, measured, name, metric)
        self._show(measured.row(name, metric), measured.timing(metric).candidate_seconds)
        if filed:
            raise RoundtripFailed(filed.story)

    def _count_comparisons(self) -> int:
        items = self._request.session.items
        return sum("stopwatch" in getattr(item, "fixturenames", ()) for item in items) or 1

    def _name(self, metric: str) -> str:
        """Return the test's name without the metric."""
        return re.sub(rf"\[{metric}\]$|-{metric}(?=\]$)", "", self._request.node.name)

    def _show(self, row: TimingRow | SizeRow, seconds: Sequence[float]) -> None:
        """Hand the times to pytest-benchmark. No verdict depends on it, as xdist turns it off."""
        if not asks_for_benchmarks(self._request.config):
            return
        clock = _Playback(seconds)
        marker = pytest.mark.benchmark(timer=clock.worker_time, group=row.metric)
        self._request.applymarker(marker)
        benchmark = self._request.getfixturevalue("benchmark")
        benchmark.extra_info.update(msgspec.to_builtins(row))
        benchmark.pedantic(clock.advance, rounds=len(seconds))


def asks_for_benchmarks(config: pytest.Config) -> bool:
    # A project's configuration may say how the tables look without wanting them each time.
    has_typed = any(str(word).startswith(_LOOKS) for word in config.invocation_params.args)
    return has_typed or any(config.getoption(f"benchmark_{name}", None) for name in _RESULTS)
