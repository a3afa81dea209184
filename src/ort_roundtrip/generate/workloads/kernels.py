"""One-operator models, from the schemas and the kernels that both runtimes list."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ort_roundtrip.generate.schemas import Catalog, Signature
from ort_roundtrip.generate.sketch import Node, Sketch
from ort_roundtrip.generate.workloads.forms import (
    USUAL_ROWS,
    Call,
    Form,
    forms_in,
    sketch_form,
    text_with_open_outputs,
)
from ort_roundtrip.generate.workloads.trees import tree_forms
from ort_roundtrip.generate.workloads.workload import Workload, case_of
from ort_roundtrip.values.case import Options

# The most usual first.
_TYPES = (
    "float", "uint8", "int8", "int64", "int32", "bool", "float16", "double", "int16", "uint16",
    "uint32", "uint64", "string", "bfloat16", "int4", "uint4", "float8e4m3fn", "float8e4m3fnuz",
    "float8e5m2", "float8e5m2fnuz", "int2", "uint2", "float4e2m1", "float8e8m0",
)  # fmt: skip
_OLDEST_OPSET = 7
# Enough work to share out, and scratch memory that stands out from the heap's noise.
_ROWS_FOR_THREADS = 16
_ROWS_FOR_FOLDS = 2
_OF_FOLDS = ("optimizer", "ConstantFolding")
# Each string is an object on both sides of the call.
_ROWS_FOR_STRINGS = 1
# These only copy between devices.
_LEFT_OUT = ("MemcpyFromHost", "MemcpyToHost")

# The element type for each type variable.
Binding = dict[str, str]


@dataclass(frozen=True)
class Operators:
    """What two runtimes have in common."""

    baseline: Catalog
    candidate: Catalog
    newest_opset: int

    @cached_property
    def kernels(self) -> set[str]:
        return self.baseline.kernels.keys() & self.candidate.kernels.keys()

    @cached_property
    def forms(self) -> dict[str, list[Form]]:
        """The forms of each operator. One that no table has gets like tensors for all inputs."""
        found: dict[str, list[Form]] = {}
        for form in (*forms_in("kernels"), *forms_in("contrib"), *tree_forms()):
            if all(self.signatures(call.op) for call in form.calls):
                found.setdefault(form.calls[0].op, []).append(form)
        listed = {call.op for forms in found.values() for form in forms for call in form.calls}
        for op in sorted(self.kernels - listed - set(_LEFT_OUT)):
            for signature in self.signatures(op)[:1]:
                found[op] = [Form((Call(op, "", ("X",) * signature.fewest_inputs),))]
        return found

    def signatures(self, op: str) -> list[Signature]:
        """Return the operator's versions, newest first, from the newest that has a kernel."""
        theirs = {each.since for each in self.candidate.signatures.get(op, ())}
        shared = [
            each
            for each in reversed(self.baseline.signatures.get(op, []))
            if each.since in theirs and each.since <= self.newest_opset
        ]
        oldest = next((each.since for each in shared if each.since <= _OLDEST_OPSET), 0)
        shared = [each for each in shared if each.since >= oldest or "." in op]
        first = next((n for n, each in enumerate(shared) if self._has_kernel(op, each.since)), 0)
        return shared[first:]

    def _has_kernel(self, op: str, since: int) -> bool:
        both = (self.baseline, self.candidate)
        return all(any(k.first == since for k in each.kernels.get(op, ())) for each in both)

    def types(self, op: str, signature: Signature) -> dict[str, list[str]]:
        """Return the types that either runtime has a kernel for, and float16, which ORT casts."""
        kernels = [*self.baseline.kernels.get(op, ()), *self.candidate.kernels.get(op, ())]
        found = {}
        for variable in signature.inputs:
            allowed = signature.types.get(variable, [variable])
            listed = {
                kind
                for kernel in kernels
                if kernel.first <= signature.since <= kernel.last
                for kind in kernel.types.get(variable, ())
            }
            taken = [
                kind
                for kind in _TYPES
                if f"tensor({kind})" in allowed
                and (f"tensor({kind})" in listed or not listed or kind == "float16")
            ]
            found[variable] = taken or ["float"]
        return found

    def bindings(self, op: str, signature: Signature, count: int) -> list[Binding]:
        """The usual one first. A variable takes each type, alone and with those like it."""
        types = self.types(op, signature)
        types = {variable: types[variable] for variable in signature.inputs[:count]}
        usual = {variable: kinds[0] for variable, kinds in types.items()}
        found = [usual]
        for variable, kinds in types.items():
            for kind in kinds[1:]:
                alike = [v for v in usual if usual[v] == usual[variable] and kind in types[v]]
                found.append(usual | dict.fromkeys(alike, kind))
                found += [usual | {variable: kind}] * (kind != "float16")
        return list({tuple(each.items()): each for each in found}.values())

    def sketch(
        self, form: Form, signature: Signature, binding: Binding, rows: int = USUAL_ROWS
    ) -> tuple[Sketch, str]:
        signatures = [signature, *(self.signatures(call.op)[0] for call in form.calls[1:])]

        def typing(at: int, slot: int) -> str:
            variable = signatures[at].inputs[min(slot, len(signatures[at].inputs) - 1)]
            if at:
                return self.types(form.calls[at].op, signatures[at])[variable][0]
            return binding[variable]

        is_onnx = "." not in form.calls[0].op
        opset = max(*(each.since for each in signatures), _OLDEST_OPSET * is_onnx)
        outputs = [each.fewest_outputs for each in signatures]
        rows = _ROWS_FOR_STRINGS if "string" in binding.values() else rows
        sketch, label = sketch_form(form, opset, typing, outputs, rows)
        return sketch, f"{label} at opset {opset}" if is_onnx else label

    def calls(self, op: str) -> Iterator[tuple[Form, Signature, list[Binding], bool]]:
        """Each form in the newest version that takes it, and then each version left over.

        With its bindings, and whether it is the first form of its version.
        """
        signatures, begun = self.signatures(op), set()
        fitting = [(f, [s for s in signatures if _fits(f.calls[0], s)]) for f in self.forms[op]]
        pairs = [(form, fits[0]) for form, fits in fitting if fits]
        for signature in signatures:
            if all(signature is not other for _, other in pairs):
                older = (f for f, fits in fitting if signature in fits and len(f.calls) == 1)
                pairs += [(form, signature) for form in older][:1]
        for form, signature in pairs:
            bindings = self.bindings(op, signature, len(form.calls[0].operands))
            yield form, signature, bindings, signature.since not in begun
            begun.add(signature.since)


