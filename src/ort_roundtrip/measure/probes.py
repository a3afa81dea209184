"""Measure time and memory. The worker runs this file's text, so import nothing of ours."""

import ctypes
import os
import re
import statistics
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

_TURN_SECONDS = 0.002
_FIRST_MMAP_THRESHOLD, _LAST_MMAP_THRESHOLD = 128 * 1024, 32 << 20
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
# Elsewhere, a process can measure the memory of only its first model.
CAN_RESET_PEAK = sys.platform == "linux"


def own_clock() -> Callable[[], float]:
    """Return a wall clock that, on Linux, leaves out the time this thread waited for a core.

    CPU time would leave out that wait too, but also a runtime that sleeps or waits for a device.
    """
    try:
        counts = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
    except OSError:
        return time.perf_counter

    def waited() -> float:
        os.lseek(counts, 0, os.SEEK_SET)
        return int(os.read(counts, 100).split()[1]) / 1e9

    def clock() -> float:
        while True:
            before, now = waited(), time.perf_counter()
            if waited() == before:
                return now - before

    return clock


def settle_on(core: int) -> None:
    """Keep this process on one core."""
    if sys.platform == "win32":
        # This fails, and changes nothing, if the process may not use that core.
        ctypes.windll.kernel32.SetProcessAffinityMask(
            ctypes.c_void_p(-1), ctypes.c_size_t(1 << core)
        )
    if sys.platform == "linux":
        os.sched_setaffinity(0, {core})


def map_blocks_from(size: int) -> None:
    """Pin glibc's mmap threshold, which would otherwise rise as blocks are freed.

    The time and the memory of a load would then depend on what the process did before.
    """
    if mallopt := getattr(_LIBC, "mallopt", None):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(mmap_threshold, size)
        mallopt(trim_threshold, size)


def steady_seconds(action: Callable[[], Any], clock: Callable[[], float], rewarm: bool) -> float:
    """Return the median time of `action` over a short turn. `rewarm` refills the caches first."""
    if rewarm:
        action()
    spans: list[float] = []
    started = before = clock()
    while not spans or before - started < _TURN_SECONDS:
        action()
        spans.append((now := clock()) - before)
        before = now
    return statistics.median(spans)


def runner(session: Any, feed: Any, run: Callable[[Any, Any], Any]) -> Callable[[], Any]:
    """Return a call of the session, which avoids the overhead of `run` where the types allow."""
    types = {value.type for value in (*session.get_inputs(), *session.get_outputs())}
    if all(re.fullmatch(r"tensor\((float(16)?|double|u?int(8|16|32|64)|bool)\)", t) for t in types):
        return lambda: session.run(None, feed)
    return lambda: run(session, feed)


def bare_runner(session: Any, feed: Any, run: Callable[[Any, Any], Any]) -> Callable[[], Any]:
    """Return a way to run the session that leaves unread any output of a type that numpy lacks."""
    import onnxruntime as ort

    types = " ".join(output.type for output in session.get_outputs())
    is_plain = all(getattr(each, "dtype", "O") != "O" for each in feed.values())
    if is_plain and re.search(r"bfloat|float[468]|int[24]\b", types):
        values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feed.items()}
        return lambda: session.run_with_ort_values(None, values)
    return runner(session, feed, run)


def cpu_meter() -> Callable[[], float]:
    """Return a function that gives the share of all cores that this process has used since now."""
    used, started, cores = time.process_time(), time.perf_counter(), os.cpu_count() or 1
    return lambda: (time.process_time() - used) / (time.perf_counter() - started) / cores


def latencies(action: Callable[[], Any], times: float, seconds: float) -> list[float]:
    """Return the time of each run of `action`, which repeats until either limit is reached."""
    found: list[float] = []
    end = time.perf_counter() + seconds
    while not found or (len(found) < times and time.perf_counter() < end):
        started = time.perf_counter()
        action()
        found.append(time.perf_counter() - started)
    return found


def peak_memory() -> int:
    """Return the most bytes that this process has had resident."""
    if sys.platform == "win32":
        # PROCESS_MEMORY_COUNTERS: two DWORDs, then eight sizes of which the peak is the first.
        class Counters(ctypes.Structure):
            _fields_ = (("head", ctypes.c_uint32 * 2), ("sizes", ctypes.c_size_t * 8))

        counters, this_process = Counters(), ctypes.c_void_p(-1)
        read = ctypes.windll.kernel32.K32GetProcessMemoryInfo
        read(this_process, ctypes.byref(counters), ctypes.sizeof(counters))
        return int(counters.sizes[0])
    if sys.platform == "linux":
        # getrusage would count the parent's memory, which a child inherits as its first peak.
        return 1024 * int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def page_in_code() -> None:
    """Make ORT's code resident now, so that it does not count as a model's memory."""
    if _LIBC:
        populate_read = 22
        maps = Path("/proc/self/maps").read_text()
        for start, end in re.findall(r"^(\w+)-(\w+) r.*onnxruntime[^/]*\.so", maps, re.MULTILINE):
            size = ctypes.c_size_t(int(end, 16) - int(start, 16))
            _LIBC.madvise(ctypes.c_void_p(int(start, 16)), size, populate_read)


def reset_peak() -> None:
    if CAN_RESET_PEAK:
        getattr(_LIBC, "malloc_trim", int)(0)
        Path("/proc/self/clear_refs").write_bytes(b"5")


def take_costs(
    opener: Callable[[], Any],
    action_of: Callable[[Any], Callable[[], Any]] | None,
    clock: Callable[[], float],
) -> tuple[dict[str, float], Callable[[], Any] | None]:
    """Open a session and run it once. Return what that cost, and the way to run it again."""
    map_blocks_from(_FIRST_MMAP_THRESHOLD)
    reset_peak()
    idle, started = peak_memory(), clock()
    session = opener()
    costs = {"load": clock() - started, "load-memory": peak_memory() - idle}
    action = action_of(session) if action_of else None
    if action:
        reset_peak()
        started = clock()
        action()
        costs.update({"first-run": clock() - started, "run-memory": peak_memory() - idle})
    costs["peak"] = idle + max(costs["load-memory"], costs.get("run-memory", 0))
    # As in a process that has run for a while, scratch memory now comes from the heap.
    map_blocks_from(_LAST_MMAP_THRESHOLD)
    return costs, action


def quickest_seconds(
    action: Callable[[], Any], clock: Callable[[], float], seconds: float
) -> float:
    """Return the least time that `action` takes, over about so many seconds."""
    spans: list[float] = []
    started = before = clock()
    # The second run plans its memory, so a quick model gets a third.
    while before - started < seconds * (4 if len(spans) == 1 else 1):
        action()
        spans.append((now := clock()) - before)
        before = now
    return min(spans)


def digest_of(outputs: Any) -> int:
    """Return a checksum of a run's outputs, to tell whether two runtimes give the same bits."""
    if isinstance(outputs, list):
        return zlib.crc32(repr([digest_of(each) for each in outputs]).encode())
    if getattr(outputs, "dtype", "O") != "O":
        return zlib.crc32(outputs.tobytes())
    is_opaque = type(outputs).__name__ == "OrtValue"
    return (
        0 if is_opaque else zlib.crc32(repr(getattr(outputs, "tolist", lambda: outputs)()).encode())
    )
