"""Put a workload's files in place, and take a quick measure of both its sides."""

import random
from collections.abc import Collection, Hashable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import xxhash

from ort_roundtrip.checks.costs import contest_of
from ort_roundtrip.engine.record import Record, Runtimes
from ort_roundtrip.engine.run import stored_case
from ort_roundtrip.engine.source import Source, source_of
from ort_roundtrip.generate.patterns import parse_pattern
from ort_roundtrip.generate.workloads.workload import Workload
from ort_roundtrip.measure.meter import CostMeter, Costs
from ort_roundtrip.measure.timer import Contest
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.values.arrays import Array, Sizes
from ort_roundtrip.values.case import Case


@dataclass(frozen=True)
class PreparedWorkload:
    workload: Workload
    # On the runtime under test, after the steps. It has run nothing.
    record: Record
    contest: Contest


class Bench:
    def __init__(self, runtimes: Runtimes, folder: Path) -> None:
        self.runtimes, self._folder = runtimes, folder
        self._meters = CostMeter(runtimes.baseline), CostMeter(runtimes.runtime)
        # Thousands of workloads have a few hundred arrays between them.
        self._feeds: dict[Hashable, dict[str, Path]] = {}
        # One model is stored in several ways in a row, and its weights are slow to draw.
        self._source_of = lru_cache(1)(lambda case: source_of(case, runtimes.newest_opset))

    def meters(self, workload: Workload) -> tuple[CostMeter, CostMeter]:
        return self._meters[workload.against == "step"], self._meters[1]

    def close(self) -> None:
        """Stop the meters' workers, so that what comes next is measured in fresh ones."""
        for meter in self._meters:
            meter.close()

    def take(self, prepared: PreparedWorkload, metrics: Collection[str]) -> tuple[Costs, Costs]:
        """Return the baseline's costs and the candidate's, taken in either order."""
        sides = prepared.contest.baseline, prepared.contest.candidate
        meters, order = self.meters(prepared.workload), random.SystemRandom().sample((0, 1), 2)
        costs = {at: meters[at].take(sides[at], metrics) for at in order}
        return costs[0], costs[1]

    @contextmanager
    def prepared(self, workload: Workload) -> Iterator[PreparedWorkload]:
        """Yield the workload with its files in place. This may raise as any step does."""
        case = workload.case
        source = self._source_of(Case(case.model, seed=case.seed))
        stored = partial(self._stored_feed, workload, source)
        mapped = replace(
            source, feeds=lambda sizes: {n: _mapped(p) for n, p in stored(sizes).items()}
        )
        with (
            stored_case(case, self.runtimes, mapped) as record,
            contest_of(record, workload.against, workload.metrics) as contest,
        ):
            feed = stored(record.main_sizes)
            old, new = (replace(side, feed=feed) for side in (contest.baseline, contest.candidate))
            yield PreparedWorkload(workload, record, replace(contest, baseline=old, candidate=new))

    def _stored_feed(self, workload: Workload, source: Source, sizes: Sizes) -> dict[str, Path]:
        ranges = parse_pattern(workload.model.pattern, workload.model.text).ranges
        inputs = [(v.SerializeToString(), ranges.get(v.name)) for v in source.model.graph.input]
        if (key := (sizes, workload.case.seed, *inputs)) not in self._feeds:
            self._feeds[key] = {name: self._store(a) for name, a in source.feeds(sizes).items()}
        return self._feeds[key]

    def _store(self, array: Array) -> Path:
        array = array.astype(str) if array.dtype == object else array
        content = xxhash.xxh3_64_hexdigest(array.tobytes())
        path = self._folder / f"{content}-{array.dtype.name}-{array.shape}.npy"
        if not path.exists():
            np.save(path, array)
        return path


@lru_cache(maxsize=64)
def _mapped(path: Path) -> Array:
    array: Array = np.load(path)
    return array.astype(object) if array.dtype.kind == "U" else array


@contextmanager
def open_bench(runtimes: Runtimes) -> Iterator[Bench]:
    with scratch_folder("costs") as folder, closing(Bench(runtimes, folder.resolve())) as bench:
        yield bench
