"""The versions and types in which runtimes take each operator, and its forms as graphs in those."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property

from ort_roundtrip.generate.operators.forms import USUAL_ROWS, Call, Form, sketch_form
from ort_roundtrip.generate.schemas import Catalog, Kernel, Schema
from ort_roundtrip.generate.sketch import Sketch

# The most usual first.
_TYPES = (
    "float", "uint8", "int8", "int64", "int32", "bool", "float16", "double", "int16", "uint16",
    "uint32", "uint64", "string", "bfloat16", "int4", "uint4", "float8e4m3fn", "float8e4m3fnuz",
    "float8e5m2", "float8e5m2fnuz", "int2", "uint2", "float4e2m1", "float8e8m0",
)  # fmt: skip
_OLDEST_OPSET = 7
# Each string is an object on both sides of the call.
_ROWS_FOR_STRINGS = 1
# These only copy between devices.
_LEFT_OUT = ("MemcpyFromHost", "MemcpyToHost")

# The element type for each type variable.
Binding = dict[str, str]


@dataclass(frozen=True, eq=False)
class Operators:
    """The operators of two runtimes, which may be one and the same."""

    baseline: Catalog
    candidate: Catalog
    newest_opset: int

    @cached_property
    def kernels(self) -> set[str]:
        return self.baseline.kernels.keys() | self.candidate.kernels.keys()

    def forms(self, tabled: Iterable[Form]) -> dict[str, list[Form]]:
        """Group forms by their first operator. A kernel that has none gets one from its schema."""
        found: dict[str, list[Form]] = {}
        for form in (form for form in tabled if all(map(self.versions, form.operators))):
            found.setdefault(form.calls[0].op, []).append(form)
        later = {call.op for forms in found.values() for form in forms for call in form.calls[1:]}
        for op in sorted({*(self.kernels or self.candidate.schemas)} - found.keys() - {*_LEFT_OUT}):
            for schema in self.versions(op)[:1]:
                # An operator that a chain feeds may take no tensor by itself.
                if op not in later or not re.search("If|Optional|Sequence", op):
                    found[op] = [Form((Call(op, "", ("X",) * schema.fewest_inputs),))]
        return found

    @cache  # noqa: B019 (a run makes one of these)
    def versions(self, op: str) -> list[Schema]:
        """Return the operator's versions, newest first, from the newest that has a kernel."""
        old, new = (each.schemas.get(op, []) for each in (self.baseline, self.candidate))
        shared = [each for each in old if each.since in {other.since for other in new}]
        taken = [each for each in reversed(shared or new or old) if each.since <= self.newest_opset]
        oldest = next((each.since for each in taken if each.since <= _OLDEST_OPSET), 0)
        taken = [each for each in taken if each.since >= oldest or "." in op]
        begun = {kernel.first for kernel in self._kernels_of(op)}
        return taken[next((at for at, each in enumerate(taken) if each.since in begun), 0) :]

    def _kernels_of(self, op: str) -> list[Kernel]:
        return [*self.baseline.kernels.get(op, ()), *self.candidate.kernels.get(op, ())]

    @cache  # noqa: B019
    def _types(self, op: str, since: int) -> dict[str, list[str]]:
        """Return the types that either runtime has a kernel for, and float16, which ORT casts."""
        schema = next(each for each in self.versions(op) if each.since == since)
        kernels = [each for each in self._kernels_of(op) if each.first <= since <= each.last]
        found = {}
        for variable in (each.variable for each in schema.inputs):
            allowed = {*schema.types.get(variable, [variable])}
            listed = {kind for kernel in kernels for kind in kernel.types.get(variable, ())}
            allowed &= {*listed, "tensor(float16)"} if listed else allowed
            found[variable] = [kind for kind in _TYPES if f"tensor({kind})" in allowed] or ["float"]
        return found

    @cache  # noqa: B019
    def bindings(self, op: str, since: int, count: int) -> list[Binding]:
        """Return the usual types of the first `count` inputs, then each variable's other types."""
        schema = next(each for each in self.versions(op) if each.since == since)
        types = {v: self._types(op, since)[v] for _, v, _ in schema.inputs[:count]}
        usual = {variable: kinds[0] for variable, kinds in types.items()}
        found = [usual]
        for variable, kinds in types.items():
            for kind in kinds[1:]:
                alike = [v for v in usual if usual[v] == usual[variable] and kind in types[v]]
                found.append(usual | dict.fromkeys(alike, kind))
                found += [usual | {variable: kind}] * (kind != "float16")
        distinct = {tuple(each.items()): each for each in found}.values()
        kernels = [each for each in self._kernels_of(op) if each.first <= since <= each.last]
        return [each for each in distinct if any(_takes(k, each) for k in kernels)] or [*distinct]

    def sketch(
        self, form: Form, schema: Schema, binding: Binding, rows: int = USUAL_ROWS
    ) -> tuple[Sketch, str]:
        """Return the form's graph and a label. The version and the types are its first call's."""
        schemas = [schema, *(self.versions(call.op)[0] for call in form.calls[1:])]

        def typing(at: int, slot: int) -> str:
            variable = schemas[at].input(slot).variable
            if at:
                return self._types(form.calls[at].op, schemas[at].since)[variable][0]
            return binding[variable]

        is_onnx = "." not in form.calls[0].op
        opset = max(*(each.since for each in schemas), _OLDEST_OPSET * is_onnx)
        rows = _ROWS_FOR_STRINGS if "string" in binding.values() else rows
        sketch, label = sketch_form(form, opset, typing, [s.fewest_outputs for s in schemas], rows)
        return sketch, f"{label} at opset {opset}" if is_onnx else label


def _takes(kernel: Kernel, binding: Binding) -> bool:
    listed = ((kind, kernel.types[v]) for v, kind in binding.items() if v in kernel.types)
    return all(f"tensor({kind})" in types or kind == "float16" for kind, types in listed)
