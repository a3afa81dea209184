"""`ort-roundtrip reduce BUNDLE`."""

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from ort_roundtrip.cli.common import say, settings_of
from ort_roundtrip.cli.model_options import add_library_option, whole_number
from ort_roundtrip.report.bundle import read_bundle
from ort_roundtrip.runtime.environments import spec_of_release
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.settings import add_options
from ort_roundtrip.triage.run import open_run
from ort_roundtrip.workflows.reduce import REDUCE_SECONDS, reduce


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path, help="a folder under bundles/ in a run's output")
    parser.add_argument(
        "--seconds",
        type=whole_number,
        default=REDUCE_SECONDS,
        metavar="N",
        help="about the longest to cut for, and again to anonymize (default: %(default)s)",
    )
    add_library_option(parser)
    used = (
        "--ort",
        "--ort-baseline",
        "--ort-provider",
        "--ort-ledger",
        "--ort-timeout",
        "--ort-out",
    )
    add_options(parser.add_argument, used)


def main(arguments: Namespace) -> int:
    bundle = read_bundle(arguments.bundle, arguments.custom_ops)
    settings = replace(
        settings_of(arguments),
        provider=arguments.ort_provider or bundle.runtime.provider,
        seed=bundle.case.seed,
    )
    seen_on = bundle.runtime.version
    is_release = bundle.runtime.distribution == "onnxruntime" and seen_on in map(str, RELEASES)
    if is_release and not settings.runtime:
        settings = replace(settings, runtime=spec_of_release(seen_on))
        if not settings.baseline and (baseline := bundle.baseline or "") in map(str, RELEASES):
            settings = replace(settings, baseline=spec_of_release(baseline) or sys.executable)
    with open_run(settings) as run:
        say(*run.header())
        still_fails = reduce(run, bundle, say, arguments.seconds)
        run.publish()
    return 0 if still_fails else 1
