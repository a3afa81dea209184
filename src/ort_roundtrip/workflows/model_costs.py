"""What a user's model costs: after each step, on another runtime, and against its budgets."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from ort_roundtrip.costs.figures import Loop, take_figures
from ort_roundtrip.costs.gauge import MEMORY, SIZES, Costs, Gauge, Loadable, footprint
from ort_roundtrip.costs.race import Result
from ort_roundtrip.costs.rounds import METRICS
from ort_roundtrip.costs.timed import Against, race_record, race_stages
from ort_roundtrip.costs.verdicts import cost_row, is_larger
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.source import Feed
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.report import Row
from ort_roundtrip.report.wording import amount_text, headline
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.workflows.cost_findings import report_growth
from ort_roundtrip.workflows.model_case import AS_GIVEN
from ort_roundtrip.workflows.narration import Say
from ort_roundtrip.workflows.plan import COSTS, Plan
from ort_roundtrip.workflows.run import Run
from ort_roundtrip.workflows.timings import report_timing, terms_for, timing_row

# One runtime against another is the timing that can fail a check, so it gets so much longer.
RUNTIME_FACTOR = 15
_NO_TIMES = "Leave out the timings with --timing-seconds=0."
_LARGEST_TO_SAVE_AT_EACH_STEP = 1 << 29
_LATENCY_LOOP = Loop(times=200, seconds=3)


@dataclass(frozen=True)
class Costing:
    """Each method returns whether the model passed."""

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
        terms, passed = terms_for(run, len(METRICS) * races, seconds), []
        earlier = len(run.report.timings)
        with self._in_workers_of_their_own(
            "The timings, which hold two sessions at once,", _NO_TIMES
        ):
            for (old, before), (name, after) in pairwise(self.stages.items()):
                result = race_stages(record, before, after, terms)
                passed.append(self._note_times(name, old, "step", result))
            if are_two:
                longer = replace(terms, seconds=seconds * RUNTIME_FACTOR)
                result = race_record(record, "runtime", longer)
                passed.append(self._note_times(AS_GIVEN, "the baseline", "runtime", result))
        if any(row["verdict"] == "inconclusive" for row in run.report.timings[earlier:]):
            self.say(f"More than --timing-seconds={seconds:g} may settle what is inconclusive.")
        return all(passed)

    def _note_times(self, name: str, basis: str, against: Against, result: Result) -> bool:
        rows = [timing_row(self.plan.labelled(name), against, metric, result) for metric in METRICS]
        figures = ", ".join(f"{r['metric']} {r['ratio']:.2f}x {r['verdict']}" for r in rows)
        self.say(f"time {name}, against {basis}: {figures} ({rows[0]['rounds']} rounds)")
        leads = [report_timing(self.run, self.record, row) for row in rows]
        return not any(leads)

    def _sizes(self) -> bool:
        self.record.runtimes.stop_workers()
        try:
            self._sizes_by_step()
            return not self.record.runtimes.are_two or self._sizes_by_runtime()
        except WorkerFault as fault:
            self.run.report.warn(f"memory and size went unmeasured: {headline(str(fault))}")
            return True

    def _sizes_by_step(self) -> None:
        """On a real model, a step can honestly cost more."""
        stages = self.stages if len(self.stages) > 1 else {}
        metrics = SIZES if self._bytes <= _LARGEST_TO_SAVE_AT_EACH_STEP else MEMORY
        taken = self._footprints(self.record.runtimes.runtime, stages.values(), metrics)
        for (old, before), (name, after) in pairwise(zip(stages, taken, strict=True)):
            for row in self._note_sizes(name, old, "step", before, after):
                # How much of a mapped file a run brings in depends on how the file was written.
                if row["metric"] != "run-memory":
                    self.run.report.warn(_growth_text(row, old))

    def _sizes_by_runtime(self) -> bool:
        runtimes = self.record.runtimes

        def on_both() -> tuple[Costs, Costs]:
            (theirs,) = self._footprints(runtimes.baseline, [self.record.untouched])
            (ours,) = self._footprints(runtimes.runtime, [self.record.untouched])
            return theirs, ours

        grown = self._note_sizes(AS_GIVEN, "the baseline", "runtime", *on_both())
        theirs, ours = on_both() if grown else ({}, {})
        again = {each for each in theirs.keys() & ours if is_larger(each, theirs[each], ours[each])}
        fails = [self._report_growth(row) for row in grown if row["metric"] in again]
        return not any(fails)

    def _footprints(
        self, runtime: Runtime, stages: Iterable[Stage], metrics: Collection[str] = SIZES
    ) -> list[Costs]:
        record = self.record
        with Gauge(runtime, record.runtimes.timeout_for(record.source)) as gauge:
            models = (
                Loadable(s.path, record.case.options, self._feed, s.overrides) for s in stages
            )
            return [gauge.take(model, metrics) for model in models]

    def _note_sizes(
        self, name: str, basis: str, against: Against, old: Costs, new: Costs
    ) -> list[Row]:
        """Return the rows of those that grew."""
        label, metrics = self.plan.labelled(name), (each for each in old if each in new)
        rows = [cost_row(label, against, each, int(old[each]), int(new[each])) for each in metrics]
        figures = (
            f"{row['metric']} {amount_text(row['metric'], row['value'])} ({row['ratio']:.2f}x)"
            for row in rows
        )
        self.say(f"cost {name}, against {basis}: {', '.join(figures)}".replace("nodes ", "", 1))
        self.run.report.costs += rows
        return [row for row in rows if row["verdict"] == "larger"]

    def _report_growth(self, row: Row) -> bool:
        """Return whether it fails. More nodes harm no one, unless they show in a timing."""
        text = _growth_text(row, "the baseline runtime")
        if row["metric"] == "nodes":
            self.run.report.warn(text)
            return False
        report_growth(self.run, self.record, row, text, self.plan.labelled(row["metric"]))
        self.say(f"FAILED: {text}")
        return True

    def _budgets(self) -> bool:
        """Of the model as given, on the runtime under test."""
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
                self.run.findings.count(finding, "model", plan.labelled(key))
        return passed

    def _spent(self, budget: str) -> float:
        record, options = self.record, self.plan.options
        runtime, timeout = record.runtimes.runtime, record.runtimes.timeout_for(record.source)
        if budget == "size-mb":
            return self._bytes / 1e6
        if budget == "memory-mb":
            model = Loadable(record.untouched.path, options, self._feed)
            return max(footprint(runtime, model, timeout, MEMORY).values()) / 1e6
        taken = take_figures(runtime, record.untouched, options, self._feed, _LATENCY_LOOP, timeout)
        return median(taken.latencies) * 1e3

    @property
    def _bytes(self) -> int:
        return sum(path.stat().st_size for path in self.record.untouched.files)

    @property
    def _feed(self) -> Feed:
        record = self.record
        return record.feeds[record.stage.sizes or next(iter(record.feeds))]

    @contextmanager
    def _in_workers_of_their_own(self, what: str, advice: str = "") -> Iterator[None]:
        # A large model may not fit in memory thrice.
        self.record.runtimes.stop_workers()
        try:
            yield
        except WorkerFault as fault:
            raise InputError(f"{what} broke off: {fault}\n{advice}".rstrip()) from None


def _growth_text(row: Row, basis: str) -> str:
    old, new = (amount_text(row["metric"], row[key]) for key in ("baseline_value", "value"))
    return f"{row['name']}: {row['metric']} grew from {old} to {new}, against {basis}"
