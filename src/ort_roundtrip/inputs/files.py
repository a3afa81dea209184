"""Read a user's own inputs and expected outputs: an .npz file, or an ONNX test_data_set folder."""

import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from ort_roundtrip.errors import InputError
from ort_roundtrip.inputs.containers import element_type, fed_as, parts_of, rounded_to
from ort_roundtrip.shapes.dimensions import fed_inputs, is_container
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.tensors import is_external
from ort_roundtrip.text import listed
from ort_roundtrip.values.arrays import Array, is_part
from ort_roundtrip.values.models import ModelFile

_HOW = "Save them with numpy.savez('inputs.npz', NAME=array), or give a test_data_set folder."
_NO_PICKLES = "Save an array of Python strings, such as a pandas column, as array.astype(str)."


def input_sets(given: ModelFile, with_outputs: bool = False) -> list[ModelFile]:
    """Return a ModelFile for each set of inputs. A file that repeats an input starts a new set."""
    if not given.inputs:
        return [given]
    model = read_model(Path(given.path))
    sets: list[list[str]] = []
    taken: set[str] = set()
    answered: set[str] = set()
    for path in (each for top in given.input_paths for each in _data_sets(top)):
        inputs, outputs = _read(path, model)
        names = {*inputs, *outputs}
        answered.update([str(path)] if outputs and with_outputs else [])
        if not sets or names & taken:
            sets.append([])
            taken = set()
        sets[-1].append(str(path))
        taken |= names
    return [
        replace(
            given,
            inputs=tuple(paths) if paths[1:] else paths[0],
            stored_outputs=not answered.isdisjoint(paths),
        )
        for paths in sets
    ]


def read_inputs(given: ModelFile, model: onnx.ModelProto) -> dict[str, Array]:
    """Read one set of inputs, by name and in the model's types. It need not hold every input."""
    feed: dict[str, Array] = {}
    for path in given.input_paths:
        arrays, _ = _read(_data_sets(path)[0], model)
        if twice := [name for name in arrays if name in feed]:
            raise InputError(f"{path} gives {twice[0]!r} a second time. Run one case for each set.")
        feed |= arrays
    return feed


def read_outputs(given: ModelFile, model: onnx.ModelProto) -> dict[str, Any]:
    """Read the outputs that are stored with one set of inputs, as the worker would give them."""
    fed = read_inputs(given, model)
    for value in fed_inputs(model):
        is_given = any(name == value.name or is_part(name, value.name) for name in fed)
        if not is_given and not value.type.HasField("optional_type"):
            raise InputError(
                f"{named(given)} has stored outputs, but not the input {value.name!r} that they "
                "came from. Add it."
            )
    stored = (_read(_data_sets(path)[0], model)[1] for path in given.input_paths)
    return {name: value for outputs in stored for name, value in outputs.items()}


def named(given: ModelFile) -> str:
    return " with ".join(map(str, given.input_paths))


def _data_sets(path: Path) -> list[Path]:
    """Return the test_data_set folders in `path`, or else `path` itself."""
    inside = (each for each in path.glob("test_data_set_*") if each.is_dir())
    return sorted(inside, key=lambda each: (len(each.name), each.name)) or [path]


