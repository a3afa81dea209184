"""All that running a case showed. Checks, triage and reports are functions of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ort_roundtrip.engine.compare import Outputs
from ort_roundtrip.engine.localization import Localization
from ort_roundtrip.engine.source import Feed, Sizes, Source
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Symptom
from ort_roundtrip.values.steps import FixShapes, Step, Substitute

# The untouched model runs first: with the optimizer off, and then with the case's options.
CONTROL, BASELINE = "control", "baseline"
# The stage of what the cost sweep finds.
COST = "cost"

_GENERATED_TIMEOUT, _FILE_TIMEOUT, _TRIAL_TIMEOUT = 20, 600, 5


@dataclass(frozen=True)
class Runtimes:
    """The one under test, and the one that gives the expected outputs. They may be the same."""

    runtime: Runtime
    baseline: Runtime
    # Seconds that ORT may take over one step.
    timeout: float | None = None

    @property
    def are_two(self) -> bool:
        return self.baseline is not self.runtime

    def alone(self, runtime: Runtime) -> "Runtimes":
        return replace(self, runtime=runtime, baseline=runtime)

    def timeout_for(self, source: Source) -> float:
        return self.timeout or (_GENERATED_TIMEOUT if source.is_generated else _FILE_TIMEOUT)

    @property
    def trial_timeout(self) -> float:
        """Where a hang is no finding, so that waiting for it only takes a search's time."""
        return self.timeout or _TRIAL_TIMEOUT

    def stop_workers(self) -> None:
        """The next case gets fresh ones."""
        self.runtime.worker.stop()
        self.baseline.worker.stop()


@dataclass(frozen=True)
class Failure:
    symptom: Symptom
    message: str
    # A script's way to see it, where ORT raises nothing.
    check: str = ""
    # A case goes on past a fault that ORT puts up with, so that it cannot mask a wrong answer.
    is_fatal: bool = True
    # The types of the nodes at fault, where those are known.
    operators: tuple[str, ...] = ()
    # What the outputs were held to, if that is none of the record's runs.
    expected: Mapping[Sizes, Outputs] | None = None


@dataclass(frozen=True)
class StepRecord:
    # CONTROL, BASELINE, COST, "timing", or the tag of `step`.
    name: str
    read: Stage
    step: Step | None = None
    # The model as the step left it, if that is another. It may not have passed its audit.
    written: Stage | None = None
    # What it ran in the worker, since it wrote that.
    lines: tuple[str, ...] = ()
    # The optimizer's passes that changed a graph.
    passes: frozenset[str] = frozenset()
    # Each run of its session, in order.
    outputs: tuple[tuple[Sizes, Outputs], ...] = ()
    # What its session said of itself. The control has `reference` and `refusal` here too.
    answers: Mapping[str, Any] = field(default_factory=dict)
    # For each set of inputs on which a user's model gave other outputs: where that comes from.
    localized: Mapping[Sizes, Localization] = field(default_factory=dict)
    seconds: float = 0.0
    failures: tuple[Failure, ...] = ()

    @property
    def left(self) -> Stage:
        return self.written or self.read

    @property
    def ends_case(self) -> bool:
        return any(failure.is_fatal for failure in self.failures)


@dataclass(frozen=True)
class Behaviour:
    """What a model does of itself, which must not be laid to a runtime."""

    # The outputs that are random, each with the axes whose size is.
    unsteady: Mapping[str, frozenset[int]] = field(default_factory=dict)
    # False if each output is empty or NaN on every input, which would hide any fault.
    is_telling: bool = True
    # For a mutant, once it is in doubt: how far rounding alone can move each output.
    leeway: Mapping[str, float] | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    case: Case
    runtimes: Runtimes
    source: Source
    # Each step writes to a folder of its own in this one, which lasts while the record is open.
    root: Path
    untouched: Stage
    # Every set of inputs that the case uses. Scripts know them as the list `feeds`.
    feeds: Mapping[Sizes, Feed]
    steps: tuple[StepRecord, ...] = ()
    behaviour: Behaviour = Behaviour()
    # Why the case could go no further, where that is no fault.
    unsupported: str | None = None

    @property
    def last(self) -> StepRecord:
        return self.steps[-1]

    @property
    def stage(self) -> Stage:
        return self.last.left if self.steps else self.untouched

    @property
    def previous(self) -> Stage:
        """What the last step to change the model started from."""
        return next((done.read for done in reversed(self.steps) if done.written), self.untouched)

    @property
    def dynamic(self) -> Stage:
        """What the first FixShapes started from, or would."""
        fixes = (done.read for done in self.steps if isinstance(done.step, FixShapes))
        return next(fixes, self.stage)

    @property
    def steps_begun(self) -> int:
        return sum(done.step is not None for done in self.steps)

    @property
    def is_complete(self) -> bool:
        is_all = bool(self.steps) and self.steps_begun == len(self.case.steps)
        return is_all and not self.unsupported and not self.last.ends_case

    @property
    def compares_two_files(self) -> bool:
        return any(isinstance(step, Substitute) for step in self.case.steps)

    @property
    def passes(self) -> frozenset[str]:
        return frozenset().union(*(done.passes for done in self.steps))

    @property
    def is_held_to_cpu(self) -> bool:
        """Its control runs on the CPU provider, and its baseline on the one under test."""
        return self.source.is_generated and self.runtimes.baseline.provider.is_held_to_cpu

    @property
    def baseline(self) -> StepRecord:
        """The run of the untouched model that the steps are judged by."""
        return next(done for done in reversed(self.steps) if done.name in (CONTROL, BASELINE))

    @property
    def reference(self) -> Outputs:
        """What `onnx.reference` gave for the first inputs, if it could judge the model."""
        return self.steps[0].answers.get("reference", {}) if self.steps else {}

    @property
    def refusal(self) -> InputError | None:
        """Why the control's failure seems to lie with a user's model or inputs, if it does."""
        return self.steps[0].answers.get("refusal") if self.steps else None

    @property
    def expected(self) -> dict[Sizes, Outputs]:
        # Of two runs on the same inputs, the first.
        return {s: next(o for t, o in self.baseline.outputs if t == s) for s in self.feeds}

    def then(self, done: StepRecord) -> "Record":
        return replace(self, steps=(*self.steps, done))

    def with_failures(self, *failures: Failure) -> "Record":
        """With these as the last step's."""
        return replace(self, steps=(*self.steps[:-1], replace(self.last, failures=failures)))

    def at_failures(self) -> Iterator["Record"]:
        """For each failure, the fatal one first: the record as it stood then, with that alone."""
        found = [(n, each) for n, done in enumerate(self.steps, 1) for each in done.failures]
        for count, failure in sorted(found, key=lambda pair: not pair[1].is_fatal):
            yield replace(self, steps=self.steps[:count], unsupported=None).with_failures(failure)

    @property
    def failure(self) -> Failure:
        """Of a record that `at_failures` gave."""
        return self.last.failures[0]

    def spell(self, path: Path) -> str:
        """The expression for `path` in a script."""
        if path == self.untouched.path:
            return "source"
        return f"at({path.relative_to(self.root).as_posix()!r})"
