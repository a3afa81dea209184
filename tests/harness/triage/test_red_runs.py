"""The shipped suite goes red on a faulty runtime, and hands over a shrunk case."""

import textwrap

import pytest

from ort_roundtrip import Block, Case, Externalize, FixShapes, Options, OrtSave, Recipe, Reload
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.run import open_run
from ort_roundtrip.values.files import read_case

# It starts from a quantized weight of 1,025 bytes, which none of these faults needs.
ONE_TEST = ("-k", "test_threshold_holds_to_the_byte and 1024-1")
PLAINEST = Case(Recipe(), (Externalize(), Reload()))

SHIFTED_OFFSET = """
    def on_load(session):
        if session.saved_to:
            saved = onnx.load(session.saved_to, load_external_data=False)
            for tensor in saved.graph.initializer:
                for entry in tensor.external_data:
                    if entry.key == "offset":
                        entry.value = str(int(entry.value) + 4)
            with open(session.saved_to, "wb") as stream:
                stream.write(saved.SerializeToString())
"""
DAMAGED_INPUT = """
    def on_load(session):
        if session.saved_to:
            saved = onnx.load(session.saved_to, load_external_data=False)
            (value,) = saved.graph.input
            {damage}
            onnx.save(saved, session.saved_to)
"""
ABORT_ON_CLOSE = """
    def on_load(session):
        if session.has_data_file:
            session.deleter = type("Deleter", (), {"__del__": lambda self: os._exit(3)})()
"""
TOOL_DROPS_A_WEIGHT = """
    from onnxruntime.tools import onnx_model_utils

    onnx_model_utils.make_dim_param_fixed = lambda graph, *_: graph.ClearField("initializer")
"""
EACH_SAVE_ADDS_MORE = """
    saves = []

    def on_load(session):
        if session.saved_to:
            saves.append(session.saved_to)
            saved = onnx.load(session.saved_to)
            spare = np.ones(1024 * len(saves), "float32")
            saved.graph.initializer.append(onnx.numpy_helper.from_array(spare, f"s{len(saves)}"))
            os.remove(os.path.join(os.path.dirname(session.saved_to), "w.bin"))
            onnx.save(saved, session.saved_to, save_as_external_data=True, location="w.bin")
"""
SEGFAULT = """
    import faulthandler

    def on_load(session):
        if session.has_data_file:
            faulthandler._read_null()
"""
HANG = """
    def on_run(session, outputs):
        if session.has_data_file:
            time.sleep(60)
"""


def only_finding(ran):
    assert ran.code == 1, ran.output
    assert "Traceback" not in ran.output
    (finding,) = ran.new_findings
    assert ran.report["cases"]["failed"] == 1
    return finding


def smallest_case(ran):
    return read_case(ran.out / only_finding(ran)["bundle"] / "case.json")


def test_wrong_value(plant, off_by_one, shell):
    ran = shell.command("run", f"--ort={plant(off_by_one)}", *ONE_TEST)
    assert smallest_case(ran) == PLAINEST
    assert only_finding(ran)["repeats"] is True
    for phrase in (
        "Wrong values in the reload step (step 2 of 2)",
        "differs at index",
        "model=Recipe(),",
    ):
        assert phrase in ran.output


def test_shifted_offset(plant, shell):
    ran = shell.command("run", f"--ort={plant(SHIFTED_OFFSET)}", *ONE_TEST)
    finding = only_finding(ran)
    assert (finding["stage"], finding["symptom"]) == ("save", "bad-layout")
    assert smallest_case(ran) == Case(Recipe(), (OrtSave(data_file="w.bin"), Reload()))


def test_segfault(plant, shell):
    ran = shell.command("run", f"--ort={plant(SEGFAULT)}", *ONE_TEST)
    assert only_finding(ran)["symptom"] == "crash"
    assert "SIGSEGV" in only_finding(ran)["message"]
    assert smallest_case(ran) == PLAINEST


@pytest.mark.slow
def test_hang(plant, shell):
    ran = shell.command("run", f"--ort={plant(HANG)}", "--ort-timeout=1.5", *ONE_TEST)
    assert only_finding(ran)["symptom"] == "hang"
    assert "no answer within 1.5 s" in ran.output
    assert smallest_case(ran) == PLAINEST


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("value.name = saved.graph.node[0].input[0] = 'renamed'", "missing from input feed"),
        ("value.type.tensor_type.shape.dim[0].dim_value = 99", "invalid dimensions"),
    ],
)
def test_input_that_a_save_damaged_is_a_finding_after_a_rewrite(plant, tmp_path, damage, message):
    faulty = plant(DAMAGED_INPUT.format(damage=damage))
    case = Case(Recipe(), (OrtSave(), FixShapes(), Reload()))
    with open_run(Settings(tmp_path, runtime=str(faulty))) as run:
        finding = run.check(case).outcome.finding
    assert (finding.stage, finding.symptom) == ("reload", "error")
    assert message in finding.message


