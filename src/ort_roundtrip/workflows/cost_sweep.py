"""The cost sweep: screen every workload, and follow up each cause that the suspects point to."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ort_roundtrip.costs.bench import MISHAPS, Bench, open_bench
from ort_roundtrip.costs.confirm import Trial, confirm
from ort_roundtrip.costs.gauge import TIMES
from ort_roundtrip.costs.grouping import ANY, Blamed, blame_all, blame_of, grouped
from ort_roundtrip.costs.screen import Reading, Screening, look, screen
from ort_roundtrip.costs.verdicts import cost_row
from ort_roundtrip.costs.workloads.graphs import step_workloads
from ort_roundtrip.costs.workloads.plan import in_focus, runtime_workloads, shared_operators
from ort_roundtrip.costs.workloads.workload import Workload
from ort_roundtrip.report.wording import headline
from ort_roundtrip.runtime.catalog import kernel_name
from ort_roundtrip.triage.shrink import shrink
from ort_roundtrip.values.case import Case
from ort_roundtrip.workflows.cost_findings import (
    Cause,
    entry_for,
    margin_of,
    report_cause,
    report_rows,
)
from ort_roundtrip.workflows.run import Run

# A build that is slower at everything must still come to an end.
_MOST_CAUSES = 120
_SHRINK_SECONDS = 3
# A larger graph is large on purpose, and slow to edit.
_LONGEST_TEXT_TO_SHRINK = 4000
# A shrunk case keeps this much of the growth, or it would only just show, and on few machines.
_GROWTH_KEPT = 0.7
_NOT_ON_THE_BASELINE = "a cost workload that the baseline cannot run"


def sweep_runtimes(run: Run) -> list[str]:
    """Against the baseline runtime. Return the story of each finding that fails the run."""
    operators = shared_operators(run.runtimes)
    workloads = in_focus(runtime_workloads(operators), run.focus.words)
    screening, stories = sweep(run, workloads)
    measured = {
        op for each in screening.measured if each.family == "kernel" for op in each.subjects
    }
    wanted = operators.kernels
    if run.focus.words:
        wanted = wanted & {op for each in workloads for op in each.subjects}
    run.report.sweep = {
        "processor": run.runtimes.runtime.processor,
        "workloads": len(screening.measured),
        "kernels": sorted(wanted & measured),
        "unmeasured_kernels": sorted(wanted - measured),
    }
    reach = run.report.reach
    for names, kernels in ((reach.known_kernels, operators.kernels), (reach.kernels, measured)):
        names.update(kernel_name(*op.rpartition(".")[::2]) for op in kernels & operators.kernels)
    return stories


def sweep_steps(run: Run) -> list[str]:
    """Each step against the model before it, on the runtime under test."""
    screening, stories = sweep(run, in_focus(step_workloads(), run.focus.words))
    shown = {(row["name"], row["against"], row["metric"]) for row in run.report.costs}
    for each in screening.readings:
        key = each.workload.name, each.workload.against, each.metric
        if key not in shown:
            run.report.costs.append(cost_row(*key, int(each.baseline), int(each.candidate)))
    return stories


def sweep(run: Run, workloads: Sequence[Workload]) -> tuple[Screening, list[str]]:
    stories, statuses = list[str](), dict[Workload, str]()
    with open_bench(run.runtimes) as bench:
        screening = screen(bench, workloads, margin_of(run))
        run.report.cases.update(passed=len(screening.measured), unsupported=screening.unmeasured)
        run.report.unsupported.update([_NOT_ON_THE_BASELINE] * screening.unmeasured)
        causes = _confirmed(run, bench, _groups(run, list(blame_all(bench, screening))))
        for cause in causes:
            finding, story = report_cause(run, bench, cause)
            stories.append(story)
            # A workload counts once, as the gravest that it came to.
            for workload in (member.suspect.workload for member in cause.members):
                statuses[workload] = "failed" if finding.fails else statuses.get(workload, "known")
    run.report.cases.update(statuses.values())
    run.report.cases["passed"] -= len(statuses)
    return screening, [*filter(None, stories), *_breakages(run, screening)]


def _groups(run: Run, suspects: list[Blamed]) -> list[list[Blamed]]:
    """The worst first. Those that the ledger explains are kept apart, so as to hide no other."""
    by_entry: dict[str | None, list[Blamed]] = {}
    for each in suspects:
        entry = entry_for(run, each, each.suspect.ratio)
        by_entry.setdefault(entry.id if entry else None, []).append(each)
    groups = [group for some in by_entry.values() for group in grouped(some)]
    groups.sort(key=lambda group: -max(each.suspect.ratio for each in group))
    if rest := groups[_MOST_CAUSES:]:
        names = ", ".join(dict.fromkeys(group[0].blame for group in rest))
        run.report.warn(f"only the worst {_MOST_CAUSES} costs were followed up, and not: {names}")
    return groups[:_MOST_CAUSES]


def _confirmed(run: Run, bench: Bench, groups: list[list[Blamed]]) -> list[Cause]:
    """A group whose first case is not borne out gets a second: unshrunk, or another member."""
    causes, second = list[Cause](), list[tuple[list[Blamed], Workload]]()
    first = [(group, _shrunk(run, bench, group[0])) for group in groups]
    for cause in _tried(run, bench, first, 2 * len(groups)):
        members = cause.members
        if cause.trial.is_confirmed:
            causes.append(cause)
            continue
        report_rows(run, cause.trial)
        if cause.trial.laid.workload == members[0].suspect.workload:
            members = sorted(members[1:], key=lambda each: -each.suspect.ratio)
        if members and cause.trial.verdict != "larger":
            second.append((members, members[0].suspect.workload))
    for cause in _tried(run, bench, second, 2 * len(groups)):
        if cause.trial.is_confirmed:
            causes.append(cause)
        else:
            report_rows(run, cause.trial)
    return causes


def _tried(
    run: Run, bench: Bench, groups: list[tuple[list[Blamed], Workload]], comparisons: int
) -> list[Cause]:
    causes = []
    for members, workload in groups:
        laid = bench.lay(replace(workload, metrics=TIMES))
        trial = Trial(laid, members[0].suspect.metric, margin_of(run), comparisons)
        causes.append(Cause(members, trial))
    confirm(bench, [cause.trial for cause in causes])
    # The laid workload is compared with its group's, whose metrics it must have again.
    for cause, (_, workload) in zip(causes, groups, strict=True):
        cause.trial.laid = replace(cause.trial.laid, workload=workload)
    return causes


def _shrunk(run: Run, bench: Bench, blamed: Blamed) -> Workload:
    suspect, margin = blamed.suspect, margin_of(run)
    workload, least = suspect.workload, 1 + (suspect.ratio - 1) * _GROWTH_KEPT
    is_large = len(workload.model.text) > _LONGEST_TEXT_TO_SHRINK
    if is_large or workload.against == "step" or entry_for(run, blamed, suspect.ratio):
        return workload

    def is_alike(reading: Reading) -> bool:
        if suspect.metric != "nodes" and reading.ratio < least:
            return False
        # A part of a pattern may have grown for another reason than the whole has.
        is_sure = workload.subjects or blamed.blame == ANY
        return bool(is_sure or {*blame_of(bench, reading).split("+")} & {*blamed.blame.split("+")})

    def still_grows(case: Case) -> bool:
        readings: list[Reading] = []
        with suppress(*MISHAPS):
            readings = look(bench, replace(workload, case=case), [suspect.metric], margin)
        return any(each.has_grown(margin) and is_alike(each) for each in readings)

    smallest = replace(workload, case=shrink(workload.case, still_grows, _SHRINK_SECONDS))
    if smallest.model.text == workload.model.text:
        return smallest
    return smallest.with_model(pattern=f"{workload.model.pattern}, shrunk")


def _breakages(run: Run, screening: Screening) -> Iterator[str]:
    """Each set of operators that no longer runs gets a round trip, like any other case."""
    for workload, fault in {w.operators: (w, fault) for w, fault in screening.broken}.values():
        outcome, lead = run.check(workload.as_round_trip())
        if lead:
            yield lead.text
        elif not outcome.finding:
            why = headline(str(fault))
            run.report.warn(f"only the baseline gave the costs of {workload.name}: {why}")
