"""A model's files, as some step left them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx

from ort_roundtrip.storage.audit import Checksums, checksums
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.tensors import data_files
from ort_roundtrip.values.arrays import Outputs, Sizes


@dataclass(frozen=True)
class Stage:
    path: Path
    # The last folder that our own code wrote, and the script that leads from it to `path`.
    start: Path | None = None
    script: tuple[str, ...] = ()
    # The sizes that its shapes are fixed to.
    sizes: Sizes | None = None
    # Lines that each later session must run, such as to fix those sizes if the file lacks them.
    overrides: tuple[str, ...] = ()
    # Pairs of input name and axis that a session must report as fixed.
    fixed_axes: tuple[tuple[str, int], ...] = ()
    # More has changed than where the weights are, so a model may round in another way.
    graph_changed: bool = False
    # Its outputs, if a step changed them on purpose. Otherwise they are the baseline's.
    expected: Mapping[Sizes, Outputs] | None = None

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def is_onnx(self) -> bool:
        return self.path.suffix != ".ort"

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The graph, without its external data. Do not change it: use `editable`."""
        return read_model(self.path) if self.is_onnx else onnx.ModelProto()

    def editable(self) -> onnx.ModelProto:
        return read_model(self.path)

    @cached_property
    def data_files(self) -> list[str]:
        return data_files(self.model)

    @property
    def files(self) -> list[Path]:
        return [self.path, *(self.folder / name for name in self.data_files)]

    @cached_property
    def checksums(self) -> Checksums:
        return checksums(self.model, self.folder)