def _fits(call: Call, signature: Signature) -> bool:
    required = {name for name, is_required in signature.attributes.items() if is_required}
    return (
        signature.fewest_inputs <= len(call.operands) <= signature.most_inputs
        and required <= call.attribute_names <= signature.attributes.keys()
    )


def _workload(form: Form, sketch: Sketch, label: str) -> Workload:
    # An input of a type that cannot be fed is a constant, which must still reach the kernel.
    is_fed = any(source.role == "input" for source in sketch.sources.values())
    options = Options() if is_fed else Options(disabled=("ConstantFolding",))
    case = case_of(text_with_open_outputs(sketch), label, options)
    return Workload(case, family="kernel", subjects=form.operators)


def _among(bindings: list[Binding], *groups: tuple[str, ...]) -> list[Binding]:
    """The usual binding, and for each group the first whose data has one of its types."""
    others = [(next(iter(each.values())), each) for each in bindings[1:]]
    chosen = [[each for kind, each in others if kind in group][:1] for group in groups]
    return [bindings[0], *(each for some in chosen for each in some)]


def kernel_workloads(operators: Operators) -> Iterator[Workload]:
    """An operator's first form in every type, and its other forms in a few."""
    for op in operators.forms:
        for number, (form, signature, bindings, is_first) in enumerate(operators.calls(op)):
            if is_first and number:
                bindings = bindings[:1]
            elif number and not form.in_every_type:
                bindings = _among(bindings, ("float16",), ("uint8", "int8", "int64", "int32"))
            for index, binding in enumerate(bindings):
                workload = _workload(form, *operators.sketch(form, signature, binding))
                yield workload
                if not number and not index:
                    yield workload.with_model(shapes="unnamed")


def thread_workloads(operators: Operators) -> Iterator[Workload]:
    for op in operators.forms:
        for number, (form, signature, bindings, is_first) in enumerate(operators.calls(op)):
            if not (is_first and number):
                sketch, label = operators.sketch(form, signature, bindings[0], _ROWS_FOR_THREADS)
                workload = _workload(form, sketch, label)
                yield workload.with_options(replace(workload.case.options, threads=2))


def fold_workloads(operators: Operators) -> Iterator[Workload]:
    """Each version of each of ONNX's operators, on constants. Folded, it leaves one number."""
    for op in (op for op in operators.forms if "." not in op):
        for number, (form, signature, bindings, is_first) in enumerate(operators.calls(op)):
            chosen = bindings[:1] if number else _among(bindings, ("float16",), ("int64",))
            for binding in chosen if is_first else ():
                sketch, label = operators.sketch(form, signature, binding, _ROWS_FOR_FOLDS)
                constants = {k: v._replace(role="constant") for k, v in sketch.sources.items()}
                tail = (
                    Node("Cast", sketch.outputs[:1], ("numbers",), {"to": 1}),
                    Node("ReduceMax", ("numbers",), ("largest",)),
                )
                nodes = (*sketch.nodes, *tail)
                folded = replace(sketch, nodes=nodes, sources=constants, outputs=("largest",))
                case = case_of(text_with_open_outputs(folded), f"constant {label}")
                yield Workload(case, ("nodes",), "runtime", "fold", form.operators, _OF_FOLDS)
