"""Python source that builds a small model and its arrays, so that a script needs no other file."""

import re
import textwrap
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from ort_roundtrip.checks.compare import is_rounded, ordinary
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.storage.tensors import clear_data, is_external, make_inline, span_of
from ort_roundtrip.values.arrays import Array

# An array with more values is drawn at random, if it may be, and is never in the model's text.
_FEW_VALUES = 16
_MOST_VALUES = 256
_MOST_NODES, _MOST_BYTES = 60, 1 << 24
_WIDTH = 96
_OF_A_CLEARED_TENSOR = {"name", "data_type", "dims", "doc_string"}


class NotInline(Exception):
    """The model or an array is too large for a script, or ONNX's text syntax cannot hold it."""


@dataclass(frozen=True)
class Inliner:
    # Whether a large array may give way to random values of the same range.
    may_draw: bool
    # The text syntax has no denotations, and each would take a line.
    keeps_denotations: bool

    def array(self, array: Array, may_draw: bool = True) -> str:
        dtype, shape = repr(array.dtype.name), array.shape
        if array.dtype.isbuiltin != 1 or array.nbytes > _MOST_BYTES:
            raise NotInline
        if not array.size:
            return f"np.zeros({shape}, {dtype})"
        if array.size > _FEW_VALUES and (array == array.flat[0]).all():
            return f"np.full({shape}, {_literal(array.ravel()[:1])[1:-1]}, {dtype})"
        # Indices and masks would lose their meaning.
        is_noise = is_rounded(array.dtype) and ordinary(array).all()
        if array.size > _FEW_VALUES and self.may_draw and may_draw and is_noise:
            rng = f"np.random.default_rng({zlib.crc32(array.tobytes()) % 100})"
            return f"{rng}.uniform({array.min():.3g}, {array.max():.3g}, {shape}).astype({dtype})"
        if array.size > _MOST_VALUES:
            raise NotInline
        return f"np.array({_literal(array)}, {dtype})"

    def feed(self, feed: Mapping[str, Array]) -> str:
        items = [f"{name!r}: {self.array(array)}" for name, array in feed.items()]
        if len(line := ", ".join(items)) < _WIDTH - 8 or len(items) == 1:
            return f"{{{line}}}"
        return "{\n" + "".join(f"    {item},\n" for item in items) + "}"

    def files(self, stages: Mapping[str, Stage]) -> Iterator[str]:
        """Yield the lines that write each stage, at the path that its key spells."""
        if any(map(_is_too_much, stages.values())):
            raise NotInline
        fields = (field for stage in stages.values() for field in _fields(stage.model))
        outside = {at for at, v in fields if isinstance(v, TensorProto) and is_external(v)}
        built: list[str] = []
        for path, stage in stages.items():
            # Where only the storage differs, the model that was just built serves again.
            if (building := list(self._building(stage, outside))) != built:
                yield from building
            built = [] if stage.data_files else building
            folders = {PurePosixPath(name).parent for name in ("model", *stage.data_files)}
            for folder in sorted(folders):
                place = f"os.path.dirname({path})" + (f" + {f'/{folder}'!r}" if folder.name else "")
                yield from [f"os.makedirs({place})"] if folder.name or path != "source" else ()
            for at, tensor in _fields(stage.model):
                if isinstance(tensor, TensorProto) and is_external(tensor):
                    location, offset, _ = span_of(tensor)
                    where = f"{location!r}, {offset}" if offset else repr(location)
                    yield f"onnx.external_data_helper.set_external_data({at}, {where})"
            yield f"onnx.save(proto, {path})"

    def _building(self, stage: Stage, outside: set[str]) -> Iterator[str]:
        """Yield the lines that set `proto`: its text, and then what the text leaves out."""
        model, later = stage.editable(), []
        for at, value in list(_fields(model)):
            if isinstance(value, TensorProto) and value.data_type != TensorProto.STRING:
                make_inline(value, stage.folder)
                array = numpy_helper.to_array(value)
                # The text syntax spells the narrow types by their bits.
                is_narrow = array.dtype.isbuiltin != 1 or array.dtype == np.float16
                if array.size > _FEW_VALUES or is_narrow or at in outside:
                    later.append(f"{at}.raw_data = {self._bytes(array)}")
                    clear_data(value)
            elif isinstance(value, TensorProto) and len(value.string_data) > _FEW_VALUES:
                raise NotInline
            elif at.endswith(".denotation") and self.keeps_denotations:
                later.append(f"{at} = {value!r}")
        yield f'proto = onnx.parser.parse_model(r"""\n{_text(model)}\n""")'
        yield from later

    def _bytes(self, array: Array) -> str:
        if array.dtype.isbuiltin == 1:
            return f"{self.array(array)}.tobytes()"
        packed = np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8)
        # Random bits of a float may be NaN.
        return f"{self.array(packed, may_draw='int' in array.dtype.name)}.tobytes()"


