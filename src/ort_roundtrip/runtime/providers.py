"""Execution providers: how to open a session on each, and what each cannot do."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime import plugins
from ort_roundtrip.values.steps import FixShapes, Reload

_CPU = "CPUExecutionProvider"
# Any other comma is part of a value, such as one in JSON.
_BEFORE_AN_OPTION = re.compile(r"\s*,(?=\s*[\w.]+\s*=)")
_LIBRARY = re.compile(r"\.(so[.\d]*|dll|dylib)$", re.I)

_OPEN = "session = ort.InferenceSession(given, options, {arguments}enable_fallback=0)"
# Up to 1.22, ORT ignores enable_fallback: it would retry a failed load or run on the CPU provider.
# In any release, a provider whose library is missing only warns.
_REFUSE_FALLBACK = """
session.disable_fallback()
if {name!r} not in session.get_providers():
    raise RuntimeError('the session fell back from ' + {name!r} + ' to CPU')"""

# A provider can be in a session and take none of its nodes. Only the profile says who ran them.
START_PROFILE = (
    "options.enable_profiling = True",
    "options.profile_file_prefix = os.path.join(root, 'profile')",
)
# Not read as JSON, because ORT does not escape the names in it. To copy a value is no work.
READ_PROFILE = (
    "import collections, re",
    "with open(session.end_profiling(), encoding='utf-8', errors='replace') as stream:",
    """    work = ''.join(row for row in stream if not re.search('"op_name" *: *"Memcpy', row))""",
    """result = ran_on = dict(collections.Counter(re.findall('"provider" *: *"(.*?)"', work)))""",
    "os.remove(stream.name)",
)


@dataclass(frozen=True)
class Provider:
    name: str
    # Every session gets these provider options.
    options: Mapping[str, str] = field(default_factory=dict)
    # Those of them that the user gave.
    given_options: Mapping[str, str] = field(default_factory=dict)
    # Lines to run before a session is given this provider.
    setup: tuple[str, ...] = ()
    # A spec for --ort that has it.
    example: str | None = None
    # The package that adds it to a runtime which lacks it, and whether this runtime needs that.
    plugin: str | None = None
    is_plugin: bool = False
    # The path of a plugin's library, in place of that package.
    library: str | None = None
    # It can run on a software Vulkan driver.
    uses_vulkan: bool = False
    # A generated model's control runs on the CPU provider. This one's own sessions share their
    # device, and with it any stale shader or buffer, so they cannot check each other.
    is_held_to_cpu: bool = True
    # The ways to fix shapes that are options of this provider alone.
    own_routes: tuple[str, ...] = ()
    # The features that it does not take, spelled as in the coverage report, each with the reason.
    refuses: Mapping[str, str] = field(default_factory=dict)
    # With this variable set, it writes the model that it is given to the working folder.
    dump_variable: str | None = None
    # The builds that its ledger entries were checked against.
    known_builds: tuple[str, ...] = ()

    @property
    def is_cpu(self) -> bool:
        """Return whether this is the CPU provider, which all the others fall back to."""
        return self.name == _CPU

    @property
    def limits(self) -> dict[str, str]:
        """Return each feature that a case on this provider cannot have, with the reason."""
        foreign = {
            f"fix-shapes.route={route}": f"the {route} route needs --ort-provider={short}"
            for short, other in PROVIDERS.items()
            for route in other.own_routes
            if route not in self.own_routes
        }
        return foreign | {f: f"{self.name} {reason}" for f, reason in self.refuses.items()}

    def options_script(self, more: Mapping[str, str]) -> list[str]:
        """Return the lines that set `provider_options`. The CPU provider has none."""
        chosen = {**self.options, **more}
        return [] if self.is_cpu else [f"provider_options = {chosen!r}"]

    def session_script(self, disabled: Sequence[str] = ()) -> list[str]:
        """Return the lines that make `session` from `given` (a path or bytes) and the options."""
        return [*self._preparing_script(), self.opening_line(disabled)]

    def adding_script(self) -> list[str]:
        """Return the lines that put this provider into `options`, where ModelCompiler looks."""
        adding = f"options.add_provider({self.name!r}, provider_options)"
        return [*self._preparing_script(), *([] if self.is_cpu or self.is_plugin else [adding])]

    def _preparing_script(self) -> list[str]:
        adding = [self.registering_script(), plugins.adding(self.name)] if self.is_plugin else []
        return [*self.setup, *adding]

    def registering_script(self) -> str:
        return plugins.registering(self.name, self.plugin, self.library, self.uses_vulkan)

    def opening_line(self, disabled: Sequence[str]) -> str:
        """Return only the call of InferenceSession and its checks, which can be run again."""
        chosen = repr(_CPU) if self.is_cpu else f"({self.name!r}, provider_options)"
        arguments = "" if self.is_plugin else f"providers=[{chosen}], "
        arguments += f"disabled_optimizers={list(disabled)}, " if disabled else ""
        checks = "" if self.is_cpu else _REFUSE_FALLBACK.format(name=self.name)
        return _OPEN.format(arguments=arguments) + checks


COMPILES_NODES = {
    "step=save": "compiles its nodes, and ORT saves no model that has compiled nodes",
    "step=compile": "would put its weights in a context blob, which cannot be audited",
}


def _each(axis: str, choices: str, reason: str) -> dict[str, str]:
    return {f"{axis}={choice}": reason for choice in choices.split()}


_EMPTY_TENSORS = [
    "block.size=0",
    "recipe.static_rows=0",
    *(f"fix-shapes.sizes={sizes}" for sizes in FixShapes.axes()["sizes"] if 0 in sizes),
    *(f"reload.sizes={runs}" for runs in Reload.axes()["sizes"] if any(0 in s for s in runs)),
]
# OpenVINO fails on most models of these kinds as they are, before any weight has moved.
_BEYOND_OPENVINO = {
    **_each("block.owners", "if loop scan", "cannot read most graphs that have control flow"),
    **_each("block.role", "output shared copy", "loses an output that depends on no input"),
    "block.kind=passthrough": "loses an output that depends on no input",
    **dict.fromkeys(_EMPTY_TENSORS, "fails on most tensors that have no elements"),
}
# Left to itself, OpenVINO computes in bfloat16 on the processors that have that, and on those with
# VNNI it rounds the input of a quantized MatMul to 8 bits.
_IN_FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}

PROVIDERS = {
    "cpu": Provider(_CPU, is_held_to_cpu=False),
    "cuda": Provider(
        "CUDAExecutionProvider",
        # TF32, the default, keeps 10 bits of a float32's 23.
        options={"use_tf32": "0"},
        # Nothing else finds the libraries that pip installed. ORT has this call from 1.21.
        setup=("if hasattr(ort, 'preload_dlls'):", "    ort.preload_dlls()"),
        example="'onnxruntime-gpu[cuda,cudnn]'",
    ),
    "webgpu": Provider(
        "WebGpuExecutionProvider",
        example="onnxruntime,onnxruntime-ep-webgpu",
        plugin="onnxruntime_ep_webgpu",
        uses_vulkan=True,
    ),
    "openvino": Provider(
        "OpenVINOExecutionProvider",
        options={"device_type": "CPU", "load_config": json.dumps({"CPU": _IN_FLOAT32})},
        example="onnxruntime-openvino",
        plugin="onnxruntime_ep_openvino",
        # Each of its sessions compiles for itself, in the CPU's memory.
        is_held_to_cpu=False,
        own_routes=("disable-dynamic-shapes", "reshape-input"),
        refuses=COMPILES_NODES | _BEYOND_OPENVINO,
        known_builds=("onnxruntime-openvino 1.22.0", "onnxruntime-openvino 1.24.1"),
    ),
    "migraphx": Provider(
        "MIGraphXExecutionProvider",
        refuses=COMPILES_NODES,
        dump_variable="ORT_MIGRAPHX_DUMP_MODEL_OPS",
    ),
    "qnn": Provider(
        "QNNExecutionProvider",
        example="onnxruntime,onnxruntime-qnn",
        plugin="onnxruntime_qnn",
        refuses=COMPILES_NODES,
    ),
}
# The other providers that onnxruntime_perf_test has a short name for.
_OTHERS = "ACL ArmNN CoreML Dml Dnnl Nnapi NvTensorRTRTX ROCM SNPE Tensorrt VitisAI VSINPU Xnnpack"


def provider_named(spec: str) -> Provider:
    """Parse a name or a library's path, and any options, as in `webgpu,preferredLayout=NCHW`."""
    name, *pairs = _BEFORE_AN_OPTION.split(spec.strip())
    is_path = _LIBRARY.search(name) or Path(name).name != name
    provider = _of_library(Path(name).expanduser()) if is_path else _by_name(name)
    if pairs and provider.is_cpu:
        raise InputError(f"The CPU provider has no options, and {spec!r} gives it some.")
    given = {key.strip(): value.strip() for key, _, value in (p.partition("=") for p in pairs)}
    return replace(provider, options={**provider.options, **given}, given_options=given)


