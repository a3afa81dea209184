"""Faults that need state, size or a whole network turn the whole models' tests red."""

import re
import sys
from types import SimpleNamespace

import onnx
import pytest
from packaging.version import Version

from ort_roundtrip import Architecture, Case
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.generate.architectures import build_architecture
from ort_roundtrip.search.timeable import ACROSS_STEPS
from ort_roundtrip.triage.ledger import open_ledger
from ort_roundtrip.values.outcome import Cost

STALE_FROM_THE_THIRD_RUN = """
def on_run(session, outputs):
    if session.has_data_file and any("past" in value.name for value in session.get_inputs()):
        session.runs = getattr(session, "runs", 0) + 1
        if session.runs >= 3:
            outputs[0] = outputs[0] * outputs[0].dtype.type(1.01)
"""
# The first Conv reads a picture of that size, and no other, with its last column missing.
CONV_OF_A_WHOLE_PICTURE = """
run = ort.InferenceSession.run

def run_without_a_column(session, names, feed, *more):
    read = {node.input[0] for node in session.model.graph.node if "Conv" in node.op_type}
    for name in read & feed.keys():
        if feed[name].shape[1:] == (3, 224, 224):
            feed = feed | {name: feed[name] * (np.arange(224) < 223)}
    return run(session, names, feed, *more)

ort.InferenceSession.run = run_without_a_column
"""
SLOWER = """
run = ort.InferenceSession.run

def on_load(session):
    session.is_slowed = {operator!r} in session._onnx_bytes

def slowed(session, *arguments):
    started = time.thread_time()
    outputs = run(session, *arguments)
    end = started + (time.thread_time() - started) * ({factor} if session.is_slowed else 1)
    while time.thread_time() < end:
        pass
    return outputs

ort.InferenceSession.run = slowed
"""
# The 4-bit products lose their packed weights, and the gated MLP its fusion.
LOST_OPTIMIZATIONS = """
make = ort.InferenceSession.__init__

def make_worse(session, given, options, *arguments, **keywords):
    options.add_session_config_entry("session.disable_prepacking", "1")
    disabled = keywords.get("disabled_optimizers") or ()
    keywords["disabled_optimizers"] = [*disabled, "QuickGeluFusion"]
    make(session, given, options, *arguments, **keywords)

ort.InferenceSession.__init__ = make_worse
"""


def first_finding(shell, python, tests="architectures", baseline=sys.executable):
    ran = shell.command("run", "-x", "-k", tests, f"--ort={python}", f"--ort-baseline={baseline}")
    assert ran.code == 1, ran.output
    (finding,) = (row for row in ran.report["findings"] if row["fails"])
    return finding


@pytest.mark.slow
def test_decoder_that_goes_wrong_from_its_third_run(shell, plant):
    finding = first_finding(shell, plant(STALE_FROM_THE_THIRD_RUN))
    assert (finding["symptom"], finding["regression"]) == ("wrong-value", True)
    assert "It goes away with the weights inline." in finding["explanation"]
    assert finding["script_fails"]


@pytest.mark.slow
def test_conv_that_is_wrong_only_on_a_whole_picture(shell, plant):
    finding = first_finding(shell, plant(CONV_OF_A_WHOLE_PICTURE))
    assert (finding["symptom"], finding["regression"]) == ("wrong-value", True)
    assert "(1, 224, 224)" in finding["case"]
    assert {"Conv"} <= {*finding["operators"]} <= {"Conv", "Relu", "MaxPool"}


@pytest.mark.planted
@pytest.mark.parametrize("operator", ["MatMulNBits", "Conv"])
def test_model_that_is_a_tenth_slower(shell, plant, operator):
    # The wrapper takes time too, so the baseline has it as well.
    slow, sound = (plant(SLOWER.format(operator=operator.encode(), factor=f)) for f in (1.1, 1))
    # In a race across a step, both sides are slowed.
    finding = first_finding(shell, slow, "architectures and against_baseline", sound)
    assert finding["symptom"] == "slower"
    assert operator in finding["operators"]


def assert_explains_the_slowdown(finding):
    explanation = "\n".join(finding["explanation"])
    assert re.search(r"gained most time:\n  MatMulNBits \+", explanation), explanation
    assert "No longer fires: QuickGeluFusion." in explanation


@pytest.mark.slow
def test_slower_model_has_its_operators_ranked_and_its_lost_passes_named(shell, plant):
    tests = "against_baseline and 4-bit-token-run"
    assert_explains_the_slowdown(first_finding(shell, plant(LOST_OPTIMIZATIONS), tests))


@pytest.mark.parametrize(
    ("precision", "metric", "blamed", "ratio", "known"),
    [
        ("float32", "run", "SkipLayerNormalization", 1.4, "skip-layer-norm-slower"),
        ("float32", "first-run", "SkipLayerNormalization", 1.2, "skip-layer-norm-slower"),
        ("float32", "load", "SkipLayerNormalization", 1.2, None),
        ("float32", "run", "SkipLayerNormalization", 50, None),
        ("float32", "run", "MatMul", 1.4, None),
        ("dynamic-int8", "run", "DynamicQuantizeMatMul", 1.4, "unsigned-integer-matmul-slower"),
        ("float32", "run", "DynamicQuantizeMatMul", 1.4, None),
    ],
)
def test_ledger_names_a_slower_model_by_the_operator_that_gained_most(
    precision, metric, blamed, ratio, known
):
    new, old = (SimpleNamespace(version=Version(v), processor="") for v in ("1.32.0", "1.24.4"))
    case = Case(Architecture("encoder", precision))
    cost = Cost("runtime", metric, (blamed,), least_ratio=ratio)
    entry = open_ledger(None).known_cost(case, cost, Runtimes(new, old))
    assert (entry and entry.id) == known


@pytest.mark.slow
def test_check_explains_a_slower_model_in_the_same_way(shell, plant):
    model, _ = ACROSS_STEPS["decoder-4-bit-token"]
    onnx.save(build_architecture(model, 0).model, shell.folder / "decoder.onnx")
    runtimes = f"--ort={plant(LOST_OPTIMIZATIONS)}", f"--ort-baseline={sys.executable}"
    sizes = (f"--dim={each}" for each in ("batch=1", "sequence=1", "past=64", "total=65"))
    skipped = (f"--skip={step}" for step in ("externalize", "fix-shapes", "save", "costs"))
    ran = shell.command("check", "decoder.onnx", *sizes, *skipped, *runtimes)
    assert ran.code == 1, ran.output
    assert_explains_the_slowdown(
        next(f for f in ran.new_findings if f["message"].startswith("run"))
    )
    assert "gained most time" in ran.output
