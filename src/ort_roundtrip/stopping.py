"""Ctrl-C and SIGTERM: both unwind the work, and leave ORT a moment to finish a bundle."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# After this, no worker answers. The rest of five seconds is for the report and the clean-up.
GRACE_SECONDS = 3.0
# `timeout`, tox and xdist pass on a signal that its process group has had already.
_ECHO_SECONDS = 1.0
_DEFAULT_HANDLERS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


@dataclass
class _Request:
    number: int = signal.SIGINT
    time: float = math.inf


_request = _Request()


def is_stopping() -> bool:
    """Work that runs as a KeyboardInterrupt passes should then do the least that it can."""
    return _request.time < math.inf


def is_overdue() -> bool:
    return time.monotonic() > _request.time + GRACE_SECONDS


def exit_code() -> int:
    return 128 + _request.number


def stop_from_another_thread() -> None:
    if is_stopping() or signal.getsignal(signal.SIGTERM) is not _interrupt:
        return
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGTERM)
    else:
        # Only a signal to the main thread itself ends its wait for a worker.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _interrupt(number: int, _: object) -> None:
    if not is_stopping():
        _request.number, _request.time = number, time.monotonic()
    elif time.monotonic() < _request.time + _ECHO_SECONDS:
        return
    raise KeyboardInterrupt


@contextmanager
def stoppable() -> Iterator[None]:
    """A signal that is ignored, or that the program handles itself, is left as it is."""
    is_main = threading.current_thread() is threading.main_thread()
    taken = {n: h for n, h in _DEFAULT_HANDLERS.items() if is_main and signal.getsignal(n) is h}
    for number in taken:
        signal.signal(number, _interrupt)
    try:
        yield
    finally:
        for number, handler in taken.items():
            signal.signal(number, handler)
        if taken:
            _request.number, _request.time = signal.SIGINT, math.inf
