"""The settings and the printing that all commands share."""

import os
import tempfile
from argparse import Namespace
from pathlib import Path

from ort_roundtrip.settings import DEFAULT_OUT, Settings
from ort_roundtrip.text import plain


def settings_of(arguments: Namespace) -> Settings:
    """Return the settings, with a default folder for each command so that no reports collide."""
    # People run the commands from inside a model's folder, which may be read-only.
    if not getattr(arguments, "ort_out", None) and not os.access(".", os.W_OK):
        return Settings.from_arguments(arguments, Path(tempfile.mkdtemp(prefix=f"{DEFAULT_OUT}-")))
    return Settings.from_arguments(arguments, Path(DEFAULT_OUT) / arguments.command)


def say(*lines: str) -> None:
    for line in lines:
        print(plain(line), flush=True)
