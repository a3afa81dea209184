"""What is true of a failing case: of its graph, its files and its steps.

A ledger entry states these, so that it fits a user's model as well as a generated one.
"""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

import onnx

from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.sessions import IN_PLACE
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.features import feature
from ort_roundtrip.shapes.types import dtype_name
from ort_roundtrip.storage.surgery import subgraphs
from ort_roundtrip.storage.walk import bodies, held_tensors
from ort_roundtrip.triage.node_facts import node_facts
from ort_roundtrip.values.steps import Tool

OUTLINE_FACTS = (
    "subgraph",
    "nested-subgraph",
    "function",
    "sparse",
    "overridable",
    "empty-tensor",
    "odd-4-bit-tensor",
    "odd-4-bit-rows",
)
CASE_FACTS = ("optimizer", "outputs")


def holds(pattern: str, facts: frozenset[str]) -> bool:
    if pattern.startswith("not "):
        return not holds(pattern.removeprefix("not "), facts)
    return pattern in facts or any(fnmatchcase(fact, pattern) for fact in facts)


def fact_groups(texts: Iterable[str]) -> tuple[tuple[str, ...], ...]:
    """Split each condition into its alternatives."""
    return tuple(tuple(re.split(r"\s+or\s+", text.strip())) for text in texts)


def all_hold(groups: Iterable[Iterable[str]], facts: frozenset[str]) -> bool:
    """Return whether one alternative of each group holds."""
    return all(any(holds(pattern, facts) for pattern in group) for group in groups)


def facts_of(failed: Record, files: tuple[str, ...]) -> frozenset[str]:
    """Given its `file_facts`."""
    models = [failed.source.model]
    if failed.last.read.path != failed.untouched.path:
        with suppress(InputError):
            models.append(failed.last.read.model)
    of_graphs = (fact for model in models for fact in outline_facts(model))
    return frozenset([*files, *_case_facts(failed), *of_graphs, *node_facts(failed.source.model)])


def _case_facts(failed: Record) -> Iterator[str]:
    case = failed.case
    if case.options.level != "off":
        yield "optimizer"
    if failed.last.outputs or failed.failure.symptom == "crash":
        yield "outputs"
    yield from (f"config={key}" for key, _ in case.options.config)
    given = {**failed.runtime.provider.options, **dict(case.options.provider_options)}
    yield from (f"provider-option={key}={value}" for key, value in given.items())
    load = getattr(failed.last.step, "load", "path")
    yield from (f"load={each}" for each in (load, IN_PLACE.get(load, load)))
    for step in case.steps[: failed.steps_begun]:
        yield f"step={step.tag}"
        chosen = (vars(step) if isinstance(step, Tool) else step.non_default()).items()
        yield from (feature(step.tag, name, choice) for name, choice in chosen if name != "load")


def outline_facts(model: onnx.ModelProto) -> Iterator[str]:
    """Yield the facts that are quick to find."""
    graph = model.graph
    yield f"ir={model.ir_version}"
    for body in bodies(model):
        for node in body.node:
            yield f"op={node.op_type}"
            for inner in subgraphs(node):
                yield "subgraph"
                if body is not graph or any(any(subgraphs(each)) for each in inner.node):
                    yield "nested-subgraph"
    if model.functions:
        yield "function"
    if {value.name for value in graph.input} & {tensor.name for tensor in graph.initializer}:
        yield "overridable"
    for value in (*graph.input, *graph.output):
        kind = value.type.WhichOneof("value") or "tensor_type"
        is_tensor = kind == "tensor_type"
        yield f"type={dtype_name(value.type.tensor_type.elem_type) if is_tensor else kind[:-5]}"
    for held in held_tensors(model):
        dtype = dtype_name(held.tensor.data_type)
        yield f"type={dtype}"
        if held.place == "sparse-values":
            yield "sparse"
        if 0 in held.tensor.dims:
            yield "empty-tensor"
        if "int4" in dtype and math.prod(held.tensor.dims) % 2:
            yield "odd-4-bit-tensor"
        if "int4" in dtype and len(held.tensor.dims) == 2 and held.tensor.dims[0] % 2:
            yield "odd-4-bit-rows"
