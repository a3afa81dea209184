"""Put a workload's files in place, and measure both its sides."""

import random
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path

import numpy as np
import xxhash

from ort_roundtrip.costs.gauge import Costs, Gauge, Loadable
from ort_roundtrip.costs.workloads.workload import Workload
from ort_roundtrip.engine.record import Record, Runtimes
from ort_roundtrip.engine.recorder import PRELUDE, Recorder, ask
from ort_roundtrip.engine.run import STEPS
from ort_roundtrip.engine.source import Feed, Sizes, Source, source_of
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.errors import InputError, Unsupported
from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.runtime.releases import missing_features
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.steps import FixShapes, OrtSave, Reload

_TIMEOUT = 20
# What keeps a workload from being measured.
MISHAPS = (WorkerFault, Unsupported, InputError)


@dataclass(frozen=True)
class Laid:
    """A workload whose files are in place."""

    workload: Workload
    # On the runtime under test, after the steps. It has run nothing.
    record: Record
    # The baseline's, then the candidate's.
    sides: tuple[Loadable, Loadable]


class Bench:
    def __init__(self, runtimes: Runtimes, folder: Path, stack: ExitStack) -> None:
        self.runtimes, self._folder, self._numbers = runtimes, folder, count()
        self._new = stack.enter_context(Gauge(runtimes.runtime, self._timeout))
        self._old = stack.enter_context(Gauge(runtimes.baseline, self._timeout))
        self._stored: dict[object, dict[str, Path]] = {}
        # One model is stored in several ways in a row, and its weights are slow to draw.
        self._source_of = lru_cache(1)(lambda case: source_of(case, newest_opset=0))

    @property
    def _timeout(self) -> float:
        return self.runtimes.timeout or _TIMEOUT

    def gauges(self, workload: Workload) -> tuple[Gauge, Gauge]:
        return self._old if workload.against == "runtime" else self._new, self._new

    def restart(self) -> None:
        """What comes next is measured in fresh workers."""
        self._old.stop()
        self._new.stop()

    def measure(self, laid: Laid, metrics: Collection[str]) -> tuple[Costs, Costs]:
        """The baseline's and the candidate's, taken in either order."""
        sides = list(zip(self.gauges(laid.workload), laid.sides, strict=True))
        order = random.SystemRandom().sample((0, 1), 2)
        costs = {index: sides[index][0].take(sides[index][1], metrics) for index in order}
        return costs[0], costs[1]

    def settle(self, laid: Laid, core: int) -> None:
        """Cores can differ in speed. It holds until the next restart."""
        for gauge, side in zip(self.gauges(laid.workload), laid.sides, strict=True):
            gauge.call(side, "settle_on(core)", core=core)

    def lay(self, workload: Workload, source: Source | None = None) -> Laid:
        """With a `source`, that stands for the case's model. It may raise as a step does."""
        case, runtimes, is_stored = workload.case, self.runtimes, source is not None
        source = source or self._source_of(Case(case.model, seed=case.seed))
        sizes = sizes_of(case)
        has_steps = any(not isinstance(step, Reload) for step in case.steps)
        feeds = {sizes: source.feeds(sizes)} if has_steps or is_stored else {}
        root = self._folder / str(next(self._numbers))
        record = _after_steps(case, runtimes.alone(runtimes.runtime), source, root / "new", feeds)
        before = record.previous if workload.against == "step" else record.stage
        if workload.against == "runtime" and any(isinstance(s, OrtSave) for s in case.steps):
            # One runtime need not load what another has saved.
            alone = runtimes.alone(runtimes.baseline)
            before = _after_steps(case, alone, source, root / "old", feeds).stage
        feed: Feed | dict[str, Path] = {}
        if is_stored:
            feed = feeds[sizes]
        elif any(metric.startswith("run") for metric in workload.metrics):
            feed = self._stored_feed(workload, source, sizes)
        old, new = (
            Loadable(s.path, case.options, feed, s.overrides) for s in (before, record.stage)
        )
        return Laid(workload, record, (old, new))

    @contextmanager
    def laid(self, workload: Workload) -> Iterator[Laid]:
        laid = self.lay(workload)
        try:
            yield laid
        finally:
            shutil.rmtree(laid.record.root.parent, ignore_errors=True)

    def _stored_feed(self, workload: Workload, source: Source, sizes: Sizes) -> dict[str, Path]:
        """Thousands of workloads have a few hundred arrays between them."""
        ranges = workload.model.text.partition("metadata_props")[2].partition("]")[0]
        inputs = (value.SerializeToString() for value in source.model.graph.input)
        key = ranges, sizes, workload.case.seed, *inputs
        if key not in self._stored:
            self._stored[key] = {k: self._store(v) for k, v in source.feeds(sizes).items()}
        return self._stored[key]

    def _store(self, array: np.ndarray) -> Path:
        array = array.astype(str) if array.dtype == object else array
        content = xxhash.xxh3_64_hexdigest(array.tobytes())
        path = self._folder / f"{content}-{array.dtype.name}-{array.shape}.npy"
        if not path.exists():
            np.save(path, array)
        return path


def sizes_of(case: Case) -> Sizes:
    fixed = [step.sizes for step in case.steps if isinstance(step, FixShapes)]
    reloaded = [step.sizes[0] for step in case.steps if isinstance(step, Reload)]
    return [*fixed[-1:], *reloaded, *Reload().sizes][0]


def _after_steps(
    case: Case, runtimes: Runtimes, source: Source, root: Path, feeds: dict[Sizes, Feed]
) -> Record:
    path = source.path or root / "source" / "model.onnx"
    (root / "source").mkdir(parents=True)
    if source.path is None:
        path.write_bytes(source.model.SerializeToString())
    record = Record(case, runtimes, source, root, Stage(path), feeds)
    for step in (step for step in case.steps if not isinstance(step, Reload)):
        if isinstance(step, OrtSave):
            runtime = runtimes.runtime
            lacking = {*missing_features(runtime.version), *runtime.provider.limits}
            if lacking & features_of(case):
                raise Unsupported(f"{runtime} cannot save a model in that way")
            ask(record, PRELUDE, reset=True, source=str(path))
        recorder = Recorder(record, step.tag, step)
        STEPS[type(step)](recorder, step)
        record = recorder.finished()
    return record


@contextmanager
def open_bench(runtimes: Runtimes) -> Iterator[Bench]:
    with scratch_folder("costs") as folder, ExitStack() as stack:
        yield Bench(runtimes, folder.resolve(), stack)
