"""A temporary folder that Ctrl-C does not leave behind."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch_folder(purpose: str) -> Iterator[Path]:
    prefix = f"ort-{purpose}-{secrets.token_hex(4)}-"
    try:
        with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except KeyboardInterrupt:
        # It may have come while the folder was being made or removed, which tempfile cannot undo.
        for left in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
            shutil.rmtree(left, ignore_errors=True)
        raise
