"""Hold the untouched model's outputs to those of the baseline runtime."""

from dataclasses import replace

from ort_roundtrip.checks.compare import differences
from ort_roundtrip.checks.outputs import held_to
from ort_roundtrip.checks.reference import Side, referee
from ort_roundtrip.checks.regions.walk import kernel_tolerance
from ort_roundtrip.checks.tolerance import given_tolerance, maker_of
from ort_roundtrip.engine.record import Expectation, Failure, Mismatch, Record
from ort_roundtrip.engine.recorder import Recorder
from ort_roundtrip.engine.run import begin_in_worker, performed
from ort_roundtrip.engine.steps.untouched import run_untouched
from ort_roundtrip.values.arrays import arrays
from ort_roundtrip.values.case import Options
from ort_roundtrip.values.outcome import OPTIMIZED


def with_baseline_compared(record: Record) -> Record:
    """Fail the last step if the baseline answers otherwise, unless the baseline is wrong."""
    theirs = _run_on_baseline(record, record.case.options)
    if theirs.last.failures or theirs.unsupported:
        failure = next(iter(theirs.last.failures), Failure("error", theirs.unsupported or ""))
        return replace(record, baseline_failure=failure)
    compared = held_to(record, Expectation("baseline", dict(reversed(theirs.last.outputs))))
    if not compared.last.failures:
        return compared
    (failure,) = compared.last.failures
    if failure.excuse or not failure.mismatch:
        return replace(record, unjudged=(*record.unjudged, failure.excuse))
    ruling = _ruling(record, failure.mismatch)
    if ruling == "runtime":
        return replace(record, baseline_failure=failure)
    if ruling == "neither":
        message = f"{failure.message}\nonnx.reference agrees with neither runtime."
        return compared.with_failures(replace(failure, message=message, is_shared=True))
    return compared


def _run_on_baseline(record: Record, options: Options) -> Record:
    alone = record.runtimes.alone(record.runtimes.baseline)
    start = replace(record, runtimes=alone, steps=record.steps[:1])
    begin_in_worker(start)
    return performed(Recorder(start, OPTIMIZED), run_untouched, options)


def _ruling(record: Record, mismatch: Mismatch) -> Side | None:
    sizes, output = mismatch.sizes, mismatch.output
    ours = dict(arrays(record.expected[sizes])).get(output)
    theirs = dict(arrays(mismatch.expectation.outputs[sizes])).get(output)
    if ours is None or theirs is None or given_tolerance(record, output):
        return None
    # The baseline's optimizer may be at fault, which its own control shows.
    control = _run_on_baseline(record, record.control_options)
    if control.last.outputs:
        expectation = Expectation("baseline", dict(reversed(control.last.outputs)))
        is_other = differences(expectation.outputs[sizes], mismatch.expectation.outputs[sizes])
        if is_other and not held_to(record, expectation).last.failures:
            return "runtime"
    if record.untouched.data_files:
        return None
    within = kernel_tolerance(maker_of(record.source.model.graph, output), theirs)
    model = (
        record.oracle.unwrapped() if record.oracle.rounding == "estimate" else record.source.model
    )
    feed = {
        v.name: a for v in model.graph.input if (a := record.feeds[sizes].get(v.name)) is not None
    }
    return referee(model, feed, output, theirs, ours, within)
