"""The folder that holds one case's files."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def case_folder() -> Iterator[Path]:
    prefix = f"ort-case-{secrets.token_hex(4)}-"
    try:
        with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as folder:
            yield Path(folder).resolve()
    except KeyboardInterrupt:
        # It may have come while the folder was being made or removed, which tempfile cannot undo.
        for left in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
            shutil.rmtree(left, ignore_errors=True)
        raise
