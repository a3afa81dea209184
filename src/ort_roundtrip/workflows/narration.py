"""What `check` and `compare` say of a model's inputs and outputs as they go."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from ort_roundtrip.engine.checks import expected_of, stored_for
from ort_roundtrip.engine.compare import (
    Outputs,
    Tolerance,
    arrays,
    cosine,
    largest,
    top1_agreement,
    unequal_axes,
)
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.source import Sizes
from ort_roundtrip.engine.tolerance import distance, own_tolerance, stored_tolerance
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.shapes.dimensions import listed

Say = Callable[[str], None]

_MOST_OUTPUTS_SHOWN = 8


def tell(say: Say, *lines: str) -> None:
    if lines:
        say("\n".join(lines))


def input_lines(record: Record) -> Iterator[str]:
    shapes = (
        listed(f"{name} {list(array.shape)}" for name, array in arrays(feed))
        for feed in record.feeds.values()
    )
    yield from (f"inputs: {text or 'none'}" for text in dict.fromkeys(shapes))
    if unsteady := record.behaviour.unsteady:
        yield f"not deterministic, so compared by type and shape alone: {listed(unsteady)}"


def stored_lines(record: Record) -> Iterator[str]:
    if stored := stored_for(record):
        yield "    against the stored outputs:"
        yield from _gap_lines(record, stored, partial(stored_tolerance, record))


def difference_lines(record: Record) -> Iterator[str]:
    """How far the last step's outputs are from those expected, the farthest first."""
    is_stored = any(failure.expected for failure in record.last.failures)
    tolerance = partial(stored_tolerance if is_stored else own_tolerance, record)
    yield from _gap_lines(record, expected_of(record), tolerance)
    if record.last.localized and not record.last.failures:
        yield "    That is more than allowed, but it is rounding which later layers amplify."
        found = max(record.last.localized.values(), key=lambda each: len(each.saturated))
        yield from (f"    {sentence}" for sentence in found.sentences())


def _gap_lines(
    record: Record, expected: Mapping[Sizes, Outputs], tolerance: Callable[[str, Array], Tolerance]
) -> Iterator[str]:
    pairs: dict[str, list[tuple[Array, Array]]] = {}
    for sizes, outputs in record.last.outputs:
        got = dict(arrays(outputs))
        for name, want in arrays(expected.get(sizes, {})):
            if name in got and name not in record.behaviour.unsteady:
                pairs.setdefault(name, []).append((want, got[name]))
    gaps = {name: max(distance(*pair) for pair in each) for name, each in pairs.items()}
    texts = {name: _measured(pairs[name], gaps[name]) for name in pairs}
    names = sorted(gaps, key=lambda name: (-gaps[name], texts[name] == "identical"))
    for name in names[:_MOST_OUTPUTS_SHOWN]:
        yield f"    {name}: {texts[name]} (allowed: {_allowed(tolerance(name, pairs[name][0][0]))})"
    if rest := names[_MOST_OUTPUTS_SHOWN:]:
        yield f"    {len(rest)} more are no further apart"


def _measured(pairs: list[tuple[Array, Array]], gap: float) -> str:
    if any(want.ndim != have.ndim or unequal_axes(want, have) for want, have in pairs):
        return "another shape"
    if not gap:
        counts = ((want != have) & (want == want) for want, have in pairs)
        differing = sum(int(count.sum()) for count in counts)
        return f"{differing} values differ" if differing else "identical"
    absolute = max(distance(want, have) * (largest(want) or 1) for want, have in pairs)
    text = f"{gap:.2g} apart ({absolute:.2g} absolute)"
    text += f", cosine {min(cosine(*pair) for pair in pairs):.6f}"
    return f"{text}, top-1 {min(top1_agreement(*pair) for pair in pairs):.1%}"


def _allowed(tolerance: Tolerance) -> str:
    forms = ("{:g}", "", "{:g} absolute", "cosine {:g}", "top-1 {:.1%}")
    given = [form.format(value) for form, value in zip(forms, tolerance, strict=True) if value]
    return ", ".join(given) or "0"
