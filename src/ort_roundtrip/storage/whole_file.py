"""Replace the files of a model one at a time, each whole or not at all."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from ort_roundtrip.errors import InputError

_WRITE_BACK_BYTES = 32 << 20


@contextlib.contextmanager
def only_writer(model: Path) -> Iterator[None]:
    """Makes the model's folder, and turns a failure to write into a message."""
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
    """For the only writer of `model`. After an error, `path` is as it was.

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
