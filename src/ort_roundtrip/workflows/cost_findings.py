"""From a confirmed cost to a finding: held against the ledger, explained and bundled."""

import hashlib
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from statistics import median

from ort_roundtrip.costs.bench import MISHAPS, Bench, Laid, open_bench, sizes_of
from ort_roundtrip.costs.blame import Plans, plans_of, slowest_kernel
from ort_roundtrip.costs.confirm import Trial, confirm
from ort_roundtrip.costs.gauge import SIZES, TIMES
from ort_roundtrip.costs.grouping import ANY, USUAL_TYPES, Blamed
from ort_roundtrip.costs.screen import Reading, look
from ort_roundtrip.costs.verdicts import SIZE_MARGINS, cost_row
from ort_roundtrip.costs.workloads.workload import Workload
from ort_roundtrip.engine.record import COST, Failure, Record, StepRecord
from ort_roundtrip.engine.sessions import session_script
from ort_roundtrip.engine.source import Source
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.report import Row
from ort_roundtrip.report.wording import amount_text, counted, growth_text, seconds_text, shortened
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.triage.known_costs import KnownCost
from ort_roundtrip.triage.verdict import Verdict, finding_of
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Finding, Outcome
from ort_roundtrip.values.steps import Reload
from ort_roundtrip.workflows.run import Run

# Between two builds, where a small kernel's code happens to lie can move its time by a third.
LEAST_MARGIN = 1.5
_MOST_NAMED, _LONGEST_LIST = 6, 600


@dataclass(frozen=True)
class Cause:
    members: list[Blamed]
    # Of the first member, or of what that was shrunk to.
    trial: Trial


def margin_of(run: Run) -> float:
    return max(LEAST_MARGIN, 1 + run.settings.margin / 100)


def _entries_for(run: Run, blamed: Blamed) -> Iterator[KnownCost]:
    """Those that describe it, whatever its size."""
    suspect, runtimes = blamed.suspect, run.runtimes
    for entry in run.ledger.costs:
        is_here = entry.lies_between(runtimes.baseline.version, runtimes.runtime.version)
        is_alike = entry.fits(suspect.metric, blamed.names, blamed.facts)
        if is_here and is_alike and entry.table.against == suspect.workload.against:
            yield entry


def entry_for(run: Run, blamed: Blamed, ratio: float) -> KnownCost | None:
    metric, processor = blamed.suspect.metric, run.runtimes.runtime.processor
    entries = sorted(_entries_for(run, blamed), key=lambda entry: ANY in entry.table.blames)
    return next((entry for entry in entries if entry.allows(metric, ratio, processor)), None)


def report_rows(run: Run, trial: Trial) -> dict[str, Row]:
    """Its own metric's row, and that of each other metric that has moved, in either direction."""
    workload, rows = trial.laid.workload, {}
    for metric in filter(trial.has, (*TIMES, *SIZES)):
        row = _row(trial, metric)
        if metric == trial.metric or row["verdict"] not in ("same", "inconclusive"):
            rows[metric] = row
            listed = run.report.timings if metric in TIMES else run.report.costs
            key = workload.name, workload.against, metric
            listed[:] = [r for r in listed if (r["name"], r["against"], r["metric"]) != key]
            listed.append(row)
    if trial.mishap:
        run.report.warn(f"{workload.name} could not be measured again: {trial.mishap}")
    return rows


def _row(trial: Trial, metric: str) -> Row:
    workload = trial.laid.workload
    if metric not in TIMES:
        return cost_row(workload.name, workload.against, metric, *trial.sizes(metric))
    compared = trial.timing(metric)
    return {
        "name": workload.name,
        "against": workload.against,
        "metric": metric,
        **{key: round(getattr(compared, key), 3) for key in ("ratio", "low", "high", "margin")},
        "verdict": compared.verdict,
        "rounds": len(compared.candidate_seconds),
        "seconds": round(median(compared.candidate_seconds), 7),
        "baseline_seconds": round(median(compared.baseline_seconds), 7),
        "sweep": True,
    }


def report_cause(run: Run, bench: Bench, cause: Cause) -> tuple[Finding, str]:
    """With its story, if it fails the run and has not been told."""
    rows = report_rows(run, cause.trial)
    finding, failed = _finding(run, cause, rows)
    leader, clues = cause.members[0], list[str]()
    if finding.fails:
        plans = plans_of(bench, cause.trial.laid)
        finding = replace(finding, passes=_curing_passes(bench, cause.trial, plans))
        clues = [*_clues(bench, cause, rows, plans), *_of_the_ledger(run, leader, finding)]
    # Once shrunk, two groups can turn out to be one.
    shape = finding.operators, cause.trial.laid.workload.setting, _types_needed(cause.members)
    essence = finding.facts[:2], finding.known or (leader.blame == ANY, *shape)
    row = run.findings.count(
        finding, "generated", hashlib.sha256(repr(essence).encode()).hexdigest()[:8]
    )
    row["count"] += len(cause.members) - 1
    if not finding.fails or row["bundle"]:
        return finding, ""
    run.findings.bundle(row, failed, finding, clues=clues)
    return finding, run.findings.story(failed.case, finding, row)


