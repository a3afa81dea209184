"""Put a saved model where the user asked for it, without harm to the model that it came from."""

import filecmp
import os
from collections.abc import Sequence
from pathlib import Path

from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.errors import InputError
from ort_roundtrip.storage.publish import publish_copy
from ort_roundtrip.storage.references import is_same_file, used_by_others
from ort_roundtrip.values.steps import OrtSave


def require_safe(source: Stage, target: Path, save: OrtSave) -> None:
    """Refuse what would cost the user a file, or would fail only after all the work."""
    written = {"-u": target}
    if save.data_file:
        name = Path(save.data_file)
        written["--opt_data"] = target.parent / name
    for flag, path in written.items():
        for number, own in enumerate(source.files):
            if is_same_file(path, own):
                what = "the source's weights" if number else "the source model"
                raise InputError(f"{flag} would overwrite {what}, {own}. Choose another name.")
        require_place(flag, path)
    if save.data_file:
        if name.anchor or ".." in name.parts:
            raise InputError(
                f"--opt_data {save.data_file} leads out of the saved model's folder, where ORT "
                "looks for it. Give a name such as model.data, and choose the folder with -u."
            )
        if is_same_file(target.parent / name.parts[0], target):
            raise InputError("-u and --opt_data name the same file. Give each its own name.")
        if (data := written["--opt_data"]).exists() and used_by_others([data], target):
            raise InputError(
                f"--opt_data would overwrite {data}, which another file beside {target} points "
                "at. Choose another name."
            )
    elif save.format == "onnx":
        _require_room_for_copies(source, target)


def require_place(flag: str, path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{flag}: {path} is a folder. Give the name of a file.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{flag}: {nearest} is not a folder that you can write to.")


def _require_room_for_copies(source: Stage, target: Path) -> None:
    """Refuse to overwrite a file with the source's data files, which the saved model needs."""
    for own in source.files[1:]:
        copy = target.parent / own.relative_to(source.folder)
        is_taken = copy.exists() and not (is_same_file(copy, own) or filecmp.cmp(copy, own, False))
        if is_taken or is_same_file(copy, target):
            raise InputError(
                f"The saved model would look for the source's weights in {copy}, which is "
                "another file. Give it a data file of its own with --opt_data."
            )


def deliver(saved: Stage, target: Path, spare: Sequence[Path]) -> list[Path]:
    """Copy the files into place, apart from those in `spare`, which are there already."""
    names = [
        name
        for name in saved.data_files
        if not any(is_same_file(target.parent / name, own) for own in spare)
    ]
    publish_copy(saved.path, target, names)
    return [target, *(target.parent / name for name in names)]
