"""The `ort-roundtrip` command.

Each subcommand is a module with `add_arguments(parser)` and `main(arguments) -> exit code`.
Only the chosen one is imported.
"""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from ort_roundtrip.errors import InputError

_COMMANDS = {
    "run": "run the shipped suite; takes pytest's arguments",
    "check": "put one model through the round trip: outputs and timings",
    "rewrite": "externalize a model's weights and fix its shapes",
    "audit": "check a model's external-data layout, without running it",
    "perf": "save an optimized model with onnxruntime_perf_test's flags, then verify and time it",
    "replay": "redo every step of a failure, on any runtime",
    "bisect": "name the release where a failure began or was fixed",
    "report": "merge runs into one page, with a matrix of releases and faults",
}


def main(argv: Sequence[str] | None = None) -> int:
    # A model's names may be in any script, and a pipe on Windows takes only one code page.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="ort-roundtrip",
        description="Test ONNX Runtime's external data and shape rewrites.",
        epilog="Exit codes: 0 nothing found, 1 findings, 2 bad input or usage.",
    )
    parser.add_argument("--version", action="version", version=version("ort-roundtrip"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {
        name: commands.add_parser(name, help=job, description=job, allow_abbrev=False)
        for name, job in _COMMANDS.items()
    }
    name = words[0] if words and words[0] in _COMMANDS else parser.parse_args(words).command
    command = import_module(f"{__name__}.{name}")
    try:
        if name == "run":
            return int(command.main(words[1:]))
        command.add_arguments(parsers[name])
        return int(command.main(parser.parse_args(words)))
    except InputError as error:
        print(f"ort-roundtrip {name}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
