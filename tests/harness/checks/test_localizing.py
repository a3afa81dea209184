"""On a user's model, rounding passes, and a wrong answer is traced, named and cut out."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from ort_roundtrip.shapes import graph as region_graph

QUICK = ("--timing-seconds=0", "--skip=costs,externalize,fix-shapes,save", "--ort-out=out")
# A rule of the optimizer that takes Abs for Relu.
WRONG_RULE = """
Sound = ort.InferenceSession

def Session(given, options, *rest, **more):
    is_on = int(options.graph_optimization_level)
    if is_on and "NoopElimination" not in (more.get("disabled_optimizers") or ()):
        model = onnx.load(given) if isinstance(given, str) else onnx.load_from_string(given)
        for node in model.graph.node:
            node.op_type = "Relu" if node.op_type == "Abs" else node.op_type
        given = model.SerializeToString()
    return Sound(given, options, *rest, **more)

ort.InferenceSession = Session
"""
LEDGER = """format = 2
[[bug]]
id = "abs-is-relu"
title = "Abs becomes Relu"
releases = ">=1.17.0"
stages = ["baseline"]
symptoms = ["wrong-value"]
message = "differs"
facts = ["op=Abs"]
cure = "disable NoopElimination"
"""
WIDTH = 48


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def faulty(plant):
    return f"--ort={plant(WRONG_RULE)}"


def write(path, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}')
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
    onnx.save(model, path)
    return path


def deep_model(layers=18):
    """With an Abs in the middle, whose part in the sum is small."""
    lines, rng = ["secret0 = Identity(secret_input)"], np.random.default_rng(0)
    for n in range(layers):
        kind = "Abs" if n == layers // 2 else "Tanh"
        lines.append(
            f"secret_p{n} = MatMul(secret{n}, secret_w{n}) secret_a{n} = {kind}(secret_p{n}) "
            f"secret{n + 1} = Add(secret{n}, secret_a{n})"
        )
    weights = {f"secret_w{n}": rng.standard_normal((WIDTH, WIDTH)) / 1000 for n in range(layers)}
    ends = f"(float[n, {WIDTH}] secret_input) => (float[n, {WIDTH}] secret{layers})"
    return write("deep.onnx", f"{ends} {{{' '.join(lines)}}}", **weights), weights


def findings(out="out"):
    return json.loads(Path(out, "report.json").read_bytes())["findings"]


def test_a_buried_fault_is_named_and_reduced_to_nothing_of_the_users(command, faulty, monkeypatch):
    # So that the values before the fault take several turns, as those of a large model do.
    monkeypatch.setattr(region_graph, "_WEIGHTS_OF_A_TURN", 20_000)
    model, weights = deep_model()
    output = command("check", model, faulty, *QUICK, code=1)
    assert "The first wrong region ends at 'secret_a9' (Abs -> Relu)" in output
    (finding,) = findings()
    assert (finding["passes"], finding["operators"]) == (["NoopElimination"], ["Abs"])
    bundle = Path("out", finding["bundle"])
    assert f"ort-roundtrip reduce {bundle}" in output

    assert "None of your weights" in command("reduce", bundle, faulty, "--ort-out=small")
    (finding,) = findings("small")
    small = Path("small", finding["bundle"])
    assert [node.op_type for node in onnx.load(small / "files/source/model.onnx").graph.node] == [
        "Abs"
    ]
    content = b"".join(path.read_bytes() for path in small.rglob("*") if path.is_file())
    private = (b"secret", b"deep.onnx", *(np.float32(w[0, :2]).tobytes() for w in weights.values()))
    assert not [each for each in private if each in content]
    assert finding["script_fails"]
    assert subprocess.run([sys.executable, small / "reproduce.py"]).returncode == 0
    assert "does not show this bundle's fault" in command(
        "reduce", bundle, f"--ort={sys.executable}", "--ort-out=none", code=2
    )


def test_a_known_bug_with_wrong_answers_fails_and_has_a_workaround(command, faulty):
    Path("bugs.toml").write_text(LEDGER)
    model = write("m.onnx", "(float[9] x) => (float[9] y) {y = Abs(x)}")
    output = command("check", model, faulty, "--ort-ledger=bugs.toml", *QUICK, code=1)
    assert "FAILED, by the known bug abs-is-relu" in output
    assert "disabled_optimizers=['NoopElimination']" in output
    command("check", model, faulty, "--level=off", *QUICK)


AMPLIFIED = """(float[n, 512] x) => (float[n, 512] y)
    {%s large = Mul(near, gain) y = Sin(large)}"""


@pytest.mark.parametrize(("factor", "code"), [(1 / 3, 0), (0.3334, 1)], ids=["rounding", "wrong"])
def test_amplified_rounding_passes_but_a_small_error_does_not(command, factor, code):
    first = write("a.onnx", AMPLIFIED % "near = Div(x, three)", gain=1e5, three=3)
    second = write("b.onnx", AMPLIFIED % "near = Mul(x, third)", gain=1e5, third=factor)
    output = command("compare", first, second, *QUICK, code=code)
    if code:
        assert "The first wrong region ends at 'near' (Div -> Mul)" in output
    else:
        assert "The difference starts at 'near' (Div -> Mul)" in output
        assert "It grows most at 'y' (Sin)" in output


def test_the_branch_taken_is_compared_in_parts_though_it_shares_a_name_with_its_if(command):
    copies = " ".join(f"v{n + 1} = Neg(v{n})" for n in range(8))
    text = f"""(float[512] v0) => (float[512] y) {{ on = Constant<value = bool {{1}}>()
        y = If(on) <else_branch = e () => (float[512] y) {{y = Relu(v0)}},
            then_branch = t () => (float[512] y) {{{copies} near = %s(v8, k)
                large = Mul(near, gain) y = Sin(large)}}>}}"""
    first = write("a.onnx", text % "Div", gain=1e5, k=3)
    second = write("b.onnx", text % "Mul", gain=1e5, k=1 / 3)
    assert "starts at 'near' (Div -> Mul)" in command(
        "compare", first, second, "--level=off", *QUICK
    )


@pytest.mark.parametrize(("factor", "code"), [(1 / 3, 0), (0.3334, 1)], ids=["rounding", "wrong"])
def test_a_loop_is_allowed_what_it_amplifies(command, factor, code):
    text = """(float[512] x) => (float[512] y) { turns = Constant<value = int64 {1}>()
        y = Loop(turns, , x) <body = b (int64 i, bool c, float[512] v) => (bool d, float[512] w) {
            d = Identity(c) near = %s(v, k) large = Mul(near, gain) w = Sin(large)}>}"""
    first = write("a.onnx", text % "Div", gain=5e3, k=3)
    second = write("b.onnx", text % "Mul", gain=5e3, k=factor)
    assert "(Loop)" in command("compare", first, second, "--level=off", *QUICK, code=code)


def test_a_wrong_fusion_under_an_earlier_name_is_named_with_all_its_nodes(command):
    text = "(float[4, 4] x) => (float[4, 4] y) {p = MatMul(x, w) y = %s}"
    first = write("a.onnx", text % "Mul(p, k)", w=np.eye(4), k=2)
    second = write("b.onnx", text % "Identity(p)", w=3 * np.eye(4))
    assert "Its nodes: MatMul 'p', Mul 'y'" in command("compare", first, second, *QUICK, code=1)
    command("compare", first, write("b.onnx", text % "Identity(p)", w=2 * np.eye(4)), *QUICK)


def test_compare_holds_each_output_to_the_users_own_measure(command):
    text = "(float[4, 64] x) => (float[4, 64] y, float[4, 64] z) {y = Mul(x, k) z = Relu(x)}"
    files = write("a.onnx", text, k=1), write("b.onnx", text, k=1.01)
    command("compare", *files, "--atol=z=1", *QUICK, code=1)
    output = command("compare", *files, "--cosine=y=0.999", "--top1=y=100%", "--timing-seconds=0")
    assert "(allowed: cosine 0.999, top-1 100.0%)" in output
    assert "They first differ at 'y' (Mul)" in output
    assert "cost B, against A: load-memory" in output
    assert "which is no output" in command("compare", *files, "--atol=q=1", *QUICK, code=2)


@pytest.mark.parametrize(("stored", "code"), [((0, 2), 0), ((0, 2.1), 1)])
def test_stored_outputs_are_held_to(command, stored, code):
    model, folder = write("m.onnx", "(float[2] x) => (float[2] y) {y = Relu(x)}"), Path("set")
    folder.mkdir()
    for name, values in (("input_0.pb", (-1, 2)), ("output_0.pb", stored)):
        onnx.save_tensor(numpy_helper.from_array(np.float32(values)), folder / name)
    output = command("check", model, "--inputs=set", *QUICK, code=code)
    assert ("those stored with the inputs" if code else "against the stored outputs") in output
