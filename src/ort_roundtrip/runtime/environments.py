"""Turn `--ort=SPEC` into a Python interpreter that has that runtime."""

import hashlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from rich.console import Console
from uv import find_uv_bin

from ort_roundtrip.errors import InputError
from ort_roundtrip.locations import cache_root

_FORMS = (
    "Give a version (1.23.0), pins (onnxruntime-openvino==1.24.1), a wheel or a Python interpreter."
)
_MODEL_SUFFIXES = (".onnx", ".ort", ".onnxtxt")
# ORT's own Python tools need these. With ml_dtypes 0.7.0, importing onnx takes most of a second.
_TOOLS = ("onnx", "sympy", "ml_dtypes!=0.7.0")
_NETWORK_TROUBLE = re.compile(
    r"failed to fetch|error sending request|dns error|network (was|connectivity is) disabled", re.I
)
# A log that is named after a runtime is not that runtime.
_VERSION_OR_PIN = re.compile(r"[\d.]+|[^/\\]*==[^/\\]*")


@dataclass(frozen=True)
class Interpreter:
    path: Path
    # True for an environment of our own making, which the caller's PYTHONPATH must not reach.
    managed: bool = False


def interpreter_for(spec: str | None) -> Interpreter:
    """Resolve a spec, making its environment if the cache lacks it. None is this interpreter."""
    if spec is None:
        return Interpreter(Path(sys.executable))
    spec = spec.strip()
    path = Path(spec).expanduser()
    if spec.endswith(".whl") and "://" not in spec:
        return _wheel_environment(path)
    if path.suffix.lower() in _MODEL_SUFFIXES:
        raise InputError(
            f"{spec} is a model, and --ort and --ort-baseline take a runtime. {_FORMS}"
        )
    is_file = path.is_file() and not _VERSION_OR_PIN.fullmatch(spec)
    if is_file and not os.access(path, os.X_OK):
        raise InputError(f"{spec} is not a program. {_FORMS}")
    # Not resolved: a virtual environment's python is a link that must be run by its own name.
    if is_file:
        return Interpreter(path.absolute())
    if re.fullmatch(r"python[\d.]*(\.exe)?", spec) and (on_path := shutil.which(spec)):
        return Interpreter(Path(on_path))
    if "://" not in spec and ("/" in spec or "\\" in spec):
        if path.is_dir() and _python_in(path).is_file():
            return Interpreter(_python_in(path).absolute())
        raise InputError(f"There is no Python interpreter at {spec}. {_FORMS}")
    pins = _pins(spec)
    return _environment(", ".join(pins), pins, identity=" ".join(sorted(pins)))


def spec_of_release(version: str) -> str | None:
    """Return the spec that gives a release. It is None, this interpreter, if that has it."""
    installed = importlib.metadata.distributions(name="onnxruntime")
    return None if version in (each.version for each in installed) else version


def _pins(spec: str) -> list[str]:
    try:
        return [f"onnxruntime=={Version(spec)}", *_numpy_limit(Version(spec))]
    except InvalidVersion:
        pass
    try:
        # A comma before an operator continues one requirement, as in numpy>=1.26,<2.
        wanted = [Requirement(part) for part in re.split(r",(?!\s*[<>=!~])", spec)]
    except InvalidRequirement:
        raise InputError(f"Cannot read the runtime {spec!r}. {_FORMS}") from None
    runtimes = [pin for pin in wanted if _is_runtime(pin.name)]
    if not runtimes:
        raise InputError(f"{spec!r} names no ONNX Runtime distribution. {_FORMS}")
    if len({canonicalize_name(pin.name) for pin in runtimes}) > 1:
        raise InputError(two_distributions([pin.name for pin in runtimes], repr(spec)))
    exact = [s.version.removesuffix(".*") for s in runtimes[0].specifier if s.operator == "=="]
    return [*map(str, wanted), *(_numpy_limit(Version(exact[0])) if exact else [])]


def two_distributions(names: list[str], where: str) -> str:
    return (
        f"{where} has more than one ONNX Runtime distribution: {', '.join(sorted(names))}. "
        "They install the same package over each other. Keep one, or let "
        "--ort=DISTRIBUTION==VERSION make a clean environment."
    )


def _is_runtime(name: str) -> bool:
    """Return whether a distribution is ORT itself, and not a plugin or an add-on of it."""
    pattern = r"(onnxruntime|ort-nightly)(-(?!ep-|extensions|genai|tools).+)?"
    return re.fullmatch(pattern, canonicalize_name(name)) is not None


def _numpy_limit(version: Version) -> list[str]:
    # These releases were built against numpy 1, but their metadata does not say so.
    return ["numpy<2"] if version.release < (1, 19) else []


def _wheel_environment(wheel: Path) -> Interpreter:
    if not wheel.is_file():
        raise InputError(f"There is no wheel at {wheel}.")
    try:
        _, version, _, _ = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename as error:
        raise InputError(f"{error}. Keep the name that the build gave the wheel.") from None
    # By content, because a rebuilt wheel keeps its name.
    with wheel.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    return _environment(wheel.name, [str(wheel.absolute()), *_numpy_limit(version)], digest)


def _python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _environment(label: str, requirements: list[str], identity: str) -> Interpreter:
    key = hashlib.sha256(f"{identity} {sys.version} {sys.platform}".encode()).hexdigest()[:10]
    folder = cache_root() / "environments" / f"{re.sub(r'[^A-Za-z0-9.]+', '-', label)[:40]}-{key}"
    python, ready = _python_in(folder), folder / "ready"
    if not (ready.exists() and python.exists()):
        console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        with _lock(folder, console):
            if not (ready.exists() and python.exists()):
                console.print(f"Installing {label} into {folder} (once)")
                shutil.rmtree(folder, ignore_errors=True)
                with console.status("installing"):
                    _uv(label, folder, "venv", "--python", sys.executable, str(folder))
                    _uv(label, folder, "pip", "install", "-p", str(python), *_TOOLS, *requirements)
                ready.touch()
    return Interpreter(python, managed=True)


def _lock(folder: Path, console: Console) -> FileLock:
    lock = FileLock(f"{folder}.lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with lock.acquire(timeout=0):
            pass
    except Timeout:
        console.print(f"Waiting for another run to install {folder.name}")
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder.parent}: {error.strerror}. "
            "Set ORT_ROUNDTRIP_CACHE to a writable folder."
        ) from None
    return lock


def _uv(label: str, folder: Path, *arguments: str) -> None:
    done = subprocess.run(
        [find_uv_bin(), "--color=never", *arguments],
        # Away from the user's project, whose own uv constraints are not meant for this.
        cwd=folder.parent,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode == 0:
        return
    shutil.rmtree(folder, ignore_errors=True)
    if _NETWORK_TROUBLE.search(" ".join(done.stderr.split())):
        cause = (
            "the package index cannot be reached. Connect once to fill the cache, "
            "or give a Python interpreter that already has this runtime."
        )
    elif "No solution found" in done.stderr:
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        cause = (
            f"no such release exists for Python {python} on this platform. "
            "`pip index versions onnxruntime` lists those that do."
        )
    else:
        cause = f"uv failed, with exit code {done.returncode}."
    raise InputError(f"Cannot install {label}: {cause}\nuv said:\n{done.stderr.strip()}")