def _finding(run: Run, cause: Cause, rows: dict[str, Row]) -> tuple[Finding, Record]:
    trial, leader = cause.trial, cause.members[0]
    laid, metric = trial.laid, trial.metric
    message = growth_text(rows[metric])
    failure = Failure("slower" if metric in TIMES else "larger", message, _check(trial))
    sizes, record = sizes_of(laid.workload.case), laid.record
    record = replace(record, runtimes=run.runtimes, feeds={sizes: record.source.feeds(sizes)})
    worst = {metric: trial.ratio}
    for suspect in (each.suspect for each in cause.members):
        worst[suspect.metric] = max(suspect.ratio, worst.get(suspect.metric, 0))
    growth = " ".join(f"{name}:{ratio:.2f}" for name, ratio in worst.items())
    needs = [*laid.workload.setting, " or ".join(f"type={t}" for t in _types_needed(cause.members))]
    facts = {"against": laid.workload.against, "metric": metric, "blames": leader.blame}
    facts |= {"growth": growth, "needs": ", ".join(filter(None, needs))}
    entry, is_regression = entry_for(run, leader, trial.least_ratio), facts["against"] == "runtime"
    nodes = (node for body in bodies(record.source.model) for node in body.node)
    finding = Finding(
        COST,
        failure.symptom,
        failure.message,
        facts=tuple(f"{key}={value}" for key, value in facts.items()),
        known=entry.id if entry else None,
        operators=tuple(sorted({node.op_type for node in nodes} - {"Constant"})),
        regression=is_regression,
        enforced=bool(entry) and is_regression and run.triage.is_strict,
    )
    return finding, record.then(StepRecord(COST, record.stage, failures=(failure,)))


def facts_of_cost(finding: Finding) -> dict[str, str]:
    return dict(fact.split("=", 1) for fact in finding.facts)


def _types_needed(members: list[Blamed]) -> list[str]:
    """Each member has one of these. Empty if any does without an unusual type."""
    unusual = [each.suspect.workload.types - USUAL_TYPES for each in members]
    if not all(unusual):
        return []
    return sorted(frozenset.intersection(*unusual))[:1] or sorted(frozenset.union(*unusual))


def _check(trial: Trial) -> str:
    record, against, metric = trial.laid.record, trial.laid.workload.against, trial.metric
    if metric in TIMES:
        return _script_lines(record, against, metric, trial.margin, None)
    return _script_lines(record, against, metric, SIZE_MARGINS[metric][0], trial.sizes(metric)[0])


def _script_lines(record: Record, against: str, metric: str, margin: float, old: int | None) -> str:
    stages = {"after": record.stage}
    if against == "step":
        stages = {"before": record.previous, "after": record.stage}
    lines = []
    for name, stage in stages.items():
        opening = session_script(record, stage, more_options=["prepare(options)"])
        body = textwrap.indent("\n".join([*opening, "return session"]), "    ")
        lines.append(f"def {name}(prepare):\n{body}\n")
    call = f"check_cost([{', '.join(stages)}], feeds[0], {metric!r}, {margin}, {old})"
    return "\n".join([*lines, call])


def report_growth(run: Run, record: Record, row: Row, message: str, cause: str) -> None:
    """Of a user's model as it was given, against the baseline runtime."""
    metric, sizes = row["metric"], record.stage.sizes or next(iter(record.feeds))
    case = replace(record.case, steps=(Reload(sizes=(sizes,)),))
    record = replace(record, case=case, steps=(), feeds={sizes: record.feeds[sizes]})
    check = _script_lines(record, "runtime", metric, SIZE_MARGINS[metric][0], row["baseline_value"])
    failed = record.then(
        StepRecord(COST, record.stage, failures=(Failure("larger", message, check),))
    )
    facts = ("against=runtime", f"metric={metric}", "blames=the model")
    finding = replace(finding_of(failed), facts=facts, regression=True)
    run.findings.bundle(run.findings.count(finding, "model", cause), failed, finding)


