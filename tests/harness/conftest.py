"""Fixtures that plant a fault in the runtime, and that run the product as a user does."""

import ctypes
import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import textwrap
import venv
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from ort_roundtrip.cli import main

CHECKOUT = Path(__file__).parents[2]
# Python only prints an error in a .pth file, and a runtime that lost its fault would pass.
_START_UP = """\
import os, traceback
try:
    import saboteur
    saboteur.install({fault!r})
except BaseException:
    traceback.print_exc()
    os._exit(70)
"""


def _sabotage(fault):
    """Files for a site-packages folder: they borrow this interpreter's packages, with a fault."""
    borrowed = dict.fromkeys(map(sysconfig.get_path, ("purelib", "platlib")))
    return {
        "saboteur.py": Path(__file__).with_name("saboteur.py").read_text(encoding="utf-8"),
        "planted_fault.py": _START_UP.format(fault=textwrap.dedent(fault)),
        "planted.pth": "\n".join([*borrowed, "import planted_fault\n"]),
    }


def planted_python(fault, home):
    """Make an environment in `home` whose onnxruntime has the fault, and return its Python."""
    venv.create(home, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", vars={"base": home, "platbase": home})
    for name, text in _sabotage(fault).items():
        Path(paths["purelib"], name).write_text(text, encoding="utf-8")
    return Path(paths["scripts"]) / ("python.exe" if os.name == "nt" else "python")


@pytest.fixture(scope="session")
def plant(tmp_path_factory):
    """`plant(fault)` is the path of a Python whose onnxruntime has that fault, for `--ort=`.

    saboteur.py says how to write a fault. This interpreter stays sound, for `--ort-baseline=`.
    """
    return lambda fault: planted_python(fault, tmp_path_factory.mktemp("planted"))


@pytest.fixture(scope="session")
def off_by_one():
    """A fault: a model with a data file gives a wrong first output."""
    return textwrap.dedent("""
        def on_run(session, outputs):
            if session.has_data_file and outputs[0].dtype.kind == "f":
                outputs[0] = np.asarray(outputs[0] + 1)
    """)


@pytest.fixture(scope="session", autouse=True)
def _no_job_summary():
    """The faults that these tests plant do not belong in a CI job's summary."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("GITHUB_STEP_SUMMARY", raising=False)
        yield


class Wheelhouse:
    """A folder of made-up wheels. Under `env` it is uv's only source, and the caches are empty."""

    def __init__(self, home):
        self.folder, self.cache = home / "wheels", home / "cache"
        self.folder.mkdir()
        config = home / "uv.toml"
        config.write_text(f"no-index = true\nfind-links = [{json.dumps(str(self.folder))}]\n")
        self.env = {
            "UV_CONFIG_FILE": str(config),
            "UV_CACHE_DIR": str(home / "uv-cache"),
            "ORT_ROUNDTRIP_CACHE": str(self.cache),
        }
        self.add("onnx", "1.0", {})
        self.add("sympy", "1.0", {})
        self.add("ml_dtypes", "0.6.0", {})

    def add(self, name, version, files, tag="py3-none-any"):
        stem = f"{name.replace('-', '_')}-{version}"
        about = f"{stem}.dist-info"
        files = files | {
            f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{about}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        }
        files[f"{about}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{about}/RECORD"])
        wheel = self.folder / f"{stem}-{tag}.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            for path, text in files.items():
                archive.writestr(path, text)
        return wheel

    def release(self, version, fault=""):
        """This interpreter's onnxruntime under another number."""
        return self.add(
            "onnxruntime", version, _sabotage(f"ort.__version__ = {version!r}\n{fault}")
        )


@pytest.fixture
def needs_uv():
    if os.name == "nt" and hasattr(ctypes.windll.ntdll, "wine_get_version"):
        pytest.skip("uv needs a system library that Wine 8 lacks")


@pytest.fixture
def wheelhouse(needs_uv, tmp_path_factory):
    return Wheelhouse(tmp_path_factory.mktemp("wheelhouse"))


