"""`ort-roundtrip compare A B`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ort_roundtrip.cli.common import say, settings_of
from ort_roundtrip.cli.model_options import add_plan_options, with_arguments
from ort_roundtrip.report.terminal import summary_lines
from ort_roundtrip.runtime.config_keys import check_config_keys
from ort_roundtrip.triage.run import open_run
from ort_roundtrip.user_models.plan import Plan
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.workflows.compare import compare_models


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("first", type=Path, metavar="A", help="the model that is taken to be right")
    parser.add_argument("second", type=Path, metavar="B", help="one that should compute the same")
    add_plan_options(parser)


def main(arguments: Namespace) -> int:
    first, second, settings = arguments.first, arguments.second, settings_of(arguments)
    plan = with_arguments(Plan(ModelFile(str(first))), arguments)
    with open_run(settings) as run:
        say(*run.header(), f"A: {first}", f"B: {second}")
        run.report.warn(*check_config_keys(run.runtimes.runtime, dict(plan.options.config)))
        has_passed = compare_models(run, plan, second, say, arguments.timing_seconds)
        run.publish()
    say(*summary_lines(run.report, settings.out))
    result = "passed" if has_passed else "FAILED"
    say(f"{result}: {second} against {first} on {run.runtimes.runtime}")
    return 0 if has_passed else 1
