"""The `ort-roundtrip` command.

Each subcommand is a module with `add_arguments(parser)` and `main(arguments) -> exit code`.
It may have its own `parse_arguments(parser, words, namespace)`. Only the chosen one is imported.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from ort_roundtrip import stopping
from ort_roundtrip.errors import usage_message
from ort_roundtrip.out_folder import withdraw_report
from ort_roundtrip.settings import DEFAULT_OUT, out_named_in
from ort_roundtrip.text import plain

_COMMANDS = {
    "run": "run the shipped suite; takes pytest's arguments",
    "check": "put models through the round trip: outputs and timings",
    "compare": "run two model files on the same inputs: outputs, costs, and where they part",
    "reduce": "cut a failure's model down to a few nodes, with none of your weights",
    "rewrite": "externalize a model's weights and fix its shapes",
    "audit": "check a model's external-data layout, without running it",
    "perf": "save an optimized model with onnxruntime_perf_test's flags, then verify and time it",
    "replay": "redo every step of a failure, on any runtime",
    "bisect": "name the release where a failure began or was fixed",
    "ledger": "add a finding to a ledger of known bugs, or retire a bug that is fixed",
    "report": "merge runs into one page, with a matrix of releases and faults",
}
_WITHOUT_REPORT = ("rewrite", "ledger")
_ONLY_LOOK = frozenset(("-h", "--help", "--version", "--co", "--collect-only", "--collectonly"))
_USAGE, _PYTEST_USAGE = 2, 4
# As a shell reports a death by SIGPIPE.
_CLOSED_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_USAGE, plain(f"{self.prog}: error: {message}. See `{self.prog} --help`.\n"))


def main(argv: Sequence[str] | None = None) -> int:
    # A model's names may be in any script, and a pipe on Windows takes only one code page.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    with stopping.stoppable():
        try:
            try:
                return _dispatch(words)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            # Or Python would complain as it flushes them at exit.
            for stream in (sys.stdout, sys.stderr):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            return _CLOSED_PIPE
        except (KeyboardInterrupt, Exception) as error:
            # A library that is interrupted as it loads may raise an error of its own.
            if isinstance(error, KeyboardInterrupt) or stopping.is_stopping():
                return stopping.exit_code()
            if (message := usage_message(error)) is None:
                raise
            print(plain(f"ort-roundtrip {words[0]}: {message}"), file=sys.stderr)
            return _PYTEST_USAGE if words[0] == "run" else _USAGE


def _dispatch(words: list[str]) -> int:
    parser = _Parser(
        prog="ort-roundtrip",
        description="Test whether a build of ONNX Runtime is worse than its baseline.",
        epilog="Exit codes: 0 nothing found, 1 findings, 2 bad input or usage.",
    )
    parser.add_argument("--version", action="version", version=version("ort-roundtrip"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {
        name: commands.add_parser(name, help=job, description=job, allow_abbrev=False)
        for name, job in _COMMANDS.items()
    }
    name = words[0] if words and words[0] in _COMMANDS else parser.parse_args(words).command
    _withdraw_last_report(name, words)
    command = import_module(f"{__name__}.{name}")
    if name == "run":
        return int(command.main(words[1:]))
    command.add_arguments(parsers[name])
    parse = getattr(command, "parse_arguments", argparse.ArgumentParser.parse_args)
    return int(command.main(parse(parsers[name], words[1:], argparse.Namespace(command=name))))


def _withdraw_last_report(name: str, words: list[str]) -> None:
    """Remove the last report before the imports and the parsing, where a run may already end."""
    if name in _WITHOUT_REPORT or not _ONLY_LOOK.isdisjoint(words):
        return
    if out := out_named_in(words, str(Path(DEFAULT_OUT, "" if name == "run" else name))):
        withdraw_report(Path(out).expanduser(), is_merged=name == "report")
