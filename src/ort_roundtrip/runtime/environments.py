"""Turn `--ort=SPEC` into a Python interpreter that has that runtime."""

import hashlib
import importlib.metadata
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.installer import installed, newest, python_in

_FORMS = (
    "Give a version (1.23.0), pins (onnxruntime-openvino==1.24.1), a wheel or a Python interpreter."
)
_MODEL_SUFFIXES = (".onnx", ".ort", ".onnxtxt")
# A comma in brackets parts two extras. One before an operator continues a range: numpy>=1.26,<2.
_BETWEEN_PINS = re.compile(r",(?!\s*[<>=!~]|[^\[]*\])")
# The distributions of ORT and of its plugins.
_OF_ORT = re.compile(r"(onnxruntime|ort-nightly)(-(?!extensions|genai|tools).+)?")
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
        if path.is_dir() and python_in(path).is_file():
            return Interpreter(python_in(path).absolute())
        raise InputError(f"There is no Python interpreter at {spec}. {_FORMS}")
    pins = _pins(spec)
    return _environment(", ".join(pins), pins, identity=" ".join(sorted(pins)))


def spec_of_release(version: str) -> str | None:
    """Return the spec that gives a release. It is None, this interpreter, if that has it."""
    present = importlib.metadata.distributions(name="onnxruntime")
    return None if version in (each.version for each in present) else version


def _pins(spec: str) -> list[str]:
    try:
        return [f"onnxruntime=={Version(spec)}", *_numpy_limit(Version(spec))]
    except InvalidVersion:
        pass
    try:
        wanted = [Requirement(part) for part in _BETWEEN_PINS.split(spec)]
    except InvalidRequirement:
        raise InputError(f"Cannot read the runtime {spec!r}. {_FORMS}") from None
    of_ort = [pin for pin in wanted if _OF_ORT.fullmatch(canonicalize_name(pin.name))]
    for pin in of_ort:
        # The cache goes by the pins, and would keep the first release that a bare name gave.
        if not (pin.url or _version_of(pin)):
            pin.specifier = newest(pin)
    runtimes = [pin for pin in of_ort if not _is_plugin(pin)]
    if not runtimes:
        remedy = f"A plugin goes beside one: onnxruntime,{spec}" if of_ort else _FORMS
        raise InputError(f"{spec!r} names no ONNX Runtime distribution. {remedy}")
    if len({canonicalize_name(pin.name) for pin in runtimes}) > 1:
        raise InputError(two_distributions([pin.name for pin in runtimes], repr(spec)))
    return [*map(str, wanted), *_numpy_limit(_version_of(runtimes[0]))]


def _version_of(pin: Requirement) -> Version | None:
    exact = (s.version for s in pin.specifier if s.operator == "==" and "*" not in s.version)
    return next(map(Version, exact), None)


def two_distributions(names: list[str], where: str) -> str:
    return (
        f"{where} has more than one ONNX Runtime distribution: {', '.join(sorted(names))}. "
        "They install the same package over each other. Keep one, or let "
        "--ort=DISTRIBUTION==VERSION make a clean environment."
    )


def _is_plugin(pin: Requirement) -> bool:
    name, version = canonicalize_name(pin.name), _version_of(pin)
    # Before 2.0, onnxruntime-qnn was a whole build of ORT.
    return "-ep-" in name or (name == "onnxruntime-qnn" and not (version and version.major < 2))


def _numpy_limit(version: Version | None) -> list[str]:
    # These releases were built against numpy 1, but their metadata does not say so.
    return ["numpy<2"] if version and version.release < (1, 19) else []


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


def _environment(label: str, requirements: list[str], identity: str) -> Interpreter:
    return Interpreter(installed(label, requirements, identity), managed=True)
