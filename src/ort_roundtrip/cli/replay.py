"""`ort-roundtrip replay BUNDLE`."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from ort_roundtrip.cli.common import say, settings_of
from ort_roundtrip.cli.model_options import add_library_option
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.bundle import read_bundle
from ort_roundtrip.report.wording import case_text, finding_text
from ort_roundtrip.settings import OPTIONS, add_options
from ort_roundtrip.triage.run import open_run
from ort_roundtrip.workflows.replay import replay


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path, help="a folder under bundles/ in a run's output")
    add_library_option(parser)
    unused = ("--ort-model", "--ort-seed", "--ort-explore")
    add_options(parser.add_argument, (name for name in OPTIONS if name not in unused))


def main(arguments: Namespace) -> int:
    bundle = read_bundle(arguments.bundle, arguments.custom_ops)
    settings = replace(
        settings_of(arguments),
        provider=arguments.ort_provider or bundle.runtime.provider,
        seed=bundle.case.seed,
    )
    with open_run(settings) as run:
        say(*run.header(), case_text(bundle.case), "")
        outcome = replay(run, bundle)
        run.publish()
        runtime = run.runtimes.runtime
    if outcome.unsupported:
        raise InputError(f"{runtime} cannot run this case: {outcome.unsupported}.")
    if outcome.finding is None:
        say(f"passed on {runtime}")
        return 0
    is_same = outcome.finding.signature == bundle.finding.signature
    known = f" (known bug {outcome.finding.known})" if outcome.finding.known else ""
    verdict = "reproduced" if is_same else "failed in another way than the bundle records"
    say(finding_text(bundle.case, outcome.finding), "", f"{verdict} on {runtime}{known}")
    return 1
