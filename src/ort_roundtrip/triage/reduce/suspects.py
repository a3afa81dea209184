"""Try the passes on a wrong region alone, which takes far less time than on its whole model."""

import time

from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Record
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.triage.diagnose import diagnosed
from ort_roundtrip.triage.known import finding_of
from ort_roundtrip.triage.reduce.nodes import fewest_nodes
from ort_roundtrip.triage.reduce.reproducer import SameFault, case_up_to, on_one_set
from ort_roundtrip.values.outcome import Finding

# To cut a smaller model takes longer than to try every pass on it.
_FEWEST_NODES = 50


def likely_passes(failed: Record, finding: Finding, seconds: float) -> tuple[str, ...]:
    """Return the passes that cure the region. The caller must try them on the whole model."""
    is_large = sum(len(body.node) for body in bodies(failed.source.model)) >= _FEWEST_NODES
    if not is_large or not failed.failure.operators or failed.compares_two_files:
        return ()
    case = on_one_set(case_up_to(failed))
    fails = SameFault(case, failed.runtimes, finding, time.monotonic() + seconds)
    reproducer = fewest_nodes(failed, fails, or_whole=False)
    if reproducer is None:
        return ()
    with run_case(case, failed.runtimes, reproducer.source_for(case)) as record:
        small = next(record.at_failures(), None)
        return diagnosed(small, finding_of(small), seconds).passes if small else ()
