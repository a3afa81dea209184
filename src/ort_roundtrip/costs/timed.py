"""The two things that a record can be timed against: the step before, and the baseline runtime."""

import textwrap
from dataclasses import replace
from typing import Literal

from ort_roundtrip.costs.race import Result, Terms, race
from ort_roundtrip.costs.rounds import Contender
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.recorder import PRELUDE
from ort_roundtrip.engine.sessions import session_script
from ort_roundtrip.engine.source import Sizes
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.steps import OrtSave, Reload, Step

Against = Literal["step", "runtime"]

_FOLDING = "ConstantFolding"


def last_change(case: Case) -> Step | None:
    return next((step for step in reversed(case.steps) if not isinstance(step, Reload)), None)


def race_record(record: Record, against: Against, terms: Terms) -> Result:
    if against == "step":
        return race_stages(record, record.previous, record.stage, terms)
    # On the untouched model, because one runtime need not load what another has saved.
    old, new = (
        _contender(record, record.untouched, on)
        for on in (record.runtimes.baseline, record.runtimes.runtime)
    )
    return race(old, new, terms, record.runtimes.timeout_for(record.source))


def race_stages(record: Record, before: Stage, after: Stage, terms: Terms) -> Result:
    old, new = (_contender(record, stage, record.runtimes.runtime) for stage in (before, after))
    return race(
        old, new, replace(terms, same_files=False), record.runtimes.timeout_for(record.source)
    )


def race_without_late_folds(record: Record, terms: Terms) -> Result | None:
    """The step's race again, if loading what ORT saved folds constants that its save had left.

    Before 1.23, ORT widens float16 weights with Casts after it has folded, and saves those Casts.
    The source runs them each time. The saved model's load runs them once, and pre-packs the result.
    """
    if not isinstance(last_change(record.case), OrtSave) or _FOLDING not in record.last.passes:
        return None
    options = record.case.options
    unfolded = replace(options, disabled=(*options.disabled, _FOLDING))
    runtime, timeout = record.runtimes.runtime, record.runtimes.timeout_for(record.source)
    old = _contender(record, record.previous, runtime)
    new = _contender(
        replace(record, case=replace(record.case, options=unfolded)), record.stage, runtime
    )
    return race(old, new, replace(terms, same_files=False), timeout)


def timing_check(record: Record, against: Against, metric: str, margin: float) -> str:
    """A standalone script's lines for that race."""
    stages = {"before": record.previous, "after": record.stage}
    if against == "runtime":
        stages = {"untouched": record.untouched}
    feed = f"feeds[{list(record.feeds).index(_sizes(record))}]"
    lines = []
    for name, stage in stages.items():
        body = "\n".join([*session_script(record, stage), "return session"])
        lines.append(f"def {name}():\n{textwrap.indent(body, '    ')}\n")
    call = f"check_speed([{', '.join(stages)}], lambda s: run(s, {feed}), {metric!r}, {margin})"
    return "\n".join([*lines, call])


def _sizes(record: Record) -> Sizes:
    return record.stage.sizes or next(iter(record.feeds))


def _contender(record: Record, stage: Stage, runtime: Runtime) -> Contender:
    feed = record.feeds[_sizes(record)]
    values = {"root": str(record.root), "source": str(record.untouched.path), "feed": feed}
    return Contender(
        runtime.interpreter, PRELUDE, values, session_script(record, stage, on=runtime)
    )
