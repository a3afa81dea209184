"""Find the release that changed how a user's model fares."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from packaging.version import Version

from ort_roundtrip.costs.rounds import METRICS
from ort_roundtrip.costs.timed import race_trip
from ort_roundtrip.engine.run import Attempt, attempt
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.bisect import Change, Verdict, announced, bisect, require_range
from ort_roundtrip.report.publish import publish_run
from ort_roundtrip.report.report import Report
from ort_roundtrip.report.wording import finding_text, nearby
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.causes import signature
from ort_roundtrip.triage.explain import compare_releases, explain
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.workflows.check import RUNTIME_FACTOR, STEP_SECONDS
from ort_roundtrip.workflows.check_steps import AS_GIVEN, Logbook, attempt_model, leg_name
from ort_roundtrip.workflows.run import Run, open_run
from ort_roundtrip.workflows.timings import record, terms_for, timing_row


class ModelBisection:
    """It follows the first of these that tells the two releases apart: the round trip, the
    outputs against the good release's, the speed against the good release's.
    """

    def __init__(self, settings: Settings, given: ModelFile, say: Callable[[str], None]) -> None:
        self._settings, self._given, self._say = settings, given, say
        self._reports: dict[Version, Report] = {}

    def run(self, good: Version, bad: Version) -> Change:
        require_range(good, bad)
        with self._run(good) as run:
            runtimes, log = run.runtimes, Logbook()
            with attempt_model(self._given, runtimes, self._settings.seed, log) as attempted:
                whole, on_good = attempted.trip.case, attempted.outcome
        if not log.legs:
            why = on_good.finding.message if on_good.finding else on_good.unsupported
            raise InputError(f"--good={good} fails on the model as given: {why}\nChoose another.")
        finding = self._finding(bad, whole)
        if finding and not (on_good.finding and signature(on_good.finding) == signature(finding)):
            self._say(f"Following the round trip, which fails on {bad}.")
            return self._follow(whole, finding, good, bad)
        self._settings = replace(self._settings, baseline=self._settings.baseline or str(good))
        as_given = replace(whole, steps=whole.steps[:1])
        if finding := self._finding(bad, as_given, must_run=True):
            self._say(f"Following the outputs, which on {bad} are not {self._settings.baseline}'s.")
            return self._follow(as_given, finding, good, bad)
        self._say(f"The outputs of {good} and {bad} agree. Following the speed.")
        is_slower = cache(announced(lambda version: self._speed(version, as_given), self._say))
        if not is_slower(bad):
            raise InputError(
                f"There is nothing to bisect: {bad} gives the outputs of {good}, and is not "
                "clearly slower. Try other releases, a lower --rtol, or your own --inputs."
            )
        change = bisect(is_slower, good, bad)
        publish_run(self._reports[change.bad], self._settings.out)
        return change

    @contextmanager
    def _run(self, version: Version) -> Iterator[Run]:
        with open_run(replace(self._settings, runtime=str(version))) as run:
            self._reports[version] = run.report
            yield run

    @contextmanager
    def _attempt(self, version: Version, case: Case) -> Iterator[tuple[Run, Attempt, Logbook]]:
        with self._run(version) as run:
            log = Logbook()
            with attempt(case, replace(run.runtimes, observe=log.observe)) as attempted:
                run.count(case, attempted.outcome, "model")
                yield run, attempted, log

    def _finding(self, version: Version, case: Case, must_run: bool = False) -> Finding | None:
        try:
            with self._attempt(version, case) as (_, attempted, _):
                outcome = attempted.outcome
        except InputError:
            # It runs on the good release. Against that, this failure is a finding.
            if must_run:
                raise
            return None
        if must_run and outcome.unsupported:
            raise InputError(f"--bad={version} cannot run the model: {outcome.unsupported}.")
        return outcome.finding

    def _follow(self, whole: Case, finding: Finding, good: Version, bad: Version) -> Change:
        # A fault in a later step must not keep a release from counting as good.
        steps = whole.steps[: finding.steps_begun | 1]
        case = replace(whole, steps=steps)

        def probe(version: Version) -> Verdict:
            try:
                with self._attempt(version, case) as (_, attempted, log):
                    outcome = attempted.outcome
            except InputError as error:
                return Verdict(None, str(error).partition("\n")[0])
            verdict = Verdict.of(outcome, finding)
            return Verdict(False) if verdict.is_bad is None and log.is_complete else verdict

        change = bisect(announced(probe, self._say), good, bad)
        self._explain(change, case)
        return change

    def _explain(self, change: Change, case: Case) -> None:
        with self._attempt(change.bad, case) as (run, attempted, _):
            trip, finding = attempted.trip, attempted.outcome.finding
            if finding:
                clues = explain(trip, finding)
                if clues and run.runtimes.baseline is run.runtimes.runtime:
                    with open_runtime(str(change.good), self._settings.provider) as other:
                        clues += compare_releases(trip, other)
                if entry := run.runtimes.ledger.get(finding.known):
                    clues.append(f"This is the known bug {entry.id}: {entry.title}.")
                row = run.filer.count(finding, "model", finding.known or "bisected")
                run.filer.bundle(row, attempted, finding, clues=clues)
                bundle = self._settings.out / row["bundle"]
                heading = f"\nOn {change.bad}, {leg_name(case, finding.steps_begun)}:"
                lines = [heading, finding_text(case, finding), *clues, f"bundle: {nearby(bundle)}"]
                self._say("\n".join(lines))
            run.publish()

    def _speed(self, version: Version, case: Case) -> Verdict:
        if str(version) == self._settings.baseline:
            return Verdict(False)
        with self._attempt(version, case) as (run, attempted, log):
            if not log.is_complete:
                return Verdict(None, "it does not give the same outputs")
            terms = terms_for(run, len(METRICS), STEP_SECONDS * RUNTIME_FACTOR)
            result = race_trip(attempted.trip, "runtime", terms)
            for metric in METRICS:
                record(run, attempted.trip, timing_row(AS_GIVEN, "runtime", metric, result))
        figures = ", ".join(f"{name} {each.ratio:.2f}x" for name, each in result.metrics.items())
        is_slower = bool(result.having("slower"))
        return Verdict(is_slower or (None if result.having("inconclusive") else False), figures)
