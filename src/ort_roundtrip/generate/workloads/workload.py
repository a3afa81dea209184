"""A workload: a case, and which of its costs to compare with what."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import onnx

from ort_roundtrip.generate.sketch import type_name
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Mutant
from ort_roundtrip.values.outcome import Against
from ort_roundtrip.values.steps import OrtSave, Reload, Step

# What a workload takes unless it says otherwise.
USUAL_METRICS = ("load", "run", "load-memory", "run-memory")
# How a graph is held and opened. Its other choices are needed for what it is there to do.
SETTING_KEYS = ("shapes", "holder", "owner", "captured", "threads", "prepacking", "level")
_COMMON_TYPES = ("float", "int64", "int32", "bool")


@dataclass(frozen=True)
class Workload:
    case: Case
    metrics: tuple[str, ...] = USUAL_METRICS
    against: Against = "runtime"
    # Workloads of one family differ in little but their operators.
    family: str = ""
    # The operators that it is there to measure, with their domains. A pattern has none.
    subjects: tuple[str, ...] = ()
    # Further words by which --ort-focus picks it.
    topics: tuple[str, ...] = ()

    @property
    def model(self) -> Mutant:
        assert isinstance(self.case.model, Mutant)
        return self.case.model

    @property
    def name(self) -> str:
        return ", ".join([self.model.pattern, *self.setting])

    @cached_property
    def setting(self) -> tuple[str, ...]:
        """How the graph is held, stored and opened, where that is not in the plainest way."""
        chosen = self.model.non_default() | self.case.options.non_default()
        words = [f"{key}={chosen[key]}" for key in SETTING_KEYS if key in chosen]
        for step in (step for step in self.case.steps if not isinstance(step, Reload)):
            words.append(f"step={step.tag}")
            if isinstance(step, OrtSave):
                words += ["prepacks=True"] * step.prepacks + ["format=ort"] * (step.format == "ort")
        return tuple(words)

    @cached_property
    def types(self) -> frozenset[str]:
        """The types that it computes in. Most graphs have floats, indices or masks on the side."""
        graph = onnx.parser.parse_model(self.model.text).graph
        codes = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info)]
        names = map(
            type_name, filter(None, [*codes, *(each.data_type for each in graph.initializer)])
        )
        found = sorted(names, key=lambda name: (name != "float", name == "bool"))
        return frozenset(found).difference(_COMMON_TYPES) or frozenset(found[:1])

    @cached_property
    def operators(self) -> frozenset[str]:
        if self.subjects:
            return frozenset(op.rpartition(".")[2] for op in self.subjects)
        model = onnx.parser.parse_model(self.model.text)
        return frozenset(node.op_type for body in bodies(model) for node in body.node)

    @property
    def facts(self) -> frozenset[str]:
        """The facts that a [[cost]] of the ledger can ask for."""
        return frozenset([*self.setting, *(f"type={name}" for name in self.types)])

    def with_model(self, **changes: Any) -> "Workload":
        return replace(self, case=replace(self.case, model=replace(self.model, **changes)))

    def with_options(self, options: Options) -> "Workload":
        return replace(self, case=replace(self.case, options=options))

    def after(self, *steps: Step) -> "Workload":
        *earlier, reload = self.case.steps
        return replace(self, case=replace(self.case, steps=(*earlier, *steps, reload)))


def case_of(text: str, label: str, options: Options | None = None) -> Case:
    return Case(Mutant(text, pattern=label), (Reload(),), options or Options())
