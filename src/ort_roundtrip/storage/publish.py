"""Put a model and its data file in place, so that a whole model is there at every moment.

No file that a model points at is ever overwritten. New data goes under a free name, and one
rename of the model then switches from the old data to the new.
"""

import contextlib
import mmap
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

import filelock
import onnx

from ort_roundtrip.errors import InputError
from ort_roundtrip.storage.data_file import DataFile
from ort_roundtrip.storage.reader import is_text_model, read_model
from ort_roundtrip.storage.tensors import data_files, read_file
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.storage.writer import loads_from_outside, set_apart
from ort_roundtrip.values.steps import Externalize

# Passes on the parts of some work, given what it is and its size in bytes.
Watch = Callable[[Iterable[bytes], str, int], Iterable[bytes]]

_WRITE_BACK_BYTES = 32 << 20


class Published(NamedTuple):
    data: Path | None
    # Data files of the model that was replaced, which we did not name and so do not remove.
    unused: list[Path]


def publish(
    model: onnx.ModelProto, source: Path, target: Path, layout: Externalize, watch: Watch
) -> Published:
    """Write `model`, which was read from `source`. It is changed to match what was written."""
    try:
        sources = {(source.parent / name).resolve() for name in data_files(model)}
        _require_fit(target, sources)
        target.parent.mkdir(parents=True, exist_ok=True)
        with _only_writer(target):
            in_place = source.name == target.name and source.parent.samefile(target.parent)
            old = [target.parent / n for n in (data_files(model) if in_place else _used_by(target))]
            data = _switch(model, source.parent, target, layout, watch)
            spared = set() if in_place else sources
            unused = [path for path in old if path != data and _is_orphan(path, target, spared)]
            for path in unused:
                if _is_named_for(path, target):
                    path.unlink()
            if data and not os.path.lexists(next(_data_paths(target))):
                data = _take_first_name(model, data, target, watch, spared)
            return Published(data, [path for path in unused if not _is_named_for(path, target)])
    except OSError as error:
        raise InputError(
            f"Cannot write {target}: {error.strerror}. Nothing was lost. Make room or get "
            "permission there, or choose another place for OUT."
        ) from None


def _require_fit(target: Path, sources: set[Path]) -> None:
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is not a file. Name the file to write, such as model.onnx.")
    if target.resolve() in sources:
        raise InputError(f"{target} holds the model's weights. Choose another name for OUT.")
    if is_text_model(target) or target.suffix.lower() == ".ort":
        raise InputError(f"OUT is written as binary ONNX. End it in .onnx, not {target.suffix}.")
    if not target.name.isprintable():
        raise InputError(f"A model cannot point at a file named after {target.name!r}. Rename OUT.")


@contextlib.contextmanager
def _only_writer(target: Path) -> Iterator[None]:
    path = target.with_name(f".{target.name}.lock")
    try:
        with filelock.FileLock(path, timeout=0):
            try:
                yield
            finally:
                # Windows refuses, but there the lock removes its own file.
                with contextlib.suppress(OSError):
                    path.unlink()
    except filelock.Timeout:
        raise InputError(f"Another rewrite is writing {target}. Wait for it to end.") from None


def _switch(
    model: onnx.ModelProto, folder: Path, target: Path, layout: Externalize, watch: Watch
) -> Path | None:
    tensors = set_apart(model, folder, loads_from_outside(model, layout))
    data, path, is_new = DataFile(tensors, folder, layout), None, False
    if tensors:
        ours = sorted(each for each in target.parent.iterdir() if _is_named_for(each, target))
        path = next((each for each in ours if _holds(each, data, watch)), None)
        if path is None:
            path, is_new = next(p for p in _data_paths(target) if not os.path.lexists(p)), True
            _write(path, watch(data.contents(), f"writing {path.name}", data.size), target)
    try:
        if path:
            data.point_tensors_at(target.parent, path.name)
        _write(target, [model.SerializeToString()], target)
    except OSError:
        if path and is_new:
            path.unlink()
        raise
    return path


def _take_first_name(
    model: onnx.ModelProto, data: Path, target: Path, watch: Watch, spared: set[Path]
) -> Path:
    """Scripts expect OUT.data. This copies, because onnx refuses to load a hard link."""
    first = next(_data_paths(target))
    try:
        _write(first, watch(read_file(data), f"writing {first.name}", data.stat().st_size), target)
        for entry in (e for held in held_tensors(model) for e in held.tensor.external_data):
            if (entry.key, entry.value) == ("location", data.name):
                entry.value = first.name
        _write(target, [model.SerializeToString()], target)
    except OSError:
        # The model is whole under the other name.
        first.unlink(missing_ok=True)
        return data
    if _is_orphan(data, target, spared):
        data.unlink()
    return first


def _data_paths(target: Path) -> Iterator[Path]:
    return (target.with_name(f"{target.name}{f'.{n}' if n else ''}.data") for n in count())


def _is_named_for(path: Path, target: Path) -> bool:
    pattern = rf"{re.escape(target.name)}(\.\d+)?\.data"
    return path.parent == target.parent and re.fullmatch(pattern, path.name) is not None


def _holds(path: Path, data: DataFile, watch: Watch) -> bool:
    """Then a second run, or one after a kill, need not write the data again."""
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


def _is_orphan(path: Path, target: Path, spared: set[Path]) -> bool:
    """Does nothing else point at it: neither the source, nor a copy of the old model beside it?"""
    if not os.path.isfile(path) or path.resolve() in spared:  # noqa: PTH113
        return False
    for other in target.parent.iterdir():
        is_model = ".onnx" in other.name.lower() and not other.name.endswith(("data", ".partial"))
        if is_model and other != target and other.is_file() and other.stat().st_size:
            try:
                with (
                    other.open("rb") as stream,
                    mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
                ):
                    if content.find(os.fsencode(path.name)) >= 0:
                        return False
            except OSError:
                return False
    return True


def _write(path: Path, parts: Iterable[bytes], target: Path) -> None:
    """An OSError means that `path` is as it was. The next run removes what a kill leaves."""
    partial = target.with_name(f".{target.name}.partial")
    partial.unlink(missing_ok=True)
    try:
        with partial.open("xb") as stream:
            if target.is_file():
                # A private model must stay private. Some file systems have no modes.
                with contextlib.suppress(OSError):
                    shutil.copymode(target, partial)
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
