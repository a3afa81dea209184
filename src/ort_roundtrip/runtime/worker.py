"""A long-lived process in which ORT runs, so that a crash or a hang is only a finding."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any

from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime import remote
from ort_roundtrip.runtime.environments import Interpreter
from ort_roundtrip.values.outcome import Symptom

_START_SECONDS = 120
_LOG_TAIL = 2000


class WorkerFault(Exception):
    def __init__(self, symptom: Symptom, message: str) -> None:
        super().__init__(message)
        self.symptom: Symptom = symptom


class Worker:
    """Runs scripts in one namespace. It starts when needed, and again after it dies."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = contextlib.ExitStack()

    def call(self, script: str, timeout: float, reset: bool = False, **values: Any) -> Any:
        """Run `script` with `values` in scope, and return what it assigns to `result`."""
        if self._process is None:
            self._start()
        return self._exchange({"script": script, "values": values, "reset": reset}, timeout)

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
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
        if self._interpreter.managed:
            # Without bytecode, each restart would compile numpy again.
            for name in ("PYTHONPATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE"):
                environment.pop(name, None)
        elif search_path := environment.get("PYTHONPATH"):
            entries = (str(Path(entry).absolute()) for entry in search_path.split(os.pathsep))
            environment["PYTHONPATH"] = os.pathsep.join(entries)
        keep = self._resources.enter_context
        home = keep(tempfile.TemporaryDirectory(prefix="ort-worker-", ignore_cleanup_errors=True))
        self._log = keep(tempfile.TemporaryFile())  # noqa: SIM115
        try:
            self._process = keep(
                subprocess.Popen(
                    [str(python), remote.__file__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    cwd=home,
                    env=environment,
                )
            )
            self.call(
                "import onnxruntime; onnxruntime.set_default_logger_severity(4)", _START_SECONDS
            )
        except (OSError, WorkerFault) as error:
            self.stop()
            self._resources.close()
            raise InputError(
                f"Cannot start ONNX Runtime under {python}. It must be a Python interpreter "
                f"that has onnxruntime and numpy.\n{error}"
            ) from None

    def _exchange(self, request: dict[str, Any], timeout: float) -> Any:
        process = self._process
        assert process is not None
        assert process.stdin is not None
        assert process.stdout is not None
        self._log.seek(0)
        self._log.truncate()
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            process.kill()

        # A timer that kills works on every platform; waiting on a pipe with a time-out does not.
        watchdog = threading.Timer(timeout, expire)
        watchdog.daemon = True
        watchdog.start()
        try:
            remote.send(process.stdin, request)
            reply = remote.receive(process.stdout)
        except (EOFError, OSError):
            code, log = process.wait(), self.log()[-_LOG_TAIL:]
            self.stop()
            if expired.is_set():
                raise WorkerFault("hang", f"no answer within {timeout:g} s") from None
            raise WorkerFault("crash", f"the process {_ending(code)}\n{log}".strip()) from None
        except BaseException:
            # Interrupted in mid-message, the stream is of no further use.
            self.stop()
            raise
        finally:
            watchdog.cancel()
        if "error" in reply:
            raise WorkerFault("error", reply["error"].strip())
        return reply["result"]

    def log(self) -> str:
        """What the process printed during the last call."""
        self._log.seek(0)
        return self._log.read().decode(errors="replace").strip()


def _ending(code: int) -> str:
    if code < 0:
        with contextlib.suppress(ValueError):
            return f"died of {signal.Signals(-code).name}"
    return f"exited with code {code:#x}" if code > 255 else f"exited with code {code}"
