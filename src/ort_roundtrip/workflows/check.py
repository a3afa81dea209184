"""Check one model: its outputs after each step, then each step's speed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from ort_roundtrip.costs.race import Result
from ort_roundtrip.costs.rounds import METRICS
from ort_roundtrip.costs.timed import Against, race_record, race_stages
from ort_roundtrip.engine.record import BASELINE, Record, StepRecord
from ort_roundtrip.errors import InputError
from ort_roundtrip.inputs.files import input_sets, named
from ort_roundtrip.inputs.noise import silence
from ort_roundtrip.report.stages import keep_stages
from ort_roundtrip.report.wording import finding_text
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.stamp import Stamp
from ort_roundtrip.storage.writer import copy_data_files
from ort_roundtrip.triage.experiments import worded
from ort_roundtrip.triage.ledger import Entry
from ort_roundtrip.triage.verdict import Verdict
from ort_roundtrip.values.case import Options
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.values.steps import Externalize, OrtSave, Reload
from ort_roundtrip.workflows.investigation import Lead
from ort_roundtrip.workflows.model_case import (
    AS_GIVEN,
    LEG_NAMES,
    leg_name,
    legs,
    model_case,
    require_telling,
)
from ort_roundtrip.workflows.narration import difference_lines, input_lines
from ort_roundtrip.workflows.run import Run
from ort_roundtrip.workflows.timings import report_timing, terms_for, timing_row

Say = Callable[[str], None]

STEP_SECONDS = 20
# One runtime against another is the timing that can fail a check, so it gets so much longer.
RUNTIME_FACTOR = 15


def check_model(
    run: Run,
    given: ModelFile,
    say: Say,
    seconds: float,
    level: str = Options.level,
    keep: bool = False,
) -> bool:
    """Return whether it passed. `seconds` is how long to time each step for."""
    # Each pass reads the model anew, and all must speak of one version.
    with Stamp(Path(given.path)).held():
        first, *others = input_sets(given)
        if not _check_on_one_set(run, first, say, seconds, level, keep):
            return False
        for other in others:
            say(f"Again, on the inputs in {named(other)}:")
            if not _check_on_one_set(run, other, say, 0, level):
                return False
    return True


def _check_on_one_set(
    run: Run, given: ModelFile, say: Say, seconds: float, level: str, keep: bool = False
) -> bool:
    case = model_case(given, run.triage, run.settings.seed, Options(level))
    with run.triage.verdict(case, observe=lambda record: _narrate(run, record, say)) as verdict:
        record, finding = verdict.record, verdict.outcome.finding
        if keep:
            say(keep_stages(record, run.settings.out))
        has_passed = _conclude(run, verdict, say)
        # Whether to upgrade depends on the speed too, even where the outputs differ.
        differs = finding and finding.symptom == "wrong-value" and record.steps_begun
        if seconds and (legs(record) or differs):
            has_passed &= _time(run, record, legs(record) if has_passed else {}, say, seconds)
    if not has_passed:
        return False
    if record.behaviour.unsteady and (quiet := _without_noise(run, given, say, level)) is not None:
        return quiet
    return True


def _tell(say: Say, *lines: str) -> None:
    say("\n".join(lines))


def _narrate(run: Run, record: Record, say: Say) -> None:
    name = leg_name(record.case, record.steps_begun)
    if not record.steps_begun:
        _tell(say, *input_lines(record))
        require_telling(record)
        if record.last.name == BASELINE:
            _tell(say, "the optimizer on, against off:", *difference_lines(record))
    elif isinstance(record.last.step, Reload):
        seconds = sum(done.seconds for done in record.steps[-2:] if done.step)
        _tell(say, f"{name}: outputs match ({seconds:.1f} s)", *difference_lines(record))
    elif isinstance(record.last.step, Externalize) and not record.stage.data_files:
        run.report.warn("the model has no tensor to externalize, so external data went untested")


def _conclude(run: Run, verdict: Verdict, say: Say) -> bool:
    outcome, record, case = verdict.outcome, verdict.record, verdict.record.case
    run.count(case, outcome, "model")
    finding = outcome.finding
    name = leg_name(case, finding.steps_begun if finding else record.steps_begun)
    if outcome.unsupported and not legs(record):
        run.publish()
        raise InputError(
            f"{run.runtimes.runtime} cannot run this model: {outcome.unsupported}. "
            "Choose a runtime that can with --ort."
        )
    if outcome.unsupported:
        raise InputError(f"The check cannot get past {name!r}: {outcome.unsupported}.")
    if finding is None:
        return True
    if not finding.fails and (entry := run.ledger.get(finding.known)):
        say(f"{name}: known bug {entry.id}: {entry.title}\n{finding_text(case, finding)}")
        _tell(say, *_workarounds(entry, finding, run.runtimes.runtime))
        # One that only spoils what ORT itself saves leaves the user's model usable.
        return record.is_complete or name == LEG_NAMES[OrtSave.tag]
    measured = difference_lines(verdict.failed) if verdict.failed else ()
    _tell(say, f"{name}: FAILED, {finding.symptom}; narrowing it down", *measured, "")
    say(run.investigator.investigate(case, finding, "model").text + "\n")
    return False


def _workarounds(entry: Entry, finding: Finding, runtime: Runtime) -> Iterator[str]:
    if entry.cure:
        yield f"It goes away {' and '.join(map(worded, entry.cure))}."
    if finding.passes:
        yield f"To work around it: InferenceSession(..., disabled_optimizers={[*finding.passes]})"
    later = (release for release in RELEASES if release > runtime.version)
    fixed = next((r for r in later if not entry.covers(r, entry.provider)), None)
    yield f"The first release without it is {fixed}." if fixed else "No release has fixed it yet."


def _time(
    run: Run, record: Record, passed: dict[str, StepRecord], say: Say, seconds: float
) -> bool:
    runtimes = record.runtimes
    failures: list[Lead | None] = []
    has_baseline = runtimes.are_two
    terms = terms_for(run, len(METRICS) * max(max(len(passed) - 1, 0) + has_baseline, 1), seconds)

    def note(name: str, against: Against, result: Result) -> None:
        rows = [timing_row(name, against, metric, result) for metric in METRICS]
        figures = ", ".join(f"{r['metric']} {r['ratio']:.2f}x {r['verdict']}" for r in rows)
        memory = f"peak memory {result.candidate_peak / result.baseline_peak:.2f}x"
        basis = "the step before" if against == "step" else "the baseline runtime"
        say(f"time {name}, against {basis}: {figures}; {memory} ({rows[0]['rounds']} rounds)")
        failures.extend(report_timing(run, record, row) for row in rows)

    # The timings start workers of their own, and a large model may not fit in memory thrice.
    runtimes.stop_workers()
    try:
        for (_, before), (name, after) in pairwise(passed.items()):
            note(name, "step", race_stages(record, before.read, after.read, terms))
        if has_baseline:
            longer = replace(terms, seconds=seconds * RUNTIME_FACTOR)
            note(AS_GIVEN, "runtime", race_record(record, "runtime", longer))
    except WorkerFault as fault:
        raise InputError(
            f"The timings, which hold two sessions at once, broke off: {fault}\n"
            "Leave them out with --timing-seconds=0."
        ) from None
    if any(row["verdict"] == "inconclusive" for row in run.report.timings):
        say(f"More than --timing-seconds={seconds:g} may settle what is inconclusive.")
    return not any(failures)


def _without_noise(run: Run, given: ModelFile, say: Say, level: str) -> bool | None:
    """The values of a random output can be compared in a quiet copy. None if there is none."""
    source = Path(given.path)
    model = read_model(source)
    if not silence(model):
        return None
    say("Again, on a copy whose random operators give their mean, to compare the values too:")
    with scratch_folder("quiet") as folder:
        quiet = folder / f"{source.stem}-without-noise.onnx"
        quiet.write_bytes(model.SerializeToString())
        copy_data_files(model, source.parent, quiet.parent)
        return _check_on_one_set(run, replace(given, path=str(quiet)), say, 0, level)
