"""Keep the model that each step wrote, for people to open."""

import shutil
from argparse import ArgumentParser
from itertools import count
from pathlib import Path

from ort_roundtrip.engine.record import Record
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.wording import nearby


def add_keep_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--keep-stages",
        action="store_true",
        help="keep the model that each step wrote, even a damaged one, in the output folder",
    )


def keep_stages(record: Record, out: Path) -> str:
    """Copy the steps' folders, and say where to."""
    folders = [folder for folder in record.root.iterdir() if folder.name[0].isdigit()]
    if not folders:
        return "warning: --keep-stages has no effect here: no step wrote a model"
    # Always a new folder: the model under test may be one that an earlier run kept.
    names = ("stages" if number == 1 else f"stages-{number}" for number in count(1))
    target = next(out / name for name in names if not (out / name).exists())
    try:
        for folder in folders:
            shutil.copytree(folder, target / folder.name)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error}. Choose another --ort-out.") from None
    return f"stages: {nearby(target)}"
