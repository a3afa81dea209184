"""The open-ended search of `--ort-explore`."""

import random
import time
from collections import Counter
from collections.abc import Callable

from ort_roundtrip.campaign.backlog import Backlog
from ort_roundtrip.campaign.campaign import Campaign
from ort_roundtrip.campaign.investigation import Lead
from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.roundtrip.runner import run_case
from ort_roundtrip.runtime.releases import missing_features
from ort_roundtrip.search.causes import signature
from ort_roundtrip.search.coverage import PairSeeker
from ort_roundtrip.search.draw import draw_case

# Shares of the time for shrinking and confirming: along the way, and in all.
_EARLY_SHARE, _WHOLE_SHARE = 0.15, 0.4
# What one finding usually needs, and the most that it gets as a share of a long search.
_USUAL_SECONDS, _SHARE_PER_FINDING = 3, 1 / 40
# Even a case that is sure to meet a reported fault is run now and then.
_MOST_SKIPPED = 0.9
_PROGRESS_SECONDS = 0.5
# The heap of a process that opens session after session only grows.
_CASES_PER_WORKER = 300


class _Search:
    def __init__(self, campaign: Campaign, stream: int, backlog: Backlog) -> None:
        self._campaign, self._backlog, rig = campaign, backlog, campaign.rig
        self._rng = random.Random(f"{campaign.settings.seed}/{stream}")
        self._excluded = missing_features(min(rig.runtime.version, rig.baseline.version))
        self._excluded |= rig.runtime.provider.limits
        # For each trigger: the cases that had it, and those of them that failed in its way.
        self._tried: Counter[frozenset[str]] = Counter()
        self._failed: Counter[frozenset[str]] = Counter()

    def try_a_case(self) -> None:
        """Draw one, and run it unless it is likely to meet a fault that is already reported."""
        campaign = self._campaign
        case = draw_case(PairSeeker(self._rng, campaign.report.coverage, self._excluded))
        features = features_of(case)
        looming = [lead for lead in campaign.investigator.leads if lead.trigger <= features]
        risks = (self._failed[lead.trigger] / (self._tried[lead.trigger] + 3) for lead in looming)
        if self._rng.random() < min(max(risks, default=0), _MOST_SKIPPED):
            return
        if campaign.report.cases.total() % _CASES_PER_WORKER == _CASES_PER_WORKER - 1:
            campaign.rig.stop_workers()
        outcome = run_case(case, campaign.rig)
        campaign.count(case, outcome, "generated")
        self._tried.update({lead.trigger for lead in looming})
        if outcome.finding and not outcome.finding.known:
            seen = signature(outcome.finding)
            self._failed.update({lead.trigger for lead in looming if lead.signature == seen})
            self._backlog.add(case, outcome.finding)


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
        # Also after Ctrl-C, so that nothing found is lost.
        backlog.close()
        report.search_seconds = searched_before + time.monotonic() - started
    generated = [lead for lead in campaign.investigator.leads if lead.row["origin"] == "generated"]
    return list({lead.row["cause"]: lead for lead in reversed(generated)}.values())[::-1]
