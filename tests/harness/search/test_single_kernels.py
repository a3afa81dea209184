"""Models of one operator: what is drawn, and the faults of kernels that they find."""

import sys
from collections import Counter
from dataclasses import replace

import onnx
import pytest
from hypothesis import given, settings
from packaging.version import Version

from ort_roundtrip import Case, Mutant, operators
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.mutant import build_mutant
from ort_roundtrip.generate.operators.draw import tables
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.search.operators import USUAL_EXAMPLES, cases_of, forms_in_focus
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.run import open_run
from ort_roundtrip.triage.verdict import Triage

BASELINE = f"--ort-baseline={sys.executable}"
WRONG_IN_FLOAT16 = """
    def on_run(session, outputs):
        if b"Clip" in session._onnx_bytes and outputs[0].dtype == "float16":
            outputs[0] = np.maximum(outputs[0], np.float16(0))
"""
WRONG_ON_THREADS = """
    def on_run(session, outputs):
        is_shared = session.get_session_options().intra_op_num_threads > 1
        if is_shared and outputs[0].size > 10_000:
            outputs[0].reshape(-1)[-1] += 1
"""
REUSES_ITS_OUTPUT = """
    def on_run(session, outputs):
        if hasattr(session, "last") and session.last.dtype.kind == "f":
            session.last += 1
        session.last = outputs[0]
"""
WRONG_WHEN_OPTIMIZED = """
    def on_run(session, outputs):
        if int(session.get_session_options().graph_optimization_level):
            outputs[0] = outputs[0] // 2
"""


@pytest.fixture(scope="module")
def wrong_and_sound(plant):
    fault = "def on_run(session, outputs): outputs[0] = outputs[0] + 7"
    with open_runtime(str(plant(fault))) as wrong, open_runtime(None) as sound:
        yield wrong, sound


def drawn(tmp_path, operator, examples=USUAL_EXAMPLES, **more):
    with open_run(Settings(tmp_path, focus=(operator,), **more)) as run:
        forms = [form for table in tables() for form in forms_in_focus(run, table)]
        return list(cases_of(run, forms, examples))


def gate(shell, operator, *options):
    ran = shell.command("run", "-k", "operators", f"--ort-focus={operator}", *options)
    return ran, [row for row in ran.report["findings"] if row["fails"]]


def test_types_versions_optional_inputs_and_sizes_all_vary(tmp_path):
    models = [build_mutant(case.model, 0).model for case in drawn(tmp_path, "Gemm")]
    nodes = [model.graph.node[0] for model in models]
    tensors = [tensor for model in models for tensor in model.graph.initializer]
    assert {onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE} <= {t.data_type for t in tensors}
    assert {7, 9, 11, 13} <= {model.opset_import[0].version for model in models}
    assert {2, 3} <= {len([name for name in node.input if name]) for node in nodes}
    assert {0, 1, 2, 3} <= {len(model.graph.input) for model in models}
    assert {0, 1} <= {size for tensor in tensors for size in tensor.dims}


@pytest.mark.parametrize("operator", ["ReduceSum", "Slice", "Resize"])
def test_operator_with_a_constant_vector_is_drawn_large_too(tmp_path, operator):
    built = [build_mutant(case.model, 0) for case in drawn(tmp_path, operator)]
    with_vector = [each for each in built if each.model.graph.initializer]
    sizes = [array.size for each in with_vector for array in each.feeds((1,)).values()]
    assert 50_000 <= max(sizes) < 500_000


