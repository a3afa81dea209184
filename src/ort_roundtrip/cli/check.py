"""`ort-roundtrip check MODEL`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ort_roundtrip.cli.common import say, settings_of
from ort_roundtrip.cli.model_options import add_model_options, model_file_of, whole_number
from ort_roundtrip.report.stages import add_keep_option
from ort_roundtrip.report.terminal import summary_lines
from ort_roundtrip.settings import OPTIONS, add_options
from ort_roundtrip.workflows.check import STEP_SECONDS, check_model
from ort_roundtrip.workflows.run import open_run


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="an ONNX model; it is only read")
    add_model_options(parser)
    parser.add_argument(
        "--timing-seconds",
        type=whole_number,
        default=STEP_SECONDS,
        metavar="N",
        help="about the longest that one step is timed for; 0 times nothing (default: %(default)s)",
    )
    add_keep_option(parser)
    unused = ("--ort-model", "--ort-explore")
    add_options(parser.add_argument, (name for name in OPTIONS if name not in unused))


def main(arguments: Namespace) -> int:
    given, settings = model_file_of(arguments.model, arguments), settings_of(arguments)
    with open_run(settings) as run:
        say(*run.header())
        has_passed = check_model(
            run, given, say, arguments.timing_seconds, keep=arguments.keep_stages
        )
        run.publish()
    say(*summary_lines(run.report, settings.out))
    say(f"{'passed' if has_passed else 'FAILED'}: {given.path} on {run.runtimes.runtime}")
    return 0 if has_passed else 1
