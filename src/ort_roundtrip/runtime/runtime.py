"""A runtime: one build of ORT with one provider, and the worker that holds it."""

from dataclasses import dataclass
from types import TracebackType
from typing import Self

from packaging.version import Version

from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.environments import Interpreter, interpreter_for, two_distributions
from ort_roundtrip.runtime.providers import Provider, provider_named
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.runtime.worker import Worker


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

    def __str__(self) -> str:
        return f"{self.distribution} {self.version} on {self.provider.name}"

    def to_json(self) -> dict[str, str]:
        return {
            "distribution": self.distribution,
            "version": str(self.version),
            "provider": self.provider.name,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.worker.stop()


def open_runtime(spec: str | None, provider_name: str = "cpu") -> Runtime:
    provider, interpreter = provider_named(provider_name), interpreter_for(spec)
    worker = Worker(interpreter)
    try:
        about = worker.call("result = describe_runtime()", timeout=120)
        if len(about["distributions"]) > 1:
            where = f"The environment of {interpreter.path}"
            raise InputError(two_distributions(about["distributions"], where))
        distribution = (about["distributions"] or ["onnxruntime"])[0]
        version = Version(about["version"])
        if provider.name not in about["providers"]:
            raise InputError(
                f"{distribution} {version} has no {provider.name}; it has "
                f"{', '.join(about['providers'])}. Choose a build that has it with --ort."
            )
    except BaseException:
        worker.stop()
        raise
    is_known = about["from_index"] and distribution == "onnxruntime" and version in RELEASES
    return Runtime(
        interpreter, worker, distribution, version, provider, is_known, about["environment"]
    )
