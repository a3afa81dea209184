"""Notice when another process changes a model that is being read."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ort_roundtrip.errors import InputError, ModelChanged
from ort_roundtrip.storage.references import locations_in
from ort_roundtrip.values.models import ModelFile


class Stamp:
    """The state of a model's files. Take it before reading them."""

    def __init__(self, model: Path) -> None:
        self.model = model
        # The model comes first: if it stays as it is, these are its data files.
        self._states = {model.absolute(): _state_of(model)}
        with suppress(OSError, InputError):  # The reader says what is wrong with such a file.
            for location in locations_in(model) if model.is_file() else ():
                path = model.absolute().parent / location
                self._states.setdefault(path, _state_of(path))

    def require_unchanged(self) -> None:
        for path, state in self._states.items():
            if _state_of(path) != state:
                raise ModelChanged(
                    f"{self.model} changed while it was being read: {path.name!r} was written, "
                    "replaced or removed. Run this again once nothing is writing the model."
                ) from None

    def release(self) -> None:
        """All reading is done, so the files may change from now on."""
        self.require_unchanged()
        self._states.clear()

    @contextmanager
    def held(self) -> Iterator["Stamp"]:
        """A change ends the block in ModelChanged, in place of any error that it led to."""
        try:
            yield self
        except Exception:
            self.require_unchanged()
            raise
        self.require_unchanged()


def files_state(model: object) -> object:
    """Equal for a case's model only while its files are untouched. A generated one has none."""
    if not isinstance(model, ModelFile):
        return None
    inputs = (each for path in model.input_paths for each in (path, *sorted(path.rglob("*"))))
    return *Stamp(Path(model.path))._states.items(), *map(_state_of, inputs)


def _state_of(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
