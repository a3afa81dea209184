"""A provider other than CPU must be proven to run, and its dump must be sound.

MIGraphX and CUDA need a GPU, so here the CPU provider plays their parts.
"""

import pytest

from ort_roundtrip import Block, Case, Compile, Options, OrtSave, Recipe, Reload
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.catalog import catalog_of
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
ON_CUDA = """
NAME = "CUDAExecutionProvider"
ort.SessionOptions.add_provider = lambda options, *chosen: added.append(chosen)
added = []
"""
COMPILES = """
NAME = "OursExecutionProvider"
def on_load(session):
    if session.saved_to:
        raise RuntimeError("Unable to serialize model as it contains compiled nodes. Please ...")
"""
DUMP = "test_migraphx_dump"
IN_MEMORY = "last_over_several_shapes and inline and dynamic and under"


@pytest.fixture
def on_migraphx(shell, plant):
    def run(selection, fault=""):
        python = plant(SIMULATED + fault)
        return shell.command("run", "-k", selection, f"--ort={python}", "--ort-provider=migraphx")

    return run


def outcome_on(python, provider, *steps):
    with open_runtime(str(python), provider) as runtime:
        return Triage(Runtimes(runtime, runtime)).outcome(Case(Recipe(), steps))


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


def test_a_provider_that_compiles_its_nodes_may_refuse_a_save_and_the_cpu_may_not(plant):
    python, steps = plant(SIMULATED + COMPILES), (OrtSave(), Reload())
    assert "compiles its nodes" in outcome_on(python, "OursExecutionProvider", *steps).unsupported
    assert outcome_on(python, "cpu", *steps).finding.stage == "save"


def test_model_compiler_is_given_the_provider_and_its_options(plant):
    fault = "def refuse(*_, **__):\n    raise RuntimeError(added)\nort.ModelCompiler = refuse"
    outcome = outcome_on(plant(SIMULATED + ON_CUDA + fault), "cuda,device_id=1", Compile())
    assert "('CUDAExecutionProvider', {'use_tf32': '0', 'device_id': '1'})" in (
        outcome.finding.message
    )


def test_a_compiled_context_is_not_audited_as_if_it_held_the_weights(plant):
    fault = """
class Compiler(ort.ModelCompiler):
    def compile_to_file(self, path):
        node = onnx.helper.make_node("EPContext", [], [], domain="com.microsoft")
        onnx.save(onnx.helper.make_model(onnx.helper.make_graph([node], "g", [], [])), path)
ort.ModelCompiler = Compiler
"""
    outcome = outcome_on(plant(SIMULATED + ON_CUDA + fault), "cuda", Compile(), Reload())
    assert "context blob" in outcome.unsupported


def test_a_providers_error_is_not_retried_on_the_cpu(plant):
    """Up to 1.22, only disable_fallback() stops that."""
    fault = """
class Old(Simulated):
    def __init__(self, *arguments, enable_fallback, **keywords):
        super().__init__(*arguments, **keywords)

    def run(self, *arguments):
        if self.is_on_device and self.path and not self._enable_fallback:
            raise RuntimeError("the device is lost")
        return super().run(*arguments)

ort.InferenceSession = Old
"""
    outcome = outcome_on(plant(SIMULATED + fault), "migraphx", Reload())
    assert "the device is lost" in outcome.finding.message


def test_cuda_has_its_libraries_preloaded_and_tf32_off(plant):
    fault = """
ort.preload_dlls = lambda: added.append("libraries")
class Cuda(Simulated):
    def __init__(self, given, options, providers, **keywords):
        assert providers == [CPU] or (added and providers == [(NAME, {"use_tf32": "0"})])
        super().__init__(given, options, providers, **keywords)
ort.InferenceSession = Cuda
"""
    assert outcome_on(plant(SIMULATED + ON_CUDA + fault), "cuda", Reload()).status == "passed"


def test_a_provider_that_does_not_load_is_refused_with_orts_own_reason(plant):
    fault = """
loads, severity = False, [2]
ort.set_default_logger_severity = severity.append
def on_load(session):
    print("EP Error: no device")
    if severity[-1] <= 3:
        os.write(2, b"\\x1b[1;31m[E:onnxruntime:Default] libcudnn.so.9: cannot open\\x1b[m")
"""
    with pytest.raises(InputError, match=r"said:\nEP Error: no device\n\[E.*so.9: cannot open$"):
        open_runtime(str(plant(SIMULATED + ON_CUDA + fault)), "cuda")


def test_an_absent_provider_stops_the_run(shell):
    ran = shell.command("run", "--ort-provider=openvino")
    ran.assert_refused("has no OpenVINOExecutionProvider", "--ort=onnxruntime-openvino", code=4)


@pytest.mark.slow
def test_whole_models_run_on_another_provider_only_with_a_baseline(shell, plant):
    python = plant(SIMULATED)
    words = ("run", f"--ort={python}", "--ort-provider=migraphx", "-rs", "-k", "classical-binary")
    assert "needs --ort-baseline" in shell.command(*words).output
    ran = shell.command(*words, f"--ort-baseline={python}")
    assert sum(ran.report["cases"].values()) == 1, ran.output


def test_build_that_crashes_on_listing_its_kernels_still_gives_its_schemas(plant):
    """onnxruntime-openvino 1.24.1 is such a build."""
    fault = "ort.capi.onnxruntime_pybind11_state.get_all_opkernel_def = os.abort"
    with open_runtime(str(plant(fault))) as runtime:
        catalog = catalog_of(runtime)
    assert "MatMul" in catalog.schemas
    assert not catalog.kernels
