"""Measure and read the bytes of one tensor, wherever they are."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import xxhash
from onnx import TensorProto, helper, numpy_helper

from ort_roundtrip.errors import InputError
from ort_roundtrip.storage.walk import held_tensors

CHUNK = 1 << 20
_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")


class Span(NamedTuple):
    location: str
    offset: int
    length: int


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def byte_size(tensor: TensorProto) -> int:
    """Return the bytes that the tensor's shape and type call for."""
    if tensor.data_type == TensorProto.STRING:
        return sum(map(len, tensor.string_data))
    return (math.prod(tensor.dims) * _element_bits(tensor) + 7) // 8


def element_size(tensor: TensorProto) -> int:
    return (_element_bits(tensor) + 7) // 8


@cache
def _bits_of(code: int) -> int:
    """Return the bits of one element, which are the bytes of eight, however onnx packs them."""
    if code == TensorProto.STRING:
        return 8
    eight = np.zeros(8, helper.tensor_dtype_to_np_dtype(code))
    return len(numpy_helper.from_array(eight).raw_data)


def _element_bits(tensor: TensorProto) -> int:
    try:
        return _bits_of(tensor.data_type)
    except KeyError:
        raise InputError(
            f"Tensor {tensor.name!r} has the unknown element type {tensor.data_type}. "
            "The model is damaged, or needs a newer onnx package."
        ) from None


def keys_of(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def span_of(tensor: TensorProto) -> Span:
    keys = keys_of(tensor)
    try:
        # As in ORT, a length of 0 stands for the tensor's own.
        length = int(keys.get("length") or 0) or byte_size(tensor)
        return Span(keys.get("location", ""), int(keys.get("offset") or 0), length)
    except ValueError:
        raise InputError(f"The offset or length of {tensor.name!r} is no number: {keys}.") from None


def prepacked_spans(tensor: TensorProto) -> list[Span]:
    """Return where ORT put the tensor's pre-packed forms: `kernel|offset;length;checksum|...`."""
    packs = [entry.value for entry in tensor.external_data if entry.key.startswith("prepacked")]
    blobs = [blob.split(";") for pack in packs for blob in pack.split("|")[1:]]
    try:
        return [Span(span_of(tensor).location, int(blob[0]), int(blob[1])) for blob in blobs]
    except (ValueError, IndexError):
        raise InputError(f"The pre-pack keys of {tensor.name!r} are damaged: {packs}.") from None


def move_prepacks(pack: str, new_offset: Callable[[int, int], int]) -> str:
    """Return a pre-pack key's value with each blob at `new_offset(old_offset, length)`."""
    kernel, *blobs = pack.split("|")
    fields = [blob.split(";") for blob in blobs]
    moved = ([str(new_offset(int(f[0]), int(f[1]))), *f[1:]] for f in fields)
    return "|".join([kernel, *map(";".join, moved)])


def data_files(model: onnx.ModelProto) -> list[str]:
    external = (held.tensor for held in held_tensors(model) if is_external(held.tensor))
    return sorted({keys_of(tensor).get("location", "") for tensor in external})


def chunks(tensor: TensorProto, folder: Path) -> Iterator[bytes]:
    """Yield the tensor's raw bytes, in pieces if it is external."""
    if tensor.data_type == TensorProto.STRING:
        yield b"\0".join(tensor.string_data)
    elif is_external(tensor):
        yield from read_span(folder, span_of(tensor))
    elif tensor.HasField("raw_data"):
        yield tensor.raw_data
    elif byte_size(tensor):
        try:
            yield numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
        except ValueError as error:
            raise InputError(
                f"The values of {tensor.name!r} do not fit its shape: {error}"
            ) from None


def read_span(folder: Path, span: Span) -> Iterator[bytes]:
    with (folder / span.location).open("rb") as stream:
        stream.seek(span.offset)
        for start in range(0, span.length, CHUNK):
            wanted = min(CHUNK, span.length - start)
            chunk = stream.read(wanted)
            if len(chunk) < wanted:
                raise InputError(f"{folder / span.location} is cut short.")
            yield chunk


def checksum(parts: Iterable[bytes]) -> int:
    """Return a fast hash that tells whether bytes have changed. It is never stored."""
    digest = xxhash.xxh3_64()
    for part in parts:
        digest.update(part)
    return digest.intdigest()


def read_file(path: Path) -> Iterator[bytes]:
    return read_span(path.parent, Span(path.name, 0, path.stat().st_size))


def sha1(parts: Iterable[bytes]) -> str:
    """Return the digest that the `checksum` key holds."""
    digest = hashlib.sha1(usedforsecurity=False)
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def clear_data(tensor: TensorProto) -> None:
    for name in (*_DATA_FIELDS, "external_data", "data_location"):
        tensor.ClearField(name)


def make_inline(tensor: TensorProto, folder: Path) -> None:
    if is_external(tensor):
        data = b"".join(chunks(tensor, folder))
        clear_data(tensor)
        tensor.raw_data = data
