"""The step that moves a model's files, and the folder layouts that it can make."""

import os
from collections.abc import Callable

from ort_roundtrip.engine.recorder import Recorder
from ort_roundtrip.engine.routes import Routes
from ort_roundtrip.errors import Unsupported
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.values.steps import Move

_COPY = "shutil.copyfile(old, new)"
_LINK = "os.symlink(os.path.relpath(blob, os.path.dirname(new)), new)"

# Each gives the lines that put the file `old` at `new`, perhaps by way of `blob`.
FOLDER_LAYOUTS: Routes[Callable[[bool], list[str]]] = Routes("folder layout")


@FOLDER_LAYOUTS.add("copy")
def _copy(is_model: bool) -> list[str]:
    return [_COPY]


@FOLDER_LAYOUTS.add("download-cache")
def _download_cache(is_model: bool) -> list[str]:
    """Every file is a symbolic link into one folder of blobs, as in a Hugging Face cache."""
    return ["shutil.copyfile(old, blob)", _LINK]


@FOLDER_LAYOUTS.add("linked-model")
def _linked_model(is_model: bool) -> list[str]:
    return _download_cache(is_model) if is_model else [_COPY]


@FOLDER_LAYOUTS.add("hard-links")
def _hard_links(is_model: bool) -> list[str]:
    return ["shutil.copyfile(old, blob)", "os.link(blob, new)"]


def move(recorder: Recorder, step: Move) -> None:
    before, spell = recorder.read, recorder.record.spell
    path = recorder.new_path(f"{step.folder}/model{'.onnx' if before.is_onnx else '.ort'}")
    lines = ["import shutil", f"model = {spell(before.path)}"]
    lines.append(f"os.makedirs({spell(recorder.new_path('blobs'))})")
    for number, name in enumerate([None, *before.data_files]):
        old = f"os.path.join(os.path.dirname(model), {name!r})" if name else "model"
        new, blob = path.parent / (name or path.name), recorder.new_path(f"blobs/{number}")
        lines += [
            f"old, new, blob = {old}, {spell(new)}, {spell(blob)}",
            "os.makedirs(os.path.dirname(new), exist_ok=True)",
            *FOLDER_LAYOUTS[step.layout](name is None),
        ]
    try:
        recorder.run(*lines)
    except WorkerFault as fault:
        # ORT has no part in this. Windows, for one, lets few users make links.
        raise Unsupported(f"cannot make the {step.layout} layout here: {fault}") from None
    if not os.path.lexists(path):
        # Wine says that it has made a symbolic link, and makes none.
        raise Unsupported(f"cannot make the {step.layout} layout here: no link appears")
    recorder.scripted(path)
