"""`ort-roundtrip bisect BUNDLE|MODEL --good=V --bad=V`."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from ort_roundtrip.cli.common import say, settings_of
from ort_roundtrip.cli.model_options import add_model_options, model_file_of
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.bisect import Change, Verdict, announced, bisect, release_number
from ort_roundtrip.report.bundle import Bundle, read_bundle
from ort_roundtrip.report.publish import publish_run
from ort_roundtrip.report.report import Report
from ort_roundtrip.settings import Settings, add_options
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.workflows.bisect import ModelBisection
from ort_roundtrip.workflows.replay import replay
from ort_roundtrip.workflows.run import open_run
from ort_roundtrip.workflows.timings import what_was_timed


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "target", type=Path, metavar="BUNDLE|MODEL", help="a failure's bundle, or a model"
    )
    parser.add_argument("--good", required=True, metavar="V", help="a release without the fault")
    parser.add_argument(
        "--bad", required=True, metavar="V", help="a release with it; before --good to find a fix"
    )
    add_model_options(parser)
    used = ("--ort-baseline", "--ort-seed", "--ort-timeout", "--ort-margin", "--ort-out")
    add_options(parser.add_argument, used)


def main(arguments: Namespace) -> int:
    good, bad = release_number(arguments.good), release_number(arguments.bad)
    target, settings = arguments.target, settings_of(arguments)
    given = model_file_of(target, arguments)
    if not target.is_dir():
        change = ModelBisection(settings, given, say).run(good, bad)
    elif given == ModelFile(given.path):
        change = _bisect_bundle(read_bundle(target), settings, good, bad)
    else:
        raise InputError("A bundle has its own inputs and tolerance. Leave out those options.")
    if change.skipped:
        say(f"It may have changed as early as {change.skipped[0]}, which cannot tell.")
    say(str(change))
    return 1


def _bisect_bundle(bundle: Bundle, settings: Settings, good: Version, bad: Version) -> Change:
    reports: dict[Version, Report] = {}
    if bundle.finding.symptom == "slower" and what_was_timed(bundle.finding)[0] == "runtime":
        settings = replace(settings, baseline=settings.baseline or str(good))

    def probe(version: Version) -> Verdict:
        chosen = replace(settings, runtime=str(version), ledger="off", seed=bundle.case.seed)
        with open_run(chosen) as run:
            reports[version] = run.report
            return Verdict.of(replay(run, bundle, keep=False), bundle.finding)

    change = bisect(announced(probe, say), good, bad)
    publish_run(reports[change.bad], settings.out)
    return change
