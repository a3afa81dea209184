"""A workload: a case, and which of its costs to compare with what."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ort_roundtrip.costs.gauge import MEMORY, TIMES
from ort_roundtrip.costs.timed import Against
from ort_roundtrip.graphs.patterns import parse_pattern
from ort_roundtrip.graphs.sketch import sketch_of
from ort_roundtrip.graphs.sketch_text import checked, text_of
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Mutant
from ort_roundtrip.values.steps import OrtSave, Reload, Step

_TYPE = re.compile(r"\b(b?float\w*|double|u?int\d+|bool|string)\b")
_COMMON = ("float", "int64", "int32", "bool")
_OF_A_SETTING = ("shapes", "holder", "owner", "captured", "threads", "prepacking", "level")
_OPERATOR = re.compile(r"= (?:[a-z.]+\.)?([A-Z]\w*) ?[<(]")


@dataclass(frozen=True)
class Workload:
    case: Case
    metrics: tuple[str, ...] = (*TIMES, *MEMORY)
    against: Against = "runtime"
    # Workloads of one family differ in little but their operators.
    family: str = ""
    # The operators that it is there to measure, with their domains. A pattern has none.
    subjects: tuple[str, ...] = ()
    # Further words by which --ort-focus picks it.
    topics: tuple[str, ...] = ()

    @property
    def model(self) -> Mutant:
        """A replay may bring a user's file, of which nothing is said here."""
        model = self.case.model
        return model if isinstance(model, Mutant) else Mutant("", pattern="the model")

    @property
    def name(self) -> str:
        return ", ".join([self.model.pattern, *self.setting])

    @cached_property
    def setting(self) -> tuple[str, ...]:
        """How the graph is held, stored and opened, where that is not in the plainest way."""
        chosen = self.model.non_default() | self.case.options.non_default()
        # The others belong to the graph, which needs them to do what it is there for.
        words = [f"{key}={chosen[key]}" for key in _OF_A_SETTING if key in chosen]
        for step in (step for step in self.case.steps if not isinstance(step, Reload)):
            words.append(f"step={step.tag}")
            if isinstance(step, OrtSave):
                words += ["prepacks=True"] * step.prepacks + ["format=ort"] * (step.format == "ort")
        return tuple(words)

    @cached_property
    def types(self) -> frozenset[str]:
        """Those that it computes in. Most graphs have floats, indices or masks on the side."""
        declared = re.sub(r"=> \(.*?\)", "", self.model.text.partition("\n{")[0], flags=re.DOTALL)
        found = sorted(_TYPE.findall(declared), key=lambda name: (name != "float", name == "bool"))
        return frozenset(found).difference(_COMMON) or frozenset(found[:1])

    @cached_property
    def operators(self) -> frozenset[str]:
        subjects = frozenset(op.rpartition(".")[2] for op in self.subjects)
        return subjects or frozenset(_OPERATOR.findall(self.model.text))

    def as_round_trip(self) -> Case:
        """ONNX's checker wants the types of the outputs, which ORT would infer."""
        sketch = sketch_of(parse_pattern(self.model.pattern, self.model.text))
        infos = checked(sketch)
        return self.with_model(text=text_of(sketch, infos)).case if infos else self.case

    def with_model(self, **changes: Any) -> "Workload":
        return replace(self, case=replace(self.case, model=replace(self.model, **changes)))

    def with_options(self, options: Options) -> "Workload":
        return replace(self, case=replace(self.case, options=options))

    def after(self, *steps: Step) -> "Workload":
        *earlier, reload = self.case.steps
        return replace(self, case=replace(self.case, steps=(*earlier, *steps, reload)))


def case_of(text: str, label: str, options: Options | None = None) -> Case:
    return Case(Mutant(text, pattern=label), (Reload(),), options or Options())
