"""What is wrong with the outputs of a record's last step."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from ort_roundtrip.engine.compare import Outputs, Tolerance, arrays, first_difference
from ort_roundtrip.engine.localization import Localization
from ort_roundtrip.engine.record import BASELINE, CONTROL, Failure, Record
from ort_roundtrip.engine.source import Sizes
from ort_roundtrip.engine.tolerance import (
    distance,
    given_tolerance,
    own_tolerance,
    stored_tolerance,
    tolerance_of,
)
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.inputs.containers import is_part
from ort_roundtrip.values.steps import Reload, Substitute

_BASES = {CONTROL: "of onnx.reference", BASELINE: "with the optimizer off"}


def output_failures(record: Record) -> Iterator[Failure]:
    checks = (_not_dense, _not_repeated, _not_as_expected, _not_as_stored, _not_fixed)
    for check in (*checks, _left_to_the_cpu):
        yield from check(record)


def expected_of(record: Record) -> Mapping[Sizes, Outputs]:
    """What the last step is held to: the reference, the control or the baseline."""
    if stored := next((each.expected for each in record.last.failures if each.expected), None):
        return stored
    if record.last.step:
        return record.stage.expected or record.expected
    if record.last.name == BASELINE:
        return dict(record.steps[0].outputs)
    if not record.source.is_generated:
        return {}
    # It ran on the first inputs, and may have given only some of the outputs.
    return {sizes: {**got, **record.reference} for sizes, got in record.last.outputs[:1]}


def _not_dense(record: Record) -> Iterator[Failure]:
    """Of any other object the worker sends only the type's name, and two of those always agree."""
    for _, outputs in record.last.outputs if record.source.is_generated else ():
        for name, value in outputs.items():
            if isinstance(value, str):
                yield Failure(
                    "wrong-shape",
                    f"output {name!r} is declared as a dense tensor, but came as {value}",
                    f"assert all(type(o[{name!r}]) is np.ndarray for _, o in outputs), 'not dense'",
                )


def _not_as_expected(record: Record) -> Iterator[Failure]:
    expected = expected_of(record) if record.last.outputs else {}
    tolerance = partial(tolerance_of, record)
    for sizes, got in record.last.outputs:
        if sizes not in expected:
            continue
        where = record.last.localized.get(sizes)
        want, have = (_unexcused(record, where, outputs) for outputs in (expected[sizes], got))
        if found := first_difference(want, have, tolerance, record.behaviour.unsteady):
            shapes = ", ".join(f"{name} {list(a.shape)}" for name, a in record.feeds[sizes].items())
            basis = _BASES.get(record.last.name)
            if record.last.name == BASELINE and record.is_held_to_cpu:
                basis = f"of the CPU provider, {basis}"
            about = f"inputs: {shapes}" + (f"; expected values are those {basis}" if basis else "")
            message = "\n".join([found.message, about, *(where.sentences() if where else ())])
            wrong = where.wrong if where else None
            in_script = partial(_beyond_rounding, record, got) if wrong else tolerance
            check = _check(record, "expected", expected[sizes], in_script)
            yield Failure(found.symptom, message, check, operators=wrong.operators if wrong else ())


def stored_for(record: Record) -> Mapping[Sizes, Outputs]:
    """The user's stored outputs, if the last step ran a file just as they gave it."""
    changes = {done.name for done in record.steps if done.step} - {Reload.tag, Substitute.tag}
    if not record.source.stored or not record.last.step or changes:
        return {}
    stored = dict(arrays(record.source.stored))
    # An output that has no file is held to itself.
    return {
        sizes: stored | dict(arrays({n: v for n, v in got.items() if not _is_among(n, stored)}))
        for sizes, got in record.last.outputs
    }


def _is_among(output: str, names: Iterable[str]) -> bool:
    return any(name == output or is_part(name, output) for name in names)


def _not_as_stored(record: Record) -> Iterator[Failure]:
    expected, tolerance = stored_for(record), partial(stored_tolerance, record)
    for sizes, got in record.last.outputs if expected else ():
        if found := first_difference(expected[sizes], got, tolerance, record.behaviour.unsteady):
            message = f"{found.message}\nexpected values are those stored with the inputs"
            check = _check(record, "expected", expected[sizes], tolerance)
            yield Failure(found.symptom, message, check, expected=expected)


def _unexcused(record: Record, where: Localization | None, outputs: Outputs) -> Outputs:
    """Rounding excuses any difference but one that a step makes beyond the user's own tolerance."""
    excused = where.outputs if where and where.is_rounding else {}
    return {
        name: value
        for name, value in outputs.items()
        if name not in excused or (record.last.step and given_tolerance(record, name))
    }


def _beyond_rounding(record: Record, got: Outputs, name: str, want: Array) -> Tolerance:
    """A script cannot localize. So that it passes once the fault is fixed, it allows half of it."""
    tolerance, have = tolerance_of(record, name, want), dict(arrays(got)).get(name, want)
    return tolerance._replace(relative=max(tolerance.relative, distance(want, have) / 2))


def _not_repeated(record: Record) -> Iterator[Failure]:
    if record.last.step or not record.last.outputs:
        return
    tolerance = partial(own_tolerance, record)
    for sizes, again in record.last.outputs[len(record.feeds) :]:
        first = record.expected[sizes]
        if found := first_difference(first, again, tolerance, record.behaviour.unsteady):
            yield Failure(
                found.symptom,
                "the model is not deterministic, though it has no random operator: "
                f"on a second run, {found.message}",
                _check(record, "dict(reversed(outputs))", first, tolerance),
            )


def _check(
    record: Record, expected: str, like: Outputs, tolerance: Callable[[str, Array], Tolerance]
) -> str:
    allowed = {name: tuple(tolerance(name, array)) for name, array in arrays(like)}
    unsteady = {name: sorted(axes) for name, axes in record.behaviour.unsteady.items()}
    return f"check_outputs(outputs, {expected}, {allowed!r}, {unsteady!r})"


def _not_fixed(record: Record) -> Iterator[Failure]:
    stage, shapes = record.stage, record.last.answers.get("shapes")
    for name, axis in stage.fixed_axes if shapes else ():
        size = record.feeds[stage.sizes or ()][name].shape[axis]
        if shapes and shapes[name][axis] != size:
            yield Failure(
                "wrong-shape",
                f"input {name!r} was not fixed: axis {axis} should be {size}, "
                f"and the session has {shapes[name]}",
                f"assert shapes[{name!r}][{axis}] == {size}, f'not fixed: {{shapes}}'",
            )


def _left_to_the_cpu(record: Record) -> Iterator[Failure]:
    """Right answers from the CPU provider say nothing about the one under test."""
    name = record.runtimes.runtime.provider.name
    if name not in record.last.answers.get("ran_on", [name]) and not record.unsupported:
        yield Failure(
            "error",
            f"{name} runs the untouched model, but silently left all of this one to the CPU",
            f"assert {name!r} in ran_on, f'the nodes ran on {{ran_on}}'",
        )
