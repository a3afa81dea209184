"""The folder of `--ort-out`, before the work begins."""

import tempfile
from contextlib import suppress
from pathlib import Path

from ort_roundtrip.errors import InputError

_PAGES = ("report.html", "summary.md")
_RESULTS = ("report.json", "perf.json")
# About what the report of a green run takes.
_LEAST_ROOM = 1 << 17


def withdraw_report(out: Path, is_merged: bool = False) -> None:
    """So that a run which dies cannot pass for the last one. A merged page may lie among runs."""
    for name in _PAGES if is_merged else _PAGES + _RESULTS:
        # `require_folder` says what is wrong with the folder.
        with suppress(OSError):
            (out / name).unlink()


def require_folder(out: Path) -> None:
    """Before the work, so that its results are not lost at the end."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=out) as probe:
            probe.write(bytes(_LEAST_ROOM))
    except OSError as error:
        raise InputError(
            f"Cannot write to {out}: {error.strerror}. Choose another with --ort-out."
        ) from None
