"""Check a record's costs: against the model before its last step, or on the baseline runtime."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ort_roundtrip.engine.record import Failure, Record, StepRecord
from ort_roundtrip.engine.recorder import Refused
from ort_roundtrip.engine.run import stored_case
from ort_roundtrip.errors import InputError, Unsupported
from ort_roundtrip.measure.profile import Account, account_for
from ort_roundtrip.measure.timer import Contest, Measurement, Terms, race, race_one
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import COST, SIZES, TIMES, TIMING, Against, Cost, Symptom
from ort_roundtrip.values.rows import SizeRow, TimingRow
from ort_roundtrip.values.steps import OrtSave, Reload, Step

# What keeps a case from being measured.
UNMEASURABLE = (WorkerFault, Unsupported, InputError, Refused)
_FOLDING = "ConstantFolding"


def last_change(case: Case) -> Step | None:
    return next((step for step in reversed(case.steps) if not isinstance(step, Reload)), None)


@contextmanager
def contest_of(
    record: Record, against: Against, metrics: tuple[str, ...] = TIMES
) -> Iterator[Contest]:
    """Yield the two sides of a record's cost. Their files last until the block ends."""
    new, baseline = record.subject(record.stage), record.runtimes.baseline
    with ExitStack() as stack:
        old = record.subject(record.previous)
        if against == "runtime":
            stage = record.stage
            if any(isinstance(step, OrtSave) for step in record.case.steps):
                # One runtime need not load what another has saved.
                theirs = stored_case(record.case, record.runtimes.alone(baseline), record.source)
                stage = stack.enter_context(theirs).stage
            old = record.subject(stage, baseline)
        yield Contest(old, new, against, metrics)


def as_given(record: Record) -> Record:
    """Return the record of a user's model without its steps, to measure the file as it came."""
    sizes = record.main_sizes
    case = replace(record.case, steps=(Reload(sizes=(sizes,)),))
    return replace(record, case=case, steps=(), feeds={sizes: record.feeds[sizes]})


def measure(
    record: Record, against: Against, terms: Terms, metrics: tuple[str, ...] = TIMES
) -> Measurement:
    with contest_of(record, against, metrics) as contest:
        return race_one(contest, terms)


def baseline_cannot_be_timed(record: Record, against: Against, terms: Terms) -> bool:
    """Return whether the baseline runtime, by itself, breaks off one round of the same race."""
    alone = record.runtimes.alone(record.runtimes.baseline)
    try:
        with stored_case(record.case, alone, record.source) as theirs:
            measure(theirs, against, replace(terms, seconds=0))
    except UNMEASURABLE:
        return True
    return False


def account_of(record: Record, measured: Measurement, metric: str) -> Account:
    """Explain a slowdown. The files that were raced may be gone, so this takes the record's."""
    if metric not in TIMES:
        return Account()
    with contest_of(record, measured.contest.against) as contest:
        return account_for(contest, metric, measured.timing(metric))


def with_cost_checked(
    record: Record, measured: Measurement, name: str, metric: str, blames: tuple[str, ...] = ()
) -> Record:
    """Return the record with a stage for the measurement, which fails if the metric has grown."""
    stage = COST if measured.terms.is_sweep or metric in SIZES else TIMING
    record = record.then(StepRecord(stage, record.stage))
    if not measured.has_grown(metric):
        return record
    row, against = measured.row(name, metric), measured.contest.against
    cost = Cost(
        against,
        metric,
        blames,
        measured.terms.margin_for(metric, against),
        least_ratio=row.low if isinstance(row, TimingRow) else row.ratio,
        baseline_value=row.baseline_value if isinstance(row, SizeRow) else None,
        growth=((metric, round(row.ratio, 2)),),
    )
    symptom: Symptom = "slower" if metric in TIMES else "larger"
    return record.with_failures(Failure(symptom, str(row), cost=cost))


def is_a_late_fold(record: Record, measured: Measurement, metric: str) -> bool:
    """Return whether a saved model loads slower only by folding what its source runs each time.

    Before 1.23, ORT widens float16 weights with Casts after it has folded, and saves those Casts.
    The source runs them each time. The saved model's load runs them once, and pre-packs the result.
    """
    slower, contest = measured.having("slower"), measured.contest
    if metric not in slower or "run" in slower or _FOLDING not in record.last.passes:
        return False
    if not isinstance(last_change(record.case), OrtSave):
        return False
    options = replace(record.case.options, disabled=(*record.case.options.disabled, _FOLDING))
    with contest_of(record, contest.against) as same:
        unfolded = replace(same, candidate=replace(same.candidate, options=options))
        return metric not in race([unfolded], measured.terms)[0].having("slower")
