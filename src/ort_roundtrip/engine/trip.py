"""The state of one round trip, and the means that its steps share."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import onnx

from ort_roundtrip.engine.source import Feed, Sizes, Subject
from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import Worker, WorkerFault
from ort_roundtrip.storage.audit import Checksums, checksums
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.tensors import data_files
from ort_roundtrip.triage.ledger import Ledger
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Symptom

T = TypeVar("T")

_GENERATED_TIMEOUT, _FILE_TIMEOUT = 20, 600
PRELUDE = """\
import onnxruntime as ort


def at(*parts):
    return os.path.join(root, *parts)
"""


@dataclass(frozen=True)
class Runtimes:
    """What cases are run on and judged by."""

    runtime: Runtime
    baseline: Runtime
    ledger: Ledger = field(default_factory=Ledger)
    # Seconds that ORT may take over one step.
    timeout: float | None = None
    # Workers that have run a case which may set off a known memory error.
    suspects: set[Worker] = field(default_factory=set)
    # Called once the baseline stands, and after each step that ends.
    observe: "Callable[[Trip], None]" = lambda trip: None

    def timeout_for(self, subject: Subject) -> float:
        return self.timeout or (_GENERATED_TIMEOUT if subject.is_generated else _FILE_TIMEOUT)

    def stop_workers(self) -> None:
        """The next case gets fresh ones."""
        self.runtime.worker.stop()
        self.baseline.worker.stop()
        self.suspects.clear()


class Fault(Exception):
    """A step went wrong. `check` is the script's way to see that, where ORT raises nothing."""

    def __init__(self, symptom: Symptom, message: str, check: str = "") -> None:
        super().__init__(message)
        self.symptom: Symptom = symptom
        self.check = check


@dataclass(frozen=True)
class Stage:
    """The model as some step left it."""

    path: Path
    # The last folder that our own code wrote, and the script that leads from it to `path`.
    start: Path | None = None
    script: tuple[str, ...] = ()
    # The sizes that its shapes are fixed to.
    sizes: Sizes | None = None
    # Lines that each later session must run to fix them, if the file does not hold them.
    overrides: tuple[str, ...] = ()
    # Pairs of input name and axis that a session must report as fixed.
    fixed_axes: tuple[tuple[str, int], ...] = ()
    # More has changed than where the weights are, so a model may round in another way.
    graph_changed: bool = False

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def is_onnx(self) -> bool:
        return self.path.suffix != ".ort"

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The graph, without its external data. Do not change it: use `editable`."""
        return read_model(self.path) if self.is_onnx else onnx.ModelProto()

    def editable(self) -> onnx.ModelProto:
        return read_model(self.path)

    @cached_property
    def data_files(self) -> list[str]:
        return data_files(self.model)

    @cached_property
    def checksums(self) -> Checksums:
        return checksums(self.model, self.folder)


@dataclass
class Trip:
    case: Case
    runtimes: Runtimes
    subject: Subject
    # A new folder. Each step writes to one of its own inside.
    root: Path
    source: Stage
    # Every set of inputs that the case uses. Scripts know them as the list `feeds`.
    feeds: dict[Sizes, Feed]
    # What scripts know as `root`, while a reload has the stage's folder somewhere else.
    moved_root: Path | None = None
    stage: Stage = field(init=False)
    # The stage that the last step to change the model started from.
    previous: Stage = field(init=False)
    # The stage that the first FixShapes started from.
    dynamic: Stage | None = None
    # What the current step has written, though it may not have passed its audit.
    written: Stage | None = None
    # The current step's script so far.
    lines: list[str] = field(default_factory=list)
    stage_name: str = "control"
    steps_begun: int = 0
    # Each with the trip as it stood then. The trip goes on past a fault that ORT puts up with.
    faults: "list[tuple[Fault | WorkerFault, Trip]]" = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The outputs to judge by, and the lines that gave them if this runtime did.
    expected: dict[Sizes, dict[str, Any]] = field(default_factory=dict)
    expected_lines: list[str] = field(default_factory=list)
    # How far each of the baseline's outputs is from the control's.
    spread: dict[str, float] = field(default_factory=dict)
    # The outputs that are random, each with the axes whose size is.
    unsteady: dict[str, set[int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.stage = self.previous = self.source

    def new_path(self, name: str = "model.onnx") -> Path:
        """A place for the current step's model, in a folder that does not exist yet."""
        return self.root / f"{self.steps_begun}-{self.stage_name}" / name

    def spell(self, path: Path) -> str:
        """The expression for `path` in a script."""
        if path == self.source.path:
            return "source"
        return f"at({path.relative_to(self.root).as_posix()!r})"

    def run(self, *lines: str, on: Runtime | None = None, **values: Any) -> Any:
        """Run lines in the worker, and keep them for the standalone script."""
        self.lines += lines
        return self.ask("\n".join(lines), on=on, **values)

    def ask(self, script: str, on: Runtime | None = None, **values: Any) -> Any:
        """Run lines that the standalone script has no use for."""
        worker, root = (on or self.runtimes.runtime).worker, str(self.moved_root or self.root)
        return worker.call(script, self.runtimes.timeout_for(self.subject), root=root, **values)

    def script_so_far(self) -> list[str]:
        return [*(self.written or self.stage).script, *self.lines]

    def script_start(self) -> Path | None:
        """The folder that those lines need, besides the source."""
        return (self.written or self.stage).start

    def wrote(self, path: Path, **changes: Any) -> Stage:
        """The next stage, written by our own code. A script starts from its bytes."""
        self.written = replace(self.stage, path=path, start=path.parent, script=(), **changes)
        return self.written

    def scripted(self, path: Path, **changes: Any) -> Stage:
        """The next stage, written by the lines that this step ran."""
        script = (*self.stage.script, *self.lines)
        self.lines = []
        self.written = replace(self.stage, path=path, script=script, **changes)
        return self.written


class Routes(dict[str, T]):
    """Named ways to do one thing. The strategies draw from whatever is registered."""

    def __init__(self, what: str) -> None:
        super().__init__()
        self._what = what

    def add(self, name: str) -> Callable[[T], T]:
        return lambda route: self.setdefault(name, route)

    def __missing__(self, name: str) -> T:
        raise InputError(f"There is no {self._what} {name!r}; use one of {', '.join(self)}.")
