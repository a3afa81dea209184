"""Put a saved model where the user asked for it, without harm to the model that it came from."""

import filecmp
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from ort_roundtrip.costs.figures import files_of
from ort_roundtrip.engine.trip import Stage
from ort_roundtrip.errors import InputError
from ort_roundtrip.values.steps import OrtSave


def _is_same(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return os.path.normcase(os.path.realpath(one)) == os.path.normcase(os.path.realpath(other))


def require_safe(source: Stage, target: Path, save: OrtSave) -> None:
    """Refuse what would cost the user a file, or would fail only after all the work."""
    written = {"-u": target}
    if save.data_file:
        name = Path(save.data_file)
        written["--opt_data"] = target.parent / name
    for flag, path in written.items():
        for number, own in enumerate(files_of(source)):
            if _is_same(path, own):
                what = "the source's weights" if number else "the source model"
                raise InputError(f"{flag} would overwrite {what}, {own}. Choose another name.")
        _require_place(flag, path)
    if save.data_file:
        if name.anchor or ".." in name.parts:
            raise InputError(
                f"--opt_data {save.data_file} leads out of the saved model's folder, where ORT "
                "looks for it. Give a name such as model.data, and choose the folder with -u."
            )
        if _is_same(target.parent / name.parts[0], target):
            raise InputError("-u and --opt_data name the same file. Give each its own name.")
    elif save.format == "onnx":
        _require_room_for_copies(source, target)


def _require_place(flag: str, path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{flag}: {path} is a folder. Give the name of a file.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{flag}: {nearest} is not a folder that you can write to.")


def _require_room_for_copies(source: Stage, target: Path) -> None:
    """With no data file of its own, the saved model needs the source's beside it."""
    for own in files_of(source)[1:]:
        copy = target.parent / own.relative_to(source.folder)
        is_taken = copy.exists() and not (_is_same(copy, own) or filecmp.cmp(copy, own, False))
        if is_taken or _is_same(copy, target):
            raise InputError(
                f"The saved model would look for the source's weights in {copy}, which is "
                "another file. Give it a data file of its own with --opt_data."
            )


def deliver(saved: Stage, target: Path, spare: Sequence[Path]) -> list[Path]:
    """Move the files into place, apart from copies of those in `spare` that are there already."""
    model, *data = files_of(saved)
    places = {path: target.parent / path.relative_to(saved.folder) for path in data}
    # The model goes last, so that it never names a data file that is not there yet.
    places[model] = target
    moves = {
        old: (new.with_name(f".{new.name}.{os.getpid()}.partial"), new)
        for old, new in places.items()
        if not any(_is_same(new, own) for own in spare)
    }
    try:
        for old, (partial, new) in moves.items():
            new.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(old, partial)
        for partial, new in moves.values():
            partial.replace(new)
    except OSError as error:
        raise InputError(f"Cannot write {new}: {error.strerror}. Choose another -u.") from None
    finally:
        for partial, _ in moves.values():
            partial.unlink(missing_ok=True)
    return [new for _, new in reversed(moves.values())]
