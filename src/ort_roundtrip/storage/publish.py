"""Put a model and its data file in place, so that a whole model is there at every moment.

No file that a model points at is ever overwritten. New data goes under a free name, and one
rename of the model then switches from the old data to the new.
"""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import filelock
import onnx

from ort_roundtrip.errors import InputError, ModelChanged
from ort_roundtrip.storage.reader import is_text_model, read_model
from ort_roundtrip.storage.references import Stamp, used_by_others
from ort_roundtrip.storage.tensors import data_files, read_file
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.storage.writer import DataFile, belongs_outside, set_apart
from ort_roundtrip.values.steps import Externalize

# Passes on the parts of some work, given what it is and its size in bytes.
Watch = Callable[[Iterable[bytes], str, int], Iterable[bytes]]
_WRITE_BACK_BYTES = 32 << 20


class Published(NamedTuple):
    data: Path | None
    # Data files of the model that was replaced, which we did not name and so do not remove.
    unused: list[Path]


def publish(
    model: onnx.ModelProto,
    stamp: Stamp,
    target: Path,
    layout: Externalize,
    watch: Watch,
    checksum: bool = False,
) -> Published:
    """Write `model`, which was read under `stamp`, and change it to match what was written."""
    source = stamp.model
    sources = {(source.parent / name).resolve() for name in data_files(model)}
    with only_writer(target):
        in_place = source.name == target.name and source.parent.samefile(target.parent)
        old = [target.parent / n for n in (data_files(model) if in_place else _used_by(target))]
        data = _switch(model, stamp, target, layout, watch, checksum)
        spared = set() if in_place else sources
        unused = _orphans([path for path in old if path != data], target, spared)
        for path in unused:
            if _is_named_for(path, target):
                path.unlink()
        if data and not os.path.lexists(next(_data_paths(target))):
            data = _take_first_name(model, data, target, watch, spared)
        return Published(data, [path for path in unused if not _is_named_for(path, target)])


def publish_copy(source: Path, target: Path, locations: Sequence[str]) -> None:
    """Copy a model and these data files of it, byte for byte and under the names that they have."""
    with only_writer(target):
        taken = [name for name in locations if os.path.lexists(target.parent / name)]
        stand_ins = _stand_in(source, target, taken) if taken else []
        for name in locations:
            (target.parent / name).parent.mkdir(parents=True, exist_ok=True)
            write_whole(target.parent / name, read_file(source.parent / name), target)
        write_whole(target, read_file(source), target)
        for path in stand_ins:
            path.unlink()


def _stand_in(source: Path, target: Path, taken: Sequence[str]) -> list[Path]:
    """Replace the old model, which may point at these names, by the new one under free names."""
    model, written = read_model(source), []
    try:
        for name in taken:
            write_whole(free := _free_path(target), read_file(source.parent / name), target)
            written.append(free)
            _point_elsewhere(model, name, free.name)
        write_whole(target, [model.SerializeToString()], target)
    except OSError:
        for path in written:
            path.unlink()
        raise
    return written


def require_fit(target: Path, model: onnx.ModelProto, folder: Path) -> None:
    """Refuse a place that `model`, whose data files are in `folder`, must not be published to."""
    sources = {(folder / name).resolve() for name in data_files(model)}
    # Unlike Path's, these tests do not raise for a closed folder or a name that is too long.
    exists, is_file, is_folder = os.path.exists, os.path.isfile, os.path.isdir
    if exists(target) and not is_file(target):
        raise InputError(f"{target} is not a file. Name the file to write, such as model.onnx.")
    if not is_folder(nearest := next(filter(os.path.lexists, target.absolute().parents))):
        raise InputError(f"{nearest} is not a folder. Choose another place for OUT.")
    if Path(os.path.realpath(target)) in sources:
        raise InputError(f"{target} holds the model's weights. Choose another name for OUT.")
    if is_text_model(target) or target.suffix.lower() == ".ort":
        raise InputError(f"OUT is written as binary ONNX. End it in .onnx, not {target.suffix}.")
    if not target.name.isprintable():
        raise InputError(f"A model cannot point at a file named after {target.name!r}. Rename OUT.")


