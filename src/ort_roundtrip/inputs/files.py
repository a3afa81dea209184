"""Read a user's own input values: an .npz file, or an ONNX test_data_set folder."""

import re
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from ort_roundtrip.errors import InputError
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.shapes.dimensions import fed_inputs, listed
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.tensors import is_external
from ort_roundtrip.values.models import ModelFile

_HOW = "Save them with numpy.savez('inputs.npz', NAME=array), or give a test_data_set folder."


def input_sets(given: ModelFile) -> list[ModelFile]:
    """One for each set of inputs. A file joins the set before it, unless they share an input."""
    if not given.inputs:
        return [given]
    model = read_model(Path(given.path))
    sets: list[list[str]] = []
    taken: set[str] = set()
    for path in (each for top in given.input_paths for each in _data_sets(top)):
        names = set(_read(path, model))
        if not sets or names & taken:
            sets.append([])
            taken = set()
        sets[-1].append(str(path))
        taken |= names
    return [replace(given, inputs=tuple(paths) if paths[1:] else paths[0]) for paths in sets]


def read_inputs(given: ModelFile, model: onnx.ModelProto) -> dict[str, Array]:
    """One set, by input name and in the model's types. It need not hold every input."""
    feed: dict[str, Array] = {}
    for path in given.input_paths:
        arrays = _read(_data_sets(path)[0], model)
        if twice := [name for name in arrays if name in feed]:
            raise InputError(f"{path} gives {twice[0]!r} a second time. Run one case for each set.")
        feed |= arrays
    return feed


def named(given: ModelFile) -> str:
    return " with ".join(map(str, given.input_paths))


def _data_sets(path: Path) -> list[Path]:
    """A model's folder in ONNX's test layout has several."""
    inside = (each for each in path.glob("test_data_set_*") if each.is_dir())
    return sorted(inside, key=lambda each: (len(each.name), each.name)) or [path]


def _read(path: Path, model: onnx.ModelProto) -> dict[str, Array]:
    names = [value.name for value in fed_inputs(model)]
    try:
        arrays = _read_folder(path, names) if path.is_dir() else _read_npz(path, names)
    except OSError as error:
        raise InputError(f"Cannot read the inputs in {path}: {error.strerror}.") from None
    if not arrays:
        raise InputError(f"{path} holds no inputs. {_HOW}")
    inputs = {value.name: value for value in model.graph.input}
    if unknown := [name for name in arrays if name not in inputs]:
        raise InputError(
            f"{path} holds {unknown[0]!r}, which is no input of the model. "
            f"Its inputs: {listed(names)}."
        )
    return {name: _as_declared(array, inputs[name], path) for name, array in arrays.items()}


def _read_npz(path: Path, names: list[str]) -> dict[str, Array]:
    with path.open("rb") as stream:
        if not zipfile.is_zipfile(stream):
            raise InputError(f"{path} is not an .npz file of inputs, or is cut short. {_HOW}")
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = {name: np.asarray(stored[name]) for name in stored.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} must hold arrays of numbers or text: {error}. {_HOW}") from None
    # numpy numbers the arrays that it is given without names. A bundle lists their names.
    if "names" in arrays and "arr_0" in arrays:
        names = arrays.pop("names").ravel().tolist()
    by_position = {f"arr_{index}": name for index, name in enumerate(names)}
    return {key if key in names else by_position.get(key, key): a for key, a in arrays.items()}


def _read_folder(folder: Path, names: list[str]) -> dict[str, Array]:
    arrays = {}
    for path in sorted(folder.iterdir()):
        if numbered := re.fullmatch(r"input_(\d+)\.pb", path.name):
            try:
                tensor = onnx.TensorProto.FromString(path.read_bytes())
                if is_external(tensor):
                    raise ValueError("its data is in another file")
                array = numpy_helper.to_array(tensor)
            except (DecodeError, ValueError, TypeError, KeyError) as error:
                raise InputError(f"{path} is not a whole ONNX tensor: {error}.") from None
            index = int(numbered[1])
            is_by_position = tensor.name not in names and index < len(names)
            arrays[names[index] if is_by_position else tensor.name or path.name] = array
    return arrays


def _as_declared(array: Array, value: onnx.ValueInfoProto, path: Path) -> Array:
    """numpy's default types are rarely the model's, so convert where no meaning is lost."""
    code = value.type.tensor_type.elem_type
    if code not in helper.get_all_tensor_dtypes():
        raise InputError(f"Input {value.name!r} is not a tensor, so {path} cannot give it.")
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    if dtype.kind == "O" and array.dtype.kind in "OU":
        return array.astype(object)
    if dtype.isbuiltin == 1 and dtype.kind != "O" and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if dtype.kind == "f":
            is_kept = np.array_equal(np.isfinite(converted), np.isfinite(array))
        else:
            is_kept = np.array_equal(converted, array)
        if is_kept:
            return converted
    raise InputError(
        f"In {path}, {value.name!r} has {array.dtype} values that cannot be fed as the model's "
        f"{dtype}. Save them in that type."
    )
