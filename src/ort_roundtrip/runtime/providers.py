"""Execution providers, and the script lines that open a session on each."""

from dataclasses import dataclass

from ort_roundtrip.errors import InputError


@dataclass(frozen=True)
class Provider:
    name: str

    def session_script(self) -> str:
        """Lines that make `session` from `given` (a path or bytes) and `options`."""
        return (
            f"session = ort.InferenceSession(given, options, providers=[{self.name!r}], "
            "enable_fallback=0)"
        )


PROVIDERS = {
    "cpu": Provider("CPUExecutionProvider"),
    "openvino": Provider("OpenVINOExecutionProvider"),
    "migraphx": Provider("MIGraphXExecutionProvider"),
}


def provider_named(name: str) -> Provider:
    for short, provider in PROVIDERS.items():
        if name.lower() in (short, provider.name.lower()):
            return provider
    if not name.endswith("ExecutionProvider"):
        raise InputError(
            f"There is no provider {name!r}. Use {', '.join(PROVIDERS)}, "
            "or a full name such as CUDAExecutionProvider."
        )
    return Provider(name)