def _curing_passes(bench: Bench, trial: Trial, plans: Plans) -> tuple[str, ...]:
    """Those without which neither side is the dearer."""
    workload = trial.laid.workload
    options, cures = workload.case.options, []
    suspected = plans.new_passes or (sorted(plans.candidate.passes) * (trial.metric == "load"))
    for name in suspected[:_MOST_NAMED]:
        without = workload.with_options(replace(options, disabled=(*options.disabled, name)))
        with suppress(*MISHAPS):
            readings = look(bench, without, [trial.metric], trial.margin**0.5)
            cures += [name for each in readings if not each.has_grown(trial.margin**0.5)]
    return tuple(cures)


def _clues(bench: Bench, cause: Cause, rows: dict[str, Row], plans: Plans) -> Iterator[str]:
    trial = cause.trial
    for metric, row in rows.items():
        if metric != trial.metric:
            keys = (
                ("seconds", "baseline_seconds") if metric in TIMES else ("value", "baseline_value")
            )
            new, old = (amount_text(metric, row[key]) for key in keys)
            opening = "In return" if row["verdict"] in ("faster", "smaller") else "Also"
            yield f"{opening}, {metric} is {row['verdict']}: {new} against {old}."
    if plans.lost_passes:
        yield f"No longer fires: {', '.join(plans.lost_passes)}."
    if plans.new_passes:
        yield f"Newly fires: {', '.join(plans.new_passes)}."
    if plans.new_kernels or plans.lost_kernels:
        new, old = _kernels_text(plans.new_kernels), _kernels_text(plans.lost_kernels)
        yield f"The optimized graph has {new} in place of {old}."
    if trial.metric == "run" and (slowest := slowest_kernel(bench, trial.laid)):
        before, after = map(seconds_text, slowest[1:])
        yield f"In ORT's profile, {slowest[0]} takes {after} against {before}."
    yield from _of_the_group(cause.members)
    if trial.metric in TIMES:
        yield f"Measured on {bench.runtimes.runtime.processor or 'an unknown processor'}."


def _kernels_text(kernels: Counter[str]) -> str:
    return ", ".join(f"{n} {name}" for name, n in kernels.most_common(_MOST_NAMED)) or "nothing"


def _of_the_group(members: list[Blamed]) -> Iterator[str]:
    if members[0].blame == ANY:
        yield "Most operators show it alike in this setting, so it is none of theirs."
    if types := _types_needed(members):
        yield f"It was seen only with {' or '.join(types)}."
    own = members[0].suspect.workload.operators
    if more := sorted(
        {op.rpartition(".")[2] for m in members for op in m.suspect.workload.subjects} - own
    ):
        yield f"It also shows in {shortened(', '.join(more), _LONGEST_LIST)}."
    if others := sorted((each.suspect for each in members[1:]), key=lambda each: -each.ratio):
        yield f"The screen saw it in {counted(len(others), 'more workload')}, at worst in:"
        yield from (f"  {r.ratio:.1f}x {r.workload.name}" for r in others[:_MOST_NAMED])


def _of_the_ledger(run: Run, leader: Blamed, finding: Finding) -> Iterator[str]:
    for entry in () if finding.known else _entries_for(run, leader):
        listed = entry.growth[leader.suspect.metric]
        yield f"It is worse than the ledger's {entry.id}, which is {listed:g} times."


@contextmanager
def retried(run: Run, case: Case, source: Source | None, sought: Finding) -> Iterator[Verdict]:
    """Measure again the cost that a finding, or a ledger entry, is about."""
    facts = facts_of_cost(sought)
    metric, is_of_a_step = facts["metric"], facts["against"] == "step"
    if not is_of_a_step and not run.runtimes.are_two:
        raise InputError(
            "This finding compares two runtimes. Name the cheaper with --ort-baseline."
        )
    workload = Workload(case, TIMES, "step" if is_of_a_step else "runtime")
    with open_bench(run.runtimes) as bench:
        try:
            laid = bench.lay(workload, source)
        except MISHAPS as fault:
            raise InputError(f"{run.runtimes.runtime} cannot run this case: {fault}") from None
        confirm(bench, [trial := Trial(laid, metric, margin_of(run))])
        yield _verdict(run, laid, trial, facts["blames"])


def _verdict(run: Run, laid: Laid, trial: Trial, blame: str) -> Verdict:
    rows = report_rows(run, trial)
    if trial.verdict == "inconclusive":
        why = trial.mishap or (trial.metric in rows and growth_text(rows[trial.metric]))
        return Verdict(Outcome(unsupported=f"inconclusive; {why or 'no measure'}"), laid.record)
    if not trial.is_confirmed:
        return Verdict(Outcome(), laid.record)
    reading = Reading(laid.workload, trial.metric, 1, 1)
    finding, failed = _finding(run, Cause([Blamed(reading, blame)], trial), rows)
    return Verdict(Outcome(finding), laid.record, failed)
