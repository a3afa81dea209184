"""The hooks of a pytest run that makes round trips."""

import secrets
import zlib
from collections import Counter
from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import hypothesis
import pytest

from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.own_patterns import add_patterns
from ort_roundtrip.locations import suite_root
from ort_roundtrip.measure.timer import Measurement
from ort_roundtrip.plugin import interrupts
from ort_roundtrip.plugin.examples import allow_for_a_worker, seeded
from ort_roundtrip.plugin.fixtures import Roundtrip, RoundtripFailed
from ort_roundtrip.plugin.junit import FINDING
from ort_roundtrip.plugin.roles import Forwarder, Reporter
from ort_roundtrip.report.terminal import expected_failure_text
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.search.focus import focus_of_run
from ort_roundtrip.settings import XDIST_KEY, Settings
from ort_roundtrip.stopping import stoppable
from ort_roundtrip.text import plain
from ort_roundtrip.triage.run import Run, open_run
from ort_roundtrip.values.case import Case

_MET = pytest.StashKey[list[str]]()


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self._resources = ExitStack()
        config.add_cleanup(self.close)
        self._resources.enter_context(stoppable())
        self.settings = Settings.from_arguments(config.option)
        interrupts.withdraw_last_run(config, self.settings.out)
        config.pluginmanager.register(interrupts)
        if is_worker := hasattr(config, "workerinput"):
            self.settings = self._as_worker(config.workerinput.get(XDIST_KEY, {}))
        elif self.settings.explore and config.option.ort_seed is None:
            self.settings = replace(self.settings, seed=secrets.randbelow(10**6))
        for path in self.settings.models:
            if not Path(path).is_file():
                raise pytest.UsageError(plain(f"--ort-model: there is no file {path}"))
        # By the case, and the state of its files.
        self.races: dict[tuple[Case, object], Measurement] = {}
        self.wanted_round_trips = False
        self.role = Forwarder(self, config) if is_worker else Reporter(self, config)
        config.pluginmanager.register(self.role)

    def _as_worker(self, given: dict[str, Any]) -> Settings:
        """Give an xdist worker a folder of its own, from which its bundles are sent on."""
        return replace(
            self.settings,
            seed=given.get("seed", self.settings.seed),
            out=self._resources.enter_context(scratch_folder("relay")),
            shown_out=Path(given.get("out", self.settings.out)),
        )

    @cached_property
    def run(self) -> Run:
        try:
            add_patterns(self.settings.patterns)
            run = self._resources.enter_context(open_run(self.settings))
            # A misspelt word is refused here.
            focus_of_run(run)
            return run
        except InputError as error:
            raise pytest.UsageError(plain(str(error))) from None

    @cached_property
    def roundtrip(self) -> Roundtrip:
        return Roundtrip(self.run, self._resources.enter_context(scratch_folder("models")))

    def close(self) -> None:
        self._resources.close()

    def seed_for(self, item: pytest.Item) -> int:
        """Return a seed that is the same wherever the suite is, and whichever other tests run."""
        return zlib.crc32(f"{self.settings.seed} {item.name}".encode())

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        # Now, so that a bad runtime is one clear error and not one for each test.
        _ = self.run

    def pytest_report_header(self) -> list[str]:
        return self.run.header()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        if "roundtrip" not in getattr(item, "fixturenames", ()):
            return (yield)
        self.wanted_round_trips = True
        (trips := self.roundtrip)._begin_test()
        report = self.run.report
        cases, reasons, met = report.cases.copy(), report.unsupported.copy(), self._findings_met()
        with ExitStack() as stack:
            stack.callback(lambda: item.stash.setdefault(_MET, self._failing(met)))
            test: Any = getattr(item, "obj", None)
            if hypothesis.is_hypothesis_test(test):
                test = getattr(test, "__func__", test)
                allow_for_a_worker(test, item.config)
                stack.enter_context(seeded(test, self.seed_for(item), item.config))
            yield
        # Hypothesis gives up some examples halfway, so there one assertion is enough.
        is_drawn = hypothesis.is_hypothesis_test(test) or "run_machine" in getattr(
            item, "fixturenames", ()
        )
        if len(trips._asserted) < (min(trips._started, 1) if is_drawn else trips._started):
            raise InputError(
                "This test starts a round trip and never runs it. End it with "
                ".assert_matches_baseline(), or give it to stopwatch.assert_no_slower()."
            )
        endings = report.cases - cases
        if set(endings) == {"unsupported"}:
            pytest.skip(f"unsupported: {(report.unsupported - reasons).most_common(1)[0][0]}")
        # A test of the shipped suite has hundreds of cases, and the summary lists their faults.
        is_ours = item.path.is_relative_to(suite_root() / "tests")
        if (endings["known"] or endings["old"]) and not (is_ours and endings["passed"]):
            rows = (row for row in report.findings if row.count > met[row.cause] and not row.fails)
            pytest.xfail(plain("; ".join(map(expected_failure_text, islice(rows, 3)))))
        return None

    def _findings_met(self) -> Counter[str]:
        return Counter({row.cause: row.count for row in self.run.report.findings})

    def _failing(self, before: Counter[str]) -> list[str]:
        """Return the causes that fail the run and have been met since `before` was counted."""
        return [row.cause for row in self.run.report.new_findings if row.count > before[row.cause]]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        error = call.excinfo.value if call.excinfo else None
        errors = error.exceptions if isinstance(error, BaseExceptionGroup) else [error]
        if error and all(isinstance(each, RoundtripFailed | InputError) for each in errors):
            # The traceback would show only our plumbing.
            failure = pytest.fail.Exception("\n\n".join(map(_with_notes, errors)), pytrace=False)
            call.excinfo = pytest.ExceptionInfo.from_exception(
                failure.with_traceback(error.__traceback__)
            )
            if call.when == "call" and all(isinstance(each, RoundtripFailed) for each in errors):
                item.user_properties += [(FINDING, cause) for cause in item.stash.get(_MET, ())]
        return (yield)


def _with_notes(error: BaseException | None) -> str:
    """Hypothesis's notes hold the failing example, and how to run it again."""
    notes = getattr(error, "__notes__", ())
    return plain("\n".join([str(error), "", *notes]).rstrip())
