"""Read a model's graph, leaving its external data on disk."""

import re
import stat
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import onnx
import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from ort_roundtrip.errors import InputError
from ort_roundtrip.values.files import read_text

# protobuf reads messages 100 deep, and a subgraph takes three.
MOST_NESTING = 30
TOO_DEEP = f"nests graphs or functions more than {MOST_NESTING} deep, which is the limit."
LFS_POINTER = b"version https://git-lfs"
_LONGEST_REASON = 300
_PARSE_ERRORS = (
    DecodeError,
    onnx.parser.ParseError,
    text_format.ParseError,
    json_format.ParseError,
    # onnx's parser lets these out for a number that it cannot convert.
    ValueError,
    IndexError,
    RuntimeError,
)

_DOWNLOAD_AGAIN = "Download the file itself: on Hugging Face, by its resolve/ link, not blob/."
# What a file that does not parse is, by how it starts.
_SIGNATURES = {
    re.escape(LFS_POINTER): "is a Git LFS pointer, not the model. Fetch that with `git lfs pull`.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)": "is a web page (HTML), not a "
    f"model. {_DOWNLOAD_AGAIN}",
    rb"(?s)....ORTM": "is in the .ort format, which only ORT reads. Give the .onnx it came from.",
    rb"PK\x03\x04|\x1f\x8b": "is an archive or a PyTorch file. Unpack it, or export it to ONNX.",
    rb'(?s).{0,400}ir_?[vV]ersion"?\s*:': "looks like a model in a text format. Give it that "
    "format's ending: .onnxtxt, .textproto or .json.",
}


class TextModeDamage(InputError):
    """The model would parse, had its LF bytes not been turned into CR LF."""


def _format_of(path: Path) -> str:
    registry = onnx.serialization.registry
    return registry.get_format_from_file_extension(path.suffix.lower()) or "protobuf"


def is_text_model(path: Path) -> bool:
    return _format_of(path) != "protobuf"


def read_model(path: Path) -> onnx.ModelProto:
    raw = _read_bytes(path)
    try:
        if is_text_model(path):
            model = _parse_text(read_text(path), _format_of(path))
        else:
            model = onnx.ModelProto.FromString(raw)
    except _PARSE_ERRORS as error:
        raise _diagnosis(path, raw, error) from None
    if not model.HasField("graph"):
        raise _diagnosis(path, raw, None)
    return model


def _read_bytes(path: Path) -> bytes:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            inside = ", ".join(sorted(each.name for each in path.glob("*.onnx")))
            raise InputError(f"{path} is a folder. Name a model in it: {inside or 'it has none'}.")
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a regular file. Save the model to one.")
        if status.st_size > onnx.checker.MAXIMUM_PROTOBUF:
            raise InputError(
                f"{path} is over 2 GiB, which no ONNX file can be. If it is a data file, name the "
                "model beside it."
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def models_in_text(raw: bytes) -> Iterator[onnx.ModelProto]:
    """Parse a file in each text format that takes it, for when its name does not tell."""
    text = raw.decode("utf-16" if b"\0" in raw[:4] else "utf-8-sig", errors="replace")
    for form in ("json", "textproto", "onnxtxt"):
        with suppress(*_PARSE_ERRORS):
            yield _parse_text(text, form)


def _parse_text(text: str, form: str) -> onnx.ModelProto:
    if form == "onnxtxt":
        # That parser recurses without a limit, and would crash the process.
        depth = 0
        for token in re.findall(r'"(?:\\.|[^"\\])*"|#.*|[{}()]', text):
            depth += (token in "{(") - (token in "})")
            if depth > 3 * MOST_NESTING:
                raise ValueError("too deep")
    with warnings.catch_warnings(action="ignore"):
        return onnx.load_model_from_string(text, form)


def _diagnosis(path: Path, raw: bytes, error: Exception | None) -> InputError:
    if not raw.strip():
        return InputError(f"{path} is empty. Download or export the model again.")
    if re.search("(?i)depth|too deep", str(error)):
        return InputError(f"{path} {TOO_DEEP}")
    for signature, cause in _SIGNATURES.items():
        if re.match(signature, raw[:1024]) and not (is_text_model(path) and "text format" in cause):
            return InputError(f"{path} {cause}")
    if error is None:
        return InputError(f"{path} is not an ONNX model: it holds no graph.")
    if is_text_model(path):
        reason = error.args[0] if error.args else ""
        reason = reason.decode(errors="replace") if isinstance(reason, bytes) else str(error)
        return InputError(f"{path} is not a model in its text format: {reason[:_LONGEST_REASON]}")
    if b"\r\n" in raw and _parses(raw.replace(b"\r\n", b"\n")):
        return TextModeDamage(
            f"{path} was written or copied in text mode: each LF byte became CR LF. "
            "Get it again in binary mode."
        )
    return InputError(
        f"{path} is not an ONNX model, or is damaged: {error}. It may be cut short: compare its "
        f"{len(raw):,} bytes with the original's size, and get it again."
    )


def _parses(raw: bytes) -> bool:
    try:
        return bool(onnx.ModelProto.FromString(raw).HasField("graph"))
    except DecodeError:
        return False
