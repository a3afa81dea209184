"""The expected outputs, and the judging of others against them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ort_roundtrip.engine.compare import arrays, first_difference
from ort_roundtrip.engine.own_model import blame_model, study
from ort_roundtrip.engine.reference import reference_outputs
from ort_roundtrip.engine.sessions import closing_session, session_script
from ort_roundtrip.engine.source import Sizes
from ort_roundtrip.engine.tolerance import tolerance_of
from ort_roundtrip.engine.trip import Fault, Trip
from ort_roundtrip.errors import Unsupported
from ort_roundtrip.runtime.worker import WorkerFault

Runs = dict[Sizes, dict[str, Any]]

_NO_KERNEL = "Could not find an implementation for"
_STEADY = "{{i: {{n: e[n] for n in e if n not in {!r}}} for i, e in expected.items()}}"


def establish_baseline(trip: Trip) -> None:
    with closing_session(trip, trip.runtimes.baseline):
        _run_control_and_baseline(trip)
        # A script that is to crash on closing the session must open it first.
        trip.lines = list(trip.expected_lines)


def _run_control_and_baseline(trip: Trip) -> None:
    """Run the source with the optimizer off (the control), then with the case's options."""
    try:
        control = _run_source(trip, "off")
    except WorkerFault as fault:
        if reason := missing_kernel(str(fault)):
            raise Unsupported(reason) from None
        blame_model(trip, fault)
        raise
    _check_against_reference(trip, control)
    trip.stage_name = "baseline"
    baseline = control
    _expect(trip, control)
    if trip.case.options.level != "off":
        baseline = _run_source(trip, trip.case.options.level)
        if trip.subject.is_generated:
            judge(trip, baseline, "with the optimizer off")
        _expect(trip, baseline)
    if not trip.subject.is_generated:
        study(trip, control)


def missing_kernel(message: str) -> str | None:
    operator = message.partition(_NO_KERNEL)[2].split()
    return f"no kernel for {operator[0]}" if operator else None


def _expect(trip: Trip, runs: Runs) -> None:
    """Judge by these from now on. A script can compute them too, if it has their runtime."""
    trip.expected = runs
    trip.expected_lines = trip.lines if trip.runtimes.baseline is trip.runtimes.runtime else []
    trip.lines = []


def _run_source(trip: Trip, level: str) -> Runs:
    options, runtime = replace(trip.case.options, level=level), trip.runtimes.baseline
    lines = session_script(trip, trip.source, options=options, on=runtime)
    return run_feeds(trip, lines, list(trip.feeds), on=runtime)


def run_feeds(trip: Trip, opening: Sequence[str], points: Sequence[Sizes], **how: Any) -> Runs:
    """Open a session and run it on each set of inputs in turn."""
    indices = [list(trip.feeds).index(sizes) for sizes in points]
    line = f"result = [(i, run(session, feeds[i])) for i in {indices}]"
    runs = {list(trip.feeds)[i]: outputs for i, outputs in trip.run(*opening, line, **how)}
    if trip.subject.is_generated:
        _require_dense(runs)
    return runs


def _require_dense(runs: Runs) -> None:
    """Of any other object the worker sends only the type's name, and two of those always agree."""
    for name, value in (output for outputs in runs.values() for output in outputs.items()):
        if isinstance(value, str):
            raise Fault(
                "wrong-shape",
                f"output {name!r} is declared as a dense tensor, but came as {value}",
                f"assert all(type(o[{name!r}]) is np.ndarray for _, o in result), 'not dense'",
            )


def judge(trip: Trip, got: Runs, against: str = "") -> None:
    expected, tolerance = trip.expected, partial(tolerance_of, trip)
    for sizes, outputs in got.items():
        if difference := first_difference(expected[sizes], outputs, tolerance, trip.unsteady):
            shapes = ", ".join(f"{name} {list(a.shape)}" for name, a in trip.feeds[sizes].items())
            basis = f"; expected values are those {against}" if against else ""
            allowed = {name: tuple(tolerance(name, a)) for name, a in arrays(expected[sizes])}
            wanted = _STEADY.format(list(trip.unsteady)) if trip.unsteady else "expected"
            raise Fault(
                difference.symptom,
                f"{difference.message}\ninputs: {shapes}{basis}",
                f"check_outputs(result, {wanted}, {allowed!r})",
            )


def _check_against_reference(trip: Trip, control: Runs) -> None:
    sizes, feed = next(iter(trip.feeds.items()))
    if outputs := reference_outputs(trip, feed):
        trip.expected = {sizes: outputs}
        judge(trip, {sizes: {name: control[sizes][name] for name in outputs}}, "of onnx.reference")
