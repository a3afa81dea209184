"""Explain a confirmed cost: what else moved, which passes and kernels differ, where it shows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ort_roundtrip.measure.profile import kernel_times
from ort_roundtrip.search.costs.bench import Bench, PreparedWorkload
from ort_roundtrip.search.costs.grouping import USUAL_TYPES, Blamed, rewrites_in
from ort_roundtrip.search.costs.screen import look
from ort_roundtrip.text import amount_text, counted, seconds_text, shortened
from ort_roundtrip.triage.ledger import ANY
from ort_roundtrip.values.outcome import TIMES
from ort_roundtrip.values.rows import SizeRow, TimingRow

_MOST_NAMED, _LONGEST_LIST = 6, 600


def types_needed(members: list[Blamed]) -> list[str]:
    """Return types of which each member has one, or none if some member has only usual types."""
    unusual = [each.suspect.workload.types - USUAL_TYPES for each in members]
    if not all(unusual):
        return []
    return sorted(frozenset.intersection(*unusual))[:1] or sorted(frozenset.union(*unusual))


def curing_passes(
    bench: Bench, prepared: PreparedWorkload, metric: str, margin: float
) -> tuple[str, ...]:
    """Return the passes without which neither side costs more than the other."""
    workload, made = prepared.workload, rewrites_in(prepared)
    options, cures = workload.case.options, []
    for name in (made.new_passes or sorted(made.passes) * (metric == "load"))[:_MOST_NAMED]:
        without = workload.with_options(replace(options, disabled=(*options.disabled, name)))
        readings = look(bench, without, [metric], margin**0.5)
        cures += [name for each in readings if not each.has_grown(margin**0.5)]
    return tuple(cures)


def cost_clues(
    bench: Bench,
    prepared: PreparedWorkload,
    members: list[Blamed],
    moved: Iterable[TimingRow | SizeRow],
) -> Iterator[str]:
    metric = members[0].suspect.metric
    for row in (row for row in moved if row.metric != metric):
        new, old = (amount_text(row.metric, amount) for amount in row.amounts)
        opening = "In return" if row.verdict in ("faster", "smaller") else "Also"
        yield f"{opening}, {row.metric} is {row.verdict}: {new} against {old}."
    yield from rewrites_in(prepared).sentences()
    if metric == "run":
        for slowest in kernel_times(prepared.contest, bench.meters(prepared.workload))[:1]:
            before, after = map(seconds_text, slowest[1:])
            yield f"In ORT's profile, {slowest.operator} takes {after} against {before}."
    yield from _of_the_group(members)
    if metric in TIMES:
        yield f"Measured on {bench.runtimes.runtime.processor or 'an unknown processor'}."


def _of_the_group(members: list[Blamed]) -> Iterator[str]:
    if members[0].blame == ANY:
        yield "Most operators show it alike in this setting, so it is none of theirs."
    if types := types_needed(members):
        yield f"It was seen only with {' or '.join(types)}."
    subjects = {op.rpartition(".")[2] for m in members for op in m.suspect.workload.subjects}
    if more := sorted(subjects - members[0].suspect.workload.operators):
        yield f"It also shows in {shortened(', '.join(more), _LONGEST_LIST)}."
    if others := sorted((each.suspect for each in members[1:]), key=lambda each: -each.ratio):
        yield f"The screen saw it in {counted(len(others), 'more workload')}, at worst in:"
        yield from (f"  {r.ratio:.1f}x {r.workload.name}" for r in others[:_MOST_NAMED])
