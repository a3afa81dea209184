"""Note what each generated case reached in ORT."""

from collections.abc import Hashable
from contextlib import suppress

from ort_roundtrip.engine.optimized_graph import optimized_graph
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.source import Source
from ort_roundtrip.runtime.catalog import kernel_name, kernels_of
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.coverage import Reach, features_of_reach


class Reaching:
    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._met: set[Hashable] = set()

    def note(self, record: Record) -> set[str]:
        """Return the case's passes, and any kernels that were looked up, as features."""
        reach, runtime, passes = self._reach, record.runtime, record.passes
        reach.passes |= passes
        kernels: frozenset[str] = frozenset()
        marks = self.new_marks(record.case, record.source, passes)
        # A provider that compiles its nodes has no kernels to list, and saves no graph.
        if marks and record.is_complete and runtime.provider.is_cpu:
            self._met |= marks
            reach.known_kernels = reach.known_kernels or kernels_of(runtime)
            known_passes, kernels = passes_and_kernels(record)
            reach.known_passes |= known_passes
            reach.kernels |= kernels
        return features_of_reach(passes, kernels)

    def new_marks(self, case: Case, source: Source, passes: frozenset[str]) -> set[Hashable]:
        """A look at the kernels takes another session, so it is kept for what may have new ones."""
        operators = {node.op_type for body in bodies(source.model) for node in body.node}
        origin = getattr(case.model, "pattern", "")
        marks: set[Hashable] = {*operators, *((origin, name) for name in passes)}
        return marks - self._met


def passes_and_kernels(record: Record) -> tuple[frozenset[str], frozenset[str]]:
    """Return the passes that ORT tries on the untouched model, and the kernels that it ends in."""
    with suppress(WorkerFault), optimized_graph(record.subject(record.untouched)) as graph:
        return graph.tried, frozenset(kernel_name(f"{n.domain}.{n.op_type}") for n in graph.nodes)
    return frozenset(), frozenset()
