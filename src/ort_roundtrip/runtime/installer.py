"""Install runtimes with uv, each into a cached environment of its own."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from rich.console import Console
from uv import find_uv_bin

from ort_roundtrip.errors import InputError
from ort_roundtrip.locations import cache_root
from ort_roundtrip.scratch import scratch_folder

# ORT's own Python tools need these. With ml_dtypes 0.7.0, importing onnx takes most of a second.
_TOOLS = ("onnx", "sympy", "ml_dtypes!=0.7.0")
# The minor versions of Python that a worker may have. Those before 3.11 get only an old onnx.
_PYTHONS = (range(11, 16), range(9, 11))
_NETWORK_TROUBLE = re.compile(
    r"failed to fetch|error sending request|dns error|network (was|connectivity is) disabled", re.I
)
_console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


class _NoWheel(InputError):
    pass


class _NoIndex(InputError):
    pass


def python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def newest(wanted: Requirement) -> SpecifierSet:
    """Return a pin of the newest release that meets a requirement."""
    try:
        _, plan = _resolve(str(wanted), [str(wanted)])
    except _NoIndex as error:
        try:
            _, plan = _resolve(str(wanted), [str(wanted), "--offline"])
        except InputError:
            raise error from None
        _console.print(f"The package index cannot be reached, so a newer {wanted.name} may exist.")
    return SpecifierSet(re.findall(r"^ \+ \S+(==\S+)", plan, re.M)[0])


def installed(label: str, requirements: list[str], identity: str) -> Path:
    """Return the Python of the environment for `identity`, which is made if the cache lacks it."""
    key = hashlib.sha256(f"{identity} {sys.version} {sys.platform}".encode()).hexdigest()[:10]
    folder = cache_root() / "environments" / f"{re.sub(r'[^A-Za-z0-9.]+', '-', label)[:40]}-{key}"
    python, ready = python_in(folder), folder / "ready"
    if not (ready.exists() and python.exists()):
        with _lock(folder):
            if not (ready.exists() and python.exists()):
                _console.print(f"Installing {label} into {folder} (once)")
                shutil.rmtree(folder, ignore_errors=True)
                with _console.status("installing"):
                    _install(label, requirements, folder)
                ready.touch()
    return python


def _install(label: str, requirements: list[str], folder: Path) -> None:
    request, _ = _resolve(label, requirements)
    no_python = (
        f"it has wheels only for Python {request}, which uv could neither find nor download. "
        "Put such a Python on PATH."
    )
    cause = "" if request == sys.executable else no_python
    _uv(label, "venv", "--python", request, str(folder), cause=cause)
    try:
        _uv(label, "pip", "install", "--python", str(python_in(folder)), *_TOOLS, *requirements)
    except InputError:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _resolve(label: str, requirements: list[str]) -> tuple[str, str]:
    """Return uv's request for a Python that has wheels of the requirements, and uv's plan for it.

    That is this interpreter if possible. uv makes plans for the others without having them.
    """
    command = ("pip", "install", "--dry-run", "--no-deps", "--target=.", "--python", sys.executable)
    try:
        return sys.executable, _uv(label, *command, *requirements)
    except _NoWheel:
        for minors in _PYTHONS:
            plans = {}
            for n in minors:
                with suppress(_NoWheel):
                    plans[n] = _uv(label, *command, f"--python-version=3.{n}", *requirements)
            if plans:
                return f">=3.{min(plans)},<3.{max(plans) + 1}", plans[max(plans)]
        raise


def _lock(folder: Path) -> FileLock:
    lock = FileLock(f"{folder}.lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with lock.acquire(timeout=0):
            pass
    except Timeout:
        _console.print(f"Waiting for another run to install {folder.name}")
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder.parent}: {error.strerror}. "
            "Set ORT_ROUNDTRIP_CACHE to a writable folder."
        ) from None
    return lock


def _uv(label: str, *arguments: str, cause: str = "") -> str:
    """Run uv and return its report. If it fails, raise InputError with `cause` or uv's own."""
    # Away from the user's project, whose own uv constraints are not meant for this.
    with scratch_folder("uv") as folder:
        done = subprocess.run(
            [find_uv_bin(), "--color=never", *arguments],
            cwd=folder,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    if done.returncode == 0:
        return done.stderr
    said = f"\nuv said:\n{done.stderr.strip()}"
    if not cause and _NETWORK_TROUBLE.search(" ".join(said.split())):
        raise _NoIndex(
            f"Cannot install {label}: the package index cannot be reached. Connect once to fill "
            f"the cache, or give a Python interpreter that already has this runtime.{said}"
        )
    if "No solution found" in said or "incompatible with the current platform" in said:
        raise _NoWheel(
            f"Cannot install {label}: no such release exists for this platform. "
            f"`pip index versions onnxruntime` lists those that do.{said}"
        )
    cause = cause or f"uv failed, with exit code {done.returncode}."
    raise InputError(f"Cannot install {label}: {cause}{said}")