@pytest.mark.parametrize(
    ("fault", "steps", "message"),
    [
        (TOOL_DROPS_A_WEIGHT, (Externalize(), FixShapes("ort-functions")), "is gone"),
        (EACH_SAVE_ADDS_MORE, (OrtSave(data_file="w.bin"),) * 2, "a second save grew"),
    ],
    ids=["lost", "growth"],
)
def test_audit_compares_a_step_with_the_one_before(plant, tmp_path, fault, steps, message):
    case = Case(Recipe(), (*steps, Reload()), Options(level="off"))
    with open_run(Settings(tmp_path, runtime=str(plant(fault)))) as run:
        finding = run.triage.outcome(case).finding
    assert finding.symptom == "bad-layout"
    assert message in finding.message


def test_output_that_is_no_tensor_in_any_session_fails_the_control(plant, tmp_path):
    faulty = plant("def on_run(session, outputs): outputs[0] = object()")
    # Too large for onnx.reference, so the sessions have only each other to disagree with.
    case = Case(Recipe((Block(size=65_536),)), PLAINEST.steps)
    with open_run(Settings(tmp_path, runtime=str(faulty))) as run:
        finding = run.triage.outcome(case).finding
    assert (finding.stage, finding.symptom) == ("control", "wrong-shape")
    assert "came as <object>" in finding.message


def test_crash_on_closing_a_session_is_laid_to_the_step_that_opened_it(plant, tmp_path):
    case = Case(Recipe(), (Externalize(), OrtSave(data_file=None), Reload()))
    with open_run(Settings(tmp_path, runtime=str(plant(ABORT_ON_CLOSE)))) as run:
        finding = run.triage.outcome(case).finding
    assert (finding.stage, finding.symptom) == ("save", "crash")


def test_session_of_a_failed_case_cannot_crash_the_next(plant, off_by_one, tmp_path):
    faulty = plant(textwrap.dedent(ABORT_ON_CLOSE) + off_by_one)
    with open_run(Settings(tmp_path, runtime=str(faulty))) as run:
        assert run.triage.outcome(PLAINEST).finding.symptom == "wrong-value"
        assert run.triage.outcome(Case(Recipe(), (Reload(),))).status == "passed"


@pytest.mark.slow
def test_fault_that_does_not_repeat_is_said_not_to(plant, shell, tmp_path):
    once = f"""
        def on_load(session):
            if session.has_data_file and not os.path.exists({str(tmp_path / "fired")!r}):
                os.mkdir({str(tmp_path / "fired")!r})
                raise RuntimeError("only this once")
    """
    ran = shell.command("run", f"--ort={plant(once)}", *ONE_TEST)
    assert only_finding(ran)["repeats"] is False
    assert "did NOT repeat" in ran.output


def test_sound_runtime_stays_green_and_leaves_only_its_report(plant, shell):
    ran = shell.command("run", f"--ort={plant('')}", *ONE_TEST)
    assert ran.code == 0, ran.output
    assert ran.report["cases"] == {"passed": 3, "failed": 0, "known": 0, "old": 0, "unsupported": 0}
    assert list(shell.folder.iterdir()) == [ran.out]


def test_terse_layout_of_a_prepacked_weight_is_no_false_alarm(tmp_path):
    packing = OrtSave(data_file="w.bin", prepacks=True)
    steps = (packing, Externalize(file_per_tensor=True, terse=True), FixShapes("ort-command"))
    with open_run(Settings(tmp_path)) as run:
        assert run.triage.outcome(Case(Recipe(), (*steps, Reload()))).status == "passed"


def test_run_in_which_nothing_was_supported_fails(plant, shell):
    too_old = plant("ort.__version__ = '1.20.1'")
    ran = shell.command("run", f"--ort={too_old}", "-k", "mlp.onnxtxt and prepacked")
    assert ran.code == 1, ran.output
    assert "nothing was tested" in ran.output
    assert ran.report["cases"] == {"passed": 0, "failed": 0, "known": 0, "old": 0, "unsupported": 1}


def test_run_that_selects_no_test_fails(shell):
    assert shell.command("run", "-k", "no_such_test").code == pytest.ExitCode.NO_TESTS_COLLECTED