def _read(path: Path, model: onnx.ModelProto) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return the inputs and the expected outputs that a file or a folder holds."""
    fed, results = fed_inputs(model), list(model.graph.output)
    try:
        if path.is_dir():
            stored = _read_folder(path, "input", fed)
            outputs = _read_folder(path, "output", results)
        else:
            stored, outputs = _read_npz(path, [value.name for value in fed]), {}
    except OSError as error:
        raise InputError(f"Cannot read the inputs in {path}: {error.strerror}.") from None
    if model.graph.input and not stored and not outputs:
        raise InputError(f"{path} holds no inputs. {_HOW}")
    inputs, unknown = {}, [name for name in outputs if not _declaration(name, results)]
    for name, array in (part for pair in stored.items() for part in parts_of(*pair)):
        if value := _declaration(name, model.graph.input):
            inputs[name] = _as_declared(name, array, value, path)
        elif not path.is_dir() and (value := _declaration(name, results)):
            outputs[name] = _as_declared(name, array, value, path)
        else:
            unknown.append(name)
    if unknown:
        raise InputError(
            f"{path} holds {unknown[0]!r}, which is no input or output of the model. Its inputs: "
            f"{listed(v.name for v in fed)}. Its outputs: {listed(v.name for v in results)}."
        )
    return inputs, outputs


def _declaration(name: str, values: Iterable[onnx.ValueInfoProto]) -> onnx.ValueInfoProto | None:
    """Return the value that has this name, or the sequence or map that has such a part."""
    found = (v for v in values if v.name == name or (is_container(v) and is_part(name, v.name)))
    return next(found, None)


def _read_npz(path: Path, names: list[str]) -> dict[str, Array]:
    with path.open("rb") as stream:
        if not zipfile.is_zipfile(stream):
            raise InputError(f"{path} is not an .npz file of inputs, or is cut short. {_HOW}")
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = {name: np.asarray(stored[name]) for name in stored.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        remedy = _NO_PICKLES if "pickle" in str(error) else _HOW
        raise InputError(f"{path} must hold arrays of numbers or text: {error}. {remedy}") from None
    # numpy numbers the arrays that it is given without names. A bundle lists their names.
    if "names" in arrays and "arr_0" in arrays:
        names = arrays.pop("names").ravel().tolist()
    by_position = {f"arr_{index}": name for index, name in enumerate(names)}
    return {key if key in names else by_position.get(key, key): a for key, a in arrays.items()}


def _files(folder: Path, role: str) -> Iterator[tuple[int, Path]]:
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if numbered := re.fullmatch(rf"{role}_(\d+)\.pb", path.name, re.IGNORECASE):
            yield int(numbered[1]), path


def _read_folder(folder: Path, role: str, declared: list[onnx.ValueInfoProto]) -> dict[str, Any]:
    """Read each .pb file as the value that it names, or else as the one with its number."""
    names, values = [value.name for value in declared], {}
    for index, path in _files(folder, role):
        kind = declared[index].type.WhichOneof("value") if index < len(names) else None
        try:
            name, value = _parsed(path.read_bytes(), kind)
        except (DecodeError, ValueError, TypeError, KeyError, IndexError) as error:
            what = (kind or "tensor").removesuffix("_type")
            raise InputError(f"{path} is not a whole ONNX {what}: {error}.") from None
        is_by_position = name not in names and index < len(names)
        values[names[index] if is_by_position else name or path.name] = value
    return values


def _parsed(content: bytes, kind: str | None) -> tuple[str, Any]:
    if kind == "sequence_type":
        sequence = onnx.SequenceProto.FromString(content)
        return sequence.name, _plain(numpy_helper.to_list(sequence))
    if kind == "map_type":
        pairs = onnx.MapProto.FromString(content)
        return pairs.name, _plain(numpy_helper.to_dict(pairs))
    if kind == "optional_type":
        optional = onnx.OptionalProto.FromString(content)
        return optional.name, _plain(numpy_helper.to_optional(optional))
    tensor = onnx.TensorProto.FromString(content)
    if is_external(tensor):
        raise ValueError("its data is in another file")
    return tensor.name, _plain(numpy_helper.to_array(tensor))


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {
            k.decode() if isinstance(k, bytes) else k: np.asarray(v).item()
            for k, v in value.items()
        }
    if value is None or value.dtype.isbuiltin == 1:
        return value
    if value.dtype == ml_dtypes.bfloat16:
        return value.astype(np.float32)
    # The worker gives the bits of the other types that numpy lacks.
    return value.astype(object) if value.dtype.kind == "U" else value.view(np.uint8)


def _as_declared(name: str, array: Array, value: onnx.ValueInfoProto, path: Path) -> Array:
    """Convert an array to its declared type, or refuse if that would change its meaning."""
    code = element_type(name, value)
    if (dtype := fed_as(code)) is None:
        raise InputError(
            f"In {path}, {name!r} is not a tensor that can be fed. Save a sequence x as x[0], x[1] "
            "and so on, and a map m as m[keys] and m[values]."
        )
    if code == onnx.TensorProto.BFLOAT16 and array.dtype == np.dtype("V2"):
        # All that an .npz file keeps of that type.
        array = array.view(ml_dtypes.bfloat16).astype(np.float32)
    if dtype.kind == "O" and array.dtype.kind in "OU":
        return array.astype(object)
    if dtype.kind != "O" and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = rounded_to(code, array.astype(dtype))
        if dtype.kind == "f":
            is_kept = np.array_equal(np.isfinite(converted), np.isfinite(array))
        else:
            is_kept = np.array_equal(converted, array)
        if is_kept:
            return converted
    raise InputError(
        f"In {path}, {name!r} has {array.dtype} values that cannot be fed as the model's "
        f"{dtype}. Save them in that type."
    )
