"""What must be learnt about a user's model before it can judge a runtime."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, cycle, islice

import numpy as np
import onnx

from ort_roundtrip.engine.compare import Outputs, arrays, distance, first_difference, unequal_axes
from ort_roundtrip.engine.sessions import session_script
from ort_roundtrip.engine.source import Sizes
from ort_roundtrip.engine.tolerance import own_tolerance
from ort_roundtrip.engine.trip import Fault, Trip
from ort_roundtrip.errors import InputError, Unsupported
from ort_roundtrip.inputs.derive import derive_inputs
from ort_roundtrip.inputs.noise import random_nodes
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.shapes.dimensions import listed
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.values.models import ModelFile

# A random output with few possible values or lengths can come out the same several times.
_RANDOM_REPEATS = 16
_MORE_SAMPLES = 32
_WIDE_SPREAD = 0.01
_QUANTIZES = re.compile("^(Dynamic)?Quantize")
_BEYOND_RUNTIME = re.compile(
    r"Unsupported model IR version: \d+, max supported IR version: \d+"
    r"|\S+ is not a registered function/op"
    r"|Current official support for domain \S+ is till opset \d+"
)


class InputsRefused(InputError):
    """The model loads, but does not run on the inputs."""


def blame_model(trip: Trip, fault: WorkerFault) -> None:
    """Raise if the control failed for a cause that lies with the model or its inputs."""
    if trip.subject.is_generated or fault.symptom != "error":
        return
    if reason := _BEYOND_RUNTIME.search(str(fault)):
        raise Unsupported(f"ORT {trip.runtimes.baseline.version} says: {reason[0]}")
    if trip.ask("result = 'session' in globals()", on=trip.runtimes.baseline):
        shapes = (
            f"{name} {list(a.shape)}" for feed in trip.feeds.values() for name, a in feed.items()
        )
        raise InputsRefused(
            f"The model loads, but does not run on these inputs: {listed(shapes)}. Give sizes that "
            "it takes with `check --dim NAME=SIZE` or `--shape INPUT=1,128`, or values with "
            f"`--inputs FILE`. ORT says:\n{fault}"
        )
    try:
        onnx.checker.check_model(trip.source.path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        # The checker refuses links to data files, which make no model invalid.
        if " link" not in str(error):
            raise InputError(
                f"The model is not valid. Export it again. onnx says: {str(error).strip()}\n"
                f"ORT says: {fault}"
            ) from None


def study(trip: Trip, control: Mapping[Sizes, Outputs]) -> None:
    """Find the model's randomness and its spread. The baseline's session must still be open."""
    trip.warnings += trip.subject.warnings
    _repeat(trip)
    pairs = ((trip.expected[sizes], outputs) for sizes, outputs in control.items())
    for optimized, outputs in chain(pairs, _more_samples(trip)):
        unoptimized = dict(arrays(outputs))
        for name, want in arrays(optimized):
            gap = distance(want, unoptimized.get(name, want))
            trip.spread[name] = max(trip.spread.get(name, 0), gap)
    wide = [name for name, spread in trip.spread.items() if spread > _WIDE_SPREAD]
    if (wide := [name for name in wide if name not in trip.unsteady]) and not _has_rtol(trip):
        trip.warnings.append(
            f"the optimizer alone moves {listed(wide)} by over {_WIDE_SPREAD:.0%}, so the "
            "tolerance for a change of graph or runtime is wide"
        )
    runs = [dict(arrays(outputs)) for outputs in trip.expected.values()]
    for name, first in runs[0].items():
        values = [run[name] for run in runs if name in run]
        if first.dtype.kind == "f" and not any((np.isfinite(a) & (a != 0)).any() for a in values):
            trip.warnings.append(
                f"output {name!r} has no finite value but 0 on these inputs, so it shows little; "
                "`check --inputs` takes real ones"
            )


def _has_rtol(trip: Trip) -> bool:
    return isinstance(trip.case.model, ModelFile) and trip.case.model.rtol is not None


def _more_samples(trip: Trip) -> Iterator[tuple[Outputs, Outputs]]:
    """Outputs with the optimizer on and off, for further inputs of the same shapes.

    Where activations are quantized, most inputs show no spread at all, and the few on which one
    value rounds the other way show all of it.
    """
    case, model, runtime = trip.case, trip.subject.model, trip.runtimes.baseline
    quantizes = any(_QUANTIZES.search(node.op_type) for body in bodies(model) for node in body.node)
    if not quantizes or case.options.level == "off" or _has_rtol(trip):
        return
    off = session_script(trip, trip.source, options=replace(case.options, level="off"), on=runtime)
    trip.ask("\n".join(["optimized = session", *off]), on=runtime)
    for number, (sizes, feed) in enumerate(islice(cycle(trip.feeds.items()), _MORE_SAMPLES), 1):
        alike = ModelFile("", shapes=tuple((name, array.shape) for name, array in feed.items()))
        try:
            sample = derive_inputs(model, alike, sizes, case.seed * _MORE_SAMPLES + number)
            line = "result = run(optimized, sample), run(session, sample)"
            yield trip.ask(line, on=runtime, sample=sample)
        except (InputError, WorkerFault) as error:
            # The model may take only the values that its user gave.
            if isinstance(error, WorkerFault) and error.symptom != "error":
                raise
            break
    trip.ask("optimized = session = None", on=runtime)


def _repeat(trip: Trip) -> None:
    operators = sorted({node.op_type for node in random_nodes(trip.subject.model)})
    for index, sizes in islice(cycle(enumerate(trip.feeds)), _RANDOM_REPEATS if operators else 1):
        line = f"result = run(session, feeds[{index}])"
        first, again = trip.expected[sizes], trip.ask(line, on=trip.runtimes.baseline)
        if operators:
            _note_unsteady(trip, first, again)
        elif found := first_difference(first, again, lambda n, a: own_tolerance(trip, n, a, False)):
            raise Fault(
                found.symptom,
                "the model is not deterministic, though it has no random operator: "
                f"on a second run, {found.message}",
                f"check_outputs([({index}, run(session, feeds[{index}]))], expected, {{}})",
            )
    if trip.unsteady:
        trip.warnings.append(
            f"the model is not deterministic ({', '.join(operators)}): of {listed(trip.unsteady)}, "
            "only the type and the steady dimensions were compared"
        )


def _note_unsteady(trip: Trip, first: Outputs, again: Outputs) -> None:
    repeated = dict(arrays(again))
    for name, want in arrays(first):
        have = repeated.get(name, want)
        if not np.array_equal(want, have, equal_nan=want.dtype.kind == "f"):
            trip.unsteady.setdefault(name, set()).update(unequal_axes(want, have))
