"""Each form of `--ort=SPEC` leads to the runtime that it names, or to a clear error."""

import os
import shlex
import socket
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.environments import interpreter_for
from ort_roundtrip.runtime.runtime import open_runtime

STUB = """\
__version__ = {version!r}
build = {build!r}
def set_default_logger_severity(level): pass
def get_available_providers(): return ["CPUExecutionProvider"]
"""
HIDES_A_PACKAGE = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == {!r} else find(name, *rest)
"""


@pytest.fixture
def publish(wheelhouse, monkeypatch):
    """Publish a wheel with just enough of ORT to be opened."""
    for name, value in wheelhouse.env.items():
        monkeypatch.setenv(name, value)

    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")

    def published(name, version, build="", **how):
        stub = STUB.format(version=version, build=build)
        files = {"onnxruntime/__init__.py": stub, "numpy.pth": sysconfig.get_path("platlib")}
        return wheelhouse.add(name, version, files, **how)

    return published


def described(spec):
    with open_runtime(str(spec)) as runtime:
        return runtime.distribution, str(runtime.version), runtime.is_known_release


def test_version(publish):
    publish("onnxruntime", "1.23.0")
    publish("onnxruntime", "1.23.2")
    assert described("1.23.0") == ("onnxruntime", "1.23.0", True)


def test_pins(publish, wheelhouse):
    publish("onnxruntime-openvino", "1.24.1")
    for version in ("1.5", "2.0"):
        wheelhouse.add("extra", version, {"extra.py": f"version = {version!r}"})
    with open_runtime("onnxruntime-openvino==1.24.1,extra>=1,<2") as runtime:
        assert str(runtime) == "onnxruntime-openvino 1.24.1 on CPUExecutionProvider"
        assert runtime.worker.call("from extra import version as result", 60) == "1.5"


@pytest.mark.parametrize("spec", ["onnxruntime", "onnxruntime<2", "onnxruntime==1.23.*"])
def test_spec_with_no_exact_version_follows_new_releases(publish, spec):
    for version in ("1.23.0", "1.23.2"):
        publish("onnxruntime", version)
        assert described(spec)[1] == version
    assert interpreter_for(spec) == interpreter_for("1.23.2")


def test_extras_are_not_taken_for_two_pins(publish):
    publish("onnxruntime-gpu", "1.32.0")
    assert described("onnxruntime-gpu[cuda, cudnn],sympy")[:2] == ("onnxruntime-gpu", "1.32.0")


def test_qnn_is_a_plugin_from_its_second_major_version(publish, wheelhouse):
    publish("onnxruntime", "1.32.0")
    publish("onnxruntime-qnn", "1.23.0")
    wheelhouse.add("onnxruntime-qnn", "2.7.0", {"onnxruntime_qnn/__init__.py": ""})
    assert described("onnxruntime-qnn,onnxruntime==1.32.0")[:2] == ("onnxruntime", "1.32.0")
    assert described("onnxruntime-qnn==1.23.0")[:2] == ("onnxruntime-qnn", "1.23.0")
    with pytest.raises(InputError, match="A plugin goes beside one: onnxruntime,onnxruntime-qnn"):
        interpreter_for("onnxruntime-qnn")


@pytest.mark.parametrize("form", ["version", "bare", "wheel"])
def test_release_with_no_wheel_for_this_python_asks_uv_for_another(publish, monkeypatch, form):
    other = 12 if sys.version_info.minor == 11 else 11
    wheel = publish("onnxruntime", "1.23.2", tag=f"cp3{other}-none-any")
    run, asked = subprocess.run, []

    def with_no_other_python(words, **how):
        if "venv" in words:
            asked.append(words[words.index("--python") + 1])
            words = [words[0], "venv", "--python", "/no/such/python"]
        return run(words, **how)

    monkeypatch.setattr(subprocess, "run", with_no_other_python)
    with pytest.raises(InputError, match=f"has wheels only for Python >=3.{other},<3.{other + 1}"):
        interpreter_for({"version": "1.23.2", "bare": "onnxruntime", "wheel": str(wheel)}[form])
    assert asked == [f">=3.{other},<3.{other + 1}"]


def test_wheel_is_a_local_build_whatever_its_number(publish):
    assert described(publish("onnxruntime", "1.32.0")) == ("onnxruntime", "1.32.0", False)


def is_local(spec):
    with open_runtime(str(spec)) as runtime:
        return runtime.is_local_build


def test_local_build_is_one_that_no_index_gave(publish, wheelhouse):
    wheel = publish("onnxruntime", "1.33.0")
    publish("onnxruntime", "1.34.0.dev1")
    assert [is_local(spec) for spec in ("1.33.0", wheel, "1.34.0.dev1")] == [False, True, True]


@pytest.mark.parametrize("change", ["library", "number", "tag", "dist-info"])
def test_changed_installation_is_a_local_build(change, monkeypatch, tmp_path):
    files = {
        "onnxruntime/__init__.py": STUB.format(version="1.32.0", build=""),
        "onnxruntime/capi/core.so": "1234",
        "onnxruntime-1.32.0.dist-info/METADATA": "Name: onnxruntime\nVersion: 1.32.0\n",
        "onnxruntime-1.32.0.dist-info/WHEEL": "Tag: cp311-cp311-manylinux_2_28_x86_64\n",
        "onnxruntime-1.32.0.dist-info/RECORD": "onnxruntime/__init__.py,,\n"
        "onnxruntime/capi/core.so,,4\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert not is_local(sys.executable)
    name, text = {
        "library": ("core.so", "rebuilt"),
        "number": ("METADATA", "Name: onnxruntime\nVersion: 1.31.0\n"),
        "tag": ("WHEEL", "Tag: cp311-cp311-linux_x86_64\n"),
        "dist-info": ("RECORD", ""),
    }[change]
    next(tmp_path.rglob(name)).write_text(text)
    assert is_local(sys.executable)


def test_rebuilt_wheel_is_installed_again(publish):
    for build in ("before the fix", "after the fix"):
        with open_runtime(str(publish("onnxruntime", "1.33.0", build))) as runtime:
            assert runtime.worker.call("from onnxruntime import build as result", 60) == build


def test_interpreter_or_its_environment(plant):
    python = plant("ort.__version__ = '7.7.7'")
    assert described(python)[1:] == ("7.7.7", False)
    assert interpreter_for(str(python.parents[1])).path == python


@pytest.mark.skipif(os.name == "nt", reason="the wrapper is a POSIX shell script")
def test_interpreter_may_be_a_wrapper_that_prints(tmp_path):
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\nprintf "ready"\nexec {shlex.quote(sys.executable)} "$@"\n')
    wrapper.chmod(0o755)
    assert described(wrapper) == described(sys.executable)


@pytest.mark.network
@pytest.mark.slow
def test_oldest_real_release_gets_a_numpy_that_it_can_use(shell):
    ran = shell.command("run", "--ort=1.17.3", "-k", "test_threshold_holds_to_the_byte and 1024-1")
    assert ran.code == 0, ran.output
    assert "runtime: onnxruntime 1.17.3 on CPUExecutionProvider" in ran.output
    assert ran.report["cases"]["passed"] == 3


def test_parallel_runs_install_one_environment_once(publish, shell):
    publish("onnxruntime", "1.23.0")
    script = (
        "from ort_roundtrip.runtime.environments import interpreter_for; import subprocess; "
        "subprocess.run([interpreter_for('1.23.0').path, '-c', 'import onnxruntime'], check=True)"
    )
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: shell.run(sys.executable, "-c", script), range(4)))
    assert [ran.code for ran in runs] == [0] * 4, [ran.output for ran in runs]
    assert sum(ran.output.count("Installing onnxruntime==1.23.0") for ran in runs) == 1


def test_cached_environment_needs_no_index(publish):
    wheel = publish("onnxruntime", "1.23.0")
    first = interpreter_for("1.23.0")
    wheel.unlink()
    assert interpreter_for("onnxruntime==1.23.0") == first


def test_interrupted_installation_is_redone(publish):
    publish("onnxruntime", "1.23.0")
    home = interpreter_for("1.23.0").path.parents[1]
    (home / "ready").unlink()
    next(home.rglob("onnxruntime/__init__.py")).unlink()
    assert described("1.23.0")[1] == "1.23.0"


def test_two_distributions_in_one_environment(publish):
    publish("onnxruntime", "1.23.0")
    second, python = publish("onnxruntime-gpu", "1.23.0"), interpreter_for("1.23.0").path
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "-p", python, second], check=True)
    with pytest.raises(InputError, match=r"more than one .*: onnxruntime, onnxruntime-gpu\."):
        open_runtime(str(python))


def test_a_package_with_a_subpackage_named_onnxruntime_is_no_second_runtime(monkeypatch, tmp_path):
    """As onnxscript has one. It must lie in the same folder as the runtime."""
    for name, path in (("onnxruntime", "onnxruntime"), ("script", "script/rewriter/onnxruntime")):
        (tmp_path / path).mkdir(parents=True)
        (tmp_path / path / "__init__.py").write_text(STUB.format(version="1.32.0", build=""))
        (about := tmp_path / f"{name}-1.32.0.dist-info").mkdir()
        (about / "METADATA").write_text(f"Name: {name}\nVersion: 1.32.0\n")
        (about / "RECORD").write_text(f"{path}/__init__.py,,\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert described(sys.executable) == ("onnxruntime", "1.32.0", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "test"),
    [("onnx", "ort-functions"), ("sympy", "tool-leaves-weights-behind")],
)
def test_runtime_that_lacks_a_package_is_no_finding(plant, shell, package, test):
    python = plant(HIDES_A_PACKAGE.format(package))
    ran = shell.command("run", f"--ort={python}", "-k", f"{test} or gather-string-rows")
    assert ran.code == 0, ran.output
    assert ran.output.count(f"`pip install {package}`") == 1


def test_unknown_version(publish, shell):
    publish("onnxruntime", "1.23.0")
    ran = shell.command("run", "--ort=1.99.0")
    ran.assert_refused("onnxruntime==1.99.0: no such release", code=pytest.ExitCode.USAGE_ERROR)


@pytest.mark.parametrize("trouble", ["offline", "refused"])
def test_no_network(trouble, needs_uv, monkeypatch, tmp_path):
    monkeypatch.setenv("ORT_ROUNDTRIP_CACHE", str(tmp_path))
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("UV_OFFLINE", str(int(trouble == "offline")))
    # Bound but not listening: the port is ours, and refuses every connection.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{closed.getsockname()[1]}/simple")
        with pytest.raises(InputError, match="the package index cannot be reached"):
            interpreter_for("1.23.0")
    assert not [path for path in (tmp_path / "environments").iterdir() if path.is_dir()]


def test_bare_name_takes_the_last_release_seen_once_the_index_is_gone(
    publish, wheelhouse, monkeypatch, capsys
):
    publish("onnxruntime", "1.23.0")
    handler = partial(SimpleHTTPRequestHandler, directory=wheelhouse.folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        links = f"http://127.0.0.1:{server.server_port}/"
        Path(wheelhouse.env["UV_CONFIG_FILE"]).write_text(
            f"no-index = true\nfind-links = [{links!r}]"
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        first = interpreter_for("onnxruntime")
        server.shutdown()
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    assert interpreter_for("onnxruntime") == first
    assert "a newer onnxruntime may exist" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("onnxruntime==1.23.0,onnxruntime-gpu==1.23.0", "more than one ONNX Runtime distribution"),
        ("latest", "names no ONNX Runtime distribution"),
        ("1.23.x!", "Cannot read the runtime"),
        ("build/bin/python", "no Python interpreter at"),
        ("onnxruntime-1.0-py3-none-any.whl", "no wheel at"),
    ],
)
def test_spec_that_names_no_runtime(spec, message):
    with pytest.raises(InputError, match=message):
        interpreter_for(spec)


def test_interpreter_that_cannot_import_the_runtime(plant):
    with pytest.raises(InputError, match="Cannot start ONNX Runtime") as refusal:
        open_runtime(str(plant("raise ImportError('no such library')")))
    assert "ImportError: no such library" in str(refusal.value)
    assert "Traceback" not in str(refusal.value)


def test_provider_that_the_build_lacks():
    with pytest.raises(InputError, match=r"has no AbsentExecutionProvider; it has .*CPU"):
        open_runtime(None, "AbsentExecutionProvider")
