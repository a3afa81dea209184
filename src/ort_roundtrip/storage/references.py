"""Which data files does a file point at? Its content tells, whatever its name.

A folder may hold anything, so a file that does not start like ONNX is not read further.
"""

import bz2
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ort_roundtrip.storage.reader import models_in_text
from ort_roundtrip.storage.tensors import CHUNK, data_files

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


def locations_in(path: Path) -> set[str]:
    """Of a model in any of ONNX's formats, compressed or not. Empty for any other file."""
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
    """They overlap, so that a reference is whole in one of them."""
    yield (window := head)
    while chunk := stream.read(CHUNK):
        yield (window := window[-_HEAD_BYTES:] + chunk)


def _in_binary(head: bytes, stream: IO[bytes]) -> Iterator[str]:
    """A search, where a parse would hold all inline weights in memory."""
    for window in (window for window in _windows(head, stream) if _KEY in window):
        for match in _LOCATION.finditer(window):
            length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(match[1]))
            if len(value := window[match.end() : match.end() + length]) == length:
                yield value.decode(errors="replace")


def used_by_others(paths: Collection[Path], model: Path) -> set[Path]:
    """Those of these data files that another file, or a link, in the model's folder points at."""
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
