"""Find the release that changed how a bundle's case, or a user's model, fares."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from packaging.version import Version

from ort_roundtrip.checks.costs import measure
from ort_roundtrip.engine.source import Source
from ort_roundtrip.errors import InputError
from ort_roundtrip.inputs.files import input_sets
from ort_roundtrip.report.bundle import Bundle
from ort_roundtrip.report.publish import publish_run
from ort_roundtrip.report.wording import finding_text, nearby
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.diagnose import diagnosed
from ort_roundtrip.triage.explain import compare_releases, explain
from ort_roundtrip.triage.findings import origin_of
from ort_roundtrip.triage.releases import Boundary, Sighting, announced, bisect, require_range
from ort_roundtrip.triage.run import Run, open_run
from ort_roundtrip.user_models.costs import RUNTIME_FACTOR
from ort_roundtrip.user_models.model_case import (
    AS_GIVEN,
    first_that_runs,
    leg_name,
    legs,
    model_cases,
)
from ort_roundtrip.user_models.plan import STEP_SECONDS, Plan
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.outcome import TIMES, Finding
from ort_roundtrip.values.report import Report
from ort_roundtrip.workflows.replay import replayed

_EXPERIMENT_SECONDS = 60


class Bisection:
    def __init__(
        self, settings: Settings, good: Version, bad: Version, say: Callable[[str], None]
    ) -> None:
        require_range(good, bad)
        self._settings, self._good, self._bad, self._say = settings, good, bad, say
        self._reports: dict[Version, Report] = {}

    def of_bundle(self, bundle: Bundle) -> Boundary:
        self._settings = replace(self._settings, seed=bundle.case.seed)
        if bundle.finding.cost and bundle.finding.cost.against == "runtime":
            self._compare_with_good()
        return self._follow(bundle.case, bundle.source, bundle.finding)

    def of_model(self, given: ModelFile, options: Options) -> Boundary:
        """Follow the first of these that tells the two releases apart: the round trip, the
        outputs against the good release's, the speed against the good release's.
        """
        good, bad = self._good, self._bad
        untouched = []
        for each in input_sets(given):
            whole, finding = self._round_trip(each, options)
            if finding:
                self._say(f"Following the round trip, which fails on {bad}.")
                # A fault in a later step must not keep a release from counting as good.
                steps = whole.steps[: finding.steps_begun | 1]
                return self._follow(replace(whole, steps=steps), None, finding)
            untouched.append(replace(whole, steps=whole.steps[:1]))
        self._compare_with_good()
        for case in untouched:
            if finding := self._finding_on_bad(case, must_run=True):
                baseline = self._settings.baseline
                self._say(f"Following the outputs, which on {bad} are not {baseline}'s.")
                return self._follow(case, None, finding)
        self._say(f"The outputs of {good} and {bad} agree. Following the speed.")
        is_slower = cache(announced(lambda version: self._speed(version, untouched[0]), self._say))
        if not is_slower(bad):
            raise InputError(
                f"There is nothing to bisect: {bad} gives the outputs of {good}, and is not "
                "clearly slower. Try other releases, a lower --rtol, or your own --inputs."
            )
        return self._published(bisect(is_slower, good, bad))

    def _round_trip(self, given: ModelFile, options: Options) -> tuple[Case, Finding | None]:
        """Return the case of `check`, and a finding of the bad release that the good one lacks."""
        good = self._good
        with self._run(good) as run:
            cases = model_cases(Plan(given, options), run.runtimes, self._settings.seed)
            with first_that_runs(cases, run.triage) as verdict:
                whole = verdict.record.case
                on_good, has_run = verdict.outcome, bool(legs(verdict.record))
        if not has_run:
            why = on_good.finding.message if on_good.finding else on_good.unsupported
            raise InputError(f"--good={good} fails on the model as given: {why}\nChoose another.")
        finding = self._finding_on_bad(whole)
        is_shared = finding and on_good.finding and on_good.finding.signature == finding.signature
        return whole, None if is_shared else finding

    def _compare_with_good(self) -> None:
        baseline = self._settings.baseline or str(self._good)
        self._settings = replace(self._settings, baseline=baseline)

    @contextmanager
    def _run(self, version: Version) -> Iterator[Run]:
        """Open a run with no ledger, whose cures would lead away from the fault in question."""
        with open_run(replace(self._settings, runtime=str(version), ledger="off")) as run:
            self._reports[version] = run.report
            yield run

    def _published(self, change: Boundary) -> Boundary:
        publish_run(self._reports[change.bad], self._settings.out)
        return change

    def _finding_on_bad(self, case: Case, must_run: bool = False) -> Finding | None:
        try:
            with self._run(self._bad) as run:
                outcome = run.triage.outcome(case)
        except InputError:
            # It runs on the good release. Against that, this failure is a finding.
            if must_run:
                raise
            return None
        if must_run and outcome.unsupported:
            raise InputError(f"--bad={self._bad} cannot run the model: {outcome.unsupported}.")
        return outcome.finding

    def _follow(self, case: Case, source: Source | None, sought: Finding) -> Boundary:
        def probe(version: Version) -> Sighting:
            with self._run(version) as run:
                try:
                    with replayed(run, case, source, sought) as verdict:
                        finding = verdict.outcome.finding
                        if finding and finding.fails:
                            run.findings.file(finding, origin_of(case), "bisected")
                        return Sighting.of(verdict, sought)
                except InputError as error:
                    return Sighting(None, str(error).partition("\n")[0])

        change = bisect(announced(probe, self._say), self._good, self._bad)
        if sought.cost:
            return self._published(change)
        self._explain(change, case, source)
        return change

    def _explain(self, change: Boundary, case: Case, source: Source | None) -> None:
        settings = replace(self._settings, runtime=str(change.bad))
        with open_run(settings) as run, run.triage.verdict(case, source) as verdict:
            failed, finding = verdict.failed, verdict.outcome.finding
            run.report.cases[verdict.outcome.status] += 1
            if failed and finding:
                finding = diagnosed(failed, finding, _EXPERIMENT_SECONDS)
                clues = explain(failed)
                if clues and not run.runtimes.are_two:
                    with open_runtime(str(change.good), settings.provider) as other:
                        clues += compare_releases(failed, other)
                if entry := run.ledger.get(finding.known):
                    clues.append(f"This is the known bug {entry.id}: {entry.title}.")
                clues.append(f"{change.bad} has it, and {change.good} does not.")
                row = run.findings.file(
                    finding, origin_of(case), "bisected", failed, clues=clues
                ).row
                leg = "" if source else f", {leg_name(case, finding.steps_begun)}"
                self._say(f"\nOn {change.bad}{leg}:\n{finding_text(case, finding)}")
                self._say("\n".join(row.explanation))
                self._say(f"bundle: {nearby(settings.out / (row.bundle or ''))}")
            run.publish()

    def _speed(self, version: Version, case: Case) -> Sighting:
        if str(version) == self._settings.baseline:
            return Sighting(False)
        with self._run(version) as run, run.triage.verdict(case) as verdict:
            run.count(case, verdict.outcome, "model")
            if not verdict.record.is_complete:
                return Sighting(None, "it does not give the same outputs")
            terms = run.terms(len(TIMES), STEP_SECONDS * RUNTIME_FACTOR)
            result = measure(verdict.record, "runtime", terms)
            for metric in TIMES:
                run.check_cost(verdict.record, result, AS_GIVEN, metric)
        figures = ", ".join(f"{metric} {result.timing(metric).ratio:.2f}x" for metric in TIMES)
        is_slower = bool(result.having("slower"))
        return Sighting(is_slower or (None if result.having("inconclusive") else False), figures)
