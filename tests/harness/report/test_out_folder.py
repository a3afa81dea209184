"""A run destroys no file in --ort-out that it did not write, or that has been edited."""

import json
import shutil
import sys
from pathlib import Path

import onnx.parser
import pytest

from ort_roundtrip.plugin import relay
from ort_roundtrip.values.report import Report
from ort_roundtrip.values.rows import Build, FindingRow

STORED = Path(__file__).parents[1] / "formats"
MODEL = """<ir_version: 8, opset_import: ["" : 17]>
add (float[64] x) => (float[64] y) { y = Relu(x) }"""
ALWAYS_FAILS = """
def on_load(session):
    if int(session.get_session_options().graph_optimization_level):
        raise RuntimeError("no")
"""
QUICK = ("--timing-seconds=0", "--skip=costs,externalize,save", "--ort-out=out")
WRITERS = {
    "summary.md": ("check", "m.onnx", *QUICK),
    "report.html": ("report", STORED / "red-run", "--ort-out=out"),
    "report.json": ("audit", "m.onnx", "--ort-out=out"),
    "perf.json": ("perf", "m.onnx", "-r", "1", "--ort-out=out"),
}


@pytest.fixture(autouse=True)
def _model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()
    onnx.save(onnx.parser.parse_model(MODEL), "m.onnx")


@pytest.mark.parametrize("name", WRITERS)
def test_a_foreign_file_is_refused_before_the_work(command, name):
    Path("out", name).write_text('{"format": 1, "mine": true}')
    assert f"{name} is not ort-roundtrip's" in command(*WRITERS[name], code=2)
    assert [path.read_text() for path in Path("out").iterdir()] == ['{"format": 1, "mine": true}']


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_of_ours_is_replaced_until_it_is_edited(command, name):
    path, code = Path("out", name), int(name == "report.html")
    for _ in range(2):
        command(*WRITERS[name], code=code)
    assert not list(Path("out").glob("*.bak*"))
    path.write_bytes(edited := path.read_bytes().replace(b" ", b"  ", 1))
    assert f"{name} has been edited" in command(*WRITERS[name], code=2)
    assert path.read_bytes() == edited


def test_a_foreign_file_that_the_command_does_not_write_is_no_obstacle(command):
    for name in ("perf.json", "coverage.json"):
        Path("out", name).write_text("{}")
    command(*WRITERS["report.json"])
    assert Path("out/perf.json").read_text() == Path("out/coverage.json").read_text() == "{}"


def test_pytest_spares_the_coverage_file_of_another_tool(shell):
    Path("out/coverage.json").write_text('{"meta": {}}')
    Path("test_it.py").write_text("def test_it(roundtrip): pass")
    ran = shell.run(sys.executable, "-m", "pytest", "--ort-out=out")
    ran.assert_refused("coverage.json is not ort-roundtrip's", code=pytest.ExitCode.USAGE_ERROR)


def test_a_report_of_an_earlier_release_is_kept_as_a_backup_without_a_word(command):
    shutil.copytree(STORED / "timed-run", "out", dirs_exist_ok=True)
    Path("out/summary.md").write_text(notes := "## ort-roundtrip: passed\n\nMy notes.\n")
    Path("out/summary.md.bak").write_text("older")
    assert "bak" not in command(*WRITERS["report.json"])
    assert json.loads(Path("out/report.json").read_bytes())["runtime"]["version"] == "0"
    assert Path("out/summary.md.bak-2").read_text() == notes
    assert Path("out/summary.md.bak").read_text() == "older"


@pytest.fixture(scope="module")
def faulty(plant):
    return f"--ort={plant(ALWAYS_FAILS)}"


def failing_bundle(command, faulty):
    command("check", "m.onnx", faulty, *QUICK, code=1)
    return Path("out", json.loads(Path("out/report.json").read_bytes())["findings"][0]["bundle"])


@pytest.mark.slow
def test_a_rerun_replaces_a_bundle_unless_it_was_edited(command, faulty):
    bundles = [failing_bundle(command, faulty)]
    assert failing_bundle(command, faulty) == bundles[0]
    for name in ("report.md", "bundle.json", "files/notes.txt"):
        with (bundles[-1] / name).open("a") as stream:
            stream.write("\n\t\n")
        bundles.append(failing_bundle(command, faulty))
        assert (bundles[-2] / name).read_text().endswith("\n\t\n")
    assert sorted(Path("out/bundles").iterdir()) == bundles


def test_another_model_at_the_same_path_gets_another_bundle(command, faulty):
    first = failing_bundle(command, faulty)
    onnx.save(onnx.parser.parse_model(MODEL.replace("Relu", "Abs")), "m.onnx")
    assert failing_bundle(command, faulty) != first


def test_a_workers_bundle_goes_beside_an_edited_one():
    for folder, text in (("worker", "new"), ("out", "edited")):
        Path(folder, "bundles/ab").mkdir(parents=True)
        Path(folder, "bundles/ab/report.md").write_text(text)
    theirs, ours = (Report(1, Build("onnxruntime", "1", "CPU")) for _ in "ab")
    theirs.add_finding(FindingRow("reload", "error", "", bundle="bundles/ab"))
    receiver = relay.Receiver(Path("out"))
    relay.Sender(Path("worker"), receiver.receive).flush(theirs)
    receiver.merge_into(ours)
    assert Path("out/bundles/ab/report.md").read_text() == "edited"
    assert Path("out", ours.findings[0].bundle, "report.md").read_text() == "new"
