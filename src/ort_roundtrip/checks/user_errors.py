"""Tell a fault of a user's model or inputs from a fault of the runtime."""

import re
from dataclasses import replace

import onnx

from ort_roundtrip.engine.record import Failure, Record
from ort_roundtrip.errors import InputError
from ort_roundtrip.text import listed

_BEYOND_RUNTIME = re.compile(
    r"Unsupported model IR version: \d+, max supported IR version: \d+"
    r"|\S+ is not a registered function/op"
    r"|Current official support for domain \S+ is till opset \d+"
    r"|MLDataType for: \S+ is not currently registered or supported"
    # Its Python API returns a type that numpy lacks only alone, and only for numeric inputs.
    r"|No corresponding Numpy type for Tensor Type. \w+"
    r"|Creation of OrtValues is currently only supported from non-string numpy arrays"
    r"|has no attribute 'ortvalue_from_numpy_with_onnx_type'"
    r"|NOT_IMPLEMENTED(?: : .*\S)?"
)


class InputsRefused(InputError):
    """The model loads, but does not run on the inputs."""


def with_model_blamed(record: Record, failure: Failure) -> Failure:
    """Give the control's failure an excuse or a refusal, if its cause lies with the model."""
    if failure.symptom != "error":
        return failure
    if reason := _BEYOND_RUNTIME.search(failure.message):
        return replace(failure, excuse=f"ORT {record.runtime.version} says: {reason[0]}")
    try:
        _require_sound(record, failure.message)
    except InputError as refusal:
        return replace(failure, refusal=refusal.with_traceback(None))
    return failure


def _require_sound(record: Record, fault: str) -> None:
    if record.last.has_loaded:
        shapes = (
            f"{name} {list(a.shape)}" for feed in record.feeds.values() for name, a in feed.items()
        )
        raise InputsRefused(
            f"The model loads, but does not run on these inputs: {listed(shapes)}. Give sizes that "
            "it takes with `check --dim NAME=SIZE` or `--shape INPUT=1,128`, or values with "
            f"`--inputs FILE`. ORT says:\n{fault}"
        )
    if refusal := record.source.refusal:
        raise InputError(f"The model's files do not load: {refusal}.\nORT says: {fault}")
    try:
        onnx.checker.check_model(record.untouched.path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        # The checker refuses links to data files, which make no model invalid.
        if " link" not in str(error):
            raise InputError(
                f"The model is not valid. Export it again. onnx says: {str(error).strip()}\n"
                f"ORT says: {fault}"
            ) from None
