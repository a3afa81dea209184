"""The folder of `--ort-out`, in which a run replaces only its own unedited files.

Each file that a run writes there holds a checksum of the rest of its text.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from ort_roundtrip.errors import InputError

PAGES = ("report.html", "summary.md")
REPORT = (*PAGES, "report.json")
# Stands in a text where `with_checksum` is to fill in the number.
CHECKSUM = "ort-roundtrip checksum "
_CHECKSUM = re.compile(f"{CHECKSUM}[0-9a-f]*")
# How each file began in the releases that wrote no checksum.
_OLD_OPENINGS = {
    "report.html": r"<!doctype html>.{,300}<title>ort-roundtrip",
    "summary.md": r"## ort-roundtrip: ",
    "report.json": r'{\s+"format": 1,\s+"seed": ',
    "coverage.json": r'{\s+"format": 1,\s+"met": ',
    "perf.json": r'{\s+"format": 1,\s+"before": ',
}
# About what the report of a green run takes.
_LEAST_ROOM = 1 << 17


def with_checksum(text: str) -> str:
    rest = _CHECKSUM.sub("", text).encode(errors="backslashreplace")
    return _CHECKSUM.sub(CHECKSUM + hashlib.sha256(rest).hexdigest()[:16], text)


def _text_of(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            return path.read_bytes().decode(errors="replace")
    return ""


def is_unedited(path: Path) -> bool:
    text = _text_of(path)
    return CHECKSUM in text and with_checksum(text) == text


def numbered(path: Path) -> Iterator[Path]:
    """Yield NAME, NAME-2, NAME-3 and so on."""
    yield path
    yield from (path.with_name(f"{path.name}-{number}") for number in count(2))


def withdraw_report(out: Path, is_merged: bool = False) -> None:
    """Remove the last run's report, so that a run which dies cannot pass for that one."""
    # A merged page may lie beside the report.json that it was made from.
    for path in (out / name for name in (PAGES if is_merged else _OLD_OPENINGS)):
        # `require_folder` says what is wrong with the folder.
        with suppress(OSError):
            _back_up_if_old(path)
            if is_unedited(path):
                path.unlink()


def _back_up_if_old(path: Path) -> None:
    """Rename a file that an earlier release wrote, because nothing tells whether it was edited."""
    text = _text_of(path)
    if text and CHECKSUM not in text and re.match(_OLD_OPENINGS[path.name], text, re.DOTALL):
        backups = numbered(path.with_name(f"{path.name}.bak"))
        path.rename(next(each for each in backups if not os.path.lexists(each)))


def require_replaceable(path: Path) -> None:
    _back_up_if_old(path)
    # Another run in the same folder may withdraw the file between the two looks.
    if not is_unedited(path) and os.path.lexists(path):
        why = "has been edited" if CHECKSUM in _text_of(path) else "is not ort-roundtrip's"
        raise InputError(
            f"{path} {why}, and this run would replace it. "
            "Move it, or choose another folder with --ort-out."
        )


def require_folder(out: Path, names: Iterable[str] = REPORT) -> None:
    """Refuse a folder that cannot take these files, before the work whose results would be lost."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=out) as probe:
            probe.write(bytes(_LEAST_ROOM))
    except OSError as error:
        raise InputError(
            f"Cannot write to {out}: {error.strerror}. Choose another with --ort-out."
        ) from None
    for name in names:
        require_replaceable(out / name)
