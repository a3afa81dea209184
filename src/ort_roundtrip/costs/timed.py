"""The two things that a trip can be timed against: the step before, and the baseline runtime."""

import textwrap
from dataclasses import replace
from typing import Literal

from ort_roundtrip.costs.race import Result, Terms, race
from ort_roundtrip.costs.rounds import Contender
from ort_roundtrip.engine.sessions import session_script
from ort_roundtrip.engine.source import Sizes
from ort_roundtrip.engine.trip import PRELUDE, Stage, Trip
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.steps import Reload, Step

Against = Literal["step", "runtime"]


def last_change(case: Case) -> Step | None:
    return next((step for step in reversed(case.steps) if not isinstance(step, Reload)), None)


def race_trip(trip: Trip, against: Against, terms: Terms) -> Result:
    if against == "step":
        return race_stages(trip, trip.previous, trip.stage, terms)
    # On the untouched model, because one runtime need not load what another has saved.
    old, new = (
        _contender(trip, trip.source, on) for on in (trip.runtimes.baseline, trip.runtimes.runtime)
    )
    return race(old, new, terms, trip.runtimes.timeout_for(trip.subject))


def race_stages(trip: Trip, before: Stage, after: Stage, terms: Terms) -> Result:
    old, new = (_contender(trip, stage, trip.runtimes.runtime) for stage in (before, after))
    return race(old, new, replace(terms, same_files=False), trip.runtimes.timeout_for(trip.subject))


def timing_check(trip: Trip, against: Against, metric: str, margin: float) -> str:
    """A standalone script's lines for that race."""
    stages = {"before": trip.previous, "after": trip.stage}
    if against == "runtime":
        stages = {"untouched": trip.source}
    feed = f"feeds[{list(trip.feeds).index(_sizes(trip))}]"
    lines = []
    for name, stage in stages.items():
        body = "\n".join([*session_script(trip, stage), "return session"])
        lines.append(f"def {name}():\n{textwrap.indent(body, '    ')}\n")
    call = f"check_speed([{', '.join(stages)}], lambda s: run(s, {feed}), {metric!r}, {margin})"
    return "\n".join([*lines, call])


def _sizes(trip: Trip) -> Sizes:
    return trip.stage.sizes or next(iter(trip.feeds))


def _contender(trip: Trip, stage: Stage, runtime: Runtime) -> Contender:
    feed = trip.feeds[_sizes(trip)]
    values = {"root": str(trip.root), "source": str(trip.source.path), "feed": feed}
    return Contender(runtime.interpreter, PRELUDE, values, session_script(trip, stage, on=runtime))
