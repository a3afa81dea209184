"""Narrow down why a user's model gave other outputs."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ort_roundtrip.engine.compare import Tolerance, arrays, first_difference
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.recorder import PRELUDE, ask
from ort_roundtrip.engine.sessions import CLOSE, config_line, session_script
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.engine.tolerance import distance
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.values.steps import Reload


def explain(record: Record) -> list[str]:
    """Sentences on the failure of a record, whose files must still be there."""
    is_difference = record.last.name == Reload.tag and record.failure.symptom.startswith("wrong-")
    if record.source.is_generated or not is_difference:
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
            old, new = (
                dict(arrays(_in_session(record, stage, on, line="result = run(session, feed)")))
                for on in both
            )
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


def _operators(record: Record, stage: Stage, runtime: Runtime) -> Counter[str] | None:
    """None if the runtime cannot save its graph, as with a provider that compiles it."""
    with tempfile.TemporaryDirectory(dir=record.root.parent, ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "optimized.onnx"
        saving = [
            f"options.optimized_model_filepath = {str(path)!r}",
            config_line("session.optimized_model_external_initializers_file_name", "weights"),
        ]
        try:
            _in_session(record, stage, runtime, saving)
        except WorkerFault:
            return None
        return Counter(node.op_type for body in bodies(read_model(path)) for node in body.node)


def _in_session(
    record: Record, stage: Stage, runtime: Runtime, options: Sequence[str] = (), line: str = ""
) -> Any:
    """It needs nothing from earlier calls, as the worker may be a new one."""
    lines = [PRELUDE, *session_script(record, stage, more_options=options, on=runtime), line]
    feed = record.feeds[record.stage.sizes or next(iter(record.feeds))]
    return ask(
        record, "\n".join([*lines, CLOSE]), runtime, source=str(record.untouched.path), feed=feed
    )


def _differences(before: Counter[str] | None, after: Counter[str] | None) -> str:
    if before is None or after is None:
        return "unknown, because ORT could not save it"
    changed = sorted(name for name in before | after if before[name] != after[name])
    return ", ".join(f"{name} {before[name]} -> {after[name]}" for name in changed) or "the same"
