"""The step that loads the model from another folder and compares its outputs."""

from collections.abc import Iterator
from contextlib import contextmanager

from ort_roundtrip.engine.baseline import judge, run_feeds
from ort_roundtrip.engine.sessions import CLOSE, closing_session, session_script
from ort_roundtrip.engine.source import Sizes
from ort_roundtrip.engine.trip import Fault, Stage, Trip
from ort_roundtrip.errors import Unsupported
from ort_roundtrip.runtime.providers import READ_PROFILE, START_PROFILE
from ort_roundtrip.values.steps import Reload


def reload(trip: Trip, step: Reload) -> Stage:
    stage, needs_proof = trip.stage, not trip.runtimes.runtime.provider.is_cpu
    opening = session_script(trip, stage, step.load, START_PROFILE if needs_proof else ())
    with _alone_elsewhere(trip, stage), closing_session(trip, trip.runtimes.runtime):
        for number, sizes in enumerate([stage.sizes] if stage.sizes else step.sizes):
            got = run_feeds(trip, () if number else opening, [sizes])
            judge(trip, got)
        if stage.sizes:
            _require_fixed(trip, stage, stage.sizes)
        ran_on = trip.run(*READ_PROFILE) if needs_proof else None
    if ran_on is not None:
        _require_provider(trip, stage, ran_on)
    return stage


@contextmanager
def _alone_elsewhere(trip: Trip, stage: Stage) -> Iterator[None]:
    """Give the stage's folder a new root, and take every other file of the trip out of reach."""
    if stage.path == trip.source.path:
        yield
        return
    name = stage.path.relative_to(trip.root).parts[0]
    elsewhere, gone = trip.root.with_name("elsewhere"), trip.root.with_name("gone")
    elsewhere.mkdir(exist_ok=True)
    (trip.root / name).rename(elsewhere / name)
    trip.root.rename(gone)
    trip.moved_root = elsewhere
    try:
        yield
    finally:
        trip.moved_root = None
        gone.rename(trip.root)
        (elsewhere / name).rename(trip.root / name)


def _require_provider(trip: Trip, stage: Stage, ran_on: list[str]) -> None:
    """Right answers from the CPU provider say nothing about the one under test."""
    name = trip.runtimes.runtime.provider.name
    if name in ran_on:
        return
    # With fixed shapes, the optimizer may have folded away all that the provider took.
    if not stage.graph_changed:
        source = session_script(trip, trip.source, more_options=START_PROFILE)
        if name in trip.ask("\n".join([*source, "run(session, feeds[0])", *READ_PROFILE, CLOSE])):
            raise Fault(
                "error",
                f"{name} runs the untouched model, but silently left all of this one to the CPU",
                f"assert {name!r} in ran_on, f'the nodes ran on {{ran_on}}'",
            )
    raise Unsupported(f"{name} takes no node of the model")


def _require_fixed(trip: Trip, stage: Stage, sizes: Sizes) -> None:
    if not stage.fixed_axes:
        return
    shapes = trip.run("result = shapes = {i.name: i.shape for i in session.get_inputs()}")
    for name, axis in stage.fixed_axes:
        size = trip.feeds[sizes][name].shape[axis]
        if shapes[name][axis] != size:
            raise Fault(
                "wrong-shape",
                f"input {name!r} was not fixed: axis {axis} should be {size}, "
                f"and the session has {shapes[name]}",
                f"assert shapes[{name!r}][{axis}] == {size}, f'not fixed: {{shapes}}'",
            )
