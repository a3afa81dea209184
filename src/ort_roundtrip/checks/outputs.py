"""What is wrong with the outputs of a record's last step."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from ort_roundtrip.checks.compare import Difference, Tolerance, differences, distance
from ort_roundtrip.checks.reference import reference_outputs
from ort_roundtrip.checks.regions.ruling import localized
from ort_roundtrip.checks.regions.sides import OBSTACLES, original
from ort_roundtrip.checks.rounding import beyond_relative_tolerance
from ort_roundtrip.checks.tolerance import (
    given_tolerance,
    require_measures_that_can_fail,
    tolerance_for,
)
from ort_roundtrip.checks.validity import small_graph_flow, why_undefined
from ort_roundtrip.engine.optimized_graph import optimized_graph
from ort_roundtrip.engine.record import Expectation, Failure, Mismatch, Record
from ort_roundtrip.generate.patterns import FORMER_NAMES
from ort_roundtrip.runtime.passes import RULES, holds_rules
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.values.arrays import Array, Outputs, Sizes, arrays, is_part, whole_name
from ort_roundtrip.values.localization import Localization
from ort_roundtrip.values.outcome import OPTIMIZED
from ort_roundtrip.values.steps import Reload, Substitute

_BASES = {
    "reference": "expected values are those of onnx.reference",
    "control": "expected values are those with the optimizer off",
    "baseline": "expected values are those of the baseline runtime",
    "stored": "expected values are those stored with the inputs",
    "first-run": "expected values are those of the first run: the model is not deterministic, "
    "though it has no random operator",
}


def with_outputs_checked(record: Record) -> Record:
    """Return the record with the first thing that is wrong with its last step's outputs."""
    if not record.last.outputs:
        return record
    require_measures_that_can_fail(record)
    if failure := next(_not_dense(record), None):
        return record.with_failures(failure)
    for expectation in expectations(record):
        if (record := held_to(record, expectation)).last.failures:
            return record
    failures = chain(_not_fixed(record), _left_to_the_cpu(record), _not_fired(record))
    return record.with_failures(*islice(failures, 1))


def expectations(record: Record) -> Iterator[Expectation]:
    """Yield each thing that the last step is held to. The last one is what it is reported by."""
    last = record.last
    if not last.step and len(last.outputs) > len(record.feeds):
        yield Expectation("first-run", record.expected)
    if last.step and record.stage.expected:
        yield Expectation("tool", record.stage.expected)
    elif last.step:
        yield Expectation("untouched", record.expected)
    elif last.name == OPTIMIZED:
        yield Expectation("control", dict(record.steps[0].outputs))
    elif record.oracle.has_reference:
        sizes, got = last.outputs[0]
        if given := reference_outputs(record.source.model, record.feeds[sizes]):
            yield Expectation("reference", {sizes: {**got, **given}})
    changes = {done.name for done in record.steps if done.step} - {Reload.tag, Substitute.tag}
    if record.source.stored and last.step and not changes:
        yield Expectation("stored", {s: _as_stored(record, got) for s, got in last.outputs})


def _as_stored(record: Record, got: Outputs) -> Outputs:
    """Return the user's stored outputs. One that has no file is held to itself."""
    stored = dict(arrays(record.source.stored))
    lacking = (n for n in got if not any(each == n or is_part(each, n) for each in stored))
    return stored | {name: got[name] for name in lacking}


def held_to(record: Record, expectation: Expectation) -> Record:
    """Compare each run of the last step, and fail the step for what rounding does not explain."""
    record = record.with_last(held_to=(*record.last.held_to, expectation))
    tolerance = tolerance_for(record, expectation.basis)
    for sizes, got in (run for run in record.last.outputs if run[0] in expectation.outputs):
        found = differences(expectation.outputs[sizes], got, tolerance, record.behaviour.unsteady)
        if not found:
            continue
        ruling = _RULES[record.oracle.rounding](record, expectation, sizes, got, found)
        if ruling.where:
            record = record.with_last(localized={**record.last.localized, sizes: ruling.where})
        if ruling.left:
            return record.with_failures(_failure(record, expectation, sizes, ruling))
    return record


