"""How far an output may be from the expected one, before rounding is looked into."""

from functools import cache

import onnx

from ort_roundtrip.checks.compare import (
    HALF_PRECISION,
    Tolerance,
    ToleranceOf,
    is_rounded,
    usual_tolerance,
)
from ort_roundtrip.checks.pooling import pooled, pooled_name, top1_of
from ort_roundtrip.checks.regions.walk import kernel_tolerance
from ort_roundtrip.engine.record import Basis, Record
from ort_roundtrip.errors import InputError
from ort_roundtrip.values.arrays import Array, arrays

# As in ONNX's own tests of a backend.
_STORED = 1e-3


def tolerance_for(record: Record, basis: Basis) -> ToleranceOf:
    oracle, graph = record.oracle, record.source.model.graph

    @cache
    def agreements() -> dict[str, float]:
        held_to = (each for each in record.last.held_to if each.basis == basis)
        return {n: top1_of(p)[0] for each in held_to for n, p in pooled(record, each).items()}

    def tolerance(name: str, want: Array) -> Tolerance:
        usual = usual_tolerance(name, want)
        if oracle.scales is not None:
            scale = oracle.scales.get(name)
            return usual.at_least(usual.relative * scale) if scale else Tolerance()
        if given := given_tolerance(record, name):
            # A top-1 agreement is a share of all rows. Once that is met, no single set can fail it.
            is_met = given.top1 and agreements().get(pooled_name(name), 0) >= given.top1
            return given._replace(top1=-1) if is_met else given
        if name in record.source.widened:
            return Tolerance(HALF_PRECISION)
        if basis == "stored" and usual.relative:
            # They may come from another framework, on another machine.
            return Tolerance(max(usual.relative, _STORED))
        if basis in ("baseline", "reference") and oracle.rounding == "estimate":
            return kernel_tolerance(maker_of(graph, name), want)
        return usual

    return tolerance


def maker_of(graph: onnx.GraphProto, name: str) -> str:
    return next((node.op_type for node in graph.node if name in node.output), "")


def given_tolerance(record: Record, name: str) -> Tolerance | None:
    given = record.oracle.tolerances(name)
    measures = (given.get(each, 0.0) for each in ("rtol", "atol", "cosine", "top1"))
    return Tolerance(*measures) if given else None


def require_measures_that_can_fail(record: Record) -> None:
    """Refuse a cosine or a top-1 agreement as the only measure of an output with one column."""
    for name, array in (each for _, outputs in record.last.outputs for each in arrays(outputs)):
        given = given_tolerance(record, name)
        is_by_rows = given and (given.cosine or given.top1) and is_rounded(array.dtype)
        if given and is_by_rows and array.shape[-1:] in ((), (1,)) and not any(given[:2]):
            raise InputError(
                f"--cosine and --top1 compare rows, and output {name!r} has one column, on which "
                f"nearly any values would pass. Give it --rtol or --atol, as in --atol {name}=0.01."
            )
