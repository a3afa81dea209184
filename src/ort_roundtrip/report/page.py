"""report.html: one page that needs no other file, and runs no script."""

import math
import os
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote

import jinja2

from ort_roundtrip.report import wording
from ort_roundtrip.report.answer import answer_of
from ort_roundtrip.report.layers import plot_of
from ort_roundtrip.report.matrix import Matrix, Occurrence
from ort_roundtrip.text import amount_text, counted, plain, seconds_text, shortened, size_text
from ort_roundtrip.values.coverage import KERNEL, PASS, Coverage, Reach
from ort_roundtrip.values.outcome import TIMES
from ort_roundtrip.values.rows import TimingRow

# The plot's axis is logarithmic, from the inverse of this ratio to this ratio.
_WIDEST_RATIO = 2
_RATIOS_OF_COSTS = (0.1, 300)


def page_of(matrix: Matrix, out: Path) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        counted=counted,
        shortened=shortened,
        seconds=seconds_text,
        size=size_text,
        nearby=wording.nearby,
        link=lambda path: _link(path, out),
        script=_script_of,
        by_comparison=_by_comparison,
        along_axis=_along_axis,
        along_wide_axis=_along_wide_axis,
        amount=amount_text,
        layer_plot=plot_of,
    )
    coverage = Coverage()
    for run in matrix.runs:
        coverage.merge(run.report.coverage.to_json())
    return templates.get_template("page.html").render(
        reaches=_reaches(matrix),
        matrix=matrix,
        metrics=TIMES,
        answer=answer_of(matrix),
        axes=_axes(coverage),
    )


def _printable(value: object) -> object:
    # Not what a macro returns, which is a subclass that is marked as HTML.
    return plain(value) if type(value) is str else value


def _link(path: Path, out: Path) -> str:
    try:
        return "./" + quote(os.fsencode(Path(os.path.relpath(path, out.resolve())).as_posix()))
    except ValueError:
        # It is on another drive.
        return path.as_uri()


def _script_of(sighting: Occurrence) -> str | None:
    script = sighting.bundle and sighting.bundle / "reproduce.py"
    if script and script.is_file() and not script.is_symlink():
        return script.read_text(encoding="utf-8", errors="replace")
    return None


def _by_comparison(timings: list[TimingRow]) -> list[list[TimingRow]]:
    """Group each comparison's metrics. Any `slower` comes first, and then the baseline's."""
    groups = defaultdict(list)
    for row in timings:
        groups[row.against, row.name].append(row)
    by_name = [groups[key] for key in sorted(groups)]
    return sorted(by_name, key=lambda rows: all(row.verdict != "slower" for row in rows))


def _along_axis(ratio: float) -> str:
    offset = math.log(min(max(1 / _WIDEST_RATIO, ratio), _WIDEST_RATIO), _WIDEST_RATIO)
    return f"{50 + 47 * offset:.1f}%"


def _along_wide_axis(ratio: float) -> str:
    low, high = _RATIOS_OF_COSTS
    return f"{3 + 94 * math.log(min(max(low, ratio), high) / low, high / low):.1f}%"


def _reaches(matrix: Matrix) -> dict[str, dict[str, list[str]]]:
    """Sum the reach of each runtime that generated cases ran on, over all its runs."""
    reaches: dict[str, Reach] = defaultdict(Reach)
    for run in matrix.runs:
        reaches[run.label].merge(run.report.reach)
    return {label: reach.to_json() for label, reach in reaches.items() if reach.kernels}


def _axes(coverage: Coverage) -> dict[str, list[str]]:
    """Return the choices that were met, for each axis of the search."""
    axes: dict[str, list[str]] = defaultdict(list)
    for feature in sorted(coverage.partners, key=lambda name: (len(name), name)):
        axis, _, choice = feature.partition("=")
        axes[axis].append(choice)
    return {axis: axes[axis] for axis in sorted(axes.keys() - {PASS, KERNEL})}
