"""Narrow down why a user's model gave other outputs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ort_roundtrip.engine.compare import Tolerance, arrays, first_difference
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.recorder import PRELUDE, ask
from ort_roundtrip.engine.regions.sides import OBSTACLES, optimized
from ort_roundtrip.engine.regions.walk import localize
from ort_roundtrip.engine.sessions import CLOSE, session_script
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.engine.tolerance import distance
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.values.steps import Reload


def explain(record: Record) -> list[str]:
    """Sentences on the failure of a record, whose files must still be there."""
    is_difference = record.last.name == Reload.tag and record.failure.symptom.startswith("wrong-")
    if record.source.is_generated or not is_difference or record.failure.expected:
        return []
    runtimes = record.runtimes
    expected = "the baseline runtime" if runtimes.are_two else "the untouched model"
    before = _operators(record, record.untouched, runtimes.baseline)
    after = _operators(record, record.stage, runtimes.runtime)
    changes = _differences(before, after)
    return [f"Operators in the optimized graph, {expected} -> this one: {changes}."]


def compare_releases(record: Record, other: Runtime) -> Iterator[str]:
    """Which of the two models that were found to differ does `other` treat otherwise?"""
    both = (other, record.runtimes.runtime)
    for name, stage in (
        ("the untouched model", record.untouched),
        ("this step's model", record.stage),
    ):
        try:
            old, new = (dict(arrays(_outputs(record, stage, on))) for on in both)
        except WorkerFault:
            continue
        steady = {output: old[output] for output in old if output not in record.behaviour.unsteady}
        is_same = not first_difference(old, new, lambda *_: Tolerance(), record.behaviour.unsteady)
        gap = max((distance(a, new.get(output, a)) for output, a in steady.items()), default=0)
        outputs = "identical" if is_same else f"{gap:.2g} apart" if gap else "different"
        operators = _differences(*(_operators(record, stage, on) for on in both))
        yield (
            f"From {other.version} to {both[1].version}, {name}: outputs {outputs}; "
            f"operators: {operators}."
        )
        if not is_same:
            yield from _where_they_part(record, stage, both)


def _where_they_part(record: Record, stage: Stage, both: Sequence[Runtime]) -> Iterator[str]:
    feed = record.feeds[record.stage.sizes or next(iter(record.feeds))]
    names = [v.name for v in stage.model.graph.output if v.name not in record.behaviour.unsteady]
    with (
        suppress(*OBSTACLES),
        optimized(record, stage, both[0]) as old,
        optimized(record, stage, both[1]) as new,
    ):
        yield from localize(old, new, feed, names, dict(record.case.options.config)).sentences()


def _operators(record: Record, stage: Stage, runtime: Runtime) -> Counter[str] | None:
    """None if the runtime cannot save its graph, as with a provider that compiles it."""
    with suppress(*OBSTACLES), optimized(record, stage, runtime) as graph:
        return Counter(node.op_type for body in bodies(graph.whole) for node in body.node)
    return None


def _outputs(record: Record, stage: Stage, runtime: Runtime) -> Any:
    """It needs nothing from earlier calls, as the worker may be a new one."""
    lines = [PRELUDE, *session_script(record, stage, on=runtime), "result = run(session, feed)"]
    feed = record.feeds[record.stage.sizes or next(iter(record.feeds))]
    return ask(
        record, "\n".join([*lines, CLOSE]), runtime, source=str(record.untouched.path), feed=feed
    )


def _differences(before: Counter[str] | None, after: Counter[str] | None) -> str:
    if before is None or after is None:
        return "unknown, because ORT could not save it"
    changed = sorted(name for name in before | after if before[name] != after[name])
    return ", ".join(f"{name} {before[name]} -> {after[name]}" for name in changed) or "the same"