class _Ruling(NamedTuple):
    # The differences that rounding does not explain.
    left: list[Difference]
    excuse: str = ""
    where: Localization | None = None


def _failure(record: Record, expectation: Expectation, sizes: Sizes, ruling: _Ruling) -> Failure:
    first, where = ruling.left[0], ruling.where
    shapes = ", ".join(f"{name} {list(a.shape)}" for name, a in record.feeds[sizes].items())
    basis = _BASES.get(expectation.basis)
    if expectation.basis == "control" and record.is_held_to_cpu:
        basis = "expected values are those of the CPU provider, with the optimizer off"
    about = f"inputs: {shapes}" + (f"; {basis}" if basis else "")
    return Failure(
        first.symptom,
        "\n".join([str(first), about, *(where.sentences() if where else ())]),
        operators=where.wrong.operators if where and where.wrong else (),
        excuse=ruling.excuse,
        mismatch=Mismatch(expectation, sizes, first.output, first.gap),
    )


def _exact(
    record: Record, expectation: Expectation, sizes: Sizes, got: Outputs, found: list[Difference]
) -> _Ruling:
    return _Ruling(found)


def _by_estimate(
    record: Record, expectation: Expectation, sizes: Sizes, got: Outputs, found: list[Difference]
) -> _Ruling:
    """Rule on a small graph by nudging all its values."""
    if any(each.symptom != "wrong-value" for each in found):
        return _Ruling(found, why_undefined(record))
    want, tolerance = expectation.outputs[sizes], tolerance_for(record, expectation.basis)

    def where_finite(name: str, array: Array) -> Tolerance:
        """ONNX leaves open what an overflow or an argument outside a function's domain gives."""
        is_open = array.dtype.kind == "f" and ~np.isfinite(array)
        return tolerance(name, array).at_least(np.where(is_open, np.inf, 0))

    if not differences(want, got, where_finite):
        return _Ruling([])
    # The runtime that gave the expected outputs also says how far they may move.
    on = record.runtimes.baseline if expectation.basis == "baseline" else record.runtime
    try:
        estimate, flow = small_graph_flow(record, sizes, on)
        left = estimate.unexplained(flow.nudges(), want, got, where_finite)
    except WorkerFault:
        return _Ruling(found, "the graph does not run once its inner values are looked at")
    reason = next(chain(flow.undefined(), flow.lossy()), None)
    if estimate.moves_a_shape:
        reason = reason or "is within rounding of another shape"
    why = (why_undefined(record) or (reason and f"the graph {reason}")) if left else ""
    return _Ruling(left, why or "")


def _by_regions(
    record: Record, expectation: Expectation, sizes: Sizes, got: Outputs, found: list[Difference]
) -> _Ruling:
    """Rule on a large graph region by region, unless a tolerance that was given decides."""
    want, basis = expectation.outputs[sizes], expectation.basis
    if not record.runtime.worker.is_running:
        return _Ruling(found)

    def whole(difference: Difference) -> str:
        return whole_name(difference.output, {*want, *got})

    names, tolerance = list(dict.fromkeys(map(whole, found))), tolerance_for(record, basis)
    names = [n for n in names if n in want and n in got and n not in record.behaviour.unsteady]
    given = [name for name in names if basis == "stored" or given_tolerance(record, name)]
    with suppress(*OBSTACLES):
        if given:
            graph = original(record, record.untouched, record.runtime)
            expected = {name: want[name] for name in given}
            left = beyond_relative_tolerance(graph, record.feeds[sizes], expected, got, tolerance)
            found = [each for each in found if whole(each) not in given] + left
    names = [name for name in names if name in map(whole, found)]
    if not names or basis in ("stored", "tool"):
        return _Ruling(found)
    pairs = zip(
        *(arrays({name: each[name] for name in names}) for each in (want, got)), strict=False
    )
    apart = max(distance(one, other) for (_, one), (_, other) in pairs)
    where = replace(localized(record, expectation, sizes, got, names), apart=apart)
    # Rounding excuses any difference but one that a change makes beyond the user's own tolerance.
    excused = {*names} - {*(given if basis in ("untouched", "baseline") else ())}
    if where.is_rounding:
        found = [each for each in found if whole(each) not in excused]
    return _Ruling(found, where=where)


