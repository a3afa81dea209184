"""`ort-roundtrip run`: the shipped suite, from any folder."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ort_roundtrip.locations import suite_root
from ort_roundtrip.settings import OPTIONS, add_options


def main(arguments: Sequence[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        parser = argparse.ArgumentParser(
            prog="ort-roundtrip run",
            description="Run the shipped suite. Any other argument, such as -k, -x or -n, goes to "
            "pytest, and the exit code is pytest's.",
        )
        add_options(parser.add_argument)
        parser.print_help()
        return 0
    root = suite_root()
    with tempfile.TemporaryDirectory(prefix="ort-run-") as scratch:
        command = [
            # -P and the explicit paths keep the working folder's own project out of the run.
            *(sys.executable, "-P", "-m", "pytest", str(root / "tests" / "external")),
            *("-c", str(root / "pyproject.toml"), f"--rootdir={root}", f"--confcutdir={root}"),
            *("-o", f"cache_dir={Path(scratch) / 'pytest'}"),
            *_benchmark_storage(arguments, Path(scratch)),
            *_joined(arguments),
        ]
        environment = {"HYPOTHESIS_STORAGE_DIRECTORY": str(Path(scratch) / "hypothesis")}
        with subprocess.Popen(command, env=environment | dict(os.environ)) as pytest:
            try:
                return pytest.wait()
            except KeyboardInterrupt:
                # pytest got the interrupt too, and is writing what it found.
                return pytest.wait()


def _benchmark_storage(arguments: Sequence[str], scratch: Path) -> list[str]:
    """pytest-benchmark makes its folder at once. Only a run that uses it should leave one."""
    is_used = any(word.startswith("--benchmark") for word in arguments)
    return [] if is_used else [f"--benchmark-storage={scratch / 'benchmarks'}"]


def _joined(arguments: Sequence[str]) -> list[str]:
    """`--ort-model PATH` as `--ort-model=PATH`, so that pytest cannot take PATH for a test."""
    joined: list[str] = []
    for word in arguments:
        if joined and joined[-1] in OPTIONS and not word.startswith("-"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
