"""Screen every workload, and follow up each cause that the suspects point to."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain

from ort_roundtrip.checks.costs import with_cost_checked
from ort_roundtrip.generate.operators.typed import Operators
from ort_roundtrip.generate.workloads import graphs, kernels
from ort_roundtrip.generate.workloads.graphs import step_workloads
from ort_roundtrip.generate.workloads.workload import Workload
from ort_roundtrip.measure.statistics import size_row
from ort_roundtrip.measure.timer import Measurement, race
from ort_roundtrip.runtime.catalog import kernel_name, operators_in
from ort_roundtrip.search.costs.bench import Bench, PreparedWorkload, open_bench
from ort_roundtrip.search.costs.clues import cost_clues, curing_passes, types_needed
from ort_roundtrip.search.costs.grouping import Blamed, blame_all, blame_of, grouped
from ort_roundtrip.search.costs.screen import Reading, Screening, look, screen_costs
from ort_roundtrip.search.focus import focus_of_run
from ort_roundtrip.triage.findings import Filed
from ort_roundtrip.triage.ledger import ANY
from ort_roundtrip.triage.run import Run
from ort_roundtrip.triage.shrink import shrink
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import SIZES, Outcome
from ort_roundtrip.values.rows import SizeRow, SweepRow, TimingRow

# A build that is slower at everything must still come to an end.
_MOST_CAUSES = 120
_SHRINK_SECONDS = 3
# A larger graph is large on purpose, and slow to edit.
_LONGEST_TEXT_TO_SHRINK = 4000
# A shrunk case keeps this much of the growth, or it would only just show, and on few machines.
_GROWTH_KEPT = 0.7
_NOT_ON_THE_BASELINE = "a cost workload that the baseline cannot run"


def sweep_runtimes(run: Run) -> list[Filed]:
    """Compare the workloads with the baseline runtime. Return the findings that fail the run."""
    operators, words = operators_in(run.runtimes.each), focus_of_run(run).words
    workloads = in_focus(runtime_workloads(operators), words)
    screening, failing = sweep(run, workloads)
    measured = {
        op for each in screening.measured if each.family == "kernel" for op in each.subjects
    }
    wanted = operators.kernels
    if words:
        wanted = wanted & {op for each in workloads for op in each.subjects}
    processor, count = run.runtimes.runtime.processor, len(screening.measured)
    run.report.sweep = SweepRow(
        processor, count, sorted(wanted & measured), sorted(wanted - measured)
    )
    reach = run.report.reach
    for names, ops in ((reach.known_kernels, operators.kernels), (reach.kernels, measured)):
        names.update(kernel_name(op) for op in ops & operators.kernels)
    return failing


def sweep_steps(run: Run) -> list[Filed]:
    """Compare each step with the model before it, on the runtime under test."""
    screening, failing = sweep(run, in_focus(step_workloads(), focus_of_run(run).words))
    shown = {(row.name, row.metric) for row in run.report.costs if row.against == "step"}
    for each in (r for r in screening.readings if (r.workload.name, r.metric) not in shown):
        row = size_row(each.workload.name, "step", each.metric, each.baseline, each.candidate)
        run.report.add_cost(row)
    return failing


def sweep(run: Run, workloads: Sequence[Workload]) -> tuple[Screening, list[Filed]]:
    margin, filed = run.terms(1, is_sweep=True).margin_for("run", "runtime"), list[Filed]()
    statuses: dict[Workload, str] = {}
    with open_bench(run.runtimes) as bench, ExitStack() as stack:
        screening = screen_costs(bench, workloads, margin)
        run.report.cases.update(unsupported=screening.unmeasured)
        run.report.unsupported.update([_NOT_ON_THE_BASELINE] * screening.unmeasured)
        groups = _groups(run, list(blame_all(bench, screening)))
        for members, prepared, measured in _confirmed(run, bench, groups, margin, stack):
            outcome, found = _reported(run, bench, members, prepared, measured)
            filed += [found] * (outcome.status == "failed")
            # A workload counts once, as the gravest that it came to.
            for workload in (member.suspect.workload for member in members):
                if statuses.get(workload) != "failed":
                    statuses[workload] = outcome.status
    # A round trip tells rounding from a wrong answer, and counts these.
    unlike = dict.fromkeys(screening.unlike)
    run.report.cases.update(
        statuses.get(each, "passed")
        for each in screening.measured
        if each not in unlike or each in statuses
    )
    filed += (group.filed for group in run.check_all([each.case for each in unlike], {}))
    return screening, filed


def _groups(run: Run, suspects: list[Blamed]) -> list[list[Blamed]]:
    """Group the suspects, the worst first. Known ones are kept apart, so as to hide no other."""
    by_entry: dict[str | None, list[Blamed]] = {}
    for each in suspects:
        entry = run.ledger.known_cost(each.suspect.workload.case, each.cost, run.runtimes)
        by_entry.setdefault(entry.id if entry else None, []).append(each)
    groups = [group for some in by_entry.values() for group in grouped(some)]
    groups.sort(key=lambda group: -max(each.suspect.ratio for each in group))
    if rest := groups[_MOST_CAUSES:]:
        names = ", ".join(dict.fromkeys(group[0].blame for group in rest))
        run.report.warn(f"only the worst {_MOST_CAUSES} costs were followed up, and not: {names}")
    return groups[:_MOST_CAUSES]


def _confirmed(
    run: Run, bench: Bench, groups: list[list[Blamed]], margin: float, stack: ExitStack
) -> Iterator[tuple[list[Blamed], PreparedWorkload, Measurement]]:
    """Race a case of each group. If it has not grown, try it unshrunk, or another member."""
    terms = run.terms(2 * len(groups), is_sweep=True)
    tries = [(group, _shrunk(run, bench, group[0], margin)) for group in groups]
    for is_last in (False, True):
        ready = [stack.enter_context(bench.prepared(workload)) for _, workload in tries]
        metrics = [(members[0].suspect.metric,) for members, _ in tries]
        contests = [replace(p.contest, metrics=m) for p, m in zip(ready, metrics, strict=True)]
        bench.close()
        results, tries = zip(tries, ready, race(contests, terms), strict=True), []
        for (members, workload), prepared, measured in list(results):
            metric = members[0].suspect.metric
            if measured.has_grown(metric):
                yield members, prepared, measured
                continue
            _add_rows(run, workload, measured)
            if workload == members[0].suspect.workload:
                members = sorted(members[1:], key=lambda each: -each.suspect.ratio)
            if members and not is_last and measured.verdict(metric) != "larger":
                tries.append((members, members[0].suspect.workload))


def _shrunk(run: Run, bench: Bench, blamed: Blamed, margin: float) -> Workload:
    suspect = blamed.suspect
    workload, least = suspect.workload, 1 + (suspect.ratio - 1) * _GROWTH_KEPT
    is_large = len(workload.model.text) > _LONGEST_TEXT_TO_SHRINK
    is_known = run.ledger.known_cost(workload.case, blamed.cost, run.runtimes)
    if is_large or workload.against == "step" or is_known:
        return workload

    def is_alike(reading: Reading) -> bool:
        if suspect.metric != "nodes" and reading.ratio < least:
            return False
        # A part of a pattern may have grown for another reason than the whole has.
        is_sure = workload.subjects or blamed.blame == ANY
        return bool(is_sure or {*blame_of(bench, reading).split("+")} & {*blamed.blame.split("+")})

    def still_grows(case: Case) -> bool:
        readings = look(bench, replace(workload, case=case), [suspect.metric], margin)
        return any(each.has_grown(margin) and is_alike(each) for each in readings)

    smallest = replace(workload, case=shrink(workload.case, still_grows, _SHRINK_SECONDS))
    if smallest.model.text == workload.model.text:
        return smallest
    return smallest.with_model(pattern=f"{workload.model.pattern}, shrunk")


def _add_rows(run: Run, workload: Workload, measured: Measurement) -> list[TimingRow | SizeRow]:
    """Report the raced metric, and each other one that has moved, in either direction."""
    taken = (metric for metric in ("load", "run", *SIZES) if metric in measured.samples)
    rows = [measured.row(workload.name, metric) for metric in taken]
    rows = [
        row
        for row in rows
        if row.metric in measured.contest.metrics or row.verdict not in ("same", "inconclusive")
    ]
    for row in rows:
        run.report.add_cost(row)
    if measured.fault:
        run.report.warn(f"{workload.name} could not be measured again: {measured.fault}")
    return rows


def _reported(
    run: Run, bench: Bench, members: list[Blamed], prepared: PreparedWorkload, measured: Measurement
) -> tuple[Outcome, Filed]:
    workload, leader = prepared.workload, members[0]
    metric, moved = leader.suspect.metric, _add_rows(run, workload, measured)
    verdict = run.judge_cost(
        with_cost_checked(prepared.record, measured, workload.name, metric, leader.names)
    )
    finding, types = verdict.outcome.finding, types_needed(members)
    assert finding
    assert finding.cost
    worst = dict(finding.cost.growth)
    for suspect in (each.suspect for each in members):
        worst[suspect.metric] = max(round(suspect.ratio, 2), worst.get(suspect.metric, 0))
    needs = filter(None, [*workload.setting, " or ".join(f"type={name}" for name in types)])
    cost, clues = replace(finding.cost, growth=(*worst.items(),), needs=(*needs,)), list[str]()
    if finding.fails:
        finding = replace(
            finding, cost=cost, passes=curing_passes(bench, prepared, metric, cost.margin)
        )
        clues = list(cost_clues(bench, prepared, members, moved))
        for entry in (
            () if finding.known else run.ledger.entries_for_cost(workload.case, cost, run.runtimes)
        ):
            clues.append(
                f"It is worse than the ledger's {entry.id} ({entry.growth[metric]:g} times)."
            )
    # Once shrunk, two groups can turn out to be one.
    key = finding.signature, leader.blame == ANY, finding.operators, workload.setting, types
    failed = verdict.failed if finding.fails else None
    filed = run.findings.file(finding, "generated", key, failed, clues=clues)
    filed.row.count += len(members) - 1
    return verdict.outcome, filed


def runtime_workloads(operators: Operators) -> Iterable[Workload]:
    return chain(
        kernels.kernel_workloads(operators),
        kernels.thread_workloads(operators),
        kernels.fold_workloads(operators),
        graphs.fusion_workloads(operators.newest_opset),
        graphs.weight_workloads(),
        graphs.scale_workloads(),
    )


def in_focus(workloads: Iterable[Workload], words: Collection[str]) -> list[Workload]:
    """`words` are those of --ort-focus, in lower case."""

    def is_chosen(workload: Workload) -> bool:
        has_shapes = any("shapes" in each for each in workload.setting)
        own = (*workload.operators, *workload.topics, *["shapes"] * has_shapes)
        return any(word.lower() in words for word in own)

    return list(filter(is_chosen, workloads) if words else workloads)
