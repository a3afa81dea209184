"""A provider other than CPU must be proven to run, and its dump must be sound.

MIGraphX needs an AMD GPU, so here the CPU provider plays its part.
"""

import pytest

from ort_roundtrip import Block, Case, Options, Recipe, Reload
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.triage.verdict import Triage

SIMULATED = """
NAME, CPU = "MIGraphXExecutionProvider", "CPUExecutionProvider"
loads, takes, stream = True, lambda session: True, lambda data: data
ort.get_available_providers = lambda: [NAME, CPU]

class Simulated(ort.InferenceSession):
    def __init__(self, given, options, providers, **keywords):
        super().__init__(given, options, providers=[CPU], **keywords)
        self.is_on_device = providers != [CPU]
        if os.environ.get("ORT_MIGRAPHX_DUMP_MODEL_OPS") == "1" and stream:
            with open(self.model.graph.name + ".onnx", "wb") as dump:
                dump.write(stream(self.model.SerializeToString()))

    def get_providers(self):
        return [NAME, CPU] if loads else [CPU]

    def end_profiling(self):
        with open(super().end_profiling(), "r+") as profile:
            text = profile.read()
            profile.seek(0)
            profile.write(text.replace(CPU, NAME) if takes(self) else text)
        return profile.name

ort.InferenceSession = Simulated
"""
DUMP = "test_migraphx_dump"
IN_MEMORY = "last_over_several_shapes and inline and dynamic and under"


@pytest.fixture
def on_migraphx(shell, plant):
    def run(selection, fault=""):
        python = plant(SIMULATED + fault)
        return shell.command("run", "-k", selection, f"--ort={python}", "--ort-provider=migraphx")

    return run


def test_a_sound_dump_passes(on_migraphx):
    ran = on_migraphx(DUMP)
    assert (ran.code, ran.report["cases"]["passed"]) == (0, 1), ran.output
    assert ran.report["runtime"]["provider"] == "MIGraphXExecutionProvider"
    assert [*ran.report["nodes_run"]] == ["MIGraphXExecutionProvider"]
    assert "nodes (100%)" in ran.output


def test_a_device_that_is_wrong_in_every_session_is_a_finding(plant):
    fault = "def on_run(session, outputs):\n    outputs[0] = outputs[0] + session.is_on_device"
    # Too large for onnx.reference.
    case = Case(Recipe((Block(size=65_536),)), (Reload(),), Options("off"))
    with open_runtime(str(plant(SIMULATED + fault)), "migraphx") as runtime:
        finding = Triage(Runtimes(runtime, runtime)).outcome(case).finding
    assert (finding.stage, finding.symptom) == ("baseline", "wrong-value")
    assert "those of the CPU provider" in finding.message


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (r"stream = lambda data: data.replace(b'\n', b'\r\n')", "CR LF"),
        pytest.param("stream = None", "had no effect", marks=pytest.mark.planted),
    ],
    ids=["text-mode", "not-written"],
)
def test_a_bad_dump_is_a_finding_that_names_the_cause(on_migraphx, fault, cause):
    (finding,) = on_migraphx(DUMP, fault).new_findings
    assert finding["stage"] == "dump"
    assert cause in finding["message"]


@pytest.mark.slow
def test_falling_back_for_a_data_file_is_a_finding_that_its_script_shows(on_migraphx, shell, plant):
    fault = "takes = lambda session: not session.has_data_file"
    ran = on_migraphx(IN_MEMORY, fault)
    (finding,) = ran.new_findings
    assert "silently left all of this one to the CPU" in finding["message"]
    script = ran.out / finding["bundle"] / "reproduce.py"
    assert "the nodes ran on" in shell.run(plant(SIMULATED + fault), script).output
    assert shell.run(plant(SIMULATED), script).code == 0


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("loads = False", "fell back"), ("takes = lambda session: False", "left a plain MatMul")],
    ids=["not-loaded", "takes-nothing"],
)
def test_a_provider_that_is_only_listed_stops_the_run(on_migraphx, fault, cause):
    on_migraphx(DUMP, fault).assert_refused("cannot run on it here", cause, code=4)


def test_an_absent_provider_stops_the_run(shell):
    ran = shell.command("run", "--ort-provider=openvino")
    ran.assert_refused("has no OpenVINOExecutionProvider", code=4)
