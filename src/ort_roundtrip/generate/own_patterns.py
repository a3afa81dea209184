"""Read and check the patterns that `--ort-patterns` adds to the shipped ones."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx

from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.patterns import (
    OWN_PATTERNS,
    Pattern,
    declared_weights,
    patterns,
    read_pattern,
)
from ort_roundtrip.generate.sketch import sketch_of
from ort_roundtrip.generate.sketch_text import checked

_SUFFIX = ".onnxtxt"
_SHAPES = ("static", "declared")


def add_patterns(folders: Iterable[Path]) -> None:
    """Add each pattern of these folders, for the rest of this process."""
    for path in (path for folder in folders for path in _files_in(folder)):
        try:
            pattern = read_pattern(path)
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        if flaw := next(_flaws(pattern), None):
            raise InputError(f"The pattern {path} is not valid: {flaw}")
        if pattern.name not in patterns():
            OWN_PATTERNS[pattern.name] = pattern
        elif pattern.text != patterns()[pattern.name].text:
            raise InputError(f"Another pattern is already called {pattern.name}. Rename {path}.")


def _files_in(folder: Path) -> list[Path]:
    try:
        # macOS leaves a hidden ._NAME beside each file that it copies to another file system.
        visible = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise InputError(f"--ort-patterns takes a folder. {folder}: {error.strerror}.") from None
    if found := sorted(path for path in visible if path.suffix.lower() == _SUFFIX):
        return found
    raise InputError(f"--ort-patterns: there is no {_SUFFIX} file in {folder}.")


def _flaws(pattern: Pattern) -> Iterator[str]:
    """Yield what would be blamed on the runtime, or would leave the pattern with no mutants."""
    model = pattern.skeleton()
    leaves = [*model.graph.input, *declared_weights(model)]
    if not any(entry.domain == "" for entry in model.opset_import):
        yield 'opset_import needs the default domain, as in ["" : 17].'
    if pattern.shapes not in ("", *_SHAPES):
        yield f'"shapes" is {pattern.shapes!r}, and must be {" or ".join(_SHAPES)}.'
    for name in sorted(pattern.ranges.keys() - {value.name for value in leaves}):
        yield f'"ranges" names {name}, which is neither an input nor a weight to be filled.'
    for value in leaves:
        kind = value.type.tensor_type
        sized = (d.HasField("dim_value") or d.dim_param in pattern.sizes for d in kind.shape.dim)
        if not kind.HasField("shape") or not all(sized):
            yield f"{value.name} must be a tensor with a size for each dimension."
    try:
        onnx.checker.check_model(pattern.model(0), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        yield str(error).strip()
    infos = checked(sketch_of(pattern))
    if infos is None:
        yield "ONNX's shape inference rejects it at its sizes, or finds no rank for an output."
        return
    for value in model.graph.output:
        info, kind = infos[value.name], value.type.tensor_type
        if (info.type, len(info.shape or ())) != (kind.elem_type, len(kind.shape.dim)):
            yield (
                f"the declared type and rank of {value.name} cannot be inferred. An operator that "
                "ONNX does not know is taken to keep those of its first input."
            )