def _is_too_much(stage: Stage) -> bool:
    # What ORT saved may have more in its files than the tensors.
    if stage.script or len(stage.model.graph.node) > _MOST_NODES:
        return True
    # The attributes of one node can hold a whole forest.
    nodes = stage.model.graph.node
    values = sum(len(a.ints) + len(a.floats) + len(a.strings) for n in nodes for a in n.attribute)
    return values > 8 * _MOST_VALUES or sum(p.stat().st_size for p in stage.files) > _MOST_BYTES


def _literal(array: Array) -> str:
    if array.dtype.kind == "O":
        return repr(array.tolist())
    # By way of text, a float32 keeps its shortest spelling.
    values = array.astype(str).astype(float) if array.dtype.kind == "f" else array
    return "\n    ".join(textwrap.wrap(repr(values.tolist()), _WIDTH - 16, break_on_hyphens=False))


def _text(model: onnx.ModelProto) -> str:
    """Return the model in ONNX's text syntax, if that gives the same model back."""
    text = onnx.printer.to_text(model)
    text = re.sub(r"(?ms)^<$\s*(.*?)\s*^>$", lambda found: f"<{' '.join(found[1].split())}>", text)
    text = re.sub(r"\s*\n\{\n", " {\n", text).replace(" =  {", " = {")
    wrapper = textwrap.TextWrapper(
        _WIDTH, "", "    ", break_long_words=False, break_on_hyphens=False
    )
    text = "\n".join(map(wrapper.fill, text.split("\n")))
    if '"""' in text or not text.replace("\n", "").isprintable():
        raise NotInline
    try:
        is_whole = _content(onnx.parser.parse_model(text)) == _content(model)
    except (onnx.parser.ParseError, ValueError):
        is_whole = False
    if not is_whole:
        raise NotInline
    return text


def _content(model: onnx.ModelProto) -> dict[str, object]:
    """Return all that a model says, however its tensors are encoded."""
    content: dict[str, object] = {}
    for at, value in _fields(model):
        if isinstance(value, TensorProto):
            is_cleared = {field.name for field, _ in value.ListFields()} <= _OF_A_CLEARED_TENSOR
            values = None if is_cleared else numpy_helper.to_array(value).tolist()
            content[at] = value.name, value.data_type, tuple(value.dims), repr(values or None)
        elif value != "" and not at.endswith((".denotation", ".doc_string")):
            content[at] = repr(value)
    return content


def _fields(message: Any, path: str = "proto") -> Iterator[tuple[str, Any]]:
    """Yield each tensor and each plain field at any depth, after the expression that names it."""
    for field, value in message.ListFields():
        for index, item in enumerate([value] if field.has_presence else value):
            at = f"{path}.{field.name}" + ("" if field.has_presence else f"[{index}]")
            is_leaf = not field.message_type or isinstance(item, TensorProto)
            yield from [(at, item)] if is_leaf else _fields(item, at)
