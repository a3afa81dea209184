"""`rewrite` runs what it wrote, and keeps it only if it answers as the source does."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from row_models import BY_ROWS, POOL, answers, assert_alike, normal, save, save_with_pool

from ort_roundtrip.shapes.dimensions import fits
from ort_roundtrip.workflows import rewrite as workflow


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_other_answers_leave_the_model_as_it_was_and_name_the_node(command):
    save_with_pool()
    before = Path("m.onnx").read_bytes()
    output = command("rewrite", "m.onnx", "m.onnx", "--dim=n=6", code=1)
    assert "MaxPool 'halfp' gives [1, 1, 3, 4]" in output
    assert "nothing was written" in output
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"m.onnx": before}
    assert "verified" not in command("rewrite", "m.onnx", "m.onnx", "--dim=n=6", "--no-verify")


def test_a_size_that_the_kernel_refutes_is_not_written(command):
    save("(float[n, 4] x) => (float[m, 4] y)", POOL.format(x="x", y="y"))
    assert "verified" in command("rewrite", "m.onnx", "new.onnx", "--dim=n=6")
    assert fits(onnx.load("new.onnx").graph.output[0], [3, 4])


def test_a_run_overrules_a_contradiction_that_inference_finds(command):
    nodes = POOL.format(x="x", y="half") + " y = Reshape(half, all)"
    save("(float[n, 4] x) => (float[12] y)", nodes, "int64[1] all = {12}")
    assert "only the inputs are fixed" in command("rewrite", "m.onnx", "new.onnx", "--dim=n=6")
    for flags in (["--dim=n=6", "--no-verify"], ["--dim=n=8"]):
        assert "contradict" in command("rewrite", "m.onnx", "new.onnx", *flags, code=2)


@pytest.mark.parametrize("noise", ["RandomNormalLike(x)", "RandomUniformLike(x)", "Bernoulli(p)"])
def test_random_operators_cause_no_refusal_and_stay_random(command, noise):
    nodes = f"p = Sigmoid(x) r = {noise} y = Add(x, r)"
    save("(float[n, 4] x) => (float[n, 4] y, float[n, 4] r)", nodes)
    assert "verified" in command("rewrite", "m.onnx", "new.onnx", "--dim=n=6")
    assert onnx.load("new.onnx").graph.node == onnx.load("m.onnx").graph.node


def test_noise_does_not_hide_other_answers(command):
    nodes = POOL.format(x="x", y="half") + BY_ROWS.format(x="half", y=" z")
    save("(float[n, 4] x) => (float[m, 4] y)", f"{nodes} r = RandomNormalLike(z) y = Add(z, r)")
    command("rewrite", "m.onnx", "new.onnx", "--dim=n=6", code=1)


def test_a_model_that_the_optimizer_gets_wrong_already_is_verified_without_it(command):
    nodes = "t = Tanh(x) " + BY_ROWS.format(x="t", y="y")
    save("(float[n, 4] x) => (float[n, 4] y)", nodes, "float[9, 4] t")
    assert "at optimizer level off" in command("rewrite", "m.onnx", "new.onnx", "--dim=n=6")
    x = normal(6, 4)
    assert_alike(answers("new.onnx", {"x": x}), [np.tanh(x) / 6])


UNRUNNABLE = {
    "no inputs can be derived": ("(float[n, 4] x, float[] z)", "y = Add(x, z)"),
    "does not run on derived inputs": ("(float[n, 4] x, int64[1] to)", "y = Reshape(x, to)"),
    "over 1 GiB": ("(float[n, 4] x)", "y = Relu(x)"),
    "over 2 nodes": ("(float[n, 4] x)", "y = Relu(x)"),
}


@pytest.mark.parametrize("cause", UNRUNNABLE)
def test_without_a_run_the_graph_must_still_load(command, monkeypatch, cause):
    inputs, node = UNRUNNABLE[cause]
    nodes = f"{node} h = MatMul(x, w) g = Relu(h)"
    save(f"{inputs} => (float[] y, float[n, 300] g)", nodes, w=normal(4, 300))
    if "GiB" in cause:
        monkeypatch.setattr(workflow, "_MOST_BYTES_TO_RUN", 1000)
    if "nodes" in cause:
        monkeypatch.setattr(workflow, "_MOST_NODES_TO_RUN", 2)
    output = command("rewrite", "m.onnx", "new.onnx", "--dim=n=6")
    assert "no outputs were compared" in output
    assert cause in output
    assert "loads the graph without its weights" in output

    def damaging(model, *rest, propagate=workflow.fix_and_propagate):
        found = propagate(model, *rest)
        for value in model.graph.value_info:
            value.type.tensor_type.elem_type = onnx.TensorProto.INT8
        return found

    monkeypatch.setattr(workflow, "fix_and_propagate", damaging)
    assert "ORT does not load it" in command("rewrite", "m.onnx", "bad.onnx", "--dim=n=6", code=1)
    assert not Path("bad.onnx").exists()


def test_a_custom_operator_gets_no_guess_and_the_user_is_told_what_went_unchecked(command):
    save("(float[n, 4] x) => (float[n, 4] y)", "t = local.Gelu(x) y = Neg(t)")
    assert "nothing was checked" in command("rewrite", "m.onnx", "new.onnx", "--dim=n=6")
    graph = onnx.load("new.onnx").graph
    assert (graph.output, list(graph.value_info)) == (onnx.load("m.onnx").graph.output, [])
