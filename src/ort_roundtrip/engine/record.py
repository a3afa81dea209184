"""All that running a case showed. Checks, triage and reports are functions of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ort_roundtrip.engine.opening import Subject
from ort_roundtrip.engine.oracle import Oracle
from ort_roundtrip.engine.source import Source
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.releases import newest_opset
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.storage.audit import Problem
from ort_roundtrip.values.arrays import Feed, Outputs, Sizes
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.localization import Localization
from ort_roundtrip.values.outcome import CONTROL, OPTIMIZED, Cost, Symptom
from ort_roundtrip.values.steps import FixShapes, Step, Substitute

# Where expected outputs come from. "untouched" is the same runtime's run before any step.
Basis = Literal["reference", "control", "first-run", "untouched", "tool", "stored", "baseline"]
_TRIAL_TIMEOUT = 5


@dataclass(frozen=True)
class Runtimes:
    """The runtime under test and its baseline. Without a baseline, both are the same object."""

    runtime: Runtime
    baseline: Runtime
    # Seconds that ORT may take over one step, if the user said.
    timeout: float | None = None

    @property
    def are_two(self) -> bool:
        return self.baseline is not self.runtime

    @property
    def each(self) -> tuple[Runtime, ...]:
        return (self.runtime, self.baseline)[: 1 + self.are_two]

    @property
    def newest_opset(self) -> int:
        return min(newest_opset(runtime.version) for runtime in self.each)

    @property
    def trial_timeout(self) -> float:
        """The time-out where a hang is no finding, so that waiting for it only takes time."""
        return self.timeout or _TRIAL_TIMEOUT

    def alone(self, runtime: Runtime) -> "Runtimes":
        return replace(self, runtime=runtime, baseline=runtime)

    def stop_workers(self) -> None:
        """Make the next case start in fresh workers."""
        for runtime in self.each:
            runtime.worker.stop()


@dataclass(frozen=True)
class Expectation:
    basis: Basis
    outputs: Mapping[Sizes, Outputs]


@dataclass(frozen=True)
class Mismatch:
    """The output that differs from an expectation, with the gap at its worst element."""

    expectation: Expectation
    sizes: Sizes
    output: str
    gap: float


@dataclass(frozen=True)
class Failure:
    symptom: Symptom
    message: str
    # A script's way to see it, where ORT raises nothing and there is no `mismatch` or `cost`.
    check: str = ""
    # A case goes on past a fault that ORT puts up with, so that it cannot mask a wrong answer.
    is_fatal: bool = True
    # The types of the nodes at fault, and the passes, where those are known.
    operators: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()
    # Why it is no fault of the runtime, unless the baseline runtime does better.
    excuse: str = ""
    # Why it seems to lie with a user's model or inputs, unless it is a known bug or a regression.
    refusal: InputError | None = None
    # The baseline runtime is wrong too, in another way.
    is_shared: bool = False
    mismatch: Mismatch | None = None
    cost: Cost | None = None
    problem: Problem | None = None

    @property
    def basis(self) -> Basis | None:
        return self.mismatch.expectation.basis if self.mismatch else None


@dataclass(frozen=True)
class StepRecord:
    # CONTROL, OPTIMIZED, COST, TIMING, or the tag of `step`.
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
    # What its session said of itself, if it was asked: the shapes of its inputs, how many nodes
    # each provider ran, and whether it had been made when an error came.
    input_shapes: Mapping[str, Sequence[object]] = field(default_factory=dict)
    ran_on: Mapping[str, int] | None = None
    has_loaded: bool = False
    seconds: float = 0.0
    # What the checks compared its outputs with, and where any difference comes from.
    held_to: tuple[Expectation, ...] = ()
    localized: Mapping[Sizes, Localization] = field(default_factory=dict)
    failures: tuple[Failure, ...] = ()

    @property
    def left(self) -> Stage:
        return self.written or self.read

    @property
    def ends_case(self) -> bool:
        return any(failure.is_fatal for failure in self.failures)


@dataclass(frozen=True)
class Behaviour:
    """A model's own randomness and blank outputs, for which no runtime is to blame."""

    # The outputs that are random, each with the axes whose size is.
    unsteady: Mapping[str, frozenset[int]] = field(default_factory=dict)
    # False if each output is empty or NaN on every input, which would hide any fault.
    is_telling: bool = True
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
    # Why the case could go no further, where no runtime is to blame.
    unsupported: str | None = None
    # What the baseline runtime did wrong with the untouched model, which this one gets right.
    baseline_failure: Failure | None = None
    # Why a check had to be left out.
    unjudged: tuple[str, ...] = ()

    @property
    def runtime(self) -> Runtime:
        return self.runtimes.runtime

    @property
    def oracle(self) -> Oracle:
        return self.source.oracle

    @property
    def timeout(self) -> float:
        return self.runtimes.timeout or self.oracle.timeout

    @property
    def control_options(self) -> Options:
        return replace(self.case.options, level="off", **self.oracle.control)

    @property
    def is_held_to_cpu(self) -> bool:
        """Whether the control runs on the CPU provider, and not on the one under test."""
        return self.oracle.is_generated and self.runtime.provider.is_held_to_cpu

    @property
    def has_optimized_run(self) -> bool:
        """Whether the untouched model runs a second time, with the case's own options."""
        return self.control_options != self.case.options or self.is_held_to_cpu

    @property
    def last(self) -> StepRecord:
        return self.steps[-1]

    @property
    def stage(self) -> Stage:
        return self.last.left if self.steps else self.untouched

    @property
    def previous(self) -> Stage:
        """The stage that the last step to change the model started from."""
        return next((done.read for done in reversed(self.steps) if done.written), self.untouched)

    @property
    def dynamic(self) -> Stage:
        """The stage that the first FixShapes started from, or would start from."""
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
    def untouched_run(self) -> StepRecord:
        """The run of the untouched model that the steps are judged by."""
        return next(done for done in reversed(self.steps) if done.name in (CONTROL, OPTIMIZED))

    @property
    def expected(self) -> dict[Sizes, Outputs]:
        # Of two runs on the same inputs, the first.
        return {s: next(o for t, o in self.untouched_run.outputs if t == s) for s in self.feeds}

    @property
    def has_reference(self) -> bool:
        return any(each.basis == "reference" for done in self.steps[:1] for each in done.held_to)

    @property
    def main_sizes(self) -> Sizes:
        """The sizes at which the model is timed."""
        return self.stage.sizes or next(iter(self.feeds))

    def subject(self, stage: Stage, runtime: Runtime | None = None) -> Subject:
        feed = self.feeds[self.main_sizes]
        return Subject(runtime or self.runtime, stage, self.case.options, self.timeout, feed)

    def then(self, done: StepRecord) -> "Record":
        return replace(self, steps=(*self.steps, done))

    def with_last(self, **changes: Any) -> "Record":
        return replace(self, steps=(*self.steps[:-1], replace(self.last, **changes)))

    def with_failures(self, *failures: Failure) -> "Record":
        return self.with_last(failures=failures)

    def at_failures(self) -> Iterator["Record"]:
        """Yield the record as it stood at each failure, with it alone, the fatal one first."""
        found = [(n, each) for n, done in enumerate(self.steps, 1) for each in done.failures]
        for count, failure in sorted(found, key=lambda pair: not pair[1].is_fatal):
            yield replace(self, steps=self.steps[:count], unsupported=None).with_failures(failure)

    @property
    def failure(self) -> Failure:
        """The one failure of a record that `at_failures` gave."""
        return self.last.failures[0]

    def spell(self, path: Path) -> str:
        """Return the expression for `path` in a script."""
        if path == self.untouched.path:
            return "source"
        return f"at({path.relative_to(self.root).as_posix()!r})"