@dataclass(frozen=True)
class Ran:
    code: int
    # Standard output and error, in the order written.
    output: str
    # Where the run was told to put its report.
    out: Path

    @property
    def report(self):
        assert (self.out / "report.json").is_file(), f"no report was written:\n{self.output}"
        return json.loads((self.out / "report.json").read_text(encoding="utf-8"))

    @property
    def new_findings(self):
        return [row for row in self.report["findings"] if row["known"] is None]

    @property
    def last_line(self):
        return self.output.splitlines()[-1]

    def assert_refused(self, *phrases, code=2):
        """Bad input ends in a message with these phrases, and no traceback."""
        assert self.code == code, self.output
        assert "Traceback" not in self.output
        for phrase in phrases:
            assert phrase in self.output


class Shell:
    """Runs programs in a folder outside the checkout. Each run has an `--ort-out` of its own."""

    def __init__(self, folder):
        self.folder = folder
        self._numbers = count(1)

    @cached_property
    def _hypothesis(self):
        """Without this run's cache, each one would spend a second parsing our source again."""
        home = self.folder.with_name(f"{self.folder.name}-hypothesis")
        cache = Path(os.environ.get("HYPOTHESIS_STORAGE_DIRECTORY", ".hypothesis"), "constants")
        if (CHECKOUT / cache).is_dir():
            shutil.copytree(CHECKOUT / cache, home / "constants", dirs_exist_ok=True)
        return home

    def command(self, name, *arguments, **how):
        """`ort-roundtrip NAME ARGUMENTS`. The suite is `command("run", "-k", ...)`."""
        words = (sys.executable, "-m", "ort_roundtrip", name, *arguments)
        return self.run(*words, reports=name != "rewrite", **how)

    def pytest(self, *arguments, **how):
        """pytest on the tests in this folder, as another project would run it."""
        return self.run(sys.executable, "-m", "pytest", *arguments, reports=True, **how)

    def run(self, *words, timeout=600, **how):
        with self.start(*words, **how) as (process, out):
            output, _ = process.communicate(timeout=timeout)
        return Ran(process.returncode, output, out)

    @contextmanager
    def start(self, *words, reports=False, env=None, cwd=None, **how):
        """The running process and its `--ort-out`. It is killed when the block ends."""
        out = self.folder / f"out-{next(self._numbers)}"
        # What this pytest run says of itself must not reach the one inside it.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        ours = {"ORT_DISABLE_TELEMETRY": "1", "PYTHONUTF8": "1", "NO_COLOR": "1"}
        ours["HYPOTHESIS_STORAGE_DIRECTORY"] = str(self._hypothesis)
        with subprocess.Popen(
            [*map(str, words), *([f"--ort-out={out}"] if reports else [])],
            cwd=cwd or self.folder,
            env=inherited | ours | {name: str(value) for name, value in (env or {}).items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            **how,
        ) as process:
            try:
                yield process, out
            finally:
                process.kill()


@pytest.fixture
def shell(tmp_path):
    """`shell.command("replay", bundle)` gives `.code`, `.output`, `.report` and `.out`."""
    return Shell(tmp_path)


@pytest.fixture(scope="module")
def module_shell(tmp_path_factory):
    """For a slow run that several tests of one file look at."""
    return Shell(tmp_path_factory.mktemp("shell"))


@pytest.fixture
def loopback_worker(tmp_path_factory):
    """The `--tx` of a worker that listens on 127.0.0.1, in a folder of its own."""
    shell = Shell(tmp_path_factory.mktemp("worker"))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    scratch = shell.folder / "scratch"
    scratch.mkdir()
    server = (sys.executable, "-u", "-m", "execnet.script.socketserver", address)
    with shell.start(*server, env={"TMPDIR": scratch}) as (process, _):
        assert "Entering Accept loop" in process.stdout.readline()
        yield SimpleNamespace(spec=f"socket={address}", folder=shell.folder, scratch=scratch)


@pytest.fixture
def command(capsys):
    """Run a command in this process, assert its exit code, and return what it printed."""

    def run(*words, code=0):
        try:
            ended = main([*map(str, words)])
        except SystemExit as usage:
            ended = usage.code
        output = "".join(capsys.readouterr())
        assert ended == code, output
        return output

    return run
