"""`audit` and the readers: what is wrong with a file is named, and never with a traceback."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from ort_roundtrip.cli import main

MODELS = Path(__file__).parents[3] / "models"
# Two tensors of 1 KiB, with LF bytes among them.
DATA = bytes(range(256)) * 8


def two_weights(**keys):
    """`keys` replace those of the second weight. None leaves one out."""
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[n, 256] x) => (float[n, 256] y)'
        "{ s = Add(x, a) y = Add(s, b) }"
    )
    for name, own in (("a", {}), ("b", {"offset": 1024} | keys)):
        tensor = model.graph.initializer.add(name=name, data_type=TensorProto.FLOAT, dims=[256])
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in ({"location": "w.bin", "length": 1024} | own).items():
            if value is not None:
                tensor.external_data.add(key=key, value=str(value))
    return model


WHOLE = two_weights().SerializeToString()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs in a folder that holds the sound `m.onnx` and its `w.bin`."""
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(WHOLE)
    Path("w.bin").write_bytes(DATA)
    return lambda *words: (main(words), "".join(capsys.readouterr()))


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"length": None},
        {"checksum": hashlib.sha1(DATA).hexdigest().upper()},
        {"checksum": hashlib.sha1(DATA[1024:]).hexdigest()},
    ],
)
def test_a_sound_model_is_described(run, keys):
    Path("m.onnx").write_bytes(two_weights(**keys).SerializeToString())
    code, output = run("audit", "m.onnx")
    assert code == 0
    assert "w.bin: 2.0 kB; 2.0 kB in 2 tensors" in output
    assert output.endswith("(errors: 0, warnings: 0)\n")


