"""Where a pytest process puts what it finds: before the user, or to its xdist controller."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, Protocol

import pytest
from _pytest.junitxml import xml_key

from ort_roundtrip.plugin.junit import count_findings
from ort_roundtrip.plugin.progress import SearchProgress
from ort_roundtrip.plugin.relay import END, Message, Receiver, Sender
from ort_roundtrip.report.terminal import summary_lines
from ort_roundtrip.report.wording import nearby
from ort_roundtrip.settings import XDIST_KEY, Settings
from ort_roundtrip.stopping import is_stopping, stop_from_another_thread
from ort_roundtrip.triage.run import Run

# How long workers get, after Ctrl-C, to bundle what they have found.
_PARTING_SECONDS = 30
_IN_RED = ("NEW", "REGRESSION", "FAILED")


class Host(Protocol):
    """What a role needs of its pytest run."""

    settings: Settings
    wanted_round_trips: bool

    @property
    def run(self) -> Run: ...

    def close(self) -> None: ...


class Reporter:
    """Writes the report, in the process that the user started."""

    def __init__(self, session: Host, config: pytest.Config) -> None:
        self._session, self._config = session, config
        self._progress = SearchProgress(session.settings.explore or 0)
        self._receivers: list[Receiver] = []
        self._workers: list[tuple[Any, Any, Receiver]] = []
        self._showing = threading.Lock()
        self._failed_tests: list[str] = []
        self._is_interrupted = False

    def search_goes_on(self) -> None:
        with self._uncaptured():
            self._progress.show([self._session.run.report])

    def search_ends(self) -> None:
        with self._uncaptured():
            self._progress.close()

    def _uncaptured(self) -> contextlib.AbstractContextManager[None]:
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else contextlib.nullcontext()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        channel, receiver = node.gateway.newchannel(), self._new_receiver()

        def receive(message: Message) -> None:
            receiver.receive(message)
            reports = [each.latest for each in self._receivers if each.latest]
            if reports and self._session.settings.explore:
                with self._showing:
                    self._progress.show(reports)

        channel.setcallback(receive, endmarker=END)
        self._workers.append((node, channel, receiver))
        settings = self._session.settings
        given = {"seed": settings.seed, "out": nearby(settings.out), "channel": channel}
        node.workerinput[XDIST_KEY] = given

    def receive_at_once(self, messages: list[Message]) -> None:
        receiver = self._new_receiver()
        for message in messages:
            receiver.receive(message)

    def _new_receiver(self) -> Receiver:
        self._receivers.append(Receiver(self._session.settings.out))
        return self._receivers[-1]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and report.nodeid not in self._failed_tests:
            self._failed_tests.append(report.nodeid)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # A subclass of it is how pytest or xdist stops itself, as after -x.
        self._is_interrupted = excinfo.type is KeyboardInterrupt

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        with self._showing:
            self._progress.close()
        try:
            self._recall_workers()
        finally:
            self._publish(session)
        yield
        # By now pytest has written it.
        if (junit := self._config.stash.get(xml_key, None)) and self._has_round_trips():
            run = self._session.run
            count_findings(Path(junit.logfile), run.report, run.settings.out)

    def _recall_workers(self) -> None:
        """Stop the workers before xdist cuts them off. A remote one has not heard of a Ctrl-C."""
        busy = [worker for worker in self._workers if not worker[-1].has_finished.is_set()]
        for node, channel, _ in busy:
            with contextlib.suppress(OSError):
                channel.send("stop")
            node.shutdown()
            # One that is still starting reads no channel for seconds.
            is_child = node.gateway.spec.popen and not node.gateway.spec.via
            if is_stopping() and is_child and os.name == "posix":
                node.gateway._io.popen.terminate()
        deadline = time.monotonic() + _PARTING_SECONDS
        for node, _, receiver in busy:
            # One that failed as it started will never answer.
            while time.monotonic() < deadline and not node.channel.isclosed():
                if receiver.has_finished.wait(0.1):
                    break

    def _publish(self, session: pytest.Session) -> None:
        if not self._has_round_trips():
            return
        report = self._session.run.report
        for receiver in self._receivers:
            receiver.merge_into(report)
        report.failed_tests, report.interrupted = self._failed_tests, self._is_interrupted
        self._session.run.publish()
        if report.tested_nothing and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _has_round_trips(self) -> bool:
        return self._session.wanted_round_trips or any(each.latest for each in self._receivers)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._has_round_trips():
            run = self._session.run
            terminalreporter.section(str(run.runtimes.runtime))
            for line in summary_lines(run.report, run.settings.out):
                terminalreporter.write_line(line, red=line.startswith(_IN_RED))


class Forwarder:
    """Sends an xdist worker's results to the controller."""

    def __init__(self, session: Host, config: Any) -> None:
        self._session, self._is_recalled = session, False
        self._send: Callable[[Message], None]
        if given := config.workerinput.get(XDIST_KEY):
            self._send = given["channel"].send
            given["channel"].setcallback(self._recall, endmarker=None)
        else:
            # The controller has not seen a test of ours, so it learns of them at the end.
            self._send = config.workeroutput.setdefault(XDIST_KEY, []).append
        self._is_live = bool(given)
        self._sender = Sender(session.settings.out, self._send)

    def _recall(self, _: object) -> None:
        self._is_recalled = True
        stop_from_another_thread()

    def search_goes_on(self) -> None:
        if self._is_recalled:
            raise KeyboardInterrupt
        self._flush()

    def search_ends(self) -> None:
        self._flush()

    def _flush(self, is_last: bool = False) -> None:
        if self._session.wanted_round_trips and (self._is_live or is_last):
            self._sender.flush(self._session.run.report, is_last)

    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if self._is_recalled:
            item.session.shouldstop = "the controller has stopped"
        self._flush()

    def pytest_sessionfinish(self) -> None:
        self._flush(is_last=True)
        # Now, because the controller does not wait for more.
        self._session.close()
        self._send(END)
