"""What a user's model costs: after each step, on another runtime, and against its budgets."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from ort_roundtrip.checks.costs import as_given, contest_of, measure
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.errors import InputError
from ort_roundtrip.measure.figures import Loop, take_figures
from ort_roundtrip.measure.meter import Costs, footprints
from ort_roundtrip.measure.statistics import size_row
from ort_roundtrip.measure.timer import Contest, Measurement, race_one
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.text import Say, amount_text
from ort_roundtrip.triage.run import Run
from ort_roundtrip.user_models.model_case import AS_GIVEN
from ort_roundtrip.user_models.narration import tell
from ort_roundtrip.user_models.plan import COSTS, Plan
from ort_roundtrip.values.outcome import MEMORY, SIZES, TIMES, Against, Finding
from ort_roundtrip.values.rows import SizeRow

# One runtime against another is the timing that can fail a check, so it gets so much longer.
RUNTIME_FACTOR = 15
_NO_TIMES = "Leave out the timings with --timing-seconds=0."
_NO_SIZES = "Leave them out with --skip=costs."
_LARGEST_TO_SAVE_AT_EACH_STEP = 1 << 29
_LATENCY_LOOP = Loop(times=200, seconds=3)


@dataclass(frozen=True)
class Costing:
    """The timings and sizes of a user's model. Each method returns whether the model passed."""

    run: Run
    record: Record
    plan: Plan
    say: Say
    # The model as each step left it, by the step's name. Each is held against the one before.
    stages: dict[str, Stage]

    def all(self, seconds: float) -> bool:
        """`seconds` is how long to time each step for."""
        is_fast = not seconds or self._times(seconds)
        is_small = COSTS in self.plan.skipped or self._sizes()
        return (not self.plan.budgets or self._budgets()) and is_fast and is_small

    def _times(self, seconds: float) -> bool:
        run, record, are_two = self.run, self.record, self.record.runtimes.are_two
        races = max(max(len(self.stages) - 1, 0) + are_two, 1)
        terms, passed = run.terms(len(TIMES) * races, seconds), []
        earlier = len(run.report.timings)
        with self._in_workers_of_their_own(
            "The timings, which hold two sessions at once,", _NO_TIMES
        ):
            for (old, before), (name, after) in pairwise(self.stages.items()):
                contest = Contest(record.subject(before), record.subject(after), "step")
                passed.append(self._note_times(name, old, record, race_one(contest, terms)))
            if are_two:
                longer = replace(terms, seconds=seconds * RUNTIME_FACTOR)
                measured = measure(as_given(record), "runtime", longer)
                passed.append(
                    self._note_times(AS_GIVEN, "the baseline", as_given(record), measured)
                )
        if any(row.verdict == "inconclusive" for row in run.report.timings[earlier:]):
            self.say(f"More than --timing-seconds={seconds:g} may settle what is inconclusive.")
        return all(passed)

    def _note_times(self, name: str, basis: str, record: Record, measured: Measurement) -> bool:
        times = {metric: measured.timing(metric) for metric in TIMES}
        figures = ", ".join(f"{metric} {t.ratio:.2f}x {t.verdict}" for metric, t in times.items())
        self.say(f"time {name}, against {basis}: {figures} ({len(measured.samples['run'])} rounds)")
        label = self.plan.labelled(name)
        checked = (self.run.check_cost(record, measured, label, metric) for metric in TIMES)
        failed = [filed.row for filed in checked if filed]
        if failed:
            # The last is nearest to a steady run, and the explanations are much alike.
            tell(self.say, f"FAILED: {failed[-1].message}", *failed[-1].explanation)
        return not failed

    def _sizes(self) -> bool:
        with self._in_workers_of_their_own("The measures of memory and size", _NO_SIZES):
            self._sizes_by_step()
            return not self.record.runtimes.are_two or self._sizes_by_runtime()

    def _sizes_by_step(self) -> None:
        """Report what each step costs. That fails nothing: a real model may honestly cost more."""
        subjects = [self.record.subject(stage) for stage in self.stages.values()]
        metrics = SIZES if self._bytes <= _LARGEST_TO_SAVE_AT_EACH_STEP else MEMORY
        taken = footprints(subjects, metrics) if subjects[1:] else []
        for (old, before), (name, after) in pairwise(zip(self.stages, taken, strict=False)):
            for row in self._note_sizes(name, old, "step", before, after):
                # How much of a mapped file a run brings in depends on how the file was written.
                if row.metric != "run-memory":
                    self.run.report.warn(str(row))

    def _sizes_by_runtime(self) -> bool:
        """More nodes harm no one, unless they show in a timing."""
        record, passed = as_given(self.record), True
        with contest_of(record, "runtime", SIZES) as contest:
            measured = Measurement(contest, self.run.terms(1))

            def take() -> tuple[Costs, Costs]:
                old, new = (footprints([side])[0] for side in (contest.baseline, contest.candidate))
                measured.add(old, new)
                return old, new

            if grown := self._note_sizes(AS_GIVEN, "the baseline", "runtime", *take()):
                take()
        for row in grown:
            if row.metric == "nodes":
                self.run.report.warn(str(row))
            elif filed := self.run.check_cost(record, measured, row.name, row.metric):
                self.say(f"FAILED: {filed.row.message}")
                passed = False
        return passed

    def _note_sizes(
        self, name: str, basis: str, against: Against, old: Costs, new: Costs
    ) -> list[SizeRow]:
        """Report the sizes, and return the rows of those that grew."""
        label, metrics = self.plan.labelled(name), (each for each in old if each in new)
        rows = [size_row(label, against, each, old[each], new[each]) for each in metrics]
        figures = (f"{r.metric} {amount_text(r.metric, r.value)} ({r.ratio:.2f}x)" for r in rows)
        self.say(f"cost {name}, against {basis}: {', '.join(figures)}".replace("nodes ", "", 1))
        self.run.report.costs += rows
        return [row for row in rows if row.verdict == "larger"]

    def _budgets(self) -> bool:
        """Hold the model as it was given to its budgets, on the runtime under test."""
        plan, passed = self.plan, True
        with self._in_workers_of_their_own("The measures for the budgets"):
            measured = {key: self._spent(key) for key in plan.budgets}
        for key, most in plan.budgets.items():
            is_over = measured[key] > most
            text = f"{key} is {measured[key]:.4g}, {'over' if is_over else 'within'} its budget"
            text += f" of {most:g}"
            self.say(f"FAILED: {text}" if is_over else text)
            if is_over:
                message, passed = plan.labelled(text), False
                finding = Finding("budget", "slower" if key == "latency-ms" else "larger", message)
                self.run.findings.file(finding, "model", plan.labelled(key))
        return passed

    def _spent(self, budget: str) -> float:
        subject = self.record.subject(self.record.untouched)
        if budget == "size-mb":
            return self._bytes / 1e6
        if budget == "memory-mb":
            return max(footprints([subject], MEMORY)[0].values()) / 1e6
        return median(take_figures(subject, _LATENCY_LOOP).latencies) * 1e3

    @property
    def _bytes(self) -> int:
        return sum(path.stat().st_size for path in self.record.untouched.files)

    @contextmanager
    def _in_workers_of_their_own(self, what: str, advice: str = "") -> Iterator[None]:
        # A large model may not fit in memory thrice.
        self.record.runtimes.stop_workers()
        try:
            yield
        except WorkerFault as fault:
            raise InputError(f"{what} broke off: {fault}\n{advice}".rstrip()) from None
