"""What the `stopwatch` fixture gives a test."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pytest

from ort_roundtrip.campaign.timings import measure, record
from ort_roundtrip.errors import InputError
from ort_roundtrip.plugin.fixtures import RoundtripFailed, Route
from ort_roundtrip.timing import METRICS

if TYPE_CHECKING:
    from ort_roundtrip.plugin.session import Session


class _Playback:
    """A clock that moves by times measured in a worker, so pytest-benchmark records those."""

    def __init__(self, seconds: Sequence[float]) -> None:
        self._now, self._seconds = 0.0, iter(seconds)

    def worker_cpu_time(self) -> float:
        return self._now

    def advance(self) -> None:
        self._now += next(self._seconds, 0) or 1e-9


class Stopwatch:
    def __init__(self, request: pytest.FixtureRequest, session: "Session") -> None:
        self._request, self._session = request, session

    def assert_no_slower(self, route: Route, metric: str = "run") -> None:
        """Compare `load`, `first-run` or `run`. Use it once in a test, as with `benchmark`."""
        if metric not in METRICS:
            raise InputError(f"There is no metric {metric!r}; use one of {', '.join(METRICS)}.")
        outcome, case = route.assert_matches_baseline(), route._complete_case()
        campaign, measured = self._session.campaign, self._session.measured
        # One race gives all the metrics, and each has a test of its own.
        if case not in measured:
            measured[case] = measure(campaign, case)
        if not measured[case]:
            known = outcome.finding and f"known bug {outcome.finding.known}"
            pytest.skip(f"nothing to time: {known or outcome.unsupported}")
        name = self._request.node.name
        failures = [
            record(campaign, case, name, against, metric, comparisons[metric])
            for against, comparisons in measured[case].items()
        ]
        self._show(measured[case]["step"][metric].candidate_seconds, metric)
        if any(failures):
            raise RoundtripFailed("\n".join(filter(None, failures)))

    def _show(self, seconds: Sequence[float], metric: str) -> None:
        """Only for the record: pytest-benchmark turns itself off under xdist."""
        if not self._request.config.pluginmanager.has_plugin("benchmark"):
            return
        clock = _Playback(seconds)
        self._request.applymarker(pytest.mark.benchmark(timer=clock.worker_cpu_time, group=metric))
        benchmark = self._request.getfixturevalue("benchmark")
        timings = self._session.campaign.report.timings
        benchmark.extra_info["timings"] = [
            row for row in timings if row["name"] == self._request.node.name
        ]
        benchmark.pedantic(clock.advance, rounds=len(seconds))
