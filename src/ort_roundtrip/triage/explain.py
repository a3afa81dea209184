"""Narrow down why a user's model gave other outputs."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ort_roundtrip.engine.compare import Tolerance, arrays, distance, first_difference
from ort_roundtrip.engine.run import run_case
from ort_roundtrip.engine.sessions import CLOSE, config_line, session_script
from ort_roundtrip.engine.trip import PRELUDE, Stage, Trip
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.values.steps import Reload


def explain(trip: Trip, finding: Finding) -> list[str]:
    """Sentences on a finding of this trip, whose files must still be there."""
    is_difference = finding.stage == Reload.tag and finding.symptom.startswith("wrong-")
    if trip.subject.is_generated or not is_difference:
        return []
    runtimes = trip.runtimes
    expected = (
        "the untouched model" if runtimes.baseline is runtimes.runtime else "the baseline runtime"
    )
    before = _operators(trip, trip.source, runtimes.baseline)
    after = _operators(trip, trip.stage, runtimes.runtime)
    return [
        *_without_optimizer(trip, finding),
        f"Operators in the optimized graph, {expected} -> this one: {_differences(before, after)}.",
    ]


def compare_releases(trip: Trip, other: Runtime) -> Iterator[str]:
    """Which of the two models that the trip found to differ does `other` treat otherwise?"""
    both = (other, trip.runtimes.runtime)
    for name, stage in (("the untouched model", trip.source), ("this step's model", trip.stage)):
        try:
            old, new = (
                dict(arrays(_in_session(trip, stage, on, line="result = run(session, feed)")))
                for on in both
            )
        except WorkerFault:
            continue
        steady = {output: old[output] for output in old if output not in trip.unsteady}
        is_same = not first_difference(old, new, lambda *_: Tolerance(), trip.unsteady)
        gap = max((distance(a, new.get(output, a)) for output, a in steady.items()), default=0)
        outputs = "identical" if is_same else f"{gap:.2g} apart" if gap else "different"
        operators = _differences(*(_operators(trip, stage, on) for on in both))
        yield (
            f"From {other.version} to {trip.runtimes.runtime.version}, {name}: outputs {outputs}; "
            f"operators: {operators}."
        )


def _without_optimizer(trip: Trip, finding: Finding) -> list[str]:
    case = trip.case
    if case.options.level == "off":
        return []
    steps, options = case.steps[: finding.steps_begun], replace(case.options, level="off")
    outcome = run_case(replace(case, steps=steps, options=options), trip.runtimes, trip.subject)
    if outcome.status == "passed":
        return ["The difference goes away with the optimizer off."]
    if outcome.finding and outcome.finding.symptom == finding.symptom:
        return ["The difference stays with the optimizer off."]
    return ["With the optimizer off the round trip does not get this far."]


def _operators(trip: Trip, stage: Stage, runtime: Runtime) -> Counter[str] | None:
    """None if the runtime cannot save its graph, as with a provider that compiles it."""
    with tempfile.TemporaryDirectory(dir=trip.root.parent, ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "optimized.onnx"
        saving = [
            f"options.optimized_model_filepath = {str(path)!r}",
            config_line("session.optimized_model_external_initializers_file_name", "weights"),
        ]
        try:
            _in_session(trip, stage, runtime, saving)
        except WorkerFault:
            return None
        return Counter(node.op_type for body in bodies(read_model(path)) for node in body.node)


def _in_session(
    trip: Trip, stage: Stage, runtime: Runtime, options: Sequence[str] = (), line: str = ""
) -> Any:
    """It needs nothing from earlier calls, as the worker may be a new one."""
    lines = [PRELUDE, *session_script(trip, stage, more_options=options, on=runtime), line]
    feed = trip.feeds[trip.stage.sizes or next(iter(trip.feeds))]
    return trip.ask("\n".join([*lines, CLOSE]), runtime, source=str(trip.source.path), feed=feed)


def _differences(before: Counter[str] | None, after: Counter[str] | None) -> str:
    if before is None or after is None:
        return "unknown, because ORT could not save it"
    changed = sorted(name for name in before | after if before[name] != after[name])
    return ", ".join(f"{name} {before[name]} -> {after[name]}" for name in changed) or "the same"