_RULES = {"none": _exact, "estimate": _by_estimate, "regions": _by_regions}


def _not_dense(record: Record) -> Iterator[Failure]:
    """Fail an output that is no array: the worker sends only its type's name, which agrees."""
    for _, outputs in record.last.outputs if record.oracle.is_generated else ():
        for name, value in outputs.items():
            if isinstance(value, str):
                yield Failure(
                    "wrong-shape",
                    f"output {name!r} is declared as a dense tensor, but came as {value}",
                    f"assert all(type(o[{name!r}]) is np.ndarray for _, o in outputs), 'not dense'",
                )


def _not_fixed(record: Record) -> Iterator[Failure]:
    stage, shapes = record.stage, record.last.input_shapes
    for name, axis in stage.fixed_axes if shapes else ():
        size = record.feeds[stage.sizes or ()][name].shape[axis]
        if shapes[name][axis] != size:
            yield Failure(
                "wrong-shape",
                f"input {name!r} was not fixed: axis {axis} should be {size}, "
                f"and the session has {shapes[name]}",
                f"assert shapes[{name!r}][{axis}] == {size}, f'not fixed: {{shapes}}'",
            )


def _left_to_the_cpu(record: Record) -> Iterator[Failure]:
    """Right answers from the CPU provider say nothing about the one under test."""
    name, ran_on = record.runtime.provider.name, record.last.ran_on
    if ran_on is not None and name not in ran_on and not record.unsupported:
        yield Failure(
            "error",
            f"{name} runs the untouched model, but silently left all of this one to the CPU",
            f"assert {name!r} in ran_on, f'the nodes ran on {{ran_on}}'",
        )


def _not_fired(record: Record) -> Iterator[Failure]:
    options = record.case.options
    is_due = record.last.name == OPTIMIZED and options.level == "all" and not options.disabled
    is_due = is_due and record.runtime.provider.is_cpu and record.runtime.is_on_the_ledgers_platform
    unlogged = unfired(record.oracle.fires, record.last.passes) if is_due else []
    if idle := [name for name in unlogged if not _is_a_rule_that_fired(record, name)]:
        yield Failure(
            "larger",
            f"{', '.join(idle)} did not rewrite the graph that it is there for",
            _FIRING_CHECK.format(
                idle=[*idle, *(FORMER_NAMES[n] for n in idle if n in FORMER_NAMES)]
            ),
            passes=tuple(idle),
        )


def _is_a_rule_that_fired(record: Record, name: str) -> bool:
    """The log never names a rule, so one that we do not know shows only by being turned off."""
    if not any(map(holds_rules, record.last.passes)):
        return False
    subject = record.subject(record.untouched)
    without = replace(subject, options=replace(subject.options, disabled=(name,)))
    with suppress(WorkerFault), optimized_graph(subject) as on, optimized_graph(without) as off:
        return bool(on.nodes != off.nodes)
    return False


_FIRING_CHECK = """\
def optimized(disabled):
    options.optimized_model_filepath = at('optimized.onnx')
    ort.InferenceSession(given, options, ['CPUExecutionProvider'], disabled_optimizers=disabled)
    return [node.op_type for node in __import__('onnx').load(at('optimized.onnx')).graph.node]
assert optimized([]) != optimized({idle!r}), 'the graph is the same with the pass turned off'"""


def unfired(rewrites: Iterable[str], passes: Collection[str]) -> list[str]:
    """Return those of the passes and rules that ORT's log shows no sign of."""
    has_rules = any(map(holds_rules, passes))
    return [
        name
        for name in rewrites
        if name not in passes and FORMER_NAMES.get(name) not in passes
        if not (name in RULES and has_rules)
    ]
