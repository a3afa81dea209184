"""One model gets one verdict, in every command and every file."""

import onnx

from ort_roundtrip.shapes.propagate import fix_and_propagate

# The known bug blocked-pool-empty-result kills ORT on this model.
CRASHES = """<ir_version: 8, opset_import: ["": 17]>
g (float[1, 16, 1, 6] x) => (float[?, ?, ?, ?] y)
    { y = MaxPool <kernel_shape = [2, 2], pads = [1, 0, 0, 0], dilations = [2, 1]> (x) }"""
DYNAMIC = """<ir_version: 8, opset_import: ["": 17]> g (float[n, 4] x) => (float[n, 4] y)
    { t = Relu(x) y = Neg(t) }"""
CRASHES_ONCE = """
def on_run(session, outputs):
    if not os.path.exists({mark!r}):
        open({mark!r}, "w").close()
        os.abort()
"""
QUICK = ("--timing-seconds=0", "--skip=costs")


def saved(folder, text):
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    return folder / "model.onnx"


def test_known_crash_fails_check_its_report_and_pytest(shell, command):
    model, out = saved(shell.folder, CRASHES), shell.folder / "checked"
    assert "by the known bug" in command("check", model, *QUICK, f"--ort-out={out}", code=1)
    assert "**failed**" in (out / "summary.md").read_text(encoding="utf-8")
    command("report", out, f"--ort-out={shell.folder / 'page'}", code=1)
    (shell.folder / "pyproject.toml").write_text('[tool.ort-roundtrip]\nmodels = ["model.onnx"]\n')
    assert shell.pytest().code == 1


def test_crash_is_reported_though_a_second_run_would_pass(command, plant, tmp_path):
    python = plant(CRASHES_ONCE.format(mark=str(tmp_path / "crashed")))
    options = (*QUICK, f"--ort={python}", f"--ort-out={tmp_path / 'out'}")
    assert "did NOT repeat" in command("check", saved(tmp_path, DYNAMIC), *options, code=1)


def test_fault_of_our_own_propagation_gets_no_draft_for_ort(command, tmp_path, monkeypatch):
    def misleading(model, *arguments):
        result = fix_and_propagate(model, *arguments)
        model.graph.value_info[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
        return result

    monkeypatch.setattr("ort_roundtrip.engine.steps.fix_shapes.fix_and_propagate", misleading)
    said = command("check", saved(tmp_path, DYNAMIC), *QUICK, f"--ort-out={tmp_path}", code=1)
    assert "fault of ort-roundtrip, not of ORT" in said
    assert [path.name for path in tmp_path.glob("bundles/*/rep*")] == ["reproduce.py"]
