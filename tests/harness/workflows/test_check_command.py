"""`check` and `bisect MODEL` pass a sound runtime, and say where and why another differs."""

import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from ort_roundtrip.cli import main

MODELS = Path(__file__).parents[3] / "models"
MLP, QUANTIZED = MODELS / "mlp.onnxtxt", MODELS / "quantized.onnxtxt"
NOISY = """(float[n, 3] x) => (float[n, 3] steady, float[n, 3] noisy)
    {steady = Relu(x) noise = RandomNormalLike(x) noisy = Add(x, noise)}"""
QUICK = ("--timing-seconds=0", "--skip=costs")
SLOW = "def on_run(session, outputs): sum(range(100_000))"
IS_FIXED = "isinstance(session.get_inputs()[0].shape[0], int)"
IS_OPTIMIZED = "int(session.get_session_options().graph_optimization_level)"


def scaling(when, factor, output=0):
    """A fault."""
    return f"def on_run(session, outputs):\n    if {when}: outputs[{output}] *= {factor}\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(*words, code):
        ended, output = (
            main([*map(str, words), "--ort-out=out"]),
            "".join(capsys.readouterr()[::-1]),
        )
        assert ended == code, output
        return output

    return command


@pytest.fixture
def check(run):
    return lambda *words, code=0: run("check", *QUICK, *words, code=code)


def report():
    return json.loads(Path("out/report.json").read_text(encoding="utf-8"))


def write(text, head='ir_version: 8, opset_import: ["" : 17, "mine" : 1]'):
    Path("m.onnx").write_bytes(onnx.parser.parse_model(f"<{head}> g {text}").SerializeToString())
    return "m.onnx"


def test_the_kv_cache_graph_passes_with_no_hints_and_each_step_is_timed(run):
    output = run("check", MODELS / "attention_kv_cache.onnxtxt", "--timing-seconds=1", code=0)
    assert output.count("outputs match") == 4
    assert "logits: identical (allowed: 1e-05)" in output
    timed = {(row["name"], row["against"]) for row in report()["timings"]}
    assert timed == {(name, "step") for name in ("externalized", "shapes fixed", "saved by ORT")}
    assert {(row["name"], row["against"]) for row in report()["costs"]} == timed


def test_a_difference_is_traced_to_its_step_and_to_the_optimizer(check, plant):
    python = plant(scaling(f"{IS_FIXED} and {IS_OPTIMIZED}", 1.01))
    output = check(MODELS / "control_flow.onnxtxt", f"--ort={python}", code=1)
    assert "externalized: outputs match" in output
    assert "shapes fixed: FAILED" in output
    assert "goes away with the optimizer off" in output
    assert "If 1 -> 0" in output
    assert Path("out", report()["findings"][0]["bundle"], "reproduce.py").is_file()


@pytest.mark.slow
def test_a_change_of_storage_gets_no_slack_but_that_of_rtol(check, plant):
    python = plant(scaling("session.has_data_file", 1.0005))
    output = check(QUANTIZED, f"--ort={python}", code=1)
    assert "externalized: FAILED" in output
    assert "It goes away with the weights inline" in output
    output = check(QUANTIZED, f"--ort={python}", "--rtol=1e-3")
    assert "y: 0.0005 apart (" in output
    assert "cosine 1.000000, top-1 100.0% of 3 rows (allowed: 0.001)" in output


def test_the_optimizers_own_error_excuses_nothing(check, plant):
    output = check(MLP, f"--ort={plant(scaling(IS_OPTIMIZED, 1.1))}", code=1)
    assert "as given: FAILED" in output
    assert "the cause is not in the optimized graph" in output


def test_a_fault_of_the_memory_planner_is_laid_to_no_pass_that_hides_it(check, plant):
    is_planned = "session.get_session_options().enable_mem_reuse and not session.hidden"
    hiding = """
Sound = ort.InferenceSession
def Session(*given, **more):
    session = Sound(*given, **more)
    session.hidden = "NoopElimination" in (more.get("disabled_optimizers") or ())
    return session
ort.InferenceSession = Session
"""
    check(MLP, f"--ort={plant(scaling(is_planned, 1.1) + hiding)}", code=1)
    (finding,) = report()["findings"]
    assert (finding["passes"], finding["cures"]) == ([], ["no-memory-reuse"])


def test_a_random_model_passes_and_is_said_to_be_random(check):
    check(write(NOISY))
    nothing_external, warning = sorted(report()["warnings"])
    assert "no tensor to externalize" in nothing_external
    assert "not deterministic (RandomNormalLike): of noisy," in warning


