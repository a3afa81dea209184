"""The models that a project lists in pyproject.toml, and inputs and outputs that are no arrays."""

import json
import re
from pathlib import Path

import onnx
import pytest

MLP = Path(__file__).parents[3] / "models" / "mlp.onnxtxt"
QUICK = ("--timing-seconds=0", "--skip=costs", "--ort-out=out")
PROJECT = """
[[tool.ort-roundtrip.models]]
path = "mlp.onnxtxt"
dims = {batch = 5}
skip = ["externalize", "save", "costs"]
outputs.probabilities = {atol = 0.25}
budgets = {size-mb = 1, memory-mb = 1000}

[[tool.ort-roundtrip.models]]
path = "mlp.onnxtxt"
name = "tight"
skip = ["externalize", "fix-shapes", "save", "costs"]
budgets = {latency-ms = 1e-6}
"""


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(MLP.name).write_bytes(MLP.read_bytes())


def test_check_and_pytest_hold_each_model_to_its_own_terms(command, shell):
    Path("pyproject.toml").write_text(PROJECT, encoding="utf-8-sig", newline="\r\n")
    output = command("check", *QUICK, code=1)
    assert "inputs: x [5, 4]" in output
    assert "(allowed: 0.25 absolute)" in output
    assert "passed: mlp.onnxtxt" in output
    assert "FAILED: tight" in output
    (finding,) = json.loads(Path("out/report.json").read_bytes())["findings"]
    assert finding["message"].startswith("tight: latency-ms is")

    # pytest itself takes no byte order mark.
    Path("pyproject.toml").write_text(PROJECT)
    ran = shell.pytest("--junitxml=junit.xml", env={"COLUMNS": 200})
    assert "1 failed, 1 passed" in ran.output
    assert re.search(r"^FAILED pyproject.toml::check\[tight\] .*latency-ms", ran.output, re.M)
    names = re.findall(r' name="(check.*?)"', Path("junit.xml").read_text(encoding="utf-8"))
    assert names == ["check[mlp.onnxtxt]", "check[tight]"]
    assert ran.report["cases"]["passed"] == 2


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("budgets = {latency = 1}", "unknown field `latency`"),
        ("level = 'most'", "no level of the optimizer"),
        ("cosine = 2", "up to 1"),
        ("dims = {", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_list_is_named(command, line, words):
    Path("pyproject.toml").write_text(f"[[tool.ort-roundtrip.models]]\npath = 'm.onnx'\n{line}")
    assert words in command("check", code=2)


def test_both_spellings_of_the_table_are_read(command):
    tables = (f"[tool.ort{mark}roundtrip]\nmodels = ['gone{mark}.onnx']\n" for mark in "-_")
    Path("pyproject.toml").write_text("".join(tables))
    output = command("check", *QUICK, code=2)
    assert "refused: gone-.onnx" in output
    assert "refused: gone_.onnx" in output


@pytest.mark.parametrize(
    "key",
    [
        "session.disable_prepaking",
        "sesion.disable_prepacking",
        "disable_prepacking",
        "Session.Disable-Prepacking",
    ],
)
def test_a_misspelt_config_key_is_refused(command, key):
    table = f"[[tool.ort-roundtrip.models]]\npath = '{MLP.name}'\nconfig = {{'{key}' = 1}}"
    Path("pyproject.toml").write_text(table)
    assert "Did you mean 'session.disable_prepacking'?" in command("check", *QUICK, code=2)


@pytest.mark.parametrize(
    "words",
    [
        ("check", MLP.name, "--config=mlas.use_lut_gem=1"),
        ("compare", MLP.name, MLP.name, "--config=mlas.use_lut_gem=1"),
        ("perf", MLP.name, "-C", "mlas.use_lut_gem|1"),
    ],
)
def test_each_command_refuses_a_misspelt_config_key(command, words):
    assert "Did you mean 'mlas.use_lut_gemm'?" in command(*words, code=2)


def test_a_config_key_of_a_custom_operator_is_only_warned_of(command):
    keys = ("--config=acme.tile=4", "--config=session.disable_prepacking=1")
    output = command("check", MLP.name, *keys, *QUICK, "--skip=externalize,fix-shapes,save")
    assert re.findall("no config key '(.*?)'", output) == ["acme.tile"]


def test_a_model_that_is_refused_does_not_stop_the_next(command):
    output = command("check", "gone.onnx", MLP.name, *QUICK, code=2)
    assert "refused: gone.onnx" in output
    assert f"passed: {MLP.name}" in output


CONTAINERS = {
    "bfloat16": "(bfloat16[n] x) => (bfloat16[n] y)"
    " {w = Cast<to = 1>(x) s = %s(w) y = Cast<to = 16>(s)}",
    "sequence": "(seq(float[3]) x) => (seq(float[?]) y)"
    " {w = ConcatFromSequence<axis = 0>(x) s = %s(w) y = SequenceConstruct(w, s)}",
    "map": "(map(string, float) x) => (seq(map(int64, float)) y)"
    ' {w = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x) s = %s(w)'
    " y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 7]>(s)}",
}


@pytest.mark.parametrize("kind", CONTAINERS)
@pytest.mark.slow
def test_inputs_that_are_no_arrays_are_fed_and_such_outputs_compared_by_value(command, kind):
    for name in ("Sigmoid", "Neg"):
        head = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>'
        onnx.save(onnx.parser.parse_model(f"{head} g {CONTAINERS[kind] % name}"), f"{name}.onnx")
    assert "saved by ORT: outputs match" in command("check", "Sigmoid.onnx", *QUICK)
    assert "differs at index" in command("compare", "Sigmoid.onnx", "Neg.onnx", *QUICK, code=1)
