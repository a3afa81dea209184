"""What ORT means to round or to saturate is no finding, and a real fault beside it still is."""

import numpy as np
import onnx
import pytest

from ort_roundtrip.checks.flow import Flow
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.run import open_run
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Mutant
from ort_roundtrip.values.steps import FixShapes, Reload

# Every value lies past the second pair's range, where no nudge of an input shows.
TWO_PAIRS = """
    <ir_version: 9, opset_import: ["": 19], metadata_props: ["ranges": "x=20..30"]>
    mutant (float[4] x) => (float[4] y)
    <float scale = {0.125}, int8 zero = {-40}, int8 again_zero = {20}> {
      first = QuantizeLinear(x, scale, zero)
      once = DequantizeLinear(first, scale, zero)
      second = QuantizeLinear(once, scale, again_zero)
      y = DequantizeLinear(second, scale, again_zero)
    }
"""
# With no rows in x, the kernel does not check that b has as many.
TIED_TO_A_WEIGHT = """
    <ir_version: 8, opset_import: ["": 17]>
    mutant (float[batch, 3] x) => (float[?, ?] y) <float[2, 3] b> { y = Concat <axis = 1> (x, b) }
"""
TWO_STEPS_OFF = """
    def on_run(session, outputs):
        if int(session.get_session_options().graph_optimization_level):
            outputs[0] = outputs[0] + np.float32(0.25)
"""


@pytest.mark.parametrize(("fault", "status"), [("", "passed"), (TWO_STEPS_OFF, "failed")])
def test_two_pairs_made_one_may_move_the_end_of_their_range(fault, status, plant, tmp_path):
    with open_run(Settings(tmp_path, runtime=str(plant(fault)), ledger="off")) as run:
        assert run.triage.outcome(Case(Mutant(TWO_PAIRS))).status == status


@pytest.mark.parametrize("call", ["MatMulInteger(x, w)", "QLinearConv(x, s, z, w, s, z, s, z)"])
@pytest.mark.parametrize(("largest", "may_saturate"), [(127, False), (255, True)])
def test_integer_product_is_left_unjudged_only_if_it_may_saturate(call, largest, may_saturate):
    graph = onnx.parser.parse_graph(f"product () => () {{ y = {call} }}")
    values = {"x": np.array([largest], np.uint8), "w": np.array([-128], np.int8)}
    assert any(Flow(graph, values, {"session.x64quantprecision": "1"}).lossy()) == may_saturate
    assert not any(Flow(graph, values, {}).lossy())


def test_mutant_that_is_fixed_at_a_size_which_it_cannot_have_is_no_finding(tmp_path):
    steps = FixShapes(route="override-name", sizes=(0,)), Reload()
    with open_run(Settings(tmp_path, ledger="off")) as run:
        outcome = run.triage.outcome(Case(Mutant(TIED_TO_A_WEIGHT), steps))
    assert outcome.status == "unsupported"


@pytest.mark.parametrize(("count", "is_defined"), [(2, True), (3, False)])
def test_split_has_a_meaning_only_with_as_many_outputs_as_it_asks_for(count, is_defined):
    graph = onnx.parser.parse_graph(f"g () => () {{ a, b = Split <num_outputs = {count}> (x) }}")
    assert any(Flow(graph, {}, {}).undefined()) != is_defined