@pytest.mark.parametrize(("index", "name"), [(0, "steady"), (1, "noisy")])
@pytest.mark.slow
def test_a_random_model_still_has_its_values_checked(check, plant, index, name):
    python = plant(scaling(IS_FIXED, 1.01, index))
    assert f"output {name!r} differs" in check(write(NOISY), f"--ort={python}", code=1)
    script = Path("out", report()["findings"][0]["bundle"], "reproduce.py")
    codes = [
        subprocess.run([p, script], capture_output=True).returncode
        for p in (python, sys.executable)
    ]
    assert codes == [1, 0]


def test_a_runtime_that_is_random_by_itself_fails(check, plant):
    # Noise in the copies that estimate rounding, which have more inputs, would count as rounding.
    python = plant(scaling("len(session.get_inputs()) == 1", "1 + np.random.random()"))
    assert "has no random operator" in check(MLP, f"--ort={python}", code=1)


def test_an_upgrade_that_is_slower_fails(run, plant):
    python = plant(SLOW)
    runtimes = (f"--ort={python}", f"--ort-baseline={sys.executable}")
    run(
        "check",
        write("(float[3] x) => (float[3] y) {y = Relu(x)}"),
        *runtimes,
        "--skip=externalize,save,costs",
        "--timing-seconds=1",
        code=1,
    )
    verdicts = {(t["against"], t["metric"]): t["verdict"] for t in report()["timings"]}
    assert verdicts["runtime", "run"] == "slower"
    assert {finding["symptom"] for finding in report()["findings"]} == {"slower"}


def test_an_upgrade_that_needs_more_memory_fails(run, plant):
    python = plant("def on_load(session): session.ballast = np.ones(1 << 20)")
    words = ("--timing-seconds=0", "--skip=externalize,fix-shapes,save", f"--ort={python}")
    output = run("check", MLP, *words, f"--ort-baseline={sys.executable}", code=1)
    assert "load-memory x" in output
    finding = report()["findings"][0]
    assert (finding["symptom"], finding["regression"]) == ("larger", True)
    assert finding["script_fails"] or sys.platform != "linux"
    assert "Softmax" in finding["operators"]


def test_sizes_that_the_model_refuses_are_given_up_or_asked_for(check):
    text = "(float[n, k] x) => (float[?] y) <int64[1] to = {%d}> {y = Reshape(x, to)}"
    assert "inputs: x [1, 128]" in check(write(text % 128))
    output = check(write(text % 77), code=2)
    assert "x [1, 16]" in output
    assert "--dim k=16" in output
    check("m.onnx", "--shape=x=7x11")


@pytest.mark.parametrize(
    ("body", "head", "words"),
    [
        ("y = Relu(x)", 'ir_version: 8, opset_import: ["" : 99]', "opset 99"),
        ("y = Relu(x)", 'ir_version: 99, opset_import: ["" : 17]', "IR version: 99"),
        ("y = mine.Op(x)", 'ir_version: 8, opset_import: ["" : 17, "mine" : 1]', "mine:Op"),
        ("y = Relu(z)", 'ir_version: 8, opset_import: ["" : 17]', "not valid"),
    ],
)
def test_a_model_that_no_fault_keeps_from_running_is_bad_input(check, body, head, words):
    assert words in check(write(f"(float[3] x) => (float[3] y) {{{body}}}", head), code=2)


def test_outputs_that_show_nothing_get_a_warning(check):
    assert "shows little" in check(write("(float[3] x) => (float[3] y) {y = Sub(x, x)}"))


@pytest.mark.parametrize(
    ("fault", "following"),
    [(scaling(IS_FIXED, 1.01), "round trip"), (scaling("True", 1.01), "outputs"), (SLOW, "speed")],
    ids=["round-trip", "outputs", "speed"],
)
@pytest.mark.slow
def test_bisect_names_the_release(run, wheelhouse, monkeypatch, fault, following):
    for name, value in wheelhouse.env.items():
        monkeypatch.setenv(name, value)
    wheelhouse.release("1.28.0")
    for version in ("1.29.0", "1.30.0"):
        wheelhouse.release(version, fault)
    output = run("bisect", MLP, "--good=1.28.0", "--bad=1.30.0", code=1)
    assert f"Following the {following}" in output
    assert output.endswith("first bad release: 1.29.0\n")
    assert report()["runtime"]["version"] == "1.29.0"
