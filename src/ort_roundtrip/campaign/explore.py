"""The open-ended search of `--ort-explore`."""

import random
import time
from collections import Counter
from collections.abc import Callable, Generator

from ort_roundtrip.campaign.backlog import Backlog
from ort_roundtrip.campaign.campaign import Campaign
from ort_roundtrip.campaign.investigation import Lead
from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.roundtrip.siblings import run_siblings
from ort_roundtrip.runtime.releases import missing_features
from ort_roundtrip.search.causes import signature
from ort_roundtrip.search.coverage import PairSeeker, draw_siblings
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Outcome

# Shares of the time for shrinking and confirming: along the way, and in all.
_EARLY_SHARE, _WHOLE_SHARE = 0.15, 0.4
# What one finding usually needs, and the most that it gets as a share of a long search.
_USUAL_SECONDS, _SHARE_PER_FINDING = 3, 1 / 40
# Even a case that is sure to meet a reported fault is run now and then.
_MOST_SKIPPED = 0.9
_PROGRESS_SECONDS = 0.5
# The heap of a process that opens session after session only grows.
_MODELS_PER_WORKER = 100
# They share its baseline. With more, too few models are left to find the optimizer's faults.
_ROUTES_PER_MODEL = 4


class _Search:
    def __init__(self, campaign: Campaign, stream: int, backlog: Backlog) -> None:
        self._campaign, self._backlog, rig = campaign, backlog, campaign.rig
        self._rng = random.Random(f"{campaign.settings.seed}/{stream}")
        self._excluded = missing_features(min(rig.runtime.version, rig.baseline.version))
        self._excluded |= rig.runtime.provider.limits
        # For each trigger: the cases that had it, and those of them that failed in its way.
        self._tried: Counter[frozenset[str]] = Counter()
        self._failed: Counter[frozenset[str]] = Counter()
        self._results = self._run_cases()

    def try_a_case(self) -> None:
        case, outcome = next(self._results)
        self._campaign.count(case, outcome, "generated")
        looming = self._looming(case)
        self._tried.update({lead.trigger for lead in looming})
        if outcome.finding and not outcome.finding.known:
            seen = signature(outcome.finding)
            self._failed.update({lead.trigger for lead in looming if lead.signature == seen})
            self._backlog.add(case, outcome.finding)

    def close(self) -> None:
        """Remove the files of a model that has routes left to run."""
        self._results.close()

    def _run_cases(self) -> Generator[tuple[Case, Outcome], None, None]:
        rig, coverage = self._campaign.rig, self._campaign.report.coverage
        while True:
            for _ in range(_MODELS_PER_WORKER):
                pick = PairSeeker(self._rng, coverage, self._excluded)
                drawn = draw_siblings(pick, _ROUTES_PER_MODEL)
                if cases := [case for case in drawn if self._is_worth_running(case)]:
                    yield from run_siblings(cases, rig)
            rig.stop_workers()

    def _is_worth_running(self, case: Case) -> bool:
        """Seldom, if the case is likely to meet a fault that is already reported."""
        triggers = (lead.trigger for lead in self._looming(case))
        risks = (self._failed[trigger] / (self._tried[trigger] + 3) for trigger in triggers)
        return self._rng.random() >= min(max(risks, default=0), _MOST_SKIPPED)

    def _looming(self, case: Case) -> list[Lead]:
        leads = self._campaign.investigator.leads
        features = features_of(case) if leads else set()
        return [lead for lead in leads if lead.trigger <= features]


def explore(
    campaign: Campaign, seconds: float, stream: int, on_progress: Callable[[], None]
) -> list[Lead]:
    """Search until the time is up, and return a lead for each new cause.

    Searches with the same seed and different `stream`s draw different cases.
    """
    report, backlog = campaign.report, Backlog(campaign.investigator)
    search, started = _Search(campaign, stream, backlog), time.monotonic()
    searched_before, investigating = report.search_seconds, 0.0
    next_progress = started
    per_finding = max(seconds * _SHARE_PER_FINDING, _USUAL_SECONDS)
    try:
        while (elapsed := time.monotonic() - started) < seconds:
            left, unreported = seconds - elapsed, backlog.unreported()
            reserved = min(unreported * _USUAL_SECONDS, seconds * _WHOLE_SHARE - investigating)
            is_closing = left <= reserved or (unreported and left <= _USUAL_SECONDS)
            if backlog and (is_closing or investigating < elapsed * _EARLY_SHARE):
                # Half of a finding's share goes to confirming it in a new process.
                backlog.investigate_next(min(per_finding, left / (unreported or 1) / 2))
                investigating += time.monotonic() - started - elapsed
            else:
                search.try_a_case()
            if time.monotonic() >= next_progress:
                report.search_seconds = searched_before + time.monotonic() - started
                next_progress = time.monotonic() + _PROGRESS_SECONDS
                on_progress()
    finally:
        search.close()
        # Also after Ctrl-C, so that nothing found is lost.
        backlog.close()
        report.search_seconds = searched_before + time.monotonic() - started
    generated = [lead for lead in campaign.investigator.leads if lead.row["origin"] == "generated"]
    return list({lead.row["cause"]: lead for lead in reversed(generated)}.values())[::-1]
