"""A run that is stopped keeps what it found, and leaves nothing behind."""

import json
import os
import signal
import sys
import tempfile
import time

import pytest

from ort_roundtrip import stopping
from ort_roundtrip.locations import suite_root
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.scratch import scratch_folder

pytestmark = pytest.mark.skipif(os.name == "nt", reason="it sends POSIX signals")

RUN = (sys.executable, "-m", "ort_roundtrip", "run")
# It says when it has struck, which is before the finding has been shrunk or bundled.
FAULT = """
    def on_load(session):
        if session.has_data_file:
            with open(os.path.join({struck!r}, str(os.getppid())), "a") as strikes:
                strikes.write("x")
            time.sleep(0.2)
            raise RuntimeError("the planted fault")
"""
SEARCH = ("--ort-explore=600", "--ort-seed=1")


@pytest.fixture
def stop(plant, shell, tmp_path):
    """Run the suite until the fault has struck, stop it, and check what is left."""
    # Here, so that collecting the suite needs none of the development packages.
    import psutil

    def run(words, stop_it):
        struck, scratch = tmp_path / "struck", tmp_path / "scratch"
        struck.mkdir()
        scratch.mkdir()
        python = plant(FAULT.format(struck=str(struck)))
        how = {
            "env": {"TMPDIR": scratch},
            "start_new_session": True,
            # A background job inherits a Ctrl-C that is ignored.
            "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        }
        with shell.start(*RUN, f"--ort={python}", *words, reports=True, **how) as (process, out):
            # With its retries, a case may strike four times. A fifth shows that one has ended.
            while not any(strikes.stat().st_size >= 5 for strikes in struck.iterdir()):
                assert process.poll() is None, process.stdout.read()
                time.sleep(0.05)
            children = psutil.Process(process.pid).children(recursive=True)
            stop_it(process)
            output, _ = process.communicate(timeout=120)
        assert process.returncode == pytest.ExitCode.INTERRUPTED, output
        report = json.loads((out / "report.json").read_text(encoding="utf-8"))
        (finding, *_) = (row for row in report["findings"] if "planted fault" in row["message"])
        assert (out / finding["bundle"] / "reproduce.py").is_file()
        assert report["interrupted"]
        assert "the planted fault" in output
        assert "the planted fault" in (out / "report.html").read_text(encoding="utf-8")
        assert not [
            child for child in children if child.is_running() and child.status() != "zombie"
        ]
        assert not list(scratch.glob("ort-*"))

    return run


def ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)


@pytest.mark.parametrize(
    "words",
    [SEARCH, (*SEARCH, "-n", "2"), ("-k", "test_threshold_holds_to_the_byte")],
    ids=["search", "two-workers", "while-shrinking"],
)
def test_ctrl_c(stop, words):
    stop(words, ctrl_c)


@pytest.mark.parametrize("call", ["mkdir", "unlink"])
def test_ctrl_c_while_a_scratch_folder_is_made_or_removed(call, monkeypatch, tmp_path):
    original = getattr(os, call)

    def interrupted(*arguments, **keywords):
        monkeypatch.setattr(os, call, original)
        original(*arguments, **keywords)
        raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, call, interrupted)
    with pytest.raises(KeyboardInterrupt), scratch_folder("case") as folder:
        (folder / "model.onnx").touch()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_cancelled_job_calls_back_a_worker_on_another_machine(stop, loopback_worker):
    stop((*SEARCH, "-d", "--tx", loopback_worker.spec), lambda process: process.terminate())


@pytest.fixture
def own_request(monkeypatch):
    """The run of pytest that holds these tests must not think that it is being stopped."""
    monkeypatch.setattr(stopping, "_request", stopping._Request())


@pytest.mark.usefixtures("own_request")
def test_sigterm_ends_a_command_that_ort_keeps_waiting(plant, command, monkeypatch, tmp_path):
    python = plant("""
        def on_load(session):
            os.kill(os.getppid(), 15)
            time.sleep(600)
    """)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    model = suite_root() / "models" / "mlp.onnxtxt"
    command("check", model, f"--ort={python}", f"--ort-out={tmp_path}", code=143)
    assert json.loads((tmp_path / "report.json").read_text())["interrupted"]
    assert not list(scratch.iterdir())


@pytest.mark.usefixtures("own_request")
def test_ort_gets_only_a_moment_after_a_signal(monkeypatch):
    monkeypatch.setattr(stopping, "GRACE_SECONDS", 0.2)
    with stopping.stoppable(), open_runtime(None) as runtime:
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(KeyboardInterrupt):
            runtime.worker.call("import time; time.sleep(600)", 30)
        assert not runtime.worker.is_running


def test_sigterm_stops_pytest_without_the_repr_of_any_argument(shell):
    (shell.folder / "test_it.py").write_text(
        "import pathlib, signal\n"
        "class Model:\n"
        "    def __repr__(self): return str(pathlib.Path('shown').touch())\n"
        "def work(model): signal.raise_signal(signal.SIGTERM)\n"
        "def test_it(roundtrip): work(Model())\n"
    )
    ran = shell.pytest()
    assert (ran.code, ran.report["interrupted"]) == (pytest.ExitCode.INTERRUPTED, True)
    assert not (shell.folder / "shown").exists()
