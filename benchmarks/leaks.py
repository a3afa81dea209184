"""Memory, open files and disk use over a long search. `python benchmarks/leaks.py`.

It samples a real `ort-roundtrip run --ort-explore` from outside, and stops it after enough cases.
"""

import argparse
import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

MEASURES = ("pytest MB", "worker MB", "open files", "threads", "scratch kB")
# A later median may be this much over the second fifth's. The first fifth is warming up.
MOST_GROWTH, SLACK = 1.15, (0, 0, 2, 1, 1024)
FIFTHS = 5


def sample(process: psutil.Process, scratch: Path) -> tuple[float, ...]:
    workers = process.children(recursive=True)
    return (
        process.memory_info().rss / 1e6,
        sum(worker.memory_info().rss for worker in workers) / 1e6,
        sum(each.num_fds() for each in (process, *workers)),
        process.num_threads(),
        sum(path.lstat().st_blocks for path in scratch.rglob("*")) / 2,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    wanted, done = parser.parse_args().cases, [0]
    samples: list[list[tuple[float, ...]]] = [[] for _ in range(FIFTHS)]
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--ort-explore=86400", "--ort-seed=1", f"--ort-out={scratch}/out"]
        search = subprocess.Popen(
            [sys.executable, "-m", "ort_roundtrip", "run", *flags],
            env=os.environ | {"TMPDIR": scratch},
            stdout=subprocess.PIPE,
            text=True,
        )

        def follow_progress() -> None:
            for line in search.stdout:
                if found := re.search(r"([\d,]+) cases", line):
                    done[0] = int(found[1].replace(",", ""))

        threading.Thread(target=follow_progress, daemon=True).start()
        while (cases := done[0]) < wanted:
            if search.poll() is not None:
                sys.exit(f"The search ended after {cases} cases.")
            # A worker or a folder may go while it is being measured.
            with contextlib.suppress(psutil.Error, OSError):
                now = sample(psutil.Process(search.pid), Path(scratch))
                samples[cases * FIFTHS // wanted].append(now)
            time.sleep(0.5)
        search.terminate()
        search.wait()
    medians = [list(map(statistics.median, zip(*fifth, strict=True))) for fifth in samples]
    print(f"{'cases':>8}", *(f"{name:>11}" for name in MEASURES))
    for number, row in enumerate(medians, 1):
        print(f"{number * wanted // FIFTHS:>8}", *(f"{value:>11.0f}" for value in row))
    limits = [early * MOST_GROWTH + slack for early, slack in zip(medians[1], SLACK, strict=True)]
    return int(any(late > limit for late, limit in zip(medians[-1], limits, strict=True)))


if __name__ == "__main__":
    sys.exit(main())
