"""What the commands share."""

from argparse import Namespace
from pathlib import Path

from ort_roundtrip.output.wording import plain
from ort_roundtrip.settings import DEFAULT_OUT, Settings


def settings_of(arguments: Namespace) -> Settings:
    """Each command has a default folder of its own, so that it overwrites no run's report."""
    return Settings.from_arguments(arguments, Path(DEFAULT_OUT) / arguments.command)


def say(*lines: str) -> None:
    for line in lines:
        print(plain(line), flush=True)
