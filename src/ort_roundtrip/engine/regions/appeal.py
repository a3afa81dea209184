"""Decide whether a user's model gave other outputs for a fault, or only for rounding."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial

from ort_roundtrip.engine.checks import expected_of
from ort_roundtrip.engine.compare import Outputs, Tolerance, first_difference
from ort_roundtrip.engine.localization import NOT_IN_THE_GRAPH, Localization
from ort_roundtrip.engine.record import BASELINE, Record
from ort_roundtrip.engine.regions.graph import Graph
from ort_roundtrip.engine.regions.leeway import moves
from ort_roundtrip.engine.regions.sides import OBSTACLES, optimized, original
from ort_roundtrip.engine.regions.walk import localize
from ort_roundtrip.engine.source import Feed, Sizes
from ort_roundtrip.engine.tolerance import tolerance_of, usual_tolerance
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.storage.tensors import byte_size

_LARGEST_AS_ONE_REGION = 1 << 30


def appealed(record: Record) -> Record:
    """With a localization for each set of inputs on which the last step's outputs differ."""
    last = record.last
    # A change of storage alone leaves the arithmetic as it was.
    may_round = last.name == BASELINE or record.stage.graph_changed or record.runtimes.are_two
    if record.source.is_generated or not last.outputs or not may_round:
        return record
    if not _is_alive(record):
        return record
    found: dict[Sizes, Localization] = {}
    with ExitStack() as stack:
        appeal = _Appeal(record, stack)
        for sizes, got, names in _differing(record):
            found[sizes] = _settled(record, sizes, got) or appeal.judge(sizes, got, names)
            if not found[sizes].is_rounding:
                break
    return replace(record, steps=(*record.steps[:-1], replace(last, localized=found)))


def _is_alive(record: Record) -> bool:
    runtimes = record.runtimes
    return (runtimes.runtime if record.last.step else runtimes.baseline).worker.is_running


def _differing(record: Record) -> Iterator[tuple[Sizes, Outputs, list[str]]]:
    expected, tolerance = expected_of(record), partial(tolerance_of, record)
    for sizes, got in dict(reversed(record.last.outputs)).items():
        want, unsteady = expected.get(sizes, {}), record.behaviour.unsteady
        names = [
            name
            for name in want
            if name in got
            and name not in unsteady
            and first_difference({name: want[name]}, {name: got[name]}, tolerance, unsteady)
        ]
        if names:
            yield sizes, got, names


def _settled(record: Record, sizes: Sizes, got: Outputs) -> Localization | None:
    """What was found for an earlier step with the same outputs."""
    earlier = (done.localized.get(sizes) for done in record.steps[:-1] if done.step)
    return next((each for each in earlier if each and _accounts_for(each, got)), None)


def _accounts_for(found: Localization, got: Outputs) -> bool:
    def usual(name: str, want: Array) -> Tolerance:
        return Tolerance(usual_tolerance(want.dtype))

    theirs = {name: got.get(name) for name in found.outputs}
    return found.is_rounding and not first_difference(found.outputs, theirs, usual)


class _Appeal:
    def __init__(self, record: Record, stack: ExitStack) -> None:
        self._record, self._config = record, dict(record.case.options.config)
        runtime, baseline = record.runtimes.runtime, record.runtimes.baseline
        tested = optimized(record, record.stage, runtime if record.last.step else baseline)
        self._tested = cache(lambda: stack.enter_context(tested))
        self._original = cache(lambda: original(record, record.untouched, baseline))
        # The baseline's graph shows where the two runs part. Only the original can convict.
        self._references: list[Callable[[], Graph]] = [self._original]
        if record.last.step and record.baseline.name == BASELINE:
            theirs = optimized(record, record.untouched, baseline)
            self._references.insert(0, cache(lambda: stack.enter_context(theirs)))

    def judge(self, sizes: Sizes, got: Outputs, names: Collection[str]) -> Localization:
        feed = self._record.feeds[sizes]
        for reference in self._references:
            try:
                found = localize(reference(), self._tested(), feed, names, self._config)
            except OBSTACLES as error:
                return self._as_one_region(sizes, got, names, error)
            if not found.wrong:
                is_whole = _accounts_for(found, got)
                return found if is_whole else replace(found, doubt=NOT_IN_THE_GRAPH)
        return found

    def _as_one_region(
        self, sizes: Sizes, got: Outputs, names: Collection[str], obstacle: Exception
    ) -> Localization:
        record, graph = self._record, self._original()
        reason = f"The graph cannot be compared in parts ({' '.join(str(obstacle).split())[:200]})"
        is_small = sum(map(byte_size, graph.weights.values())) < _LARGEST_AS_ONE_REGION
        if is_small and _is_alive(record) and record.runtimes.baseline.worker.is_running:
            with suppress(*OBSTACLES):
                leeway = _whole_leeway(graph, record.feeds[sizes], names, self._config)
                want, have = (
                    {n: each[n] for n in names} for each in (expected_of(record)[sizes], got)
                )
                if not first_difference(
                    want, have, lambda n, _: Tolerance(absolute=leeway.get(n, 0))
                ):
                    return Localization(regions=1, remark=f"{reason}.", outputs=have)
                reason += ", and as a whole it is further off than rounding explains"
        return Localization(doubt=f"{reason}.")


def _whole_leeway(
    graph: Graph, feed: Feed, names: Collection[str], config: Mapping[str, str]
) -> dict[str, float]:
    feed = graph.by_input(feed)
    graph = graph.taking_branches(feed)
    part = graph.part(names, feed)
    inputs = {name: feed[name] for name in part.inputs}
    return moves(graph.model(part, feed, list(names)), inputs, graph.run, config)
