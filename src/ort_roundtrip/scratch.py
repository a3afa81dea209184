"""Temporary folders that Ctrl-C does not leave behind, under names that ORT can take."""

import atexit
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from ort_roundtrip.errors import InputError
from ort_roundtrip.text import is_utf8

_until_exit = ExitStack()
atexit.register(_until_exit.close)


def scratch_root() -> Path:
    chosen = Path(tempfile.gettempdir())
    return chosen if is_utf8(chosen.resolve()) else Path("/tmp")


@contextmanager
def scratch_folder(purpose: str) -> Iterator[Path]:
    root, prefix = scratch_root(), f"ort-{purpose}-{secrets.token_hex(4)}-"
    try:
        with tempfile.TemporaryDirectory("", prefix, root, ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except KeyboardInterrupt:
        # It may have come while the folder was being made or removed, which tempfile cannot undo.
        for left in root.glob(f"{prefix}*"):
            shutil.rmtree(left, ignore_errors=True)
        raise


def as_ort_takes_it(file: Path) -> Path:
    """The same file, by way of a link to its folder if the folder's path is not UTF-8."""
    if not is_utf8(file.name):
        raise InputError(f"ORT cannot open {file}, as its name is not UTF-8. Rename the file.")
    return file if is_utf8(file) else _link_to(file.absolute().parent) / file.name


@cache
def _link_to(folder: Path) -> Path:
    link = _until_exit.enter_context(scratch_folder("link")) / "folder"
    link.symlink_to(folder, target_is_directory=True)
    return link
