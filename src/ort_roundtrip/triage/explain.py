"""Narrow down why a user's model gave other outputs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ort_roundtrip.checks.compare import differences, distance, exactly
from ort_roundtrip.checks.regions.sides import OBSTACLES, optimized
from ort_roundtrip.checks.regions.walk import localize
from ort_roundtrip.engine.opening import CLOSE
from ort_roundtrip.engine.optimized_graph import optimized_graph
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.recorder import PRELUDE, ask
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.values.arrays import arrays


def explain(record: Record) -> list[str]:
    """Return sentences on the failure of a record, whose files must still be there."""
    basis = record.failure.basis
    if record.oracle.is_generated or basis not in ("untouched", "baseline"):
        return []
    expected = "the baseline runtime" if basis == "baseline" else "the untouched model"
    right = record.runtimes.baseline if basis == "baseline" else record.runtime
    before = _operators(record, record.untouched, right)
    changes = _differences(before, _operators(record, record.stage, record.runtime))
    return [f"Operators in the optimized graph, {expected} -> this one: {changes}."]


def compare_releases(record: Record, other: Runtime) -> Iterator[str]:
    """Which of the two models that were found to differ does `other` treat otherwise?"""
    both = (other, record.runtime)
    for name, stage in (
        ("the untouched model", record.untouched),
        ("this step's model", record.stage),
    ):
        try:
            old, new = (dict(arrays(_outputs(record, stage, on))) for on in both)
        except WorkerFault:
            continue
        steady = {output: old[output] for output in old if output not in record.behaviour.unsteady}
        is_same = not differences(old, new, exactly, record.behaviour.unsteady)
        gap = max((distance(a, new.get(output, a)) for output, a in steady.items()), default=0)
        outputs = "identical" if is_same else f"{gap:.2g} apart" if gap else "different"
        operators = _differences(*(_operators(record, stage, on) for on in both))
        yield (
            f"From {other.build.name} to {both[1].build.name}, {name}: outputs {outputs}; "
            f"operators: {operators}."
        )
        if not is_same:
            yield from _where_they_part(record, stage, both)


def _where_they_part(record: Record, stage: Stage, both: Sequence[Runtime]) -> Iterator[str]:
    feed = record.feeds[record.main_sizes]
    names = [v.name for v in stage.model.graph.output if v.name not in record.behaviour.unsteady]
    with (
        suppress(*OBSTACLES),
        optimized(record, stage, both[0]) as old,
        optimized(record, stage, both[1]) as new,
    ):
        yield from localize(old, new, feed, names, dict(record.case.options.config)).sentences()


def _operators(record: Record, stage: Stage, runtime: Runtime) -> Counter[str] | None:
    """Count the optimized graph's operators. A provider that compiles the graph saves none."""
    with suppress(*OBSTACLES), optimized_graph(record.subject(stage, runtime)) as graph:
        return graph.operators
    return None


def _outputs(record: Record, stage: Stage, runtime: Runtime) -> Any:
    subject = record.subject(stage, runtime)
    script = "\n".join([PRELUDE, *subject.opening(), "result = run(session, feed)", CLOSE])
    return ask(record, script, runtime, given=str(stage.path), feed=subject.feed)


def _differences(before: Counter[str] | None, after: Counter[str] | None) -> str:
    if before is None or after is None:
        return "unknown, because ORT could not save it"
    changed = sorted(name for name in before | after if before[name] != after[name])
    return ", ".join(f"{name} {before[name]} -> {after[name]}" for name in changed) or "the same"
