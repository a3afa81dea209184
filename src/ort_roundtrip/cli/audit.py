"""`ort-roundtrip audit MODEL`."""

import os
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import onnx

from ort_roundtrip.cli.common import say, settings_of
from ort_roundtrip.out_folder import require_folder
from ort_roundtrip.report.publish import publish_run
from ort_roundtrip.report.terminal import page_line
from ort_roundtrip.settings import add_options
from ort_roundtrip.storage.audit import Problem, leaves_folder
from ort_roundtrip.storage.intake import examine
from ort_roundtrip.storage.reader import TextModeDamage
from ort_roundtrip.storage.references import Stamp
from ort_roundtrip.storage.tensors import byte_size, is_external, prepacked_spans, span_of
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.text import size_text
from ort_roundtrip.triage.findings import Findings
from ort_roundtrip.triage.ledger import Ledger
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.values.report import Report
from ort_roundtrip.values.rows import Build

_NO_RUNTIME = Build("none", "0", "none")
# Of files, of large tensors, and of problems of one kind. The report has every problem.
_MOST_SHOWN = 5


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="an ONNX model; it is only read")
    add_options(parser.add_argument, ("--ort-out",))


def main(arguments: Namespace) -> int:
    path, settings = arguments.model, settings_of(arguments)
    try:
        with Stamp(path).held():
            model, problems = examine(path)
            whereabouts = list(_whereabouts(model, path))
        say(*whereabouts)
    except TextModeDamage as damage:
        problems = [Problem("text-mode", str(damage))]
    say(*_problem_lines(problems))
    wrong = [problem for problem in problems if not problem.is_warning]
    report = Report(settings.seed, _NO_RUNTIME)
    report.cases["failed" if wrong else "passed"] += 1
    for number, problem in enumerate(wrong):
        finding = Finding("audit", "bad-layout", problem.message)
        Findings(settings, report, Ledger()).file(finding, "model", (problem.kind, number))
    report.warn(*(problem.message for problem in problems if problem.is_warning))
    require_folder(settings.out)
    publish_run(report, settings.out)
    counts = f"errors: {len(wrong)}, warnings: {len(problems) - len(wrong)}"
    say(page_line(settings.out))
    say(f"{'FAILED' if wrong else 'sound'}: {path} ({counts})")
    return 1 if wrong else 0


def _whereabouts(model: onnx.ModelProto, path: Path) -> Iterator[str]:
    """Yield lines that say which files hold the model's tensors, and which tensors are largest."""
    sizes: dict[str | None, list[int]] = defaultdict(list)
    packed: Counter[str | None] = Counter()
    tensors = []
    for name, tensor, *_ in held_tensors(model):
        location = span_of(tensor).location if is_external(tensor) else None
        sizes[location].append(byte_size(tensor))
        packed[location] += sum(span.length for span in prepacked_spans(tensor))
        tensors.append((byte_size(tensor), name, "inline" if location is None else location))

    def line(location: str | None) -> str:
        file = path if location is None else path.parent / location
        is_there = not leaves_folder(location or "") and os.path.isfile(file)  # noqa: PTH113
        whole = size_text(file.stat().st_size) if is_there else "not found in the model's folder"
        held = f"{size_text(sum(sizes[location]))} in {len(sizes[location]):,} tensors"
        packs = f", {size_text(packed[location])} pre-packed" if packed[location] else ""
        return f"{file.name if location is None else location}: {whole}; {held}{packs}"

    yield f"{line(None)} inline"
    files = sorted((each for each in sizes if each is not None), key=lambda f: -sum(sizes[f]))
    yield from map(line, files[:_MOST_SHOWN])
    if rest := files[_MOST_SHOWN:]:
        yield f"{len(rest):,} more data files: {size_text(sum(sum(sizes[f]) for f in rest))}"
    if tensors:
        yield "largest tensors:"
    for size, name, where in sorted(tensors, reverse=True)[:_MOST_SHOWN]:
        yield f"  {size_text(size):>10}  {name} ({where})"


def _problem_lines(problems: list[Problem]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for problem in problems:
        seen[problem.kind] += 1
        if seen[problem.kind] <= _MOST_SHOWN:
            yield f"{'warning' if problem.is_warning else 'error'}: {problem.message}"
    for kind, count in seen.items():
        if count > _MOST_SHOWN:
            yield f"and {count - _MOST_SHOWN:,} more of the kind {kind!r}, listed in the report"
    if problems and all(problem.is_warning for problem in problems):
        yield "`ort-roundtrip rewrite` aligns the tensors, sets them apart and drops unused bytes."
