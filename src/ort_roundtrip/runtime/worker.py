"""A long-lived process in which ORT runs, so that a crash or a hang is only a finding."""

import contextlib
import errno
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from ort_roundtrip import stopping
from ort_roundtrip.errors import InputError, Unsupported
from ort_roundtrip.runtime import remote
from ort_roundtrip.runtime.environments import Interpreter
from ort_roundtrip.runtime.watchdog import Watchdog
from ort_roundtrip.scratch import scratch_folder, scratch_root
from ort_roundtrip.values.outcome import Symptom

_START_SECONDS = 120
_LOG_TAIL = 2000
_LEAST_ROOM = 1 << 16
# What a process says as it dies comes after the last of these.
_LOG_LINE = re.compile(r".*\[[VIWE]:onnxruntime.*")
# A wrapper script or a sitecustomize may print first. The replies begin after this line.
_GREETING = "ort-roundtrip worker"
_BOOT = (
    "import runpy, sys; sys.path = list(filter(None, sys.path)); "
    f"print({_GREETING!r}, flush=True); runpy.run_path(sys.argv[1], run_name='__main__')"
)
_FIRST_SCRIPT = "import onnxruntime; onnxruntime.set_default_logger_severity(4)"
_NO_LOCALE = re.compile(r"Failed to construct locale with name: ?([^:\s]+)")
_NO_MODULE = re.compile(r"No module named '(\w+)'")
# Only some cases need these packages, and are unsupported on a runtime that lacks them.
LACKING = {
    name: f"the runtime's Python lacks {name}; add it with `pip install {name}`"
    for name in ("onnx", "sympy")
}
# So that a ledger entry knows its crash on either system. abort() gives one of the first two.
_WINDOWS_SIGNALS = {
    3: "SIGABRT",
    0xC0000409: "SIGABRT",
    0xC0000374: "SIGABRT",  # heap corruption
    0xC0000005: "SIGSEGV",
    0xC00000FD: "SIGSEGV",  # stack overflow
    0xC0000094: "SIGFPE",
}


class WorkerFault(Exception):
    def __init__(self, symptom: Symptom, message: str) -> None:
        super().__init__(message)
        self.symptom: Symptom = symptom


class Worker:
    """A worker runs scripts in one namespace. It starts when needed, and again after it dies."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def call(self, script: str, timeout: float, reset: bool = False, **values: Any) -> Any:
        """Run `script` with `values` in scope, and return what it assigns to `result`."""
        if stopping.is_overdue():
            raise KeyboardInterrupt
        if self._process is None:
            self._start()
        self._log.seek(0)
        self._log.truncate()
        return self._request(script, timeout, reset, values)

    def _request(self, script: str, timeout: float, reset: bool, values: dict[str, Any]) -> Any:
        with self._watched(timeout):
            self._channel.send({"script": script, "values": values, "reset": reset})
            if reset:
                self._channel.forget()
            reply = self._channel.receive()
        if "error" in reply:
            # ORT words a failed write in many ways, none of which names the disk.
            if shutil.disk_usage(self._home).free < _LEAST_ROOM:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(scratch_root()))
            if locale := _NO_LOCALE.search(reply["error"]):
                raise Unsupported(
                    f"this machine lacks the locale {locale[1]}, which StringNormalizer needs; "
                    "install it, as with locale-gen"
                )
            if (module := _NO_MODULE.search(reply["error"])) and module[1] in LACKING:
                raise Unsupported(LACKING[module[1]])
            # The folder's name differs from one worker to the next, and means nothing.
            raise WorkerFault("error", reply["error"].strip().replace(self._home, "<tmp>/cwd"))
        return reply["result"]

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process = None
            # Closing the pipe flushes it, to a reader that is gone.
            with contextlib.suppress(OSError):
                self._resources.close()

    def _start(self) -> None:
        python = self._interpreter.path
        keep = self._resources.enter_context
        self._home = str(keep(scratch_folder("worker")))
        self._log = keep(tempfile.TemporaryFile())  # noqa: SIM115
        try:
            self._process = keep(
                subprocess.Popen(
                    [str(python), "-c", _BOOT, remote.__file__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    cwd=self._home,
                    env=environment_of(self._interpreter, self._home),
                )
            )
            _widen_replies(self._process)
            self._watchdog = Watchdog(self._process)
            requests, replies = self._process.stdin, self._process.stdout
            assert requests is not None
            assert replies is not None
            self._channel = remote.Channel(replies, requests)
            with self._watched(_START_SECONDS):
                if not any(line.rstrip().endswith(_GREETING.encode()) for line in replies):
                    raise EOFError
            self._request(_FIRST_SCRIPT, _START_SECONDS, False, {})
        except (OSError, WorkerFault) as error:
            self.stop()
            self._resources.close()
            without_frames = re.sub(r"Traceback \(most.*\n(  .*\n)*", "", str(error))
            raise InputError(
                f"Cannot start ONNX Runtime under {python}: {' '.join(without_frames.split())}. "
                "Give a Python interpreter that has onnxruntime and numpy."
            ) from None

    @contextlib.contextmanager
    def _watched(self, timeout: float) -> Iterator[None]:
        """Raise WorkerFault if the process dies, or is silent for `timeout` seconds."""
        process = self._process
        assert process is not None
        self._watchdog.arm(timeout)
        try:
            yield
            # Killed just as it answered, it would seem to crash in the next, innocent call.
            if self._watchdog.disarm():
                raise EOFError
        except (EOFError, OSError):
            code, log = process.wait(), _LOG_LINE.split(self.log())[-1].strip()[-_LOG_TAIL:]
            self.stop()
            if stopping.is_overdue():
                raise KeyboardInterrupt from None
            if self._watchdog.disarm():
                raise WorkerFault("hang", f"no answer within {timeout:g} s") from None
            raise WorkerFault("crash", f"the process {_ending(code)}\n{log}".strip()) from None
        except BaseException:
            # Interrupted in mid-message, the stream is of no further use.
            self.stop()
            raise

    def log(self) -> str:
        """Return what the process printed during the last call."""
        self._log.seek(0)
        return self._log.read().decode(errors="replace").strip()


def environment_of(interpreter: Interpreter, scratch: str) -> dict[str, str]:
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
    # A process that is killed, or crashes, cannot remove its own temporary files.
    environment["TMPDIR"] = scratch
    if interpreter.managed:
        # Without bytecode, each restart would compile numpy again.
        for name in ("PYTHONPATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE"):
            environment.pop(name, None)
    elif search_path := environment.get("PYTHONPATH"):
        entries = (str(Path(entry).absolute()) for entry in search_path.split(os.pathsep))
        environment["PYTHONPATH"] = os.pathsep.join(entries)
    return environment


def _widen_replies(process: subprocess.Popen[bytes]) -> None:
    """Enlarge the reply pipe, as a large output would take hundreds of turns through 64 KiB."""
    if sys.platform == "linux" and process.stdout:
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, 2**20)


def _ending(code: int) -> str:
    if code < 0:
        with contextlib.suppress(ValueError):
            return f"died of {signal.Signals(-code).name}"
    ending = f"exited with code {code:#x}" if code > 255 else f"exited with code {code}"
    if os.name == "nt" and code in _WINDOWS_SIGNALS:
        return f"{ending}, which is Windows's {_WINDOWS_SIGNALS[code]}"
    return ending
