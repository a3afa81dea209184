"""The step that loads the model from another folder and runs it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ort_roundtrip.engine.opening import CLOSE
from ort_roundtrip.engine.recorder import Recorder
from ort_roundtrip.engine.serving import RUNS, tuning_script
from ort_roundtrip.engine.sessions import after_loading, closing_session, session_script
from ort_roundtrip.errors import Unsupported
from ort_roundtrip.runtime.providers import READ_PROFILE, START_PROFILE
from ort_roundtrip.values.steps import Reload

_INPUT_SHAPES = "result = shapes = {i.name: i.shape for i in session.get_inputs()}"


def reload(recorder: Recorder, step: Reload) -> None:
    stage, provider = recorder.read, recorder.runtime.provider
    profiling = () if provider.is_cpu else START_PROFILE
    points = [stage.sizes] if stage.sizes else step.sizes
    tuning = tuning_script(recorder.record, step, points)

    def opening(more: Sequence[str]) -> list[str]:
        lines = session_script(recorder.record, stage, step.load, [*profiling, *tuning, *more])
        return [*lines, *after_loading(stage, step.load)]

    running = RUNS[step.run](recorder, opening, recorder.indices(points))
    with _alone_elsewhere(recorder), closing_session(recorder):
        recorder.keep_outputs(*running)
        if stage.sizes and stage.fixed_axes:
            recorder.input_shapes = recorder.run(_INPUT_SHAPES)
        if profiling:
            recorder.ran_on = recorder.run(*READ_PROFILE)
    is_idle = recorder.ran_on is not None and provider.name not in recorder.ran_on
    # With fixed shapes, the optimizer may have folded away all that the provider took.
    if is_idle and (stage.graph_changed or not _runs_the_untouched_model(recorder)):
        raise Unsupported(f"{provider.name} takes no node of the model")


@contextmanager
def _alone_elsewhere(recorder: Recorder) -> Iterator[None]:
    """Give the stage's folder a new root, and take every other file of the case out of reach."""
    root, path = recorder.record.root, recorder.read.path
    if path == recorder.record.untouched.path:
        yield
        return
    name = path.relative_to(root).parts[0]
    elsewhere, gone = root.with_name("elsewhere"), root.with_name("gone")
    elsewhere.mkdir(exist_ok=True)
    (root / name).rename(elsewhere / name)
    root.rename(gone)
    recorder.root = elsewhere
    try:
        yield
    finally:
        recorder.root = root
        gone.rename(root)
        (elsewhere / name).rename(root / name)


def _runs_the_untouched_model(recorder: Recorder) -> bool:
    record = recorder.record
    opening = session_script(record, record.untouched, more_options=START_PROFILE)
    ran_on = recorder.ask("\n".join([*opening, "run(session, feeds[0])", *READ_PROFILE, CLOSE]))
    return recorder.runtime.provider.name in ran_on
