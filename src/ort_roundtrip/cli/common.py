"""What the commands share."""

import os
import tempfile
from argparse import Namespace
from pathlib import Path

from ort_roundtrip.settings import DEFAULT_OUT, Settings
from ort_roundtrip.text import plain


def settings_of(arguments: Namespace) -> Settings:
    """Each command has a default folder of its own, so that it overwrites no run's report."""
    # People run the commands from inside a model's folder, which may be read-only.
    if not getattr(arguments, "ort_out", None) and not os.access(".", os.W_OK):
        return Settings.from_arguments(arguments, Path(tempfile.mkdtemp(prefix=f"{DEFAULT_OUT}-")))
    return Settings.from_arguments(arguments, Path(DEFAULT_OUT) / arguments.command)


def say(*lines: str) -> None:
    for line in lines:
        print(plain(line), flush=True)
