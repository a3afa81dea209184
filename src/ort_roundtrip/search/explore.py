"""The open-ended search of `--ort-explore`."""

import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing

from ort_roundtrip.generate.features import features_of
from ort_roundtrip.search.backend import Guide
from ort_roundtrip.search.backlog import Backlog
from ort_roundtrip.search.focus import focus_of_run
from ort_roundtrip.search.mutants import Mutants
from ort_roundtrip.search.operators import SEARCH_BATCH, OperatorSearch
from ort_roundtrip.search.routes import draw_any_case
from ort_roundtrip.triage.causes import FailureGroup, is_same_fault
from ort_roundtrip.triage.run import Run

# Shares of the time for shrinking and confirming: along the way, and in all.
_EARLY_SHARE, _WHOLE_SHARE = 0.15, 0.4
# What one finding usually needs, and the most that it gets as a share of a long search.
_USUAL_SECONDS, _SHARE_PER_FINDING = 3, 1 / 40
# A mutant's shrinks in a fraction of this, and is hard to read otherwise.
_LEAST_SECONDS = 0.5
# Even a case that is sure to meet a reported fault is run now and then.
_MOST_SKIPPED = 0.9
_PROGRESS_SECONDS = 0.5
# The heap of a process that opens session after session only grows.
_MOST_WEAR, _WEAR_OF_A_RECIPE = 3000, 10


class _Search:
    def __init__(self, run: Run, stream: int, backlog: Backlog) -> None:
        self._run, self._backlog = run, backlog
        self._rng = random.Random(f"{run.settings.seed}/{stream}")
        self._guide = Guide(coverage=run.report.coverage, excluded=run.lacking)
        self._share = focus_of_run(run).mutant_share
        self._mutants = Mutants(run, self._rng, self._guide) if self._share else None
        self._operator_share = (
            focus_of_run(run).operator_share * run.runtimes.runtime.provider.is_cpu
        )
        self._operators = OperatorSearch(run, self._rng) if self._operator_share else None
        self._wear = self._mutants_run = self._all_run = self._operators_run = 0
        # For each trigger: the cases that had it, and those of them that failed in its way.
        self._tried: Counter[frozenset[str]] = Counter()
        self._failed: Counter[frozenset[str]] = Counter()

    def try_a_case(self) -> None:
        if self._wear >= _MOST_WEAR:
            self._run.triage.stop_workers()
            if self._mutants:
                self._mutants.screener.stop_workers()
            self._wear = 0
        size = self._mutants.batch_size if self._mutants else 0
        if self._operators and self._are_operators_due():
            self._wear += SEARCH_BATCH
            self._operators_run += SEARCH_BATCH
            for case, finding in self._operators.try_a_batch():
                self._backlog.add(case, finding)
        elif self._mutants and size and self._mutants_run <= self._share * self._all_run:
            self._wear += size
            self._mutants_run += size
            self._all_run += size
            for case, finding in self._mutants.try_a_batch():
                self._backlog.add(case, finding)
        else:
            self._all_run += 1
            self._try_a_recipe()

    def _are_operators_due(self) -> bool:
        """Count the work and do not time it, so that a seed draws the same cases on any machine."""
        others = self._mutants_run + (self._all_run - self._mutants_run) * _WEAR_OF_A_RECIPE
        after = self._operators_run + SEARCH_BATCH
        return after <= self._operator_share * (others + after)

    def close(self) -> None:
        if self._mutants:
            self._mutants.screener.close()

    def _try_a_recipe(self) -> None:
        """Draw one, and run it unless it is likely to meet a fault that is already reported."""
        run = self._run
        case = draw_any_case(self._guide.begin(self._rng))
        features = features_of(case)
        groups = (group for group in run.investigator.groups if not group.traits)
        looming = [group for group in groups if group.trigger <= features]
        risks = (self._failed[each.trigger] / (self._tried[each.trigger] + 3) for each in looming)
        if self._rng.random() < min(max(risks, default=0), _MOST_SKIPPED):
            return
        self._wear += _WEAR_OF_A_RECIPE
        finding = run.attempt(case, "generated").outcome.finding
        self._tried.update({each.trigger for each in looming})
        if finding and run.needs_follow_up(finding):
            self._failed.update({g.trigger for g in looming if is_same_fault(finding, g.finding)})
            self._backlog.add(case, finding)


def explore(
    run: Run, seconds: float, stream: int, on_progress: Callable[[], None]
) -> list[FailureGroup]:
    """Search until the time is up, and return the groups of the failures that fail the run.

    Searches with the same seed and different `stream`s draw different cases.
    """
    report, backlog = run.report, Backlog(run.investigator)
    search, started = _Search(run, stream, backlog), time.monotonic()
    searched_before, investigating = report.search_seconds, 0.0
    next_progress = started
    per_finding = max(seconds * _SHARE_PER_FINDING, _USUAL_SECONDS)
    # Mutants meet faults by the dozen, which cannot all wait for the end.
    early_share = _WHOLE_SHARE if focus_of_run(run).mutant_share > 0.5 else _EARLY_SHARE
    try:
        while (elapsed := time.monotonic() - started) < seconds:
            left, unreported = seconds - elapsed, backlog.unreported()
            reserved = min(unreported * _USUAL_SECONDS, seconds * _WHOLE_SHARE - investigating)
            is_closing = left <= reserved or (unreported and left <= _USUAL_SECONDS)
            if backlog and (is_closing or investigating < elapsed * early_share):
                # Half of a finding's share goes to confirming it in a new process.
                share = max(left / (unreported or 1) / 2, _LEAST_SECONDS)
                backlog.investigate_next(min(per_finding, share))
                investigating += time.monotonic() - started - elapsed
            else:
                search.try_a_case()
            if time.monotonic() >= next_progress:
                report.search_seconds = searched_before + time.monotonic() - started
                next_progress = time.monotonic() + _PROGRESS_SECONDS
                on_progress()
    finally:
        with closing(search):
            # Also after Ctrl-C, so that nothing found is lost.
            backlog.close()
        report.search_seconds = searched_before + time.monotonic() - started
    failing = (group for group in run.investigator.groups if group.finding.fails)
    return [group for group in failing if group.filed.row.origin == "generated"]
