"""What a user's model costs: after each step, on another runtime, and against its budgets."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from statistics import median

from ort_roundtrip.costs.figures import Loop, take_figures
from ort_roundtrip.costs.gauge import Loadable, footprint
from ort_roundtrip.costs.race import Result
from ort_roundtrip.costs.rounds import METRICS
from ort_roundtrip.costs.timed import Against, race_record, race_stages
from ort_roundtrip.costs.verdicts import cost_row
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.source import Feed
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.wording import amount_text
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.workflows.model_case import AS_GIVEN
from ort_roundtrip.workflows.narration import Say
from ort_roundtrip.workflows.plan import Plan
from ort_roundtrip.workflows.run import Run
from ort_roundtrip.workflows.timings import report_timing, terms_for, timing_row

# One runtime against another is the timing that can fail a check, so it gets so much longer.
RUNTIME_FACTOR = 15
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

    def times(self, seconds: float) -> bool:
        run, record, are_two = self.run, self.record, self.record.runtimes.are_two
        races = max(max(len(self.stages) - 1, 0) + are_two, 1)
        terms, passed = terms_for(run, len(METRICS) * races, seconds), []
        earlier = len(run.report.timings)
        with self._in_workers_of_their_own("The timings, which hold two sessions at once,"):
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

    def sizes(self) -> bool:
        record, runtimes, passed = self.record, self.record.runtimes, []
        timeout = runtimes.timeout_for(record.source)

        def taken(stage: Stage, runtime: Runtime) -> dict[str, int]:
            model = Loadable(stage.path, record.case.options, self._feed, stage.overrides)
            return footprint(runtime, model, timeout)

        of = cache(lambda stage: taken(stage, runtimes.runtime))
        with self._in_workers_of_their_own("The measures of memory and size"):
            for (old, before), (name, after) in pairwise(self.stages.items()):
                passed.append(self._note_sizes(name, old, "step", of(before), of(after)))
            if runtimes.are_two:
                both = taken(record.untouched, runtimes.baseline), of(record.untouched)
                passed.append(self._note_sizes(AS_GIVEN, "the baseline", "runtime", *both))
        return all(passed)

    def _note_sizes(
        self, name: str, basis: str, against: Against, old: dict[str, int], new: dict[str, int]
    ) -> bool:
        label = self.plan.labelled(name)
        rows = [cost_row(label, against, each, old[each], new[each]) for each in old if each in new]
        figures = (
            f"{row['metric']} {amount_text(row['metric'], row['value'])}, {row['ratio']:.2f}x"
            for row in rows
        )
        self.say(f"cost {name}, against {basis}: {'; '.join(figures)}")
        self.run.report.costs += rows
        return True

    def budgets(self) -> bool:
        """Of the model as given, on the runtime under test."""
        record, plan, passed = self.record, self.plan, True
        runtime, timeout = record.runtimes.runtime, record.runtimes.timeout_for(record.source)
        with self._in_workers_of_their_own("The measures for the budgets"):
            figures = take_figures(
                runtime, record.untouched, plan.options, self._feed, _LATENCY_LOOP, timeout
            )
        measured = {
            "latency-ms": median(figures.latencies) * 1e3,
            "memory-mb": figures.peak_memory / 1e6,
            "size-mb": figures.size / 1e6,
        }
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

    @property
    def _feed(self) -> Feed:
        record = self.record
        return record.feeds[record.stage.sizes or next(iter(record.feeds))]

    @contextmanager
    def _in_workers_of_their_own(self, what: str) -> Iterator[None]:
        # A large model may not fit in memory thrice.
        self.record.runtimes.stop_workers()
        try:
            yield
        except WorkerFault as fault:
            raise InputError(
                f"{what} broke off: {fault}\nLeave out the timings with --timing-seconds=0."
            ) from None
