"""A model that a test holds in memory, as a file, which is how every other model comes."""

import hashlib
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError

from ort_roundtrip.errors import InputError
from ort_roundtrip.storage.tensors import is_external, keys_of
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.values.models import ModelFile


def as_file(model: onnx.ModelProto, folder: Path) -> ModelFile:
    """As it is now. The file is named by its content, so a changed model gets another."""
    for held in held_tensors(model):
        if is_external(held.tensor):
            raise InputError(
                f"The ModelProto keeps {held.name!r} as external data in "
                f"{keys_of(held.tensor).get('location')!r}, which cannot be found: a ModelProto "
                "has no folder. Give roundtrip() the model's path, or first call "
                "onnx.load_external_data_for_model(model, folder)."
            )
    try:
        content = model.SerializeToString()
    except (EncodeError, ValueError):
        raise InputError(
            "The ModelProto is too large for one file. Save it with external data, and give "
            "roundtrip() its path."
        ) from None
    path = folder / f"ModelProto-{hashlib.sha256(content).hexdigest()[:12]}.onnx"
    if not path.exists():
        path.write_bytes(content)
    return ModelFile(str(path))
