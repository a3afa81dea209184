"""A full disk, a closed pipe, a kill or a wrong file: a plain ending, and no stale result."""

import errno
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import onnx.parser
import pytest

from ort_roundtrip import cli
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.values.files import write_page

STORED = Path(__file__).parents[1] / "formats"
REPORT_FILES = ("report.json", "report.html", "summary.md")
MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
add (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }
"""


@pytest.fixture(autouse=True)
def _model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")


def old_report(folder):
    for name in REPORT_FILES:
        write_page(Path(folder, name), "passed")
    return Path(folder)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("name", ["run", "check", "audit", "perf", "replay", "bisect"])
@pytest.mark.parametrize("words", [(), ("--ort-out", "o"), ("--ort-out=x", "--ort-out=o")])
def test_last_report_is_gone_before_the_command_loads(name, words, monkeypatch):
    def die(_):
        raise Killed

    out = old_report("o" if words else Path("ort-report", "" if name == "run" else name))
    monkeypatch.setattr(cli, "import_module", die)
    with pytest.raises(Killed):
        cli.main([name, *words])
    assert not list(out.iterdir())


def test_help_keeps_the_report_and_a_merge_keeps_its_runs(command):
    out = old_report("out")
    command("audit", "--help", "--ort-out=out")
    assert len(list(out.iterdir())) == len(REPORT_FILES)
    command("report", "out", "--ort-out=out", code=2)
    assert [path.name for path in out.iterdir()] == ["report.json"]


def test_killed_pytest_leaves_no_earlier_result(shell):
    out = old_report("out")
    (out / "junit.xml").write_text("passed")
    Path("test_it.py").write_text("import os\ndef test_it(roundtrip): os._exit(9)")
    words = ("-m", "pytest", "--ort-out=out", "--junitxml=out/junit.xml")
    assert shell.run(sys.executable, *words).code == 9
    assert not list(out.iterdir())


def failing(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES])
@pytest.mark.parametrize("where", [(tempfile, "TemporaryFile"), (Path, "write_text")])
def test_output_folder_that_takes_no_file(command, monkeypatch, where, code):
    monkeypatch.setattr(*where, failing(code))
    last = command("audit", "model.onnx", "--ort-out=out", code=2).splitlines()[-1]
    assert os.strerror(code) in last
    assert str(Path("out").absolute()) in last
    assert not list(Path("out").iterdir())


def test_full_temporary_folder_is_no_fault_of_ort(monkeypatch):
    with open_runtime(None) as runtime:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        with pytest.raises(OSError, match="No space left"):
            runtime.worker.call("raise RuntimeError('Protobuf serialization failed')", 60)


def test_disk_that_fills_up_during_pytest(shell):
    Path("test_it.py").write_text(
        "import errno, pathlib\n"
        "def full(*_, **__): raise OSError(errno.ENOSPC, 'No space left on device')\n"
        "def test_it(roundtrip):\n"
        "    pathlib.Path.write_text = pathlib.Path.write_bytes = full\n"
        "    full()\n"
    )
    ran = shell.pytest("-p", "no:cacheprovider")
    ran.assert_refused("No space left on device. Free some", code=pytest.ExitCode.USAGE_ERROR)


@pytest.mark.parametrize("option", ["--ort", "--ort-baseline"])
def test_model_given_as_a_runtime(command, option):
    Path("model.onnx").chmod(0o755)
    (line,) = command("check", "model.onnx", f"{option}=model.onnx", code=2).splitlines()
    assert "model.onnx is a model" in line


@pytest.mark.parametrize("mode", [0o644, 0o755])
def test_other_file_given_as_a_runtime(command, mode):
    Path("notes").write_text("text")
    Path("notes").chmod(mode)
    (line,) = command("check", "model.onnx", "--ort=notes", code=2).splitlines()
    assert "a Python interpreter" in line


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("report.json", "interrupted", "false"),
        ("report.json", "warnings", "text"),
        ("coverage.json", "met", {"a": 1}),
        ("coverage.json", "met", {"a": "11"}),
    ],
)
def test_stored_report_with_a_wrong_type(command, name, key, value):
    Path("run").mkdir()
    for each in ("report.json", "coverage.json"):
        shutil.copy(STORED / each, "run")
    Path("run", name).write_text(json.dumps(json.loads((STORED / name).read_text()) | {key: value}))
    (line,) = command("report", "run", code=2).splitlines()
    assert f"{name}, at {key}" in line


def test_escape_codes_in_an_error_do_not_reach_the_terminal(command):
    assert "\\x1b[2J" in command("check", "\x1b[2J.onnx", code=2)
    assert "\x1b" not in command("check", "model.onnx", "--\x1b[2J", code=2)


@pytest.mark.skipif(os.name == "nt", reason="Windows reports a closed pipe as a bad argument")
@pytest.mark.parametrize("words", [("audit", "model.onnx"), ("--help",), ("run", "-k", "nothing")])
def test_closed_pipe_ends_quietly(words, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        command = (sys.executable, "-m", "ort_roundtrip", *words)
        ended = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, text=True)
    assert (ended.returncode, ended.stderr) == (141, "")
