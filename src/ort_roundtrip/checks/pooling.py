"""Put together the rows that an output has on all the sets of inputs."""

import re

from ort_roundtrip.checks.compare import is_rounded, row_count, top1_agreement
from ort_roundtrip.engine.record import Expectation, Record
from ort_roundtrip.storage.tensors import checksum
from ort_roundtrip.values.arrays import Array, Feed, Sizes, arrays

Pairs = list[tuple[Array, Array]]


def pooled_name(array: str) -> str:
    """Return one name for the maps in a sequence, which are the rows of a classifier's output."""
    return re.sub(r"\[\d+\](?=\[(keys|values)\]$)", "[*]", array)


def distinct_feeds(record: Record) -> dict[Sizes, Feed]:
    """Return the sets of inputs, less the repeats that a user's own values make."""
    firsts: dict[int, Sizes] = {}
    for sizes, feed in record.feeds.items():
        plain = (array.astype(str) if array.dtype == object else array for array in feed.values())
        firsts.setdefault(checksum(array.tobytes() for array in plain), sizes)
    return {sizes: record.feeds[sizes] for sizes in firsts.values()}


def pooled(record: Record, expectation: Expectation) -> dict[str, Pairs]:
    """Return the expected and the actual values of each steady output, on each set of inputs."""
    pairs: dict[str, Pairs] = {}
    runs = dict(record.last.outputs)
    for sizes in distinct_feeds(record):
        got = dict(arrays(runs.get(sizes, {})))
        for name, want in arrays(expectation.outputs.get(sizes, {})):
            if name in got and name not in record.behaviour.unsteady:
                pairs.setdefault(pooled_name(name), []).append((want, got[name]))
    return pairs


def top1_of(pairs: Pairs) -> tuple[float, int]:
    """Return the top-1 agreement of all the rows, and their number."""
    alike = [(a, b) for a, b in pairs if a.shape == b.shape and is_rounded(a.dtype) and a.size]
    rows = [row_count(want) for want, _ in alike]
    agreeing = sum(round(top1_agreement(*pair) * n) for pair, n in zip(alike, rows, strict=True))
    return agreeing / max(sum(rows), 1), sum(rows)
