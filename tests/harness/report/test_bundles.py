"""A bundle shows its fault again: by its own script, by `replay` and by `bisect`."""

import ast
import json
import shutil
import sys

import onnx
import onnx.parser
import pytest

from ort_roundtrip import Case, Externalize, ModelFile, OrtSave, Recipe, Reload
from ort_roundtrip.cli import main
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.run import open_run

CASE = Case(Recipe(), (OrtSave(data_file="w.bin"), Reload()))
CUT_DATA_FILE = """
    def on_load(session):
        if session.saved_to:
            os.truncate(os.path.join(os.path.dirname(session.saved_to), "w.bin"), 100)
"""
HOSTILE_NAME = "y'\"\nopen('ran', 'w')\n```\n\x1b[2J../up"


def first_finding(case, python, out):
    with open_run(Settings(out, runtime=str(python))) as run:
        filed = run.check(case).group.filed
    return filed, out / filed.row.bundle


@pytest.fixture(scope="module")
def faulty(plant, off_by_one):
    return plant(off_by_one)


@pytest.fixture(scope="module")
def bundle(faulty, tmp_path_factory):
    """Moved away from where it was written, as when it is sent to someone."""
    _, folder = first_finding(CASE, faulty, tmp_path_factory.mktemp("found"))
    return shutil.move(folder, tmp_path_factory.mktemp("received") / "a bundle")


@pytest.fixture
def command(capsys, tmp_path):
    def run(*words):
        code = main([*map(str, words), f"--ort-out={tmp_path / 'out'}"])
        printed = capsys.readouterr()
        return code, (printed.err if code == 2 else printed.out).splitlines()[-1]

    return run


def test_script_fails_under_the_fault_and_passes_without(bundle, faulty, shell):
    under_fault = shell.run(faulty, bundle / "reproduce.py")
    assert under_fault.code == 1
    assert "Mismatched elements" in under_fault.output
    sound = shell.run(sys.executable, bundle / "reproduce.py")
    assert sound.code == 0, sound.output


def test_script_needs_only_onnx_numpy_and_onnxruntime(bundle):
    nodes = list(ast.walk(ast.parse((bundle / "reproduce.py").read_text(encoding="utf-8"))))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    third_party = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    assert {"onnxruntime"} <= third_party <= {"onnx", "numpy", "onnxruntime"}


def test_fault_in_a_save_is_saved_anew_not_read_from_the_bundle(plant, command, shell):
    python = plant(CUT_DATA_FILE)
    filed, folder = first_finding(CASE, python, shell.folder)
    assert (filed.row.stage, filed.row.symptom) == ("save", "bad-layout")
    assert "past the end" in shell.run(python, folder / "reproduce.py").last_line
    assert shell.run(sys.executable, folder / "reproduce.py").code == 0
    assert command("replay", folder)[0] == 0


def test_names_in_a_model_stay_text(faulty, shell):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }
    """)
    graph, add = model.graph, model.graph.node[0]
    graph.input[0].name = add.input[0] = f"x{HOSTILE_NAME}"
    graph.initializer[0].name = add.input[1] = f"w{HOSTILE_NAME}"
    graph.output[0].name = add.output[0] = HOSTILE_NAME
    onnx.save(model, shell.folder / "hostile.onnx")
    steps = (Externalize(threshold=0, file_per_tensor=True), Reload("external-initializers"))
    case = Case(ModelFile(str(shell.folder / "hostile.onnx")), steps)

    filed, folder = first_finding(case, faulty, shell.folder / "found")

    assert "\x1b" not in filed.story
    assert "Mismatched elements" in shell.run(faulty, folder / "reproduce.py").output
    assert shell.run(sys.executable, folder / "reproduce.py").code == 0
    assert not list(shell.folder.rglob("ran"))
    draft, fence = (folder / "report.md").read_text(encoding="utf-8"), None
    for line in draft.splitlines():
        if fence is None:
            assert "open('ran'" not in line
            fence = "`" * line.count("`") if line.startswith("```") else None
        elif line.startswith(fence):
            fence = None
    assert fence is None


def test_replay_says_whether_the_fault_is_there(bundle, faulty, command, tmp_path):
    code, line = command("replay", bundle, f"--ort={faulty}")
    assert (code, line.split()[0]) == (1, "reproduced")
    report = json.loads((tmp_path / "out" / "report.json").read_text(encoding="utf-8"))
    assert [row["symptom"] for row in report["findings"]] == ["wrong-value"]
    code, line = command("replay", bundle)
    assert (code, line.split()[0]) == (0, "passed")


def test_replay_prints_what_the_terminal_cannot_encode(bundle, shell):
    manifest = shutil.copytree(bundle, shell.folder / "renamed") / "bundle.json"
    document = json.loads(manifest.read_text(encoding="utf-8"))
    document["case"]["steps"] = [{"type": "externalize", "data_file": "重み"}, {"type": "reload"}]
    manifest.write_text(json.dumps(document))
    # As for a pipe on Windows.
    ran = shell.command("replay", "renamed", env={"PYTHONIOENCODING": "cp1252"})
    assert ran.code == 0, ran.output
    assert r"\u91cd\u307f" in ran.output


def test_replay_tells_another_fault_from_the_recorded_one(bundle, plant, command):
    code, line = command("replay", bundle, f"--ort={plant('on_load = lambda session: 1 / 0')}")
    assert code == 1
    assert "failed in another way" in line


@pytest.mark.parametrize("name", ["bundle.json", "inputs-0.npz", "files/source/model.onnx"])
@pytest.mark.parametrize("kept_share", [None, 0, 0.5], ids=["missing", "empty", "cut short"])
def test_damaged_bundle_is_refused(bundle, command, tmp_path, name, kept_share):
    path = shutil.copytree(bundle, tmp_path / "damaged") / name
    content = path.read_bytes()
    path.unlink()
    if kept_share is not None:
        path.write_bytes(content[: int(len(content) * kept_share)])
    code, line = command("replay", tmp_path / "damaged")
    assert code == 2
    assert "damaged" in line


@pytest.mark.slow
def test_bisect_finds_the_release_that_broke_it_and_the_one_that_fixed_it(
    bundle, wheelhouse, off_by_one, command, monkeypatch
):
    for version in ("1.28.0", "1.29.0", "1.30.0", "1.31.0"):
        wheelhouse.release(version, off_by_one if version in ("1.29.0", "1.30.0") else "")
    for name, value in wheelhouse.env.items():
        monkeypatch.setenv(name, value)
    broke = command("bisect", bundle, "--good=1.28.0", "--bad=1.30.0")
    assert broke == (1, "first bad release: 1.29.0")
    fixed = command("bisect", bundle, "--bad=1.29.0", "--good=1.31.0")
    assert fixed == (1, "first fixed release: 1.31.0")
