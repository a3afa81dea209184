"""Recognize the accidents that befall files on their way to a user."""

import os
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ort_roundtrip.storage.tensors import read_file

LFS_POINTER = b"version https://git-lfs"
# So many LF bytes, each after a CR, are no accident of the weights.
_TELLING_LINE_ENDS = 4

Listing = Callable[[Path], dict[str, Path]]


def is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(LFS_POINTER)) == LFS_POINTER


def has_text_mode_damage(path: Path, surplus: int) -> bool:
    """For a file that has `surplus` bytes too many. A sound one is left at its first bare LF."""
    line_ends, last = 0, b""
    for chunk in read_file(path):
        pairs = (last + chunk).count(b"\r\n")
        if pairs != chunk.count(b"\n"):
            return False
        line_ends, last = line_ends + pairs, chunk[-1:]
    return line_ends >= min(surplus, _TELLING_LINE_ENDS)


def why_missing(folder: Path, location: str, listing: Listing) -> str:
    """A clause to follow "does not exist". Cache `listing` when many files may be missing."""
    if "\\" in location:
        return f"; its backslashes work only on Windows, so it should be {_slashed(location)!r}"
    if os.path.islink(folder / location):  # noqa: PTH114 (Path's test raises for odd names)
        return "; it is a link to a file that is gone, so download the model again"
    if (twin := _spelled_otherwise(folder, location, listing)) and twin != location:
        return f"; {twin!r} does, and differs only in case or in how accents are coded: rename it"
    return "; copy the data file along with the model"


def _slashed(location: str) -> str:
    return location.replace("\\", "/")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def by_folded_name(folder: Path) -> dict[str, Path]:
    with suppress(OSError):
        return {_folded(path.name): path for path in folder.iterdir()}
    return {}


def _spelled_otherwise(folder: Path, location: str, listing: Listing) -> str | None:
    path = folder
    try:
        for part in Path(location).parts:
            path = listing(path)[_folded(part)]
        return path.relative_to(folder).as_posix() if path.is_file() else None
    except (OSError, KeyError):
        return None
