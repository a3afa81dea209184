"""The plan of one data file: where each tensor goes, and the bytes that this comes to."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from onnx import TensorProto

from ort_roundtrip.storage.audit import PAGE
from ort_roundtrip.storage.tensors import (
    Span,
    byte_size,
    chunks,
    clear_data,
    is_external,
    keys_of,
    move_prepacks,
    prepacked_spans,
    read_file,
    read_span,
    sha1,
    span_of,
)
from ort_roundtrip.values.steps import Externalize

# `basepath` is the folder that a model was once loaded from.
_KEYS_OF_PLACE = ("location", "offset", "length", "basepath")


class DataFile:
    def __init__(self, tensors: Sequence[TensorProto], folder: Path, layout: Externalize) -> None:
        """`folder` holds the data files that the tensors point at now."""
        self._folder, self._terse = folder, layout.terse
        self.size = 0
        self._pieces: list[tuple[int, TensorProto | Span]] = []
        # Tensors that share their bytes, as tied weights do, go on sharing them.
        self._moved: dict[Span, int] = {}
        self._placed: list[tuple[TensorProto, int]] = []
        for tensor in tensors:
            piece = span_of(tensor) if is_external(tensor) else tensor
            self._placed.append((tensor, self._place(piece, layout.alignment)))
            for blob in prepacked_spans(tensor):
                # Kernels read a pre-packed form with instructions that need it aligned.
                self._place(blob, max(layout.alignment, PAGE))

    def _place(self, piece: TensorProto | Span, alignment: int) -> int:
        offset = self.size + -self.size % alignment
        if isinstance(piece, Span):
            if piece in self._moved:
                return self._moved[piece]
            self._moved[piece] = offset
        self._pieces.append((offset, piece))
        self.size = offset + (piece.length if isinstance(piece, Span) else byte_size(piece))
        return offset

    def contents(self) -> Iterator[bytes]:
        end = 0
        for offset, piece in self._pieces:
            yield bytes(offset - end)
            end, folder = offset, self._folder
            for part in (
                read_span(folder, piece) if isinstance(piece, Span) else chunks(piece, folder)
            ):
                end += len(part)
                yield part

    def point_tensors_at(self, folder: Path, location: str, checksum: bool = False) -> None:
        """Once the contents are in that file. Keys that say more than a place stay true."""
        digest = cache(lambda path: sha1(read_file(path)))
        for tensor, offset in self._placed:
            old = keys_of(tensor) if is_external(tensor) else {}
            keys = {"location": location}
            if offset or not self._terse:
                keys["offset"] = str(offset)
            # Without a length, onnx reads to the end of the file, and so into the pre-packs.
            if not self._terse or prepacked_spans(tensor):
                keys["length"] = str(byte_size(tensor))
            for key, value in old.items():
                if key.startswith("prepacked"):
                    keys[key] = self._moved_prepacks(value, old["location"])
                elif key == "checksum" and value.lower() == digest(self._folder / old["location"]):
                    keys[key] = digest(folder / location)
                elif key not in _KEYS_OF_PLACE and (key, value) != ("checksum", ""):
                    keys[key] = value
            if checksum:
                keys["checksum"] = digest(folder / location)
            clear_data(tensor)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in keys.items():
                tensor.external_data.add(key=key, value=value)

    def _moved_prepacks(self, pack: str, source: str) -> str:
        return move_prepacks(pack, lambda offset, length: self._moved[Span(source, offset, length)])
