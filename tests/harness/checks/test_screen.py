"""The screen may spare a mutant its full run only if that run would find nothing."""

import pytest

from ort_roundtrip.checks.screen import Screener
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.runtime.worker import Worker
from ort_roundtrip.triage.verdict import Triage
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Mutant

# The operator of a graph's first node chooses its fault.
FAULTS = """
    def on_run(session, outputs):
        is_optimized = int(session.get_session_options().graph_optimization_level)
        operator = session.model.graph.node[0].op_type
        if operator == "Abs" and is_optimized:
            outputs[0] = outputs[0] + np.float32(0.01)
        if operator == ("Neg" if is_optimized else "Floor"):
            raise RuntimeError("planted")
        if operator == "Ceil" and is_optimized:
            os.abort()
"""


def case_of(operator):
    graph = f"mutant (float[4] x) => (float[4] y) {{ y = {operator}(x) }}"
    return Case(Mutant(f'<ir_version: 8, opset_import: ["": 17]> {graph}'))


@pytest.fixture(scope="module")
def screened(plant):
    with open_runtime(str(plant(FAULTS))) as runtime:
        screener = Screener(Runtimes(runtime, runtime))

        def status_of(*operators):
            seen = screener.begin([*map(case_of, operators)], listens=False).result()
            return [seen[case_of(op)].status for op in operators]

        yield status_of
        screener.close()


def test_wrong_value_or_error_of_the_optimizer_is_left_for_a_full_run(screened):
    assert screened("Abs", "Relu", "Neg", "Floor") == [None, "passed", None, "invalid"]


def test_crash_is_left_for_a_full_run_and_spares_the_next_case(screened):
    assert screened("Relu", "Ceil", "Sign") == ["passed", None, "passed"]


@pytest.mark.parametrize("given", [None, 70])
def test_only_a_hang_that_would_be_a_finding_is_waited_for_in_full(given, monkeypatch):
    waits, call = {}, Worker.call

    def noting(worker, script, timeout, *arguments, **values):
        if "InferenceSession(" in script:
            waits["control" if "ORT_DISABLE_ALL" in script else "optimized"] = timeout
        return call(worker, script, timeout, *arguments, **values)

    with open_runtime(None) as runtime:
        monkeypatch.setattr(Worker, "call", noting)
        assert Triage(Runtimes(runtime, runtime, given)).outcome(case_of("Relu")).status == "passed"
    assert waits == {"control": given or 5, "optimized": given or 20}
