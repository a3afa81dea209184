"""One-operator models, from the schemas and the kernels that both runtimes list."""

from collections.abc import Iterator
from dataclasses import replace

from ort_roundtrip.generate.operators.forms import Form, forms_in
from ort_roundtrip.generate.operators.typed import Binding, Operators
from ort_roundtrip.generate.schemas import Schema
from ort_roundtrip.generate.sketch import Node, Sketch
from ort_roundtrip.generate.sketch_text import text_with_open_outputs
from ort_roundtrip.generate.workloads.workload import Workload, case_of
from ort_roundtrip.values.case import Options

# Enough work to share out, and scratch memory that stands out from the heap's noise.
_ROWS_FOR_THREADS = 16
_ROWS_FOR_FOLDS = 2
_OF_FOLDS = ("optimizer", "ConstantFolding")


def _calls(operators: Operators) -> Iterator[tuple[int, Form, Schema, list[Binding], bool]]:
    """Yield each form in the newest version that takes it, and then each version left over.

    Each comes with its number among its operator's, its bindings, and whether it is the first
    form of its version.
    """
    for op, forms in operators.forms((*forms_in("kernels"), *forms_in("contrib"))).items():
        versions, begun = operators.versions(op) * (op in operators.baseline.schemas), set()
        fitting = [(form, [*filter(form.calls[0].fits, versions)]) for form in forms]
        pairs = [(form, fits[0]) for form, fits in fitting if fits]
        for schema in (each for each in versions if all(each is not s for _, s in pairs)):
            older = (form for form, fits in fitting if schema in fits and len(form.calls) == 1)
            pairs += [(form, schema) for form in older][:1]
        for number, (form, schema) in enumerate(pairs):
            bindings = operators.bindings(op, schema.since, len(form.calls[0].operands))
            yield number, form, schema, bindings, schema.since not in begun
            begun.add(schema.since)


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
    for number, form, schema, bindings, is_first in _calls(operators):
        if is_first and number:
            bindings = bindings[:1]
        elif number and not form.is_starred:
            bindings = _among(bindings, ("float16",), ("uint8", "int8", "int64", "int32"))
        for index, binding in enumerate(bindings):
            yield (workload := _workload(form, *operators.sketch(form, schema, binding)))
            if not number and not index:
                yield workload.with_model(shapes="unnamed")


def thread_workloads(operators: Operators) -> Iterator[Workload]:
    for number, form, schema, bindings, is_first in _calls(operators):
        if not (is_first and number):
            sketch, label = operators.sketch(form, schema, bindings[0], _ROWS_FOR_THREADS)
            workload = _workload(form, sketch, label)
            yield workload.with_options(replace(workload.case.options, threads=2))


def fold_workloads(operators: Operators) -> Iterator[Workload]:
    """Yield each version of ONNX's operators on constants. Folded, each leaves one number."""
    for number, form, schema, bindings, is_first in _calls(operators):
        chosen = bindings[:1] if number else _among(bindings, ("float16",), ("int64",))
        for binding in chosen if is_first and "." not in form.calls[0].op else ():
            sketch, label = operators.sketch(form, schema, binding, _ROWS_FOR_FOLDS)
            constants = {k: v._replace(role="constant") for k, v in sketch.sources.items()}
            tail = (
                Node("Cast", sketch.outputs[:1], ("numbers",), {"to": 1}),
                Node("ReduceMax", ("numbers",), ("largest",)),
            )
            nodes = (*sketch.nodes, *tail)
            folded = replace(sketch, nodes=nodes, sources=constants, outputs=("largest",))
            case = case_of(text_with_open_outputs(folded), f"constant {label}")
            yield Workload(case, ("nodes",), "runtime", "fold", form.operators, _OF_FOLDS)
