"""Find the release that changed how a bundle's case, or a user's model, fares."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from packaging.version import Version

from ort_roundtrip.costs.rounds import METRICS
from ort_roundtrip.costs.timed import race_record
from ort_roundtrip.engine.source import Source
from ort_roundtrip.errors import InputError
from ort_roundtrip.inputs.files import input_sets
from ort_roundtrip.report.bundle import Bundle
from ort_roundtrip.report.publish import publish_run
from ort_roundtrip.report.report import Report
from ort_roundtrip.report.wording import finding_text, nearby
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.bisect import Change, Reading, announced, bisect, require_range
from ort_roundtrip.triage.causes import signature
from ort_roundtrip.triage.diagnose import diagnosed
from ort_roundtrip.triage.explain import compare_releases, explain
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.workflows.findings import origin_of
from ort_roundtrip.workflows.model_case import AS_GIVEN, leg_name, legs, model_case
from ort_roundtrip.workflows.model_costs import RUNTIME_FACTOR
from ort_roundtrip.workflows.plan import STEP_SECONDS
from ort_roundtrip.workflows.replay import replayed
from ort_roundtrip.workflows.run import Run, open_run
from ort_roundtrip.workflows.timings import report_timing, terms_for, timing_row

_EXPERIMENT_SECONDS = 60


class Bisection:
    def __init__(
        self, settings: Settings, good: Version, bad: Version, say: Callable[[str], None]
    ) -> None:
        require_range(good, bad)
        self._settings, self._good, self._bad, self._say = settings, good, bad, say
        self._reports: dict[Version, Report] = {}

    def of_bundle(self, bundle: Bundle) -> Change:
        self._settings = replace(self._settings, seed=bundle.case.seed)
        if "against=runtime" in bundle.finding.facts:
            self._compare_with_good()
        return self._follow(bundle.case, bundle.source, bundle.finding)

    def of_model(self, given: ModelFile) -> Change:
        """It follows the first of these that tells the two releases apart: the round trip, the
        outputs against the good release's, the speed against the good release's.
        """
        good, bad = self._good, self._bad
        untouched = []
        for each in input_sets(given):
            whole, finding = self._round_trip(each)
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

    def _round_trip(self, given: ModelFile) -> tuple[Case, Finding | None]:
        """That of `check`, and a finding of the bad release that the good one lacks."""
        good = self._good
        with self._run(good) as run:
            whole = model_case(given, run.triage, self._settings.seed, Options())
            with run.triage.verdict(whole) as verdict:
                on_good, has_run = verdict.outcome, bool(legs(verdict.record))
        if not has_run:
            why = on_good.finding.message if on_good.finding else on_good.unsupported
            raise InputError(f"--good={good} fails on the model as given: {why}\nChoose another.")
        finding = self._finding_on_bad(whole)
        is_shared = finding and on_good.finding and signature(on_good.finding) == signature(finding)
        return whole, None if is_shared else finding

    def _compare_with_good(self) -> None:
        baseline = self._settings.baseline or str(self._good)
        self._settings = replace(self._settings, baseline=baseline)

    @contextmanager
    def _run(self, version: Version) -> Iterator[Run]:
        """With no ledger, whose cures would lead away from the fault in question."""
        with open_run(replace(self._settings, runtime=str(version), ledger="off")) as run:
            self._reports[version] = run.report
            yield run

    def _published(self, change: Change) -> Change:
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

    def _follow(self, case: Case, source: Source | None, sought: Finding) -> Change:
        def probe(version: Version) -> Reading:
            with self._run(version) as run:
                try:
                    with replayed(run, case, source, sought) as verdict:
                        finding = verdict.outcome.finding
                        if finding:
                            run.findings.count(finding, origin_of(case), "bisected")
                        return Reading.of(verdict, sought)
                except InputError as error:
                    return Reading(None, str(error).partition("\n")[0])

        change = bisect(announced(probe, self._say), self._good, self._bad)
        if sought.symptom in ("slower", "larger"):
            return self._published(change)
        self._explain(change, case, source)
        return change

    def _explain(self, change: Change, case: Case, source: Source | None) -> None:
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
                row = run.findings.count(finding, origin_of(case), "bisected")
                releases = [f"{change.bad} has it, and {change.good} does not."]
                run.findings.bundle(row, failed, finding, clues=clues, releases=releases)
                leg = "" if source else f", {leg_name(case, finding.steps_begun)}"
                self._say(f"\nOn {change.bad}{leg}:\n{finding_text(case, finding)}")
                self._say("\n".join(row["explanation"]))
                self._say(f"bundle: {nearby(settings.out / row['bundle'])}")
            run.publish()

    def _speed(self, version: Version, case: Case) -> Reading:
        if str(version) == self._settings.baseline:
            return Reading(False)
        with self._run(version) as run, run.triage.verdict(case) as verdict:
            run.count(case, verdict.outcome, "model")
            if not verdict.record.is_complete:
                return Reading(None, "it does not give the same outputs")
            terms = terms_for(run, len(METRICS), STEP_SECONDS * RUNTIME_FACTOR)
            result = race_record(verdict.record, "runtime", terms)
            for metric in METRICS:
                report_timing(run, verdict.record, timing_row(AS_GIVEN, "runtime", metric, result))
        figures = ", ".join(f"{name} {each.ratio:.2f}x" for name, each in result.metrics.items())
        is_slower = bool(result.having("slower"))
        return Reading(is_slower or (None if result.having("inconclusive") else False), figures)
