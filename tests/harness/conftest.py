"""Fixtures that plant a fault in the runtime, and that run the product as a user does."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import venv
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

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


@pytest.fixture(scope="session")
def plant(tmp_path_factory):
    """`plant(fault)` is the path of a Python whose onnxruntime has that fault, for `--ort=`.

    saboteur.py says how to write a fault. This interpreter stays sound, for `--ort-baseline=`.
    """

    def planted(fault):
        home = tmp_path_factory.mktemp("planted")
        venv.create(home, symlinks=os.name != "nt")
        paths = sysconfig.get_paths("venv", vars={"base": home, "platbase": home})
        packages = Path(paths["purelib"])
        shutil.copy(Path(__file__).with_name("saboteur.py"), packages)
        start_up = _START_UP.format(fault=textwrap.dedent(fault))
        (packages / "planted_fault.py").write_text(start_up, encoding="utf-8")
        lines = [*dict.fromkeys(map(sysconfig.get_path, ("purelib", "platlib")))]
        (packages / "planted.pth").write_text("\n".join([*lines, "import planted_fault\n"]))
        return Path(paths["scripts"]) / ("python.exe" if os.name == "nt" else "python")

    return planted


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

    def command(self, name, *arguments, **how):
        """`ort-roundtrip NAME ARGUMENTS`. The suite is `command("run", "-k", ...)`."""
        words = (sys.executable, "-m", "ort_roundtrip", name, *arguments)
        return self.run(*words, reports=name != "rewrite", **how)

    def pytest(self, *arguments, **how):
        """pytest on the tests in this folder, as another project would run it."""
        return self.run(sys.executable, "-m", "pytest", *arguments, reports=True, **how)

    def run(self, *words, reports=False, env=None, cwd=None, timeout=600):
        out = self.folder / f"out-{next(self._numbers)}"
        # What this pytest run says of itself must not reach the one inside it.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        ours = {"ORT_DISABLE_TELEMETRY": "1", "PYTHONUTF8": "1", "NO_COLOR": "1"}
        done = subprocess.run(
            [*map(str, words), *([f"--ort-out={out}"] if reports else [])],
            cwd=cwd or self.folder,
            env=inherited | ours | {name: str(value) for name, value in (env or {}).items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
        return Ran(done.returncode, done.stdout, out)


@pytest.fixture
def shell(tmp_path):
    """`shell.command("replay", bundle)` gives `.code`, `.output`, `.report` and `.out`."""
    return Shell(tmp_path)


@pytest.fixture(scope="module")
def module_shell(tmp_path_factory):
    """For a slow run that several tests of one file look at."""
    return Shell(tmp_path_factory.mktemp("shell"))
