"""report.html: one page that needs no other file, and runs no script."""

import math
import os
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote

import jinja2

from ort_roundtrip.costs.rounds import METRICS
from ort_roundtrip.report import wording
from ort_roundtrip.report.matrix import Matrix, Sighting
from ort_roundtrip.report.report import Row
from ort_roundtrip.search.coverage import Coverage, drawable_features
from ort_roundtrip.search.reach import KERNEL, PASS, Reach
from ort_roundtrip.text import plain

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
        counted=wording.counted,
        shortened=wording.shortened,
        seconds=wording.seconds_text,
        size=wording.size_text,
        nearby=wording.nearby,
        link=lambda path: _link(path, out),
        script=_script_of,
        by_comparison=_by_comparison,
        along_axis=_along_axis,
        along_wide_axis=_along_wide_axis,
        amount=wording.amount_text,
    )
    coverage = Coverage()
    for run in matrix.runs:
        coverage.merge(run.report.coverage.to_json())
    return templates.get_template("page.html").render(
        reaches=_reaches(matrix),
        matrix=matrix,
        metrics=METRICS,
        coverage=coverage.totals(),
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


def _script_of(sighting: Sighting) -> str | None:
    script = sighting.bundle and sighting.bundle / "reproduce.py"
    if script and script.is_file() and not script.is_symlink():
        return script.read_text(encoding="utf-8", errors="replace")
    return None


def _by_comparison(timings: list[Row]) -> list[list[Row]]:
    """The metrics of each comparison together, and any with a `slower` first."""
    groups = defaultdict(list)
    for row in timings:
        groups[row["name"], row["against"]].append(row)
    by_name = [groups[key] for key in sorted(groups)]
    return sorted(by_name, key=lambda rows: all(row["verdict"] != "slower" for row in rows))


def _along_axis(ratio: float) -> str:
    offset = math.log(min(max(1 / _WIDEST_RATIO, ratio), _WIDEST_RATIO), _WIDEST_RATIO)
    return f"{50 + 47 * offset:.1f}%"


def _along_wide_axis(ratio: float) -> str:
    low, high = _RATIOS_OF_COSTS
    return f"{3 + 94 * math.log(min(max(low, ratio), high) / low, high / low):.1f}%"


def _reaches(matrix: Matrix) -> dict[str, dict[str, list[str]]]:
    """For each runtime that generated cases ran on, over all its runs."""
    reaches: dict[str, Reach] = defaultdict(Reach)
    for run in matrix.runs:
        reaches[run.label].merge(run.report.reach.to_json())
    return {label: reach.to_json() for label, reach in reaches.items() if reach.kernels}


def _axes(coverage: Coverage) -> dict[str, dict[str, bool]]:
    """For each axis of the search, whether each of its choices was met."""
    axes: dict[str, dict[str, bool]] = defaultdict(dict)
    met = set(coverage.partners)
    for feature in sorted(met and met | drawable_features(), key=lambda name: (len(name), name)):
        axis, _, choice = feature.partition("=")
        axes[axis][choice] = feature in met
    return {axis: axes[axis] for axis in sorted(axes.keys() - {PASS, KERNEL})}
