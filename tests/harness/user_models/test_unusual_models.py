"""Element types, locales and folder names that are rare, and no fault of a model or of ORT."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from ort_roundtrip.runtime.runtime import open_runtime

NOT_UTF8 = "caf\udce9"
BY_NAME = {name: helper.tensor_dtype_to_np_dtype(n) for name, n in TensorProto.DataType.items()[1:]}
BEYOND_ORT = [name for name in BY_NAME if name.startswith(("COMPLEX", "FLOAT6"))]
RAW = [name for name, dtype in BY_NAME.items() if dtype.isbuiltin != 1 and name not in BEYOND_ORT]


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_outputs(arrays, x=TensorProto.FLOAT, node=None):
    """A model that gives these weights, and what `node` makes of its input."""
    weights = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    outputs = [helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in weights]
    ends = [helper.make_tensor_value_info(name, x, [2]) for name in "xy"]
    nodes = [node or helper.make_node("Identity", ["x"], ["y"])]
    graph = helper.make_graph(nodes, "g", ends[:1], [ends[1], *outputs], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)], ir_version=13)


def some(name):
    return np.array([1, 0, 0, 1, 1, 0, 1]).astype(BY_NAME[name])


def test_worker_returns_each_element_of_a_type_that_numpy_lacks():
    arrays = {name: some(name) for name in RAW}
    arrays["UINT2"] = np.array([3, 0, 1, 2, 2], BY_NAME["UINT2"])
    onnx.save(with_outputs(arrays), "m.onnx")
    script = "import onnxruntime as ort; result = run(ort.InferenceSession(path), feed)"
    with open_runtime(None) as runtime:
        feed = {"x": np.ones(2, "float32")}
        got = runtime.worker.call(script, 60, path=str(Path("m.onnx").absolute()), feed=feed)
    for name, array in arrays.items():
        assert got[name].tolist() == array.view(f"u{array.itemsize}").tolist(), name


def test_such_outputs_are_saved_and_timed(command):
    onnx.save(with_outputs({name: some(name) for name in ("INT2", "BFLOAT16")}), "m.onnx")
    assert "verified" in command("perf", "m.onnx", "-u", "o.onnx", "-r", 2)


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (with_outputs({"w": some("COMPLEX64")}), "complex64"),
        (with_outputs({"w": some("INT4")}, TensorProto.STRING), "non-string"),
        (
            with_outputs(
                {},
                TensorProto.STRING,
                helper.make_node(
                    "StringNormalizer", ["x"], ["y"], case_change_action="LOWER", locale="xx_XX"
                ),
            ),
            "this machine lacks the locale xx_XX",
        ),
    ],
    ids=["type", "strings in and int4 out", "locale"],
)
def test_what_cannot_run_here_is_no_finding(command, model, said):
    onnx.save(model, "m.onnx")
    printed = command("check", "m.onnx", "--timing-seconds=0", code=2)
    assert said in printed
    assert "--inputs" not in printed


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
@pytest.mark.slow
def test_names_that_are_not_utf8_or_hold_escape_codes(command, monkeypatch, plant, off_by_one):
    model = with_outputs({"\x1b[2Jw": np.arange(512, dtype="float32")})
    model.graph.output[0].name = model.graph.node[0].output[0] = "\x1b]0;y\x07"
    Path("plain").mkdir()
    onnx.save(model, "plain/m.onnx", save_as_external_data=True, location="m.data")
    folder = Path("plain").rename(NOT_UTF8).absolute()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    given, out = folder / "m.onnx", f"--ort-out={folder}/out"
    faulty = (f"--ort={plant(off_by_one)}", f"--ort-baseline={sys.executable}")
    shown = [
        command("perf", given, "-u", folder / "o.onnx", "-n", out),
        command("rewrite", given, folder / "r.onnx"),
        command("audit", folder / "r.onnx", out),
        command("check", given, *faulty, out, code=1),
    ]
    (row, *_) = json.loads((folder / "out" / "report.json").read_bytes())["findings"]
    shown.append(command("replay", folder / "out" / row["bundle"], *faulty, code=1))
    assert "reproduced" in shown[-1]
    shown += [path.read_text(encoding="utf-8") for path in folder.rglob("*.md")]
    assert "caf\\udce9" in shown[0]
    assert not {"\x1b", "\x07"} & set("".join(shown))
