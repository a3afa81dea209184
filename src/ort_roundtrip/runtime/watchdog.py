"""Time-outs for a child process. Killing works on every platform; waiting on a pipe does not."""

import math
import subprocess
import threading
import time

from ort_roundtrip import stopping

_CHECK_SECONDS = 0.1


class Watchdog:
    """A watchdog keeps one thread for its process, as a timer for each call costs too much."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        self._lock = threading.Lock()
        self._deadline = math.inf
        self._has_killed = False
        threading.Thread(target=self._watch, daemon=True).start()

    def arm(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def disarm(self) -> bool:
        """Cancel the deadline, and return whether the watchdog has killed the process."""
        with self._lock:
            self._deadline = math.inf
            return self._has_killed

    def _watch(self) -> None:
        while self._process.returncode is None:
            time.sleep(_CHECK_SECONDS)
            with self._lock:
                if time.monotonic() > self._deadline or stopping.is_overdue():
                    self._has_killed = True
                    self._process.kill()
                    return
