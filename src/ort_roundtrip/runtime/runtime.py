"""A runtime: one build of ORT with one provider, and the worker that holds it."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import onnx.parser
from numpy.typing import NDArray
from packaging.version import Version

from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.environments import Interpreter, interpreter_for, two_distributions
from ort_roundtrip.runtime.identity import identity
from ort_roundtrip.runtime.plugins import vulkan_remedy
from ort_roundtrip.runtime.providers import (
    READ_PROFILE,
    START_PROFILE,
    Provider,
    as_loaded,
    provider_named,
)
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.runtime.worker import Worker, WorkerFault
from ort_roundtrip.values.rows import Build

_START_SECONDS = 120
_FIND_PLUGIN = """\
import importlib.metadata, importlib.util
result = importlib.util.find_spec(module) and importlib.metadata.version(module)
"""
_NAME_PLUGIN = """\
import onnxruntime as ort
before = [device.ep_name for device in ort.get_ep_devices()]
{registering}
result = [device.ep_name for device in ort.get_ep_devices()]
for name in before:
    result.remove(name)
"""
_FIRST_WITH_PLUGINS = (1, 23)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_ONE_MATMUL = """
<ir_version: 8, opset_import: ["" : 13]>
proof (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }
"""


@dataclass(frozen=True)
class Runtime:
    interpreter: Interpreter
    worker: Worker
    distribution: str
    version: Version
    provider: Provider
    # A release that the ledger has been checked against: neither newer, nor built locally.
    is_known_release: bool
    environment: dict[str, str]
    # It did not come from a package index, or has a number that no release has.
    is_local_build: bool

    @property
    def system(self) -> str:
        return self.environment["platform"].partition(" ")[0]

    @property
    def processor(self) -> str:
        return self.environment["processor"]

    @property
    def is_on_the_ledgers_platform(self) -> bool:
        """Return whether this is x86-64 Linux. Elsewhere, other kernels may hide a listed bug."""
        return self.system == "Linux" and self.environment["platform"].endswith("x86_64")

    @property
    def is_on_a_software_driver(self) -> bool:
        return self.provider.uses_vulkan and self.environment.get("device", "").endswith("CPU")

    def __str__(self) -> str:
        return f"{self.build} on {self.provider.name}"

    @property
    def build(self) -> Build:
        label = self.environment.get("label", "")
        return Build(self.distribution, str(self.version), self.provider.name, label)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.worker.stop()


def open_runtime(spec: str | None, provider_name: str = "cpu") -> Runtime:
    provider, interpreter = provider_named(provider_name), interpreter_for(spec)
    worker = Worker(interpreter)
    try:
        about = worker.call("result = describe_runtime()", _START_SECONDS)
        if len(about["distributions"]) > 1:
            where = f"The environment of {interpreter.path}"
            raise InputError(two_distributions(about["distributions"], where))
        distribution = (about["distributions"] or ["onnxruntime"])[0]
        version = Version(about["version"])
        build = f"{distribution} {version}"
        if provider.library:
            provider = as_loaded(provider, _name_of_plugin(worker, provider, version))
            about["environment"]["plugin"] = Path(provider.library or "").name
        elif provider.name not in about["providers"]:
            plugin_version = provider.plugin and worker.call(
                _FIND_PLUGIN, _START_SECONDS, module=provider.plugin
            )
            if not plugin_version:
                raise InputError(
                    f"{build} has no {provider.name}; it has "
                    f"{', '.join(about['providers'])}. Choose a build that has it with --ort"
                    + (f", such as --ort={provider.example}." if provider.example else ".")
                )
            provider = replace(provider, is_plugin=True)
            about["environment"]["plugin"] = f"{provider.plugin} {plugin_version}"
        if not provider.is_cpu and (device := _device_that_runs(worker, provider, build)):
            about["environment"]["device"] = device
    except BaseException:
        worker.stop()
        raise
    is_release = provider.is_cpu and distribution == "onnxruntime" and version in RELEASES
    is_local = not _is_published(version, about["index_version"])
    is_known = not is_local and (is_release or build in provider.known_builds)
    environment = about["environment"] | identity(worker, is_local)
    return Runtime(
        interpreter, worker, distribution, version, provider, is_known, environment, is_local
    )


def _is_published(claimed: Version, installed_as: str | None) -> bool:
    if installed_as is None:
        return False
    versions = (claimed, Version(installed_as))
    is_final = not any(version.is_devrelease or version.local for version in versions)
    return is_final and claimed.release == versions[1].release


def smallest_model() -> NDArray[np.uint8]:
    """Return the bytes of a model with one MatMul, as an array that a worker takes."""
    return np.frombuffer(onnx.parser.parse_model(_ONE_MATMUL).SerializeToString(), np.uint8)


def _name_of_plugin(worker: Worker, guess: Provider, version: Version) -> str:
    if version.release < _FIRST_WITH_PLUGINS:
        raise InputError(f"ORT {version} takes no plugin library. Use 1.23 or later, with --ort.")
    script = _NAME_PLUGIN.format(registering=guess.registering_script())
    try:
        names: list[str] = worker.call(script, _START_SECONDS)
    except WorkerFault as fault:
        cause = " ".join(str(fault).split())
        raise InputError(
            f"ORT {version} cannot load {guess.library} as a plugin: {cause}"
        ) from None
    if not names:
        raise InputError(f"{guess.library} offers no device here. Check its hardware and driver.")
    # A plugin may add names such as NAME.AUTO to its own.
    return min(names, key=len)


def _device_that_runs(worker: Worker, provider: Provider, build: str) -> str:
    """Prove that the provider runs a node here, and return the name of its device.

    Only a plugin names its device.
    """
    script = [
        "import onnxruntime as ort",
        "root, given, options = os.getcwd(), model.tobytes(), ort.SessionOptions()",
        "devices = []",
        # Why a provider did not load is only in ORT's log.
        "ort.set_default_logger_severity(2)",
        *provider.options_script({}),
        *START_PROFILE,
        *provider.session_script(),
        "run(session, {'x': np.ones((2, 2), 'float32')})",
        *READ_PROFILE,
        "session = None",
        "ort.set_default_logger_severity(4)",
        "result = ran_on, [d.device.vendor + ' ' + d.device.type.name for d in devices[:1]]",
    ]
    model = smallest_model()
    try:
        ran_on, devices = worker.call("\n".join(script), _START_SECONDS, model=model)
        if provider.name in ran_on:
            return "".join(devices)
        cause = "it left a plain MatMul to the CPU provider"
    except WorkerFault as fault:
        cause = str(fault)
    if worker.is_running and (said := _COLOUR.sub("", worker.log())):
        cause += f"\nORT said:\n{said}"
    remedy = "Check that this machine has the provider's device and libraries."
    if provider.uses_vulkan and re.search("adapter|vulkan|device here", cause, re.I):
        remedy = vulkan_remedy()
    raise InputError(f"{build} has {provider.name}, but cannot run on it here. {remedy}\n{cause}")
