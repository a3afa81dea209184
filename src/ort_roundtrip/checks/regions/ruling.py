"""Decide region by region whether a large model gave other outputs for a fault or for rounding."""

from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import replace

from ort_roundtrip.checks.compare import differences
from ort_roundtrip.checks.flow import Flow
from ort_roundtrip.checks.regions.layers import between_files
from ort_roundtrip.checks.regions.sides import OBSTACLES, optimized, original
from ort_roundtrip.checks.regions.walk import localize
from ort_roundtrip.checks.rounding import Estimate
from ort_roundtrip.engine.record import Expectation, Record
from ort_roundtrip.storage.tensors import byte_size
from ort_roundtrip.values.arrays import Outputs, Sizes
from ort_roundtrip.values.localization import NOT_IN_THE_GRAPH, Localization

_LARGEST_AS_ONE_REGION = 1 << 30


def localized(
    record: Record, expectation: Expectation, sizes: Sizes, got: Outputs, names: Collection[str]
) -> Localization:
    """Trace the outputs `names` of the record's last step back to a region, or to rounding."""
    for done in record.steps[:-1] if expectation.basis == "untouched" else ():
        earlier = done.localized.get(sizes) if done.step else None
        is_alike = earlier and earlier.outputs.keys() >= {*names} and _gave(earlier, got)
        if earlier and earlier.is_rounding and is_alike:
            return earlier
    want, have = (
        {name: each[name] for name in names} for each in (expectation.outputs[sizes], got)
    )
    try:
        with ExitStack() as stack:
            found = _walk(record, expectation, sizes, names, stack)
    except OBSTACLES as error:
        reason = f"The graph cannot be compared in parts ({' '.join(str(error).split())[:200]})"
        if _is_rounding(record, sizes, want, have, is_optimized=not record.compares_two_files):
            return Localization(regions=1, remark=f"{reason}.", outputs=have)
        return Localization(unexplained=f"{reason}, and rounding does not explain it as a whole.")
    if found.wrong or _gave(found, got):
        return found
    # Where a weight lies in memory can choose another order of the same sums.
    if _is_rounding(record, sizes, found.outputs, have, is_optimized=False):
        return replace(found, outputs=have)
    return replace(found, unexplained=NOT_IN_THE_GRAPH)


def _gave(found: Localization, got: Outputs) -> bool:
    return not differences(found.outputs, {name: got.get(name) for name in found.outputs})


def _walk(
    record: Record, expectation: Expectation, sizes: Sizes, names: Collection[str], stack: ExitStack
) -> Localization:
    runtime, feed, config = record.runtime, record.feeds[sizes], dict(record.case.options.config)
    right = record.runtimes.baseline if expectation.basis == "baseline" else runtime
    source = original(record, record.untouched, right)
    tested = stack.enter_context(optimized(record, record.stage, runtime))
    if record.compares_two_files and record.stage.path != record.untouched.path:
        # Between two files, a different constant, attribute or operator is never rounding.
        other = original(record, record.stage, runtime)
        between = between_files(source, other, feed, names)
        if between.wrong:
            return between
        found = localize(other, tested, feed, names, config)
        return (
            found if found.wrong or not between.start else replace(between, outputs=found.outputs)
        )
    if expectation.basis != "control" and record.case.options.level != "off":
        # The other optimized graph shows where the two runs part. Only the source can convict.
        expected = stack.enter_context(optimized(record, record.untouched, right))
        if not (found := localize(expected, tested, feed, names, config)).wrong:
            return found
    return localize(source, tested, feed, names, config)


def _is_rounding(
    record: Record, sizes: Sizes, want: Outputs, have: Outputs, is_optimized: bool
) -> bool:
    """Estimate the rounding of the whole model, as one region."""
    graph = original(record, record.untouched, record.runtime)
    if sum(map(byte_size, graph.weights.values())) > _LARGEST_AS_ONE_REGION:
        return False
    with suppress(*OBSTACLES):
        feed = graph.by_input(record.feeds[sizes])
        graph = graph.taking_branches(feed)
        part = graph.part(want, feed)
        model = graph.model(part, feed, list(want))
        estimate = Estimate(model, {name: feed[name] for name in part.inputs}, graph.run)
        flow = Flow(model.graph, estimate.values, dict(record.case.options.config))
        nudges = flow.nudges() if is_optimized else flow.float_nudges()
        return not estimate.unexplained(nudges, want, have)
    return False
