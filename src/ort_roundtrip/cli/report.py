"""`ort-roundtrip report DIR...`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ort_roundtrip.cli.common import say, settings_of
from ort_roundtrip.errors import InputError
from ort_roundtrip.out_folder import PAGES, require_folder
from ort_roundtrip.report.matrix import Matrix, StoredRun
from ort_roundtrip.report.publish import publish_matrix
from ort_roundtrip.report.terminal import page_line
from ort_roundtrip.report.wording import nearby
from ort_roundtrip.settings import add_options
from ort_roundtrip.text import counted
from ort_roundtrip.values.report import read_report


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folders",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="a run's --ort-out folder, or a folder that has several at any depth",
    )
    add_options(parser.add_argument, ("--ort-out",))


def main(arguments: Namespace) -> int:
    paths = dict.fromkeys(path.resolve() for each in arguments.folders for path in _reports(each))
    matrix = Matrix([StoredRun(path.parent, read_report(path)) for path in paths])
    out = settings_of(arguments).out
    require_folder(out, PAGES)
    publish_matrix(matrix, out)
    for run in matrix.runs:
        new = len(run.report.new_findings)
        result = counted(new, "new finding") if new else run.report.result
        say(f"{run.label}: {result} ({nearby(run.folder)})")
    say(matrix.verdict, page_line(out))
    return 0 if matrix.has_passed else 1


def _reports(given: Path) -> list[Path]:
    if given.is_file():
        return [given]
    if not given.is_dir():
        raise InputError(f"There is no folder {given}.")
    if found := sorted(given.rglob("report.json")):
        return found
    raise InputError(f"There is no report.json in {given}. Give the --ort-out folder of a run.")
