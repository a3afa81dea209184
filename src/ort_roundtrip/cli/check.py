"""`ort-roundtrip check MODEL...`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ort_roundtrip.cli.common import say, settings_of
from ort_roundtrip.cli.model_options import add_plan_options, with_arguments
from ort_roundtrip.errors import usage_message
from ort_roundtrip.report.terminal import summary_lines
from ort_roundtrip.triage.run import Run, open_run
from ort_roundtrip.user_models.plan import Plan
from ort_roundtrip.user_models.project import listed_plans, nearest_project
from ort_roundtrip.user_models.stages import add_keep_option
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.workflows.check import check_model

parse_arguments = ArgumentParser.parse_intermixed_args
_EXIT_CODES = {"FAILED": 1, "refused": 2, "passed": 0}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "models",
        type=Path,
        nargs="*",
        metavar="MODEL",
        help="an ONNX model, which is only read (default: those that pyproject.toml lists)",
    )
    add_keep_option(parser)
    add_plan_options(parser)


def main(arguments: Namespace) -> int:
    paths = list(dict.fromkeys(map(str, arguments.models)))
    plans = [Plan(ModelFile(path), label=path if paths[1:] else "") for path in paths]
    plans = [with_arguments(plan, arguments) for plan in plans or listed_plans(nearest_project())]
    settings = settings_of(arguments)
    with open_run(settings) as run:
        say(*run.header())
        results = [_result(run, plan, arguments, is_alone=not plans[1:]) for plan in plans]
        run.publish()
    say(*summary_lines(run.report, settings.out))
    for plan, result in zip(plans, results, strict=True):
        say(f"{result}: {plan.label or plan.model.path} on {run.runtimes.runtime}")
    return next(code for result, code in _EXIT_CODES.items() if result in results)


def _result(run: Run, plan: Plan, arguments: Namespace, is_alone: bool) -> str:
    """Check one model and return its verdict. A refused model does not stop the others."""
    if not is_alone:
        say("", f"== {plan.label}")
    try:
        has_passed = check_model(run, plan, say, arguments.timing_seconds, arguments.keep_stages)
    except Exception as error:
        if is_alone or (message := usage_message(error)) is None:
            raise
        say(message)
        run.report.failed_tests.append(plan.labelled(message))
        return "refused"
    return "passed" if has_passed else "FAILED"
