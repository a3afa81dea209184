"""The default gate, with the ledger on, catches faults that no published wheel has.

Each is planted from outside, by wrapping onnxruntime in the worker's interpreter.
"""

import re
from typing import NamedTuple

import pytest

pytestmark = pytest.mark.planted

TOOLS = """
def saved_data(session):
    if not (session.saved_to or "").endswith(".onnx"):
        return []
    weights = onnx.load(session.saved_to, load_external_data=False).graph.initializer
    names = {e.value for tensor in weights for e in tensor.external_data if e.key == "location"}
    return [os.path.join(os.path.dirname(session.saved_to), name) for name in sorted(names)]

def edit(path, change):
    with open(path, "rb") as stream:
        data = stream.read()
    with open(path + ".new", "wb") as stream:
        stream.write(change(data))
    os.replace(path + ".new", path)

def edit_saved_keys(session, key, change):
    if saved_data(session):
        model = onnx.load(session.saved_to, load_external_data=False)
        for tensor in model.graph.initializer:
            for entry in tensor.external_data:
                entry.value = change(entry.value) if entry.key == key else entry.value
        edit(session.saved_to, lambda _: model.SerializeToString())

def change_config(ending, change):
    add = ort.SessionOptions.add_session_config_entry
    ort.SessionOptions.add_session_config_entry = lambda options, key, value: add(
        options, key, change(value) if key.endswith(ending) else value
    )

def is_dynamic(session):
    return any(not isinstance(size, int) for value in session.get_inputs() for size in value.shape)
"""


class Planted(NamedTuple):
    symptom: str
    # A pattern that the finding's message must have.
    message: str
    fault: str
    # The tests that name its cause, if earlier ones would meet only its effects.
    tests: str = ""


FAULTS = {
    # intel/onnxruntime PR 828
    "addresses-go-stale-at-a-new-shape": Planted("wrong-value", "differs", """
def on_run(session, outputs):
    sizes = [len(tensor.raw_data) for tensor in session.model.graph.initializer if tensor.raw_data]
    if len(sizes) >= 2 and sum(sizes) >= 32 * 2**20 and is_dynamic(session):
        if vars(session).setdefault("first_shape", outputs[0].shape) != outputs[0].shape:
            outputs[0] = np.zeros_like(outputs[0])
"""),
    "addresses-of-added-arrays-go-stale": Planted("crash", "process", """
add, large = ort.SessionOptions.add_external_initializers, []

def add_and_measure(options, names, values):
    sizes = [value.tensor_size_in_bytes() for value in values]
    large[:] = [options] if len(sizes) >= 2 and sum(sizes) >= 32 * 2**20 else []
    add(options, names, values)

def on_run(session, outputs):
    if session._sess_options_initial in large and is_dynamic(session):
        if vars(session).setdefault("first_shape", outputs[0].shape) != outputs[0].shape:
            os.abort()

ort.SessionOptions.add_external_initializers = add_and_measure
"""),
    # microsoft/onnxruntime PR 26395
    "model-written-in-text-mode": Planted("bad-layout", "CR LF", r"""
def on_load(session):
    if (session.saved_to or "").endswith(".onnx"):
        edit(session.saved_to, lambda data: data.replace(b"\n", b"\r\n"))
""", "test_storage"),
    "data-file-written-in-text-mode": Planted("bad-layout", "CR LF", r"""
def on_load(session):
    for path in saved_data(session):
        edit(path, lambda data: data.replace(b"\n", b"\r\n"))
""", "test_storage"),
    "data-file-ends-at-ctrl-z": Planted("bad-layout", "needs bytes", r"""
def on_load(session):
    for path in saved_data(session):
        edit(path, lambda data: data.partition(b"\x1a")[0])
""", "test_storage"),
    # microsoft/onnxruntime PR 26441
    "prepack-option-ignored": Planted("bad-layout", "without its pre-pack", """
change_config("prepacked_constant_initializers", lambda value: "0")
"""),
    "minimum-size-off-by-one": Planted("bad-layout", "is inline, but should be external", """
change_config("min_size_in_bytes", lambda value: str(int(value) + 1))
"""),
    "one-bit-flipped-in-a-saved-weight": Planted("wrong-value", "differs", """
def on_load(session):
    for path in saved_data(session):
        edit(path, lambda data: data[:-4] + bytes([data[-4] ^ 1]) + data[-3:])
"""),
    "large-weights-off-the-page-boundary": Planted("bad-layout", "off a page boundary", """
def on_load(session):
    paths = [path for path in saved_data(session) if os.path.getsize(path) > 2**20]
    if paths and b"prepacked" not in open(session.saved_to, "rb").read():
        edit(paths[0], lambda data: bytes(64) + data)
        edit_saved_keys(session, "offset", lambda offset: str(int(offset) + 64))
""", "test_storage"),
    "data-file-named-by-its-absolute-path": Planted("bad-layout", "outside the folder", """
def on_load(session):
    folder = os.path.dirname(session.saved_to or "")
    edit_saved_keys(session, "location", lambda name: os.path.join(folder, name))
"""),
    "saving-changes-the-source": Planted("bad-layout", "should only read", """
def on_load(session):
    # Not the files in models/, which belong to the checkout.
    if session.saved_to and "ort-case-" in (session.path or ""):
        edit(session.path, lambda data: data + onnx.ModelProto(doc_string="x").SerializeToString())
"""),
    "dimension-override-ignored": Planted("wrong-shape", "was not fixed", """
ort.SessionOptions.add_free_dimension_override_by_denotation = lambda options, label, size: None
"""),
    "optimizer-changes-every-answer-alike": Planted("wrong-value", "with the optimizer off", """
def on_run(session, outputs):
    if session.get_session_options().graph_optimization_level.name != "ORT_DISABLE_ALL":
        outputs[:] = [each + 1 if each.dtype == np.float32 else each for each in outputs]
"""),
    "output-loses-its-axis-of-one": Planted("wrong-shape", "wrong shape", """
def on_run(session, outputs):
    if session.has_data_file and outputs[0].shape[:1] == (1,):
        outputs[0] = outputs[0][0]
"""),
    "hang-on-a-linked-model": Planted("hang", "no answer", """
def on_load(session):
    if session.path and os.path.islink(session.path) and session.has_data_file:
        time.sleep(600)
"""),
    "data-file-makes-runs-slower": Planted("slower", "run x", """
def on_run(session, outputs):
    end = time.process_time() + (0.005 if session.has_data_file else 0)
    while time.process_time() < end:
        pass
""", "timing"),
}  # fmt: skip


def test_the_wrapper_alone_passes_the_gate(shell, plant):
    ran = shell.command("run", "-x", f"--ort={plant(TOOLS)}")
    assert ran.code == 0, ran.output


@pytest.mark.parametrize("planted", FAULTS.values(), ids=FAULTS)
def test_the_gate_catches(shell, plant, planted):
    ran = shell.command("run", "-x", "-k", planted.tests, f"--ort={plant(TOOLS + planted.fault)}")
    assert ran.code == 1, ran.output
    (finding,) = ran.new_findings
    assert finding["symptom"] == planted.symptom, ran.output
    assert re.search(planted.message, finding["message"]), ran.output


def test_damaged_save_is_a_finding_even_where_no_step_saves(shell, plant):
    fault = TOOLS + FAULTS["model-written-in-text-mode"].fault
    ran = shell.command("run", "-x", "-k", "qoperator", f"--ort={plant(fault)}")
    (finding,) = ran.new_findings
    assert "CR LF" in finding["message"], ran.output