def _switch(
    model: onnx.ModelProto,
    stamp: Stamp,
    target: Path,
    layout: Externalize,
    watch: Watch,
    checksum: bool,
) -> Path | None:
    folder = stamp.model.parent
    tensors = set_apart(model, folder, belongs_outside(model, layout))
    data, path, is_new = DataFile(tensors, folder, layout), None, False
    if tensors:
        ours = sorted(each for each in target.parent.iterdir() if _is_named_for(each, target))
        path = next((each for each in ours if _holds(each, data, watch)), None)
        if path is None:
            path, is_new = _free_path(target), True
            write_whole(path, watch(data.contents(), f"writing {path.name}", data.size), target)
    try:
        if path:
            data.point_tensors_at(target.parent, path.name, checksum)
        stamp.release()
        write_whole(target, [model.SerializeToString()], target)
    except (OSError, InputError, ModelChanged):
        if path and is_new:
            path.unlink()
        raise
    return path


def _take_first_name(
    model: onnx.ModelProto, data: Path, target: Path, watch: Watch, spared: set[Path]
) -> Path:
    """Copy the data to OUT.data, which scripts expect. onnx would refuse a hard link."""
    first = next(_data_paths(target))
    try:
        parts = watch(read_file(data), f"writing {first.name}", data.stat().st_size)
        write_whole(first, parts, target)
        _point_elsewhere(model, data.name, first.name)
        write_whole(target, [model.SerializeToString()], target)
    except OSError:
        # The model is whole under the other name.
        first.unlink(missing_ok=True)
        return data
    for path in _orphans([data], target, spared):
        path.unlink()
    return first


def _point_elsewhere(model: onnx.ModelProto, old: str, new: str) -> None:
    for entry in (e for held in held_tensors(model) for e in held.tensor.external_data):
        if (entry.key, entry.value) == ("location", old):
            entry.value = new


def _free_path(target: Path) -> Path:
    return next(path for path in _data_paths(target) if not os.path.lexists(path))


def _data_paths(target: Path) -> Iterator[Path]:
    return (target.with_name(f"{target.name}{f'.{n}' if n else ''}.data") for n in count())


def _is_named_for(path: Path, target: Path) -> bool:
    pattern = rf"{re.escape(target.name)}(\.\d+)?\.data"
    return path.parent == target.parent and re.fullmatch(pattern, path.name) is not None


def _holds(path: Path, data: DataFile, watch: Watch) -> bool:
    """Tell whether the file has the data already, as it may on a second run or after a kill."""
    status = path.lstat()
    if (
        path.is_symlink()
        or not path.is_file()
        or (status.st_nlink, status.st_size) != (1, data.size)
    ):
        return False
    with path.open("rb") as stream:
        parts = watch(data.contents(), f"comparing {path.name}", data.size)
        return all(stream.read(len(part)) == part for part in parts)


def _used_by(target: Path) -> list[str]:
    try:
        return data_files(read_model(target))
    except InputError:
        return []


def _orphans(paths: list[Path], target: Path, spared: set[Path]) -> list[Path]:
    """Return the paths that neither the source nor a file beside the target points at."""
    there = [path for path in filter(os.path.isfile, paths) if path.resolve() not in spared]
    used = used_by_others(there, target)
    # Two locations may spell one file.
    return [path for path in dict.fromkeys(there) if path not in used]


@contextlib.contextmanager
def only_writer(model: Path) -> Iterator[None]:
    """Make the model's folder, lock the model, and turn a failure to write into a message."""
    lock = model.with_name(f".{model.name}.lock")
    try:
        model.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(lock, timeout=0):
            try:
                yield
            finally:
                # Windows refuses, but there the lock removes its own file.
                with contextlib.suppress(OSError):
                    lock.unlink()
    except filelock.Timeout:
        raise InputError(f"Another rewrite is writing {model}. Wait for it to end.") from None
    except OSError as error:
        raise InputError(
            f"Cannot write {model}: {error.strerror}. Nothing was lost. Make room or get "
            "permission there, or choose another place."
        ) from None


def write_whole(path: Path, parts: Iterable[bytes], model: Path) -> None:
    """Replace `path` whole or not at all, while holding the lock of `model`.

    The next run removes what a kill leaves.
    """
    partial = path.with_name(f".{model.name}.partial")
    partial.unlink(missing_ok=True)
    try:
        with partial.open("xb") as stream:
            if model.is_file():
                # A private model must stay private. Some file systems have no modes.
                with contextlib.suppress(OSError):
                    shutil.copymode(model, partial)
            started = 0
            for part in parts:
                stream.write(part)
                if sys.platform == "linux" and stream.tell() - started > _WRITE_BACK_BYTES:
                    # Have the disk work while we copy, not only afterwards.
                    os.posix_fadvise(stream.fileno(), started, 0, os.POSIX_FADV_DONTNEED)
                    started = stream.tell()
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    # So that the renames reach the disk in their order. Windows cannot open a folder.
    with contextlib.suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
