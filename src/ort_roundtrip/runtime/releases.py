"""ORT's releases, and when each feature began.

These are tables, not probes: a probe would call a feature that broke "absent".
"""

from collections.abc import Iterable

from packaging.specifiers import SpecifierSet
from packaging.version import Version

RELEASES = tuple(
    Version(number)
    for number in (
        "1.17.0", "1.17.1", "1.17.3", "1.18.0", "1.18.1", "1.19.0", "1.19.2", "1.20.0", "1.20.1",
        "1.21.0", "1.21.1", "1.22.0", "1.22.1", "1.23.0", "1.23.1", "1.23.2", "1.24.1", "1.24.2",
        "1.24.3", "1.24.4", "1.25.0", "1.25.1", "1.26.0", "1.27.0", "1.28.0", "1.29.0", "1.30.0",
        "1.31.0", "1.31.1", "1.32.0",
    )
)  # fmt: skip

_NEWEST_OPSET_SINCE = {17: 20, 18: 21, 21: 22, 23: 23, 24: 25, 25: 26, 32: 28}

SUBGRAPH_DATA = "a subgraph's initializers go to the data file"

# A choice that a case can make is spelled as in the coverage report.
_FEATURE_SINCE = {
    SUBGRAPH_DATA: 21,
    "architecture.attention=group-query": 18,
    "architecture.attention=onnx": 23,
    "block.dtype=int4": 19,
    "block.dtype=uint4": 19,
    "block.scales=block": 19,
    "reload.run=adapter": 20,
    "save.prepacks=True": 21,
    "load=bytes": 21,
    "step=compile": 23,
    "fix-shapes.route=reshape-input": 23,
    "options.level=layout": 23,
    "options.config=session.graph_optimizations_loop_level=0": 23,
    "options.config=session.graph_optimizations_loop_level=2": 23,
    "load=files-in-memory": 24,
    "load=ort-mapped": 26,
    "options.config=session.disable_qdq_constant_folding=1": 26,
    "options.config=optimization.constant_folding_max_output_size_in_bytes=128": 27,
    "options.config=optimization.constant_folding_max_output_size_in_bytes=4096": 27,
    "reload.max_shapes=largest": 29,
    "reload.max_shapes=smallest": 29,
    "load=borrowed-files": 31,
    "options.config=session.prepack.enable_parallel=1": 31,
    "load=borrowed-arrays": 32,
}


def newest_opset(version: Version) -> int:
    known = [opset for minor, opset in _NEWEST_OPSET_SINCE.items() if version.release >= (1, minor)]
    return max(known, default=13)


def missing_features(version: Version) -> dict[str, str]:
    """Return the features that this release lacks, with the release that brought each."""
    return {
        feature: f"1.{minor}"
        for feature, minor in _FEATURE_SINCE.items()
        if version.release < (1, minor)
    }


def range_text(releases: Iterable[SpecifierSet]) -> str:
    spans = []
    for span in releases:
        within = [release for release in RELEASES if release in span]
        ends = dict.fromkeys(map(str, within[:1] + within[-1:]))
        spans.append(" to ".join(ends) or str(span))
    return ", ".join(spans)
