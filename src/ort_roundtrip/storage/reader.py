"""Read a model's graph, leaving its external data on disk."""

from pathlib import Path

import onnx
import onnx.parser
from google.protobuf.message import DecodeError

from ort_roundtrip.errors import InputError
from ort_roundtrip.values.files import read_text


def is_text_model(path: Path) -> bool:
    return path.suffix.lower() == ".onnxtxt"


def read_model(path: Path) -> onnx.ModelProto:
    try:
        if is_text_model(path):
            return onnx.parser.parse_model(read_text(path))
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (DecodeError, onnx.parser.ParseError) as error:
        raise InputError(f"{path} is not an ONNX model, or is damaged: {error}") from None
    if not model.HasField("graph"):
        raise InputError(f"{path} is not an ONNX model: it holds no graph.")
    return model
