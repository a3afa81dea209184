"""`ort-roundtrip ledger add BUNDLE` and `ledger retire ID`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ort_roundtrip.cli.common import say
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.bundle import read_bundle
from ort_roundtrip.settings import Settings, add_options
from ort_roundtrip.workflows.ledger import add, retire


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=("add", "retire"),
        help="add drafts an entry, with its pinned case and its releases; "
        "retire records that the runtime of --ort has fixed a bug",
    )
    parser.add_argument("target", metavar="BUNDLE|ID", help="a finding's bundle, or a bug's id")
    add_options(
        parser.add_argument,
        ("--ort-ledger", "--ort", "--ort-provider", "--ort-timeout", "--ort-out"),
    )


def main(arguments: Namespace) -> int:
    settings = Settings.from_arguments(arguments)
    if settings.ledger in (None, "off"):
        raise InputError("Name the file to edit, or to make, with --ort-ledger=FILE.")
    path = Path(settings.ledger or "").expanduser()
    if arguments.action == "add":
        add(path, read_bundle(Path(arguments.target)), settings, say)
    else:
        retire(path, arguments.target, settings, say)
    return 0
