"""The model that a case starts from, with its inputs and its tolerances."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from ort_roundtrip.errors import InputError
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.graphs.model import generate
from ort_roundtrip.graphs.mutant import build_mutant
from ort_roundtrip.inputs.derive import derive_inputs
from ort_roundtrip.inputs.files import read_outputs
from ort_roundtrip.shapes.dimensions import listed
from ort_roundtrip.storage.intake import read_sound_model
from ort_roundtrip.storage.reader import is_text_model
from ort_roundtrip.storage.references import Stamp
from ort_roundtrip.storage.writer import set_apart
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile, Mutant

Sizes = tuple[int, ...]
Feed = dict[str, Array]


@dataclass(frozen=True)
class Source:
    model: onnx.ModelProto
    feeds: Callable[[Sizes], Feed]
    # The binary file that ORT can load as it is, if there is one.
    path: Path | None = None
    # Outputs that may differ in their last bits. None for a model that we did not generate.
    inexact: frozenset[str] | None = None
    warnings: tuple[str, ...] = ()
    # Where its data files are, if it has any.
    folder: Path = Path()
    # Those of its case's edits that it has had.
    edits: tuple[str, ...] = ()
    # For a user's files: their state when they were read, and what ORT may refuse in their layout.
    stamp: Stamp | None = None
    refusal: str = ""
    # The outputs that the user stored with the inputs.
    stored: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_generated(self) -> bool:
        return self.inexact is not None

    @property
    def widened(self) -> list[str]:
        """The bfloat16 outputs of a user's model are compared as numbers, and not as bits."""
        outputs = () if self.is_generated else self.model.graph.output
        return [
            v.name for v in outputs if v.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16
        ]


def source_of(case: Case, newest_opset: int) -> Source:
    if isinstance(case.model, ModelFile):
        return _from_file(case.model, case.seed)
    if isinstance(case.model, Mutant):
        built = build_mutant(case.model, case.seed)
        names = frozenset(value.name for value in built.model.graph.output)
        return Source(built.model, built.feeds, inexact=names)
    generated = generate(case.model, case.seed, newest_opset)
    return Source(generated.model, generated.feeds, inexact=generated.inexact)


def _from_file(given: ModelFile, seed: int) -> Source:
    # Not resolved: the data files lie beside a symbolic link, not beside its target.
    path = Path(given.path).absolute()
    with Stamp(Path(given.path)).held() as stamp:
        model, flaws = read_sound_model(Path(given.path))
        if is_text_model(path):
            # ORT gets a binary copy, which is written away from the data files.
            set_apart(model, path.parent, lambda held: False)
    outputs = [value.name for value in model.graph.output]
    if unknown := [name for name, _, _ in given.tolerances if name and name not in outputs]:
        raise InputError(
            f"A tolerance is given for {unknown[0]!r}, which is no output of {given.path}. "
            f"Its outputs: {listed(outputs)}."
        )
    return Source(
        model,
        lambda sizes: derive_inputs(model, given, sizes, seed),
        None if is_text_model(path) else path,
        warnings=tuple(f"{path.name}: {flaw.message}" for flaw in flaws),
        folder=path.parent,
        stamp=stamp,
        refusal=next((flaw.message for flaw in flaws if flaw.is_refusal), ""),
        stored=read_outputs(given, model) if given.stored_outputs else {},
    )
