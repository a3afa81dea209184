"""Audit a model's external-data layout without running it, and name the accidents behind it."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

import onnx

from ort_roundtrip.storage.reader import LFS_POINTER
from ort_roundtrip.storage.tensors import (
    Span,
    byte_size,
    checksum,
    chunks,
    is_external,
    keys_of,
    prepacked_spans,
    read_file,
    span_of,
)
from ort_roundtrip.storage.walk import Held, bodies, held_tensors
from ort_roundtrip.values.models import MIB

PAGE = 4096
# Writers pad to at most this, the granularity at which Windows maps files.
_MOST_PADDING = 65_536

Checksums = dict[tuple[str, int, tuple[int, ...]], set[int]]
# So many LF bytes, each after a CR, are no accident of the weights.
_TELLING_LINE_ENDS = 4

Listing = Callable[[Path], dict[str, Path]]


class Problem(NamedTuple):
    kind: str
    message: str
    tensor: str = ""

    @property
    def is_warning(self) -> bool:
        """Tell whether ORT runs the model all the same, and `rewrite` mends it."""
        return self.kind in ("unaligned", "unreferenced", "overlap", "zero-length")

    @property
    def is_refusal(self) -> bool:
        """Tell whether ORT refuses the model for it, though `rewrite` can read the model."""
        return self.kind in ("ending", "key", "link", "shape-input")

    @property
    def is_damage(self) -> bool:
        return not self.is_warning and not self.is_refusal


def audit(model: onnx.ModelProto, folder: Path) -> list[Problem]:
    problems = list(_repeated_names(model))
    files: dict[str, list[tuple[Span, str]]] = defaultdict(list)
    for held in held_tensors(model):
        if is_external(held.tensor):
            problems += _reference_problems(held)
            for span in (span_of(held.tensor), *prepacked_spans(held.tensor)):
                files[span.location].append((span, held.name))
        else:
            # ORT follows an address even in a tensor that says it is inline.
            values = (entry.value for entry in held.tensor.external_data)
            problems += [_saved_address(held.name, value) for value in values if _is_address(value)]
    listing = cache(_by_folded_name)
    for location, spans in files.items():
        if not _is_address(location) and not leaves_folder(location):
            problems += _file_problems(folder, location, sorted(spans), listing)
    return sorted(problems, key=lambda problem: problem.is_warning)


def _is_address(location: str) -> bool:
    return "_MEM_ADDR_" in location


def _saved_address(name: str, location: str) -> Problem:
    return Problem("address", f"{name!r} is saved as a memory address: {location}", name)


def leaves_folder(location: str) -> bool:
    forms = (PurePosixPath(location), PureWindowsPath(location))
    return any(form.anchor or ".." in form.parts for form in forms)


def _repeated_names(model: onnx.ModelProto) -> Iterator[Problem]:
    for graph in (body for body in bodies(model) if isinstance(body, onnx.GraphProto)):
        for name, count in Counter(tensor.name for tensor in graph.initializer).items():
            if count > 1:
                yield Problem("repeated", f"initializer {name!r} is listed {count} times", name)


def _reference_problems(held: Held) -> Iterator[Problem]:
    name, span, size = held.name, span_of(held.tensor), byte_size(held.tensor)
    if _is_address(span.location):
        yield _saved_address(name, span.location)
        return
    if leaves_folder(span.location):
        yield Problem("outside", f"{name!r} points outside the folder: {span.location!r}", name)
    if span.length != size or size < 0:
        yield Problem("length", f"{name!r} has length {span.length}; its shape needs {size}", name)
    if size and re.fullmatch("0+", keys_of(held.tensor).get("length", "")):
        cause = f"which ORT takes to mean its own {size} bytes, and other tools may not"
        yield Problem("zero-length", f"{name!r} has length 0, {cause}", name)
    if size > MIB and span.offset % PAGE:
        where = f"starts at unaligned offset {span.offset}, off a page boundary"
        yield Problem("unaligned", f"{name!r} is over 1 MiB and {where}", name)


def _file_problems(
    folder: Path, location: str, spans: list[tuple[Span, str]], listing: Listing
) -> Iterator[Problem]:
    path, name = folder / location, spans[0][1]
    # Unlike Path.is_file, this is false for a name that is too long or may not be searched.
    if not os.path.isfile(path):  # noqa: PTH113
        message = f"{name!r} points at {location!r}, which does not exist"
        yield Problem("missing", message + _why_missing(folder, location, listing), name)
        return
    if not os.access(path, os.R_OK):
        yield Problem("missing", f"{location!r} may not be read; get permission for it", name)
        return
    size, needed = path.stat().st_size, max(span.offset + span.length for span, _ in spans)
    if size != needed and _is_lfs_pointer(path):
        cause = "is a Git LFS pointer, not the data; fetch that with `git lfs pull`"
        yield Problem("missing", f"{location!r} {cause}", name)
        return
    if size > needed and _has_text_mode_damage(path, size - needed):
        cause = "was written or copied in text mode: each LF byte became CR LF"
        yield Problem("text-mode", f"{location!r} {cause}; get it again in binary mode", name)
        return
    end, unreferenced = 0, 0
    previous: tuple[Span | None, str] = (None, "")
    for span, name in spans:
        if span.offset < 0 or span.offset + span.length > size:
            wanted = f"bytes {span.offset} to {span.offset + span.length} of {location!r}"
            yield Problem("range", f"{name!r} needs {wanted}, which has {size}", name)
        # Two tensors may share all their bytes, as tied weights do.
        if span.length and span.offset < end and span != previous[0]:
            yield Problem("overlap", f"{name!r} overlaps {previous[1]!r} in {location!r}", name)
        gap = span.offset - end
        # Padding ends on a power of two that is larger than itself.
        if gap > 0 and gap >= min(span.offset & -span.offset, _MOST_PADDING):
            unreferenced += gap
        if span.offset + span.length > end:
            end, previous = span.offset + span.length, (span, name)
    if unreferenced := unreferenced + max(size - end, 0):
        yield Problem("unreferenced", f"{unreferenced} bytes of {location!r} belong to no tensor")


def misplaced(model: onnx.ModelProto, belongs: Callable[[Held], bool | None]) -> Iterator[Problem]:
    """Find tensors on the wrong side of a threshold. `belongs` gives None if either will do."""
    for held in held_tensors(model):
        wanted = belongs(held)
        if wanted is not None and wanted != is_external(held.tensor):
            kind, right = ("inline", "external") if wanted else ("external", "inline")
            about = f"{held.name!r} ({byte_size(held.tensor)} bytes)"
            yield Problem(kind, f"{about} is {kind}, but should be {right}", held.name)


def checksums(model: onnx.ModelProto, folder: Path) -> Checksums:
    """Return the tensors' checksums by name, type and shape, which subgraphs may repeat."""
    found: Checksums = defaultdict(set)
    for held in held_tensors(model):
        name = f"{held.name} ({held.place})" if held.place.startswith("sparse") else held.name
        found[name, held.tensor.data_type, tuple(held.tensor.dims)].add(
            checksum(chunks(held.tensor, folder))
        )
    return dict(found)


def changed(before: Checksums, after: Checksums, may_drop: bool = False) -> Iterator[Problem]:
    for key, sums in before.items():
        name = key[0]
        if key not in after and not may_drop:
            yield Problem("lost", f"{name!r} is gone, or has another type or shape", name)
        elif not after.get(key, sums) <= sums:
            yield Problem("changed", f"{name!r} no longer leads to the same bytes", name)


def _is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(LFS_POINTER)) == LFS_POINTER


def _has_text_mode_damage(path: Path, surplus: int) -> bool:
    """Tell whether a file has `surplus` bytes too many because each LF became CR LF."""
    line_ends, last = 0, b""
    for chunk in read_file(path):
        pairs = (last + chunk).count(b"\r\n")
        if pairs != chunk.count(b"\n"):
            return False
        line_ends, last = line_ends + pairs, chunk[-1:]
    return line_ends >= min(surplus, _TELLING_LINE_ENDS)


def _why_missing(folder: Path, location: str, listing: Listing) -> str:
    """Return a clause to follow "does not exist", with the likely cause and its remedy."""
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


def _by_folded_name(folder: Path) -> dict[str, Path]:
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
