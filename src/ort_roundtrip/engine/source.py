"""The model that a case starts from, with its inputs and its oracle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from ort_roundtrip.engine.oracle import (
    Oracle,
    architecture_oracle,
    file_oracle,
    mutant_oracle,
    recipe_oracle,
)
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.architectures import build_architecture
from ort_roundtrip.generate.model import generate
from ort_roundtrip.generate.mutant import build_mutant
from ort_roundtrip.inputs.derive import derive_inputs
from ort_roundtrip.inputs.files import read_outputs
from ort_roundtrip.storage.intake import read_sound_model
from ort_roundtrip.storage.reader import is_text_model
from ort_roundtrip.storage.references import Stamp
from ort_roundtrip.storage.writer import set_apart
from ort_roundtrip.text import listed
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.arrays import Feed, Sizes
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile, Mutant


@dataclass(frozen=True)
class Source:
    model: onnx.ModelProto
    feeds: Callable[[Sizes], Feed]
    oracle: Oracle
    # The binary file that ORT can load as it is, if there is one.
    path: Path | None = None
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

    @cached_property
    def widened(self) -> list[str]:
        """The bfloat16 outputs of a user's model are compared as numbers, and not as bits."""
        outputs = () if self.oracle.is_generated else self.model.graph.output
        return [
            v.name for v in outputs if v.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16
        ]


def source_of(case: Case, newest_opset: int) -> Source:
    if isinstance(case.model, ModelFile):
        return _from_file(case.model, case.seed, file_oracle(case.model, case.options))
    if isinstance(case.model, Mutant):
        built = build_mutant(case.model, case.seed)
        return Source(built.model, built.feeds, mutant_oracle(case.model, case.seed))
    if isinstance(case.model, Architecture):
        whole = build_architecture(case.model, case.seed)
        return Source(whole.model, whole.feeds, architecture_oracle(whole))
    generated = generate(case.model, case.seed, newest_opset)
    return Source(generated.model, generated.feeds, recipe_oracle(generated))


def oracle_of(case: Case, model: onnx.ModelProto) -> Oracle:
    """Return the oracle for a case whose model comes from elsewhere, such as from a bundle."""
    if isinstance(case.model, ModelFile):
        return file_oracle(case.model, case.options)
    return source_of(case, opset_of(model)).oracle


def opset_of(model: onnx.ModelProto) -> int:
    versions = (each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    return max(versions, default=0)


def _from_file(given: ModelFile, seed: int, oracle: Oracle) -> Source:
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
        oracle,
        None if is_text_model(path) else path,
        warnings=tuple(f"{path.name}: {flaw.message}" for flaw in flaws),
        folder=path.parent,
        stamp=stamp,
        refusal=next((flaw.message for flaw in flaws if flaw.is_refusal), ""),
        stored=read_outputs(given, model) if given.stored_outputs else {},
    )
