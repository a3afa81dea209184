"""What the `roundtrip` fixture gives a test."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError

from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.architectures import family_of
from ort_roundtrip.plugin.examples import Examples
from ort_roundtrip.storage.tensors import is_external, keys_of
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.triage.findings import Filed
from ort_roundtrip.triage.run import Run
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.case import Case, Model, Options
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.outcome import Outcome
from ort_roundtrip.values.rows import Origin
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


class RoundtripFailed(AssertionError):
    """The message is the whole story, so it is shown without a traceback."""


def fail_with(findings: Iterable[Filed]) -> None:
    """Fail the running test with the story of each cause, if there is any."""
    stories = list({each.row.cause: each.story for each in findings}.values())
    if stories:
        raise RoundtripFailed(
            "\n\n".join(f"[{n} of {len(stories)}] {text}" for n, text in enumerate(stories, 1))
        )


class Roundtrip:
    def __init__(self, run: Run, scratch: Path) -> None:
        self._run, self._scratch = run, scratch
        self._begin_test()

    def __call__(
        self,
        model: Model | Case | onnx.ModelProto | str | os.PathLike[str],
        options: Options | None = None,
    ) -> "Trip":
        """Start a round trip with no steps yet, or with those of a whole case."""
        if isinstance(model, str | os.PathLike):
            model = ModelFile(os.fspath(model))
        elif isinstance(model, onnx.ModelProto):
            model = as_file(model, self._scratch)
        elif not isinstance(model, Model | Case):
            raise InputError(
                "roundtrip() takes a Recipe, Mutant, Architecture, path, ModelProto, ModelFile or "
                f"Case, not {type(model).__name__}."
            )
        case = model if isinstance(model, Case) else Case(model, seed=self._run.settings.seed)
        self._started += 1
        return Trip(self, replace(case, options=options or case.options), self._started)

    def __repr__(self) -> str:
        return "roundtrip"

    def _begin_test(self) -> None:
        self._examples = Examples(self._run)
        # How many round trips the test has started, and the numbers of those that it has run.
        self._started, self._asserted = 0, set[int]()

    def _check(self, case: Case, origin: Origin | None = None, is_strict: bool = False) -> Outcome:
        checked = self._examples.check(case, origin, is_strict)
        if checked.group:
            raise RoundtripFailed(checked.group.filed.story)
        return checked.outcome


@dataclass(frozen=True)
class Trip:
    """A round trip that is being built. Each method adds a step, and the assertion runs them."""

    _roundtrip: Roundtrip
    case: Case
    _number: int

    def externalize(self, layout: Externalize | None = None) -> "Trip":
        return self._then(layout or Externalize())

    def save(self, how: OrtSave | Compile | Dump | Tool | None = None) -> "Trip":
        """Have ORT, or one of its tools, save the model."""
        return self._then(how or OrtSave(data_file="model.data"))

    def fix_shapes(self, rewrite: FixShapes | None = None) -> "Trip":
        return self._then(rewrite or FixShapes())

    def move(self, to: Move | None = None) -> "Trip":
        return self._then(to or Move())

    def reload(self, how: Reload | None = None) -> "Trip":
        if how is None and isinstance(self.case.model, Architecture):
            how = Reload(sizes=family_of(self.case.model).runs[0])
        return self._then(how or Reload())

    def assert_matches_baseline(self, strict: bool = False) -> Outcome:
        """Run the steps. A known or an old fault is an expected failure, unless `strict`."""
        return self._roundtrip._check(self._complete_case(), is_strict=strict)

    def _complete_case(self) -> Case:
        """End the case with a reload, the only step that compares outputs."""
        self._roundtrip._asserted.add(self._number)
        steps = self.case.steps
        return self.case if steps and isinstance(steps[-1], Reload) else self.reload().case

    def _then(self, step: Step) -> "Trip":
        return replace(self, case=replace(self.case, steps=(*self.case.steps, step)))


def as_file(model: onnx.ModelProto, folder: Path) -> ModelFile:
    """Save the model under a name from its content, so that a changed model gets another file."""
    for held in held_tensors(model):
        if is_external(held.tensor):
            raise InputError(
                f"The ModelProto keeps {held.name!r} as external data in "
                f"{keys_of(held.tensor).get('location')!r}, which cannot be found: a ModelProto "
                "has no folder. Give roundtrip() the model's path, or first call "
                "onnx.load_external_data_for_model(model, folder)."
            )
    try:
        content = model.SerializeToString()
    except (EncodeError, ValueError):
        raise InputError(
            "The ModelProto is too large for one file. Save it with external data, and give "
            "roundtrip() its path."
        ) from None
    path = folder / f"ModelProto-{hashlib.sha256(content).hexdigest()[:12]}.onnx"
    if not path.exists():
        path.write_bytes(content)
    return ModelFile(str(path))
