"""Keep an option that makes ORT write a file away from the files of a model.

Which keys write, and from which folder, changes with each release and provider. So any value is
taken for a path, from every folder that ORT might start at.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ort_roundtrip.errors import InputError
from ort_roundtrip.scratch import scratch_root

# A value may be a list, or JSON.
_SEPARATORS = re.compile(r"""[,;:|="'{}\[\]]""")
# A data file may be named after a tensor called "1", and most values are numbers.
_NUMBER = re.compile(r"[-+\d.]*")
_NAMES_A_PLACE = re.compile("file|path|dir|folder|name|prefix|cache|dump", re.IGNORECASE)


def is_same_file(one: Path, other: Path) -> bool:
    """By any name or link, and whether or not it exists yet."""
    return _identity(one) == _identity(other)


def _identity(path: Path) -> object:
    try:
        found = path.stat()
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return found.st_dev, found.st_ino


def require_harmless(options: Iterable[tuple[str, str]], files: Iterable[Path]) -> None:
    """`options` are session config entries and provider options. `files` need not exist yet."""
    named = [
        (key, piece)
        for key, value in options
        for piece in {value, *map(str.strip, _SEPARATORS.split(value))}
        if piece and "\0" not in piece
        if _NAMES_A_PLACE.search(key) or not _NUMBER.fullmatch(piece)
    ]
    if not named:
        return
    files = list(files)
    own = {_identity(file): file for file in files}
    homes = {place.parent for file in files for place in (file.absolute(), file.resolve())}
    # The folder of a worker is one below this, and one option may give the folder for another.
    starts = {Path.cwd(), scratch_root() / "worker", *homes}
    starts |= {home.parent for home in homes}
    given = [Path(piece) for _, piece in named if Path(piece).is_absolute()]
    starts |= {*given, *(path.parent for path in given)}
    for key, piece in named:
        for start in starts:
            # Resolved first, as the way to it may lead through a folder that is yet to be made.
            if file := own.get(_identity(Path(os.path.realpath(start / piece)))):
                raise InputError(
                    f"The option {key} names {file}, a file of the model, and ORT could "
                    "overwrite it. Choose another name."
                )