@pytest.mark.parametrize(
    ("keys", "data", "words"),
    [
        ({"location": "gone.bin"}, DATA, "does not exist"),
        ({"location": "W.BIN"}, DATA, "'w.bin' does, and differs only in case"),
        ({"location": "sub\\w.bin"}, DATA, "backslashes"),
        ({"location": "x" * 5000}, DATA, "does not exist"),
        ({"location": "/w.bin"}, DATA, "outside the folder"),
        ({"location": "C:\\w.bin"}, DATA, "outside the folder"),
        ({"location": "../w.bin"}, DATA, "outside the folder"),
        ({"location": "*/_ORT_MEM_ADDR_/*"}, DATA, "memory address"),
        ({"offset": -4}, DATA, "needs bytes -4"),
        ({"length": 1000}, DATA, "its shape needs 1024"),
        ({"checksum": "0" * 40}, DATA, "checksum"),
        ({}, DATA[:-1], "which has 2047"),
        ({}, DATA.replace(b"\n", b"\r\n"), "text mode"),
        ({}, b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_layout_fails_the_audit_and_stops_a_rewrite(run, keys, data, words):
    if os.name == "nt" and "only in case" in words:
        pytest.skip("Windows finds the file")
    Path("m.onnx").write_bytes(two_weights(**keys).SerializeToString())
    Path("w.bin").write_bytes(data)
    code, output = run("audit", "m.onnx")
    assert (code, words in output) == (1, True), output
    finding = json.loads(Path("ort-report/audit/report.json").read_text())["findings"][0]
    assert (finding["symptom"], words in finding["message"]) == ("bad-layout", True)
    code, output = run("rewrite", "m.onnx", "new/m.onnx")
    assert (code, words in output, Path("new").exists()) == (2, True, False), output


@pytest.mark.parametrize(
    ("keys", "data", "words"),
    [
        ({}, DATA * 2, "2048 bytes of 'w.bin' belong to no tensor"),
        ({"offset": 1025}, DATA + b"\0", "unaligned offset 1025"),
    ],
    ids=["unreferenced", "unaligned"],
)
def test_waste_is_a_warning_that_a_rewrite_cures(run, keys, data, words):
    Path("m.onnx").write_bytes(two_weights(**keys).SerializeToString())
    Path("w.bin").write_bytes(data)
    code, output = run("audit", "m.onnx")
    assert (code, words in output) == (0, True), output
    run("rewrite", "m.onnx", "m.onnx")
    assert "warnings: 0" in run("audit", "m.onnx")[1]


def test_an_inline_tensor_must_fit_its_shape(run):
    model = two_weights()
    model.graph.initializer.add(name="c", data_type=TensorProto.FLOAT, dims=[2], raw_data=b"1234")
    Path("m.onnx").write_bytes(model.SerializeToString())
    assert "'c' has length 4; its shape needs 8" in run("audit", "m.onnx")[1]


def nested(depth):
    model = two_weights()
    body = model.graph
    for _ in range(depth):
        attribute = body.node.add(op_type="If").attribute.add(name="then_branch")
        attribute.type, body = attribute.GRAPH, attribute.g
        body.name = "branch"
    return model.SerializeToString()


def recursive():
    model, call = two_weights(), helper.make_node("f", [], [], domain="d")
    model.functions.append(helper.make_function("d", "f", [], [], [call], []))
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("m.onnx", b"", "is empty"),
        ("m.onnx", WHOLE[:50], "cut short"),
        ("m.onnx", WHOLE[:-6], "cut short"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:1\n", "git lfs pull"),
        ("m.onnx", b"\n<!DOCTYPE html>\n<html>", "web page"),
        ("m.onnx", b"PK\x03\x04....", "archive"),
        ("m.ort", b"\x14\0\0\0ORTM....", ".ort format"),
        ("m.onnx", (MODELS / "mlp.onnxtxt").read_bytes(), ".onnxtxt"),
        ("m.onnx", WHOLE.replace(b"\n", b"\r\n"), "text mode"),
        ("m.onnx", WHOLE.replace(b"w.bin", b"\xff.bin"), "not UTF-8"),
        ("m.onnx", two_weights(offset="ten").SerializeToString(), "no number"),
        ("m.onnx", two_weights(prepacked_0="MatMul|x").SerializeToString(), "pre-pack"),
        ("m.onnx", nested(31), "more than 30 deep"),
        ("m.onnx", nested(200), "more than 30 deep"),
        ("m.onnx", recursive(), "more than 30 deep"),
        ("m.onnxtxt", b"g () => () {" + b"y = If(c) <b = g () => () {" * 50_000, "30 deep"),
        ("m.onnxtxt", b"<ir_version: 8> g (", "text format"),
        ("m.json", b'{"hidden_size": 384}', "text format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(run, name, content, words):
    Path(name).write_bytes(content)
    code, output = run("rewrite", name, "out.onnx")
    assert (code, words in output) == (2, True), output
    code, output = run("audit", name)
    assert (code, words in output) == (1 if words == "text mode" else 2, True), output


def test_the_deepest_allowed_nesting_is_read(run):
    Path("m.onnx").write_bytes(nested(30))
    assert run("audit", "m.onnx")[0] == 0


@pytest.mark.parametrize("ending", [".onnxtxt", ".textproto", ".json"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format")
def test_text_formats_are_read_as_windows_saves_them(run, ending, encoding):
    model = onnx.parser.parse_model((MODELS / "mlp.onnxtxt").read_text())
    path = Path(f"m{ending}")
    onnx.save(model, path)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert run("rewrite", str(path), "out.onnx", "--min-size=128")[0] == 0
    weights = (m.graph.initializer[0] for m in (model, onnx.load("out.onnx")))
    np.testing.assert_array_equal(*map(onnx.numpy_helper.to_array, weights))


def test_a_name_cannot_drive_the_terminal(run):
    Path("m.onnx").write_bytes(two_weights(location="\x1b[2J").SerializeToString())
    assert "\x1b" not in run("audit", "m.onnx")[1]


SAMPLES = {
    "m.onnx": WHOLE,
    "c.onnx": onnx.parser.parse_model(
        (MODELS / "control_flow.onnxtxt").read_text()
    ).SerializeToString(),
    "t.onnxtxt": (MODELS / "mlp.onnxtxt").read_bytes(),
}


@seed(1)
@settings(max_examples=300)
@given(name=st.sampled_from(sorted(SAMPLES)), rng=st.randoms(use_true_random=True))
@pytest.mark.slow
def test_damaged_bytes_end_in_a_verdict_or_a_message(run, name, rng):
    content = bytearray(SAMPLES[name])
    for _ in range(rng.randint(1, 3)):
        content[rng.randrange(len(content))] = rng.choice([0, 1, 9, 45, 57, 127, 255])
    Path(name).write_bytes(content[: rng.choice([None, None, None, rng.randrange(len(content))])])
    verdict = run("audit", name)[0]
    shape = "x=1,256" if name == "m.onnx" else "x=1,6" if name == "c.onnx" else "x=1,4"
    code, output = run("rewrite", name, "out.onnx", "--min-size=0", "--shape", shape)
    assert code in ((2,) if verdict else (0, 2)), output
    assert code or run("audit", "out.onnx")[0] == 0