def test_no_seed_or_profile_goes_beyond_the_cases_of_the_expected_failures(tmp_path):
    usual = drawn(tmp_path, "Pad")
    assert drawn(tmp_path, "Pad", 10 * USUAL_EXAMPLES, seed=7) == usual
    assert Counter(drawn(tmp_path, "Pad", USUAL_EXAMPLES // 4)) < Counter(usual)


@settings(max_examples=10)
@given(operators("Relu", "TopK"))
def test_strategy_draws_only_what_is_named(model):
    assert build_mutant(model, 0).model.graph.node[0].op_type in ("Relu", "TopK")


def test_strategy_refuses_an_unknown_name():
    with pytest.raises(InputError, match="no operator 'Rellu'"):
        operators("Rellu")


def test_kernel_that_is_wrong_in_one_type_is_a_regression(shell, plant):
    ran, failing = gate(shell, "Clip", f"--ort={plant(WRONG_IN_FLOAT16)}", BASELINE)
    assert ran.code == 1
    assert {(row["regression"], "float16" in row["case"]) for row in failing} == {(True, True)}
    assert ran.report["reach"]["compared_kernels"] == ["Clip", "Shape"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operator", "fault", "mark"),
    [("Add", WRONG_ON_THREADS, "several"), ("Identity", REUSES_ITS_OUTPUT, "kept-outputs")],
    ids=["threads", "kept-outputs"],
)
def test_fault_of_one_way_to_run_needs_no_baseline(shell, plant, operator, fault, mark):
    ran, failing = gate(shell, operator, f"--ort={plant(fault)}")
    assert ran.code == 1
    assert all(mark in row["case"] for row in failing)


@pytest.mark.slow
def test_expected_failure_of_a_shape_excuses_no_wrong_value(shell, plant):
    assert gate(shell, "MaxPool")[0].code == 0
    assert gate(shell, "MaxPool", f"--ort={plant(WRONG_WHEN_OPTIMIZED)}")[0].code == 1


@pytest.mark.slow
def test_shape_that_fixing_changes_is_found(shell):
    _, failing = gate(shell, "Resize", "--ort-ledger=off")
    assert any("y0_shape" in row["message"] for row in failing)


@pytest.mark.slow
def test_search_draws_them_too(shell, plant):
    options = "--ort-explore=5", "--ort-focus=Asinh", f"--ort={plant(WRONG_WHEN_OPTIMIZED)}"
    ran = shell.command("run", *options)
    assert ran.code == 1
    assert any("Asinh" in row["operators"] for row in ran.new_findings)


@pytest.mark.parametrize(
    "operator", ["GreedySearch", "Sampling", "BeamSearch", "WhisperBeamSearch"]
)
def test_search_for_a_text_with_other_tokens_is_a_regression(tmp_path, wrong_and_sound, operator):
    triage = Triage(Runtimes(*wrong_and_sound), insists=False)
    finding = triage.outcome(drawn(tmp_path, operator)[0]).finding
    assert (finding.symptom, finding.regression) == ("wrong-value", True)


@pytest.mark.parametrize(("error", "status"), [(2e-7, "passed"), (2e-5, "failed")])
def test_logarithm_near_zero_may_be_off_by_only_the_last_bits_of_one(plant, error, status):
    graph = """<ir_version: 8, opset_import: ["": 14]>
        g () => (y) <float[1] x = {0.5}> { y = LogSoftmax(x) }"""
    fault = f"def on_run(session, outputs): outputs[0] = outputs[0] + np.float32({error})"
    with open_runtime(str(plant(fault))) as wrong, open_runtime(None) as sound:
        outcome = Triage(Runtimes(wrong, sound), insists=False).outcome(Case(Mutant(graph)))
    assert outcome.status == status


@pytest.mark.parametrize(("term", "is_judged"), [(1 << 29, True), (1 << 30, False)])
@pytest.mark.parametrize("operator", ["ReduceSum", 'Einsum <equation = "a->">'])
def test_sum_of_integers_is_judged_unless_it_overflows(wrong_and_sound, operator, term, is_judged):
    graph = f"""<ir_version: 8, opset_import: ["": 14]>
        g () => (y) <int32[3] x = {{{term}, {term}, {term}}}> {{ y = {operator} (x) }}"""
    outcome = Triage(Runtimes(*wrong_and_sound), insists=False).outcome(Case(Mutant(graph)))
    assert (outcome.status == "failed") == is_judged
    assert ("the graph may overflow a sum of integers" in outcome.unjudged) != is_judged


def test_change_of_one_answer_excuses_no_other(wrong_and_sound):
    wrong, sound = wrong_and_sound
    graph = """<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
        g (uint8[2, 3] x) => (y) <float step = {0.125}, float share = {0.004}, uint8 zero = {0}> {
            y = com.microsoft.QLinearSoftmax <opset = 13> (x, step, zero, share, zero)
        }"""
    triage = Triage(Runtimes(wrong, replace(sound, version=Version("1.31.1"))), insists=False)
    assert triage.outcome(Case(Mutant(graph))).status == "failed"


@pytest.mark.parametrize(("is_build_wrong", "status"), [(True, "failed"), (False, "passed")])
@pytest.mark.parametrize("size", [4, 70_000])
def test_reference_judges_a_type_that_numpy_lacks(plant, size, is_build_wrong, status):
    graph = f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[{size}] x) => (y) {{ y = Cast <to = 19> (x) }}"""
    fault = """
    original = ort.InferenceSession.run_with_ort_values
    def doubling(self, names, feed):
        doubled = {n: ort.OrtValue.ortvalue_from_numpy(2 * v.numpy()) for n, v in feed.items()}
        return original(self, names, doubled)
    ort.InferenceSession.run_with_ort_values = doubling
    """
    with open_runtime(str(plant(fault))) as wrong, open_runtime(None) as sound:
        runtimes = Runtimes(wrong, sound) if is_build_wrong else Runtimes(sound, wrong)
        assert Triage(runtimes, insists=False).outcome(Case(Mutant(graph))).status == status


@pytest.mark.parametrize(
    ("node", "term", "answer", "status"),
    [
        ("ReduceSum(x)", 32736, "np.inf", "passed"),
        ("ReduceSum(x)", 32736, "-np.inf", "failed"),
        ("ReduceSum(x)", 31000, "np.inf", "failed"),
        ("Cast <to = 10> (x)", 65504, "np.inf", "failed"),
    ],
)
def test_only_a_result_within_rounding_of_its_types_end_may_overflow(
    plant, node, term, answer, status
):
    graph = f"""<ir_version: 8, opset_import: ["": 14]>
        g () => (y) <float[2] given = {{{term}, {term}}}> {{
            x = Cast <to = 10> (given)
            y = {node}
        }}"""
    fault = f"def on_run(session, outputs): outputs[0] = np.full_like(outputs[0], {answer})"
    with open_runtime(str(plant(fault))) as wrong, open_runtime(None) as sound:
        outcome = Triage(Runtimes(wrong, sound), insists=False).outcome(Case(Mutant(graph)))
    assert (outcome.status, outcome.unjudged) == (status, ())
