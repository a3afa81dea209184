"""Find the files that belong to a model, and guard them against other writers."""

import bz2
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ort_roundtrip.errors import InputError, ModelChanged
from ort_roundtrip.scratch import scratch_root
from ort_roundtrip.storage.reader import models_in_text
from ort_roundtrip.storage.tensors import CHUNK, data_files
from ort_roundtrip.values.models import ModelFile

_HEAD_BYTES = 1 << 14
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
# The key `location` as protobuf writes it, and the length of the value that follows.
_KEY = b"\x08location\x12"
_LOCATION = re.compile(_KEY + rb"([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")
# The IR version, then the tag of one of a model's next fields.
_BINARY_START = re.compile(rb"\x08[\x00-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")
_TEXT_START = re.compile(
    rb'(?:ir_?version|doc_?string|opset_?import|graph)"?\s*[:{]', re.IGNORECASE
)
# A value may be a list, or JSON.
_SEPARATORS = re.compile(r"""[,;:|="'{}\[\]]""")
# A data file may be named after a tensor called "1", and most values are numbers.
_NUMBER = re.compile(r"[-+\d.]*")
_NAMES_A_PLACE = re.compile("file|path|dir|folder|name|prefix|cache|dump", re.IGNORECASE)


def locations_in(path: Path) -> set[str]:
    """Return the data files that a model points at, in any of ONNX's formats, compressed or not.

    A folder may hold anything, so a file that does not start like ONNX is not read further.
    """
    with path.open("rb") as packed:
        start = packed.peek()
        unpack = next((u for magic, u in _UNPACKERS.items() if start.startswith(magic)), None)
        stream = unpack(packed) if unpack else packed
        with suppress(EOFError, zlib.error, lzma.LZMAError, *([OSError] if unpack else [])):
            head = stream.read(_HEAD_BYTES)
            if _BINARY_START.match(head) or _KEY in head:
                return set(_in_binary(head, stream))
            # Without its zero bytes, UTF-16 reads as ASCII.
            if _TEXT_START.search(head.replace(b"\0", b"")):
                stream.seek(0)
                if any(b"location" in part.replace(b"\0", b"") for part in _windows(b"", stream)):
                    stream.seek(0)
                    return {name for m in models_in_text(stream.read()) for name in data_files(m)}
    return set()


def _windows(head: bytes, stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the stream in windows that overlap, so that each reference is whole in one."""
    yield (window := head)
    while chunk := stream.read(CHUNK):
        yield (window := window[-_HEAD_BYTES:] + chunk)


def _in_binary(head: bytes, stream: IO[bytes]) -> Iterator[str]:
    """Search the bytes for locations. A parse would hold all inline weights in memory."""
    for window in (window for window in _windows(head, stream) if _KEY in window):
        for match in _LOCATION.finditer(window):
            length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(match[1]))
            if len(value := window[match.end() : match.end() + length]) == length:
                yield value.decode(errors="replace")


def used_by_others(paths: Collection[Path], model: Path) -> set[Path]:
    """Return the data files that another file, or a link, in the model's folder points at."""
    by_name: dict[str, list[Path]] = {}
    for path in paths:
        by_name.setdefault(path.name.casefold(), []).append(path)
    used = set()
    for other in model.parent.iterdir() if paths else ():
        if other.name == model.name:
            continue
        locations = {str(other.readlink())} if other.is_symlink() else set()
        try:
            # Unlike Path.is_file, this does not raise for a link into a closed folder.
            locations |= locations_in(other) if os.path.isfile(other) else set()  # noqa: PTH113
        except FileNotFoundError:
            continue
        except OSError:
            # What cannot be read may be a model.
            return set(paths)
        for location in (model.parent / each.replace("\\", "/") for each in locations):
            for path in by_name.get(location.name.casefold(), ()):
                with suppress(OSError, ValueError):
                    if location.parent.samefile(path.parent):
                        used.add(path)
    return used


class Stamp:
    """A Stamp notes the state of a model's files before they are read, to notice any change."""

    def __init__(self, model: Path) -> None:
        self.model = model
        # The model comes first: if it stays as it is, these are its data files.
        self._states = {model.absolute(): _state_of(model)}
        with suppress(OSError, InputError):  # The reader says what is wrong with such a file.
            for location in locations_in(model) if model.is_file() else ():
                path = model.absolute().parent / location
                self._states.setdefault(path, _state_of(path))

    def require_unchanged(self) -> None:
        for path, state in self._states.items():
            if _state_of(path) != state:
                raise ModelChanged(
                    f"{self.model} changed while it was being read: {path.name!r} was written, "
                    "replaced or removed. Run this again once nothing is writing the model."
                ) from None

    def release(self) -> None:
        """Check the files one last time, and let them change from now on."""
        self.require_unchanged()
        self._states.clear()

    @contextmanager
    def held(self) -> Iterator["Stamp"]:
        """Raise ModelChanged if the files change in the block, in place of any error it led to."""
        try:
            yield self
        except Exception:
            self.require_unchanged()
            raise
        self.require_unchanged()


def files_state(model: object) -> object:
    """Return a value that stays equal while a case's model and input files are untouched."""
    if not isinstance(model, ModelFile):
        return None
    inputs = (each for path in model.input_paths for each in (path, *sorted(path.rglob("*"))))
    return *Stamp(Path(model.path))._states.items(), *map(_state_of, inputs)


def _state_of(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_same_file(one: Path, other: Path) -> bool:
    """Tell whether two paths lead to one file, by any name or link, even one yet to be made."""
    return _identity(one) == _identity(other)


def _identity(path: Path) -> object:
    try:
        found = path.stat()
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return found.st_dev, found.st_ino


def require_harmless(options: Iterable[tuple[str, str]], files: Iterable[Path]) -> None:
    """Refuse a session or provider option that could make ORT write over one of these files.

    Which keys write, and from which folder, changes with each release and provider. So any value is
    taken for a path, from every folder that ORT might start at.
    """
    named = [
        (key, piece)
        for key, value in options
        for piece in {value, *map(str.strip, _SEPARATORS.split(value))}
        if piece and "\0" not in piece
        if _NAMES_A_PLACE.search(key) or not _NUMBER.fullmatch(piece)
    ]
    if not named:
        return
    files = list(files)
    own = {_identity(file): file for file in files}
    homes = {place.parent for file in files for place in (file.absolute(), file.resolve())}
    # The folder of a worker is one below this, and one option may give the folder for another.
    starts = {Path.cwd(), scratch_root() / "worker", *homes}
    starts |= {home.parent for home in homes}
    given = [Path(piece) for _, piece in named if Path(piece).is_absolute()]
    starts |= {*given, *(path.parent for path in given)}
    for key, piece in named:
        for start in starts:
            # Resolved first, as the way to it may lead through a folder that is yet to be made.
            if file := own.get(_identity(Path(os.path.realpath(start / piece)))):
                raise InputError(
                    f"The option {key} names {file}, a file of the model, and ORT could "
                    "overwrite it. Choose another name."
                )
