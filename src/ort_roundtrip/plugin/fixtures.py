"""What the `roundtrip` fixture gives a test."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from ort_roundtrip.errors import InputError
from ort_roundtrip.plugin.examples import Examples
from ort_roundtrip.plugin.protos import as_file
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import ModelFile, Mutant, Recipe
from ort_roundtrip.values.outcome import Outcome
from ort_roundtrip.values.steps import (
    Compile,
    Dump,
    Externalize,
    FixShapes,
    Move,
    OrtSave,
    Reload,
    Step,
    Tool,
)
from ort_roundtrip.workflows.findings import Origin
from ort_roundtrip.workflows.run import Run


class RoundtripFailed(AssertionError):
    """Its text is the whole story, so it is shown without a traceback."""


class Roundtrip:
    def __init__(self, run: Run, scratch: Path) -> None:
        self._run, self._scratch = run, scratch
        self._begin_test()

    def __call__(
        self,
        model: Recipe | Mutant | ModelFile | Case | onnx.ModelProto | str | os.PathLike[str],
        options: Options | None = None,
    ) -> "Route":
        """A round trip with no steps yet, or with those of a whole case."""
        if isinstance(model, str | os.PathLike):
            model = ModelFile(os.fspath(model))
        elif isinstance(model, onnx.ModelProto):
            model = as_file(model, self._scratch)
        elif not isinstance(model, Recipe | ModelFile | Case):
            raise InputError(
                "roundtrip() takes a Recipe, a path, a ModelProto, a ModelFile or a Case, "
                f"not {type(model).__name__}."
            )
        case = model if isinstance(model, Case) else Case(model, seed=self._run.settings.seed)
        return Route(self, replace(case, options=options or case.options))

    def __repr__(self) -> str:
        return "roundtrip"

    def _begin_test(self) -> None:
        self._examples = Examples(self._run)

    def _check(self, case: Case, origin: Origin | None = None) -> Outcome:
        checked = self._examples.check(case, origin)
        if checked.lead:
            raise RoundtripFailed(checked.lead.text)
        return checked.outcome


@dataclass(frozen=True)
class Route:
    """Each method adds a step and returns a new route. Nothing runs until the assertion."""

    _roundtrip: Roundtrip
    case: Case

    def externalize(self, layout: Externalize | None = None) -> "Route":
        return self._then(layout or Externalize())

    def save(self, how: OrtSave | Compile | Dump | Tool | None = None) -> "Route":
        """Have ORT, or one of its tools, save the model."""
        return self._then(how or OrtSave(data_file="model.data"))

    def fix_shapes(self, rewrite: FixShapes | None = None) -> "Route":
        return self._then(rewrite or FixShapes())

    def move(self, to: Move | None = None) -> "Route":
        return self._then(to or Move())

    def reload(self, how: Reload | None = None) -> "Route":
        return self._then(how or Reload())

    def assert_matches_baseline(self) -> Outcome:
        """Run the steps. A new finding fails; a known bug or an unsupported case does not."""
        return self._roundtrip._check(self._complete_case())

    def _complete_case(self) -> Case:
        """Only a reload compares outputs, so an assertion without one would prove nothing."""
        steps = self.case.steps
        return self.case if steps and isinstance(steps[-1], Reload) else self.reload().case

    def _then(self, step: Step) -> "Route":
        return replace(self, case=replace(self.case, steps=(*self.case.steps, step)))
