"""Run Windows Python, with ORT's Windows wheel and this checkout, under Wine.

`python tools/wine.py FOLDER -m pytest ...` sets it up in FOLDER, once, with micromamba.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

CHECKOUT = Path(__file__).resolve().parents[1]
# numpy 2 calls functions of the C runtime that Wine 8 lacks.
PINS = ("onnxruntime==1.32.0", "numpy==1.26.4", "ml_dtypes==0.5.4", "psutil")


def set_up(python: Path, environment: dict[str, str]) -> None:
    def run(*words: str | Path) -> None:
        subprocess.run(words, env=environment, check=True)

    packages = python.parent / "Lib" / "site-packages"
    channel = ("--override-channels", "--channel=conda-forge", "--platform=win-64")
    run("micromamba", "create", "-qy", *channel, "--prefix", python.parent, "python=3.11")
    windows = ("--python-platform=x86_64-pc-windows-msvc", "--python-version=3.11")
    run(
        find_uv_bin(), "pip", "install", "-q", *windows, "--target", packages, "-e", CHECKOUT, *PINS
    )
    # uv wrote this path as Linux spells it. Wine has the root folder as drive Z.
    (pointer,) = packages.glob("*ort_roundtrip.pth")
    pointer.write_text(f"Z:{CHECKOUT / 'src'}\n", encoding="utf-8")
    run("wine", "winecfg", "-v", "win10")


def main(folder: Path, arguments: list[str]) -> int:
    if missing := [name for name in ("wine", "micromamba") if not shutil.which(name)]:
        sys.exit(f"This needs {' and '.join(missing)} on the PATH.")
    python, ready = folder / "python" / "python.exe", folder / "ready"
    environment = os.environ | {
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDEBUG": "-all",
        # Without Mono and Gecko, which Wine would download, and its debugger, which would wait.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    if not ready.exists():
        shutil.rmtree(python.parent, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        set_up(python, environment)
        ready.touch()
    # Through pipes, as in a CI job. Python under Wine cannot use every kind of file as a stream.
    with subprocess.Popen(
        ["wine", python, *arguments],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as wine:
        while chunk := wine.stdout.read1():
            sys.stdout.buffer.write(chunk)
            sys.stdout.flush()
    return wine.returncode


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]).absolute(), sys.argv[2:]))
