"""`ort-roundtrip bisect BUNDLE --good=V --bad=V`."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from ort_roundtrip.campaign.campaign import open_campaign
from ort_roundtrip.campaign.replay import replay
from ort_roundtrip.cli.common import say, settings_of
from ort_roundtrip.output.bisect import bisect, release_number
from ort_roundtrip.output.bundle import read_bundle
from ort_roundtrip.output.report import Report
from ort_roundtrip.search.causes import signature
from ort_roundtrip.settings import add_options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("target", type=Path, metavar="BUNDLE", help="a failure's bundle")
    parser.add_argument("--good", required=True, metavar="V", help="a release without the fault")
    parser.add_argument(
        "--bad", required=True, metavar="V", help="a release with it; before --good to find a fix"
    )
    add_options(parser.add_argument, ("--ort-baseline", "--ort-timeout", "--ort-out"))


def main(arguments: Namespace) -> int:
    good, bad = release_number(arguments.good), release_number(arguments.bad)
    bundle, settings = read_bundle(arguments.target), settings_of(arguments)
    reports: dict[Version, Report] = {}

    def is_bad(version: Version) -> bool | None:
        chosen = replace(settings, runtime=str(version), ledger="off", seed=bundle.case.seed)
        with open_campaign(chosen) as campaign:
            outcome = replay(campaign, bundle, keep=False)
        reports[version], finding = campaign.report, outcome.finding
        if outcome.status == "passed":
            say(f"{version}: good")
            return False
        if finding and signature(finding) == signature(bundle.finding):
            say(f"{version}: bad")
            return True
        other = finding and f"another {finding.symptom} at {finding.stage}"
        say(f"{version}: cannot tell ({other or outcome.unsupported})")
        return None

    change = bisect(is_bad, good, bad)
    reports[change.last if change.is_fix else change.first].write(settings.out)
    if change.skipped:
        say(f"It may have changed as early as {change.skipped[0]}, which cannot tell.")
    say(str(change))
    return 1
