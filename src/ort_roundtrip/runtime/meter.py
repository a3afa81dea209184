"""Measurements taken inside the worker. It runs this file's text, so import nothing of ours."""

import sys
import time
from pathlib import Path
from typing import Any


def latencies(session: Any, feed: Any, times: float, seconds: float) -> list[float]:
    """Run at least once, and until either limit is reached."""
    found: list[float] = []
    end = time.perf_counter() + seconds
    while not found or (len(found) < times and time.perf_counter() < end):
        started = time.perf_counter()
        session.run(None, feed)
        found.append(time.perf_counter() - started)
    return found


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    if sys.platform == "win32":
        import ctypes

        # PROCESS_MEMORY_COUNTERS: two DWORDs, then eight sizes of which the peak is the first.
        class Counters(ctypes.Structure):
            _fields_ = (("head", ctypes.c_uint32 * 2), ("sizes", ctypes.c_size_t * 8))

        counters, this_process = Counters(), ctypes.c_void_p(-1)
        read = ctypes.windll.kernel32.K32GetProcessMemoryInfo
        read(this_process, ctypes.byref(counters), ctypes.sizeof(counters))
        return int(counters.sizes[0])
    if sys.platform == "linux":
        # getrusage would count the parent's memory, which a child inherits as its first peak.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
