"""A command line for `onnxruntime_perf_test`, which Abseil parses, respelled for argparse.

Abseil takes one dash or two before any name, `=` or a space before a value, and `--noX` or
`--X=false` to turn a switch off.
"""

import re
from collections.abc import Iterable

from ort_roundtrip.errors import InputError

_SWITCHES = {*"DInPsvzZ", "opt_save_prepacks"}
_NUMBERS = {*"orStxy", "opt_weight_min_size"}
# To the original, an empty one is one that was not given.
_TEXTS = {*"CeFfimTu", "opt_data"}
_UNSUPPORTED_SWITCHES = {
    *"AglMqX",
    *("compile_binary_embed", "compile_ep_context", "compile_only", "enable_telemetry"),
    *("list_ep_devices", "plugin_ep_force_cpu_allocator"),
}
# Each with its default, which asks for nothing and is therefore accepted.
_UNSUPPORTED_VALUES = {
    **{"c": "1", "d": "0", "spin_duration_us": "-1", "spin_backoff_max": "1"},
    **{"hold_ms_after_session_creation": "0", "telemetry_smoke_sessions": "1"},
    "compile_model_path": "model_ctx.onnx",
    **dict.fromkeys(("p", "R", "data_shape", "enable_cuda_mempool", "flagfile"), ""),
    **dict.fromkeys(("plugin_ep_libs", "plugin_ep_options", "plugin_eps"), ""),
    **dict.fromkeys(("filter_ep_devices", "select_ep_devices", "shrink_arena_between_runs"), ""),
}
_TRUTH = {
    **dict.fromkeys(("1", "t", "true", "y", "yes"), True),
    **dict.fromkeys(("0", "f", "false", "n", "no"), False),
}


def respelled(words: Iterable[str]) -> list[str]:
    """Respell Abseil's flags for argparse, and leave any other word as it is."""
    spelled: list[str] = []
    switches: dict[str, bool] = {}
    rest = iter(words)
    for word in rest:
        found = re.fullmatch(r"--?(\w+)(?:=(.*))?", word, re.DOTALL)
        name, value = found.groups() if found else ("", None)
        if word == "--":
            spelled += [word, *rest]
        elif name in ("h", "help"):
            return ["--help"]
        elif name.removeprefix("no") in _SWITCHES | _UNSUPPORTED_SWITCHES:
            switches[name.removeprefix("no")] = _is_on(word, name, value)
        elif name in {*_NUMBERS, *_TEXTS, *_UNSUPPORTED_VALUES}:
            spelled += _with_value(name, next(rest, None) if value is None else value)
        else:
            spelled.append(word)
    turned_on = [name for name, is_on in switches.items() if is_on]
    for name in _UNSUPPORTED_SWITCHES.intersection(turned_on):
        raise _refusal(name)
    return [*map(_flag, turned_on), *spelled]


def _flag(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name}"


def _is_on(word: str, name: str, value: str | None) -> bool:
    if value is None:
        return not name.startswith("no")
    if name.startswith("no") or value.strip().lower() not in _TRUTH:
        flag = _flag(name.removeprefix("no"))
        raise InputError(f"Cannot read {word}. Write {flag}, {flag}=true or {flag}=false.")
    return _TRUTH[value.strip().lower()]


def _with_value(name: str, value: str | None) -> list[str]:
    if name in _UNSUPPORTED_VALUES:
        if value != _UNSUPPORTED_VALUES[name]:
            raise _refusal(name)
        return []
    if value is None:
        raise InputError(f"{_flag(name)} needs a value.")
    if name in _NUMBERS:
        value = value.strip().removeprefix("+")
    return [f"{_flag(name)}={value}"] if value or name in _NUMBERS else []


def _refusal(name: str) -> InputError:
    return InputError(
        f"{_flag(name)} is a flag of onnxruntime_perf_test that perf does not support. "
        "Leave it out; `ort-roundtrip perf --help` lists those that it does."
    )
