"""Note what each generated case reached in ORT."""

from collections.abc import Hashable

from ort_roundtrip.engine.census import census_of
from ort_roundtrip.engine.record import Record, Runtimes
from ort_roundtrip.engine.run import run_case
from ort_roundtrip.engine.source import Source
from ort_roundtrip.graphs.patterns import patterns
from ort_roundtrip.runtime.catalog import kernels_of
from ort_roundtrip.search.corpus import pattern_case
from ort_roundtrip.search.reach import Reach, features_of_reach
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Mutant


class Reaching:
    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._met: set[Hashable] = set()

    def note(self, record: Record) -> set[str]:
        """Return the case's passes, and any kernels that were looked up, as features."""
        reach, runtime = self._reach, record.runtimes.runtime
        steps = [done for done in record.steps if done.step or not record.runtimes.are_two]
        passes = frozenset().union(*(done.passes for done in steps))
        reach.passes |= passes
        kernels: frozenset[str] = frozenset()
        marks = self.new_marks(record.case, record.source, passes)
        # A provider that compiles its nodes has no kernels to list, and saves no graph.
        if marks and record.is_complete and runtime.provider.is_cpu:
            self._met |= marks
            reach.known_kernels = reach.known_kernels or kernels_of(runtime)
            known_passes, kernels = census_of(record)
            reach.known_passes |= known_passes
            reach.kernels |= kernels
        return features_of_reach(passes, kernels)

    def new_marks(self, case: Case, source: Source, passes: frozenset[str]) -> set[Hashable]:
        """A look at the kernels takes another session, so it is kept for what may have new ones."""
        operators = {node.op_type for body in bodies(source.model) for node in body.node}
        origin = case.model.pattern if isinstance(case.model, Mutant) else ""
        marks: set[Hashable] = {*operators, *((origin, name) for name in passes)}
        return marks - self._met


def survey(runtimes: Runtimes) -> dict[str, set[str]]:
    """For each pattern, the passes and the kernels that it reaches, with free shapes or fixed."""
    reached: dict[str, set[str]] = {name: set() for name in patterns()}
    for name, pattern in patterns().items():
        for shapes in ("declared", "static"):
            with run_case(
                pattern_case(pattern, shapes), runtimes.alone(runtimes.runtime)
            ) as record:
                kernels = census_of(record).kernels if record.is_complete else ()
                reached[name].update(record.passes, kernels)
    return reached
