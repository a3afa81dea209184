"""The figures of `perf`, as text and as JSON."""

from collections.abc import Iterator
from typing import Any

from ort_roundtrip.measure.figures import Figures
from ort_roundtrip.values.models import MIB

FIGURES_FORMAT = 1
_PERCENTILES = {"Min": 0, "Max": 1, "P50": 0.5, "P90": 0.9, "P95": 0.95, "P99": 0.99, "P999": 0.999}


def figures_text(figures: Figures) -> Iterator[str]:
    """Use the labels and units of onnxruntime_perf_test, for the scripts that read those."""
    yield f"Session creation time cost: {figures.creation:g} s"
    if figures.first_run is not None:
        yield f"First inference time cost: {figures.first_run * 1000:g} ms"
        yield f"Total inference time cost: {sum(figures.latencies):g} s"
        yield f"Total inference requests: {len(figures.latencies)}"
        yield f"Average inference time cost: {figures.average * 1000:g} ms"
        yield f"Number of inferences per second: {1 / figures.average:g}"
    yield f"Peak working set size: {figures.peak_memory} bytes"
    yield from _percentile_lines(figures)


def _percentile_lines(figures: Figures) -> Iterator[str]:
    for label, share in _PERCENTILES.items() if figures.latencies else ():
        yield f"{label} Latency: {figures.percentile(share):g} s"


def result_lines(name: str, figures: Figures, with_percentiles: bool) -> Iterator[str]:
    """The original's result file: the name, seconds, peak bytes, CPU percent and run's number."""
    for number, seconds in enumerate(figures.latencies):
        yield f"{name},{seconds:g},{figures.peak_memory},{100 * figures.cpu_share:.0f},{number}"
    if with_percentiles and figures.latencies:
        yield from ("", *_percentile_lines(figures))


def comparison_text(before: Figures, after: Figures) -> Iterator[str]:
    rows = [
        ("Size on disk", "MiB", before.size / MIB, after.size / MIB),
        ("Load time", "ms", before.creation * 1000, after.creation * 1000),
        ("Peak memory", "MiB", before.peak_memory / MIB, after.peak_memory / MIB),
    ]
    if before.latencies:
        rows.append(("Average inference", "ms", before.average * 1000, after.average * 1000))
    yield f"{'':24}{'before':>12}{'after':>12}{'ratio':>8}"
    for label, unit, old, new in rows:
        digits = 3 if min(old, new) < 10 else 1
        cells = f"{old:12,.{digits}f}{new:12,.{digits}f}{new / old:8.2f}"
        yield f"{f'{label} ({unit})':24}{cells}"


def figures_json(figures: Figures) -> dict[str, Any]:
    found: dict[str, Any] = {
        "size_bytes": figures.size,
        "load_seconds": figures.creation,
        "peak_memory_bytes": figures.peak_memory,
    }
    if figures.latencies:
        latency = {label.lower(): figures.percentile(at) for label, at in _PERCENTILES.items()}
        found["first_run_seconds"] = figures.first_run
        found["runs"] = len(figures.latencies)
        found["latency_seconds"] = {"average": figures.average, **latency}
    return found