def _by_name(name: str) -> Provider:
    others = {short.lower(): Provider(f"{short}ExecutionProvider") for short in _OTHERS.split()}
    for short, provider in (PROVIDERS | others).items():
        if name.lower() in (short, provider.name.lower()):
            return provider
    if not name.endswith("ExecutionProvider"):
        raise InputError(
            f"There is no provider {name!r}. Use {', '.join(PROVIDERS)}, a full name such as "
            "DmlExecutionProvider, or the path of a plugin's library. Add options as ,KEY=VALUE."
        )
    return Provider(name)


def _of_library(path: Path) -> Provider:
    """Return a library's provider under a guessed name. Loading it tells the real one."""
    if not path.is_file():
        raise InputError(f"There is no plugin library at {path}.")
    known = (p.name for short, p in PROVIDERS.items() if p.plugin and short in path.name.lower())
    name, library = next(known, "PluginExecutionProvider"), str(path.absolute())
    return Provider(name, library=library, is_plugin=True, uses_vulkan=True)


def as_loaded(guess: Provider, name: str) -> Provider:
    """Return a library's provider, with all that is known of the provider of that name."""
    known = next((each for each in PROVIDERS.values() if each.name == name), Provider(name))
    return replace(
        known,
        options={**known.options, **guess.given_options},
        given_options=guess.given_options,
        library=guess.library,
        is_plugin=True,
        known_builds=(),
    )
