"""What is wrong with a user's files is not laid to the runtime, and all their inputs are used."""

import os
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from packaging.version import Version

from ort_roundtrip import ModelFile
from ort_roundtrip.cli import main
from ort_roundtrip.engine import run
from ort_roundtrip.inputs.files import input_sets
from ort_roundtrip.values.steps import Externalize

QUICK = {"check": ["--timing-seconds=0", "--skip=costs"], "perf": ["-r", "1"]}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """In m.onnx. Its large attribute is one that ORT cannot load from a data file."""
    monkeypatch.chdir(tmp_path)
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 19, "ai.onnx.ml" : 4]>
        g (float[n, 300] x, int64[n] i) => (float[n, 300] y, int64[n] z) {
            s = Add(x, a) y = Add(s, b) z = ai.onnx.ml.LabelEncoder(i) }""")
    table = numpy_helper.from_array(np.arange(200))
    for name in ("keys_tensor", "values_tensor"):
        model.graph.node[-1].attribute.append(helper.make_attribute(name, table))
    for name, values in zip("ab", np.random.default_rng(0).random((2, 300), "f"), strict=True):
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.onnx.data")
    return model


def test_check_tests_the_layout_that_rewrite_writes(command):
    command("check", "m.onnx", *QUICK["check"], "--keep-stages", "--ort-out=out")
    command("rewrite", "m.onnx", "new/m.onnx")
    (tested,) = Path("out/stages").glob("*externalize/*.data")
    assert tested.read_bytes() == Path("new/m.onnx.data").read_bytes()


def test_a_model_that_is_rewritten_during_a_check_stops_it(command, monkeypatch):
    externalize = run.STEPS[Externalize]

    def interrupted(recorder, step):
        assert main(["rewrite", "m.onnx", "m.onnx"]) == 0
        externalize(recorder, step)

    monkeypatch.setitem(run.STEPS, Externalize, interrupted)
    output = command("check", "m.onnx", *QUICK["check"], "--ort-out=out", code=2)
    assert "m.onnx changed while it was being read" in output
    assert "FAILED" not in output
    assert not Path("out/report.json").exists()


def named_ort(model):
    return Path("m.onnx").rename("m.ort"), "end the name in .onnx"


def ort_named_onnx(model):
    Path("m.onnx").write_bytes(b"\x14\0\0\0ORTM" + bytes(100))
    return "m.onnx", "the .ort format"


def with_a_key(model):
    model.graph.initializer[0].external_data.add(key="origin", value="mine")
    Path("m.onnx").write_bytes(model.SerializeToString())
    return "m.onnx", "unknown external-data key 'origin'"


def linked_out(model):
    if os.name == "nt":
        pytest.skip("needs symbolic links")
    if Version(version("onnxruntime")) < Version("1.24"):
        pytest.skip("this release follows any link")
    Path("sub").mkdir()
    Path("sub/m.onnx.data").symlink_to("../m.onnx.data")
    return Path("m.onnx").rename("sub/m.onnx"), "a link that leaves the model's folder"


@pytest.mark.parametrize("spoil", [named_ort, ort_named_onnx, with_a_key, linked_out])
def test_files_that_ort_refuses_are_no_fault_of_it(command, model, spoil):
    path, words = spoil(model)
    assert words in command("check", path, *QUICK["check"], code=2)


@pytest.mark.parametrize("job", QUICK)
def test_each_set_of_inputs_is_run(command, job):
    np.savez("fits.npz", x=np.ones((3, 300)), i=np.arange(3))
    np.savez("fails.npz", x=np.ones((5, 300, 1)), i=np.arange(5))
    for first, second in (("fits", "fails"), ("fails", "fits")):
        flags = [f"--inputs={first}.npz", f"--inputs={second}.npz"]
        assert "[5, 300, 1]" in command(job, "m.onnx", *QUICK[job], *flags, code=2)


def test_files_make_one_set_until_an_input_comes_again():
    np.savez("x.npz", x=np.ones((3, 300)))
    np.savez("i.npz", i=np.arange(3))
    folders = [Path(f"sets/test_data_set_{number}") for number in (2, 10)]
    for folder in folders:
        folder.mkdir(parents=True)
        onnx.save_tensor(numpy_helper.from_array(np.ones((1, 300))), folder / "input_0.pb")
    sets = input_sets(ModelFile("m.onnx", inputs=("x.npz", "i.npz", "sets")))
    assert [each.inputs for each in sets] == [("x.npz", "i.npz"), *map(str, folders)]
