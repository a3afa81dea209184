"""Find what cures a new failure, changing one thing at a time."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.opening import CLOSE, opening_script, options_script
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.recorder import ask
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.patterns import OWN_PATTERNS
from ort_roundtrip.runtime.passes import LOG_PASSES, RULES, holds_rules, tried
from ort_roundtrip.runtime.runtime import smallest_model
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.triage.experiments import EXPERIMENTS, changed_by
from ort_roundtrip.triage.facts import facts_of, holds
from ort_roundtrip.triage.known import at_same_fault
from ort_roundtrip.values.localization import NOT_IN_THE_GRAPH
from ort_roundtrip.values.outcome import Finding

# Whether turning off all of these passes and rules cures the failure.
Cures = Callable[[Sequence[str]], bool]

_MOST_GUILTY = 6


def diagnosed(
    failed: Record, finding: Finding, seconds: float, likely: Sequence[str] = ()
) -> Finding:
    """Add the `passes` and `cures` found within `seconds`. The `likely` passes are tried first."""
    deadline = time.monotonic() + seconds

    @cache
    def cures(experiment: str) -> bool:
        return time.monotonic() < deadline and is_cured(failed, finding, experiment)

    facts = facts_of(failed, finding.facts)
    suited = [name for name, each in EXPERIMENTS.items() if each.suits and holds(each.suits, facts)]
    if failed.compares_two_files and failed.failure.operators:
        # The files differ, whatever the session does.
        return finding
    passes: list[str] = []
    unexplained = {each.unexplained for each in failed.last.localized.values()}
    if NOT_IN_THE_GRAPH in unexplained and "no-memory-reuse" in suited and cures("no-memory-reuse"):
        # Any pass that changes the graph changes the plan of its buffers too, and may hide it.
        suited = [name for name in suited if name != "optimizer-off"]
    elif likely and "optimizer-off" in suited and cures(" ".join(["disable", *likely])):
        passes = list(likely)
    elif "optimizer-off" in suited and cures("optimizer-off"):
        passes = _guilty(failed, lambda names: bool(names) and cures(" ".join(["disable", *names])))
    if len(passes) > _MOST_GUILTY:
        # A fault that comes and goes seems to be cured by whatever was tried.
        passes = []
    if passes:
        suited.remove("optimizer-off")
    return replace(finding, passes=tuple(passes), cures=tuple(filter(cures, suited)))


def is_cured(failed: Record, finding: Finding, experiment: str) -> bool:
    """Return whether the changed case gets past the step that failed, with no such failure."""
    case = changed_by(failed.case, [experiment])
    with suppress(InputError):
        if case != failed.case:
            with run_case(case, failed.runtimes, failed.source) as record:
                is_past = record.is_complete or record.steps_begun > failed.steps_begun
                return is_past and not at_same_fault(record, finding)
    return False


def _guilty(failed: Record, cures: Cures) -> list[str]:
    fired = [name for name in sorted(failed.passes) if not holds_rules(name)]
    rules = sorted({*RULES, *(rule for own in OWN_PATTERNS.values() for rule in own.rules)})
    # A pass that throws is never logged, and one may step in for another that is turned off.
    for suspects in ([*fired, *rules], None):
        suspects = suspects or [*_all_passes(failed), *rules]
        if cures(suspects):
            return sorted(_each_that_cures(suspects, cures) or _fewest(suspects, [], cures))
    # A rule that we have no name for.
    return [name for name in sorted(failed.passes) if holds_rules(name) and cures([name])]


def _each_that_cures(names: Sequence[str], cures: Cures) -> list[str]:
    if not cures(names):
        return []
    if len(names) == 1:
        return list(names)
    half = len(names) // 2
    return _each_that_cures(names[:half], cures) + _each_that_cures(names[half:], cures)


def _fewest(names: Sequence[str], besides: Sequence[str], cures: Cures) -> list[str]:
    """Return those of `names` that cannot be left out. All of them, with `besides`, cure it."""
    if besides and cures(sorted(besides)):
        return []
    if len(names) == 1:
        return list(names)
    first, second = names[: len(names) // 2], names[len(names) // 2 :]
    needed = _fewest(first, [*besides, *second], cures)
    return needed + _fewest(second, [*besides, *needed], cures)


def _all_passes(failed: Record) -> list[str]:
    """ORT logs each pass that it tries on any model."""
    runtime, options = failed.runtime, failed.case.options
    loading = [*options_script(options), "given = model.tobytes()"]
    opening = opening_script(runtime.provider, options, loading)
    script = "\n".join(["import onnxruntime as ort", LOG_PASSES, *opening, CLOSE])
    try:
        ask(failed, script, model=smallest_model())
    except WorkerFault:
        return []
    return sorted(name for name in tried(runtime.worker.log()) if not holds_rules(name))
