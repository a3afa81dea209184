"""Execution providers: how to open a session on each, and what each cannot do."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ort_roundtrip.errors import InputError
from ort_roundtrip.values.steps import FixShapes, Reload

_CPU = "CPUExecutionProvider"

_OPEN = "session = ort.InferenceSession(given, options, {arguments}enable_fallback=0)"
# Older releases ignore enable_fallback, and a provider whose library is missing only warns.
_REFUSE_FALLBACK = """\
if {name!r} not in session.get_providers():
    raise RuntimeError('the session fell back from ' + {name!r} + ' to CPU')"""
_ADD_PLUGIN = """\
import {module}
if not hasattr({module}, 'is_registered'):
    ort.register_execution_provider_library({name!r}, {module}.get_library_path())
    {module}.is_registered = True
kind = provider_options['device_type']
devices = [d for d in ort.get_ep_devices() if (d.ep_name, d.device.type.name) == ({name!r}, kind)]
if not devices:
    present = [d.device.vendor + ' ' + d.device.type.name for d in ort.get_ep_devices()]
    raise RuntimeError(f'the plugin offers no {{kind}} device here; ORT sees {{present}}')
options.add_provider_for_devices(devices[:1], provider_options)"""

# A provider can be in a session and take none of its nodes. Only the profile says who ran them.
START_PROFILE = (
    "options.enable_profiling = True",
    "options.profile_file_prefix = os.path.join(root, 'profile')",
)
# Not read as JSON, because ORT does not escape the names in it.
READ_PROFILE = (
    "import re",
    "with open(session.end_profiling(), encoding='utf-8', errors='replace') as stream:",
    """    result = ran_on = sorted(set(re.findall(r'"provider" *: *"(\\w+)"', stream.read())))""",
    "os.remove(stream.name)",
)


@dataclass(frozen=True)
class Provider:
    name: str
    # Every session gets these provider options.
    options: Mapping[str, str] = field(default_factory=dict)
    # The package that adds it to a runtime which lacks it, and whether this runtime needs that.
    plugin: str | None = None
    is_plugin: bool = False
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
        """The one provider that every session has, and so the one that the others fall back to."""
        return self.name == _CPU

    @property
    def limits(self) -> dict[str, str]:
        """Each feature that a case on this provider cannot have, with the reason."""
        foreign = {
            f"fix-shapes.route={route}": f"the {route} route needs --ort-provider={short}"
            for short, other in PROVIDERS.items()
            for route in other.own_routes
            if route not in self.own_routes
        }
        return foreign | {f: f"{self.name} {reason}" for f, reason in self.refuses.items()}

    def options_script(self, more: Mapping[str, str]) -> list[str]:
        """Lines that set `provider_options`. The CPU provider has none."""
        chosen = {**self.options, **more}
        return [] if self.is_cpu else [f"provider_options = {chosen!r}"]

    def session_script(self, disabled: Sequence[str] = ()) -> list[str]:
        """Lines that make `session` from `given` (a path or bytes) and both kinds of options."""
        if self.is_cpu:
            return [self.opening_line(disabled)]
        adding = [_ADD_PLUGIN.format(module=self.plugin, name=self.name)] * self.is_plugin
        return [*adding, self.opening_line(disabled), _REFUSE_FALLBACK.format(name=self.name)]

    def opening_line(self, disabled: Sequence[str]) -> str:
        """The one of those that makes `session`. Run again, it makes another."""
        chosen = repr(_CPU) if self.is_cpu else f"({self.name!r}, provider_options)"
        arguments = "" if self.is_plugin else f"providers=[{chosen}], "
        arguments += f"disabled_optimizers={list(disabled)}, " if disabled else ""
        return _OPEN.format(arguments=arguments)


_COMPILES_NODES = {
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
    "cpu": Provider(_CPU),
    "openvino": Provider(
        "OpenVINOExecutionProvider",
        options={"device_type": "CPU", "load_config": json.dumps({"CPU": _IN_FLOAT32})},
        plugin="onnxruntime_ep_openvino",
        own_routes=("disable-dynamic-shapes", "reshape-input"),
        refuses=_COMPILES_NODES | _BEYOND_OPENVINO,
        known_builds=("onnxruntime-openvino 1.22.0", "onnxruntime-openvino 1.24.1"),
    ),
    "migraphx": Provider(
        "MIGraphXExecutionProvider",
        refuses=_COMPILES_NODES,
        dump_variable="ORT_MIGRAPHX_DUMP_MODEL_OPS",
    ),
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
