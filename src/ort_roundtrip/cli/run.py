"""`ort-roundtrip run`: the shipped suite, from any folder."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

import pytest

from ort_roundtrip.locations import suite_root
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.settings import DEFAULT_OUT, add_options, out_named_in, with_values_joined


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
    out = Path(out_named_in(arguments, DEFAULT_OUT)).expanduser().absolute()
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(out / ".hypothesis"))
    with scratch_folder("run") as scratch:
        # The explicit paths keep the working folder's own project out of the run.
        return pytest.main(
            [
                str(root / "tests" / "external"),
                f"--config-file={root / 'pyproject.toml'}",
                *(f"--rootdir={root}", f"--confcutdir={root}"),
                f"--override-ini=cache_dir={scratch / 'pytest'}",
                f"--basetemp={scratch / 'tests'}",
                *_benchmark_storage(arguments, scratch),
                *with_values_joined(arguments),
            ]
        )


def _benchmark_storage(arguments: Sequence[str], scratch: Path) -> list[str]:
    """pytest-benchmark makes its folder at once. Only a run that uses it should leave one."""
    is_used = any(word.startswith("--benchmark") for word in arguments)
    return [] if is_used else [f"--benchmark-storage={scratch / 'benchmarks'}"]
