"""`ort-roundtrip bisect BUNDLE|MODEL --good=V --bad=V`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ort_roundtrip.cli.common import say, settings_of
from ort_roundtrip.cli.model_options import add_model_options, described
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.bundle import read_bundle
from ort_roundtrip.settings import add_options
from ort_roundtrip.storage.references import Stamp
from ort_roundtrip.triage.releases import release_number
from ort_roundtrip.values.case import Options
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.workflows.bisect import Bisection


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
    given = described(ModelFile(str(target)), arguments)
    bisection = Bisection(settings, good, bad, say)
    if not target.is_dir():
        with Stamp(target).held():
            change = bisection.of_model(given, Options(custom_ops=tuple(arguments.custom_ops)))
    elif given == ModelFile(given.path):
        change = bisection.of_bundle(read_bundle(target, arguments.custom_ops))
    else:
        raise InputError("A bundle has its own inputs and tolerance. Leave out those options.")
    if change.skipped:
        say(f"It may have changed as early as {change.skipped[0]}, which cannot tell.")
    say(str(change))
    return 1
