"""Write a model with external data: by our own streaming writer, or by `onnx.save`."""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

import onnx
from onnx import TensorProto, helper, numpy_helper

from ort_roundtrip.errors import InputError
from ort_roundtrip.storage.audit import PAGE
from ort_roundtrip.storage.shape_inputs import shape_inputs
from ort_roundtrip.storage.tensors import (
    Span,
    byte_size,
    chunks,
    clear_data,
    data_files,
    is_external,
    keys_of,
    make_inline,
    move_prepacks,
    prepacked_spans,
    read_file,
    read_span,
    sha1,
    span_of,
)
from ort_roundtrip.storage.walk import Held, bodies, held_tensors
from ort_roundtrip.values.steps import Externalize

_LARGEST_MERGED = 64
# `basepath` is the folder that a model was once loaded from.
_KEYS_OF_PLACE = ("location", "offset", "length", "basepath")


def shipping_layout(threshold: int) -> Externalize:
    """Return the layout that `rewrite` writes, and that `check` therefore tests."""
    return Externalize(threshold=threshold, attributes=True, portable=True)


def belongs_outside(model: onnx.ModelProto, layout: Externalize) -> Callable[[Held], bool]:
    """Return a test of whether `layout` sends one of this model's tensors to a data file."""
    inline = shape_inputs(model)
    is_allowed = _loads_in_every_release(model, inline) if layout.portable else lambda held: True
    places = {
        "initializer": True,
        "attribute": layout.attributes,
        "default": False,
        "sparse-values": layout.sparse and layout.writer == "ours",
        "sparse-indices": False,
    }

    def test(held: Held) -> bool:
        return (
            places[held.place]
            # Neither onnx nor ORT takes such a tensor along when it loads or saves a model.
            and held.owner != "training"
            and held.tensor.data_type != TensorProto.STRING
            and held.name not in inline
            and byte_size(held.tensor) >= layout.threshold
            and is_allowed(held)
        )

    return test


def _loads_in_every_release(model: onnx.ModelProto, shapes: set[str]) -> Callable[[Held], bool]:
    nodes = (node for body in bodies(model) for node in body.node)
    constants = {name for node in nodes if node.op_type == "Constant" for name in node.output}
    # ORT merges equal small constants, and may keep the external one in place of a shape input.
    likenesses = {
        (h.tensor.data_type, *h.tensor.dims) for h in held_tensors(model) if h.name in shapes
    }

    def test(held: Held) -> bool:
        tensor, size = held.tensor, byte_size(held.tensor)
        may_be_condition = tensor.data_type == TensorProto.BOOL and size == 1
        return (
            size > 0
            and not may_be_condition
            and not (size <= _LARGEST_MERGED and (tensor.data_type, *tensor.dims) in likenesses)
            and (held.place != "attribute" or held.name in constants)
        )

    return test


def write_external(
    model: onnx.ModelProto, source_folder: Path, target: Path, layout: Externalize
) -> None:
    """Write `model`, whose data files are in `source_folder`, into a new folder.

    `model` is changed to match what was written.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    write = _write_with_onnx if layout.writer == "onnx" else _write_streaming
    write(model, source_folder, target, layout)


def write_without_weights(model: onnx.ModelProto, source_folder: Path, target: Path) -> None:
    """Write `model` with its large weights as one hole in a sparse file, and change it to match.

    ORT maps that file and, unless it optimizes or pre-packs, reads none of it.
    """
    is_weight = belongs_outside(model, shipping_layout(Externalize.threshold))
    weights, zeros = set_apart(model, source_folder, is_weight), target.with_suffix(".zeros")
    with zeros.open("wb") as stream:
        stream.truncate(max(map(byte_size, weights), default=0))
    for tensor in weights:
        clear_data(tensor)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=zeros.name)
    target.write_bytes(model.SerializeToString())


def set_apart(
    model: onnx.ModelProto, folder: Path, is_outside: Callable[[Held], bool]
) -> list[TensorProto]:
    """Return the tensors that go to a data file, and bring all others inline."""
    outside, incoming = [], []
    for held in held_tensors(model):
        if is_outside(held):
            outside.append(held.tensor)
        elif is_external(held.tensor):
            incoming.append(held.tensor)
    if sum(map(byte_size, incoming)) >= onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError(
            "Over 2 GiB of tensors would be inline, which is more than an ONNX file can hold. "
            "Choose a lower --min-size."
        )
    for tensor in incoming:
        make_inline(tensor, folder)
    return outside


def _write_streaming(
    model: onnx.ModelProto, source_folder: Path, target: Path, layout: Externalize
) -> None:
    outside = set_apart(model, source_folder, belongs_outside(model, layout))
    if layout.reverse:
        outside.reverse()
    name = PurePosixPath(layout.data_file)
    if layout.file_per_tensor:
        files = {str(name.with_stem(f"{name.stem}-{i}")): [t] for i, t in enumerate(outside)}
    else:
        files = {str(name): outside} if outside else {}
    for location, tensors in files.items():
        path, data = target.parent / location, DataFile(tensors, source_folder, layout)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as stream:
            stream.writelines(data.contents())
        data.point_tensors_at(target.parent, location)
    target.write_bytes(model.SerializeToString())


def _write_with_onnx(
    model: onnx.ModelProto, source_folder: Path, target: Path, layout: Externalize
) -> None:
    # onnx.save moves raw data and leaves typed fields, so that is how to tell it what may go.
    inline = shape_inputs(model)
    for held in held_tensors(model):
        tensor = held.tensor
        make_inline(tensor, source_folder)
        if held.name in inline and tensor.HasField("raw_data"):
            values = numpy_helper.to_array(tensor).ravel()
            tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, tensor.dims, values))
        elif held.name not in inline and tensor.data_type != TensorProto.STRING:
            data = b"".join(chunks(tensor, source_folder))
            clear_data(tensor)
            tensor.raw_data = data
    (target.parent / layout.data_file).parent.mkdir(parents=True, exist_ok=True)
    target = target.absolute()
    # onnx.save refuses a location that exists in the working folder, wherever it is to write.
    with contextlib.chdir(target.parent):
        onnx.save(
            model,
            target,
            save_as_external_data=True,
            all_tensors_to_one_file=not layout.file_per_tensor,
            location=layout.data_file,
            size_threshold=layout.threshold,
            convert_attribute=layout.attributes,
        )


def copy_data_files(model: onnx.ModelProto, source_folder: Path, target_folder: Path) -> None:
    for location in data_files(model):
        (target_folder / location).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source_folder / location, target_folder / location)


class DataFile:
    """A DataFile plans where each tensor goes in one file, and gives that file's bytes."""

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
        """Point the tensors at the file that has the contents, and keep their other keys true."""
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
