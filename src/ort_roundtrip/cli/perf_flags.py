"""The flags of `onnxruntime_perf_test`, and the case that they describe."""

import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from ort_roundtrip.cli.model_options import described, once_each
from ort_roundtrip.errors import InputError
from ort_roundtrip.measure.figures import Loop
from ort_roundtrip.settings import GATE_SEED, OPTIONS
from ort_roundtrip.shapes.dimensions import Dimension, dims_of, fed_inputs, is_free, name_of
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.steps import OrtSave, Reload

_DEFAULT_SECONDS, _DEFAULT_TIMES = 3, 1000
_LEVELS = {0: "off", 1: "basic", 2: "extended", 3: "layout", 99: "all"}
# Switches that stand for a session config entry.
_ENTRIES = {
    "-z": ("session.set_denormal_as_zero", "1"),
    "-D": ("session.intra_op.allow_spinning", "0"),
    "-Z": ("session.force_spinning_stop", "1"),
}
# These would send a session's writes past the check that the source's files are safe.
_SAVE_KEYS = ("session.optimized_model_", "session.save_", "ep.context_")
_seconds = OPTIONS["--ort-timeout"]["type"]


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) < 2**31:
            raise ArgumentTypeError(f"{text!r} is not a whole number from {least} to {2**31 - 1}")
        return int(text)

    return parse


def _dimensions(text: str) -> list[tuple[str, int]]:
    """Parse NAME:SIZE pairs. A size ends each one, since a name such as "past + 1" has spaces."""
    found = []
    for each in re.findall(r"\S.*?:\S*(?=\s|$)|\S.*", text):
        label, _, size = each.rpartition(":")
        if not label:
            raise ArgumentTypeError(f"{each!r} should be a name, a colon and a size, as in batch:1")
        found.append((label, _at_least(1)(size.removeprefix("+"))))
    return found


def _level(text: str) -> int:
    level = min(_at_least(0)(text), max(_LEVELS))
    if level not in _LEVELS:
        raise ArgumentTypeError(f"{text!r} is no level; use 0, 1, 2, 3 or 99")
    return level


def _pairs(text: str) -> list[tuple[str, str]]:
    pairs = [word.partition("|") for word in text.split()]
    if not all(key and bar for key, bar, _ in pairs):
        raise ArgumentTypeError(f'{text!r} should look like "key|value key|value"')
    return [(key, value) for key, _, value in pairs]


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("saving").add_argument
    add("-u", type=Path, metavar="PATH", help="save the optimized model here, once it is verified")
    add("--opt_data", metavar="NAME", help="its data file, relative to it")
    add(
        "--opt_weight_min_size",
        type=int,
        default=-1,
        metavar="N",
        help=f"weights of at least N bytes go to the data file (default: {OrtSave.min_size})",
    )
    add("--opt_save_prepacks", action="store_true", help="put pre-packed weights there too")
    add = parser.add_argument_group("the session").add_argument
    many: dict[str, Any] = {"default": [], "action": "extend", "type": _dimensions}
    add("-f", **many, metavar="NAME:SIZE", help="fix a free dimension by name; repeatable")
    add("-F", **many, metavar="DENOTATION:SIZE", help="the same, by denotation")
    add("-o", type=_level, default=99, metavar="LEVEL", help="0, 1, 2, 3 or 99 (default: 99, all)")
    add("-x", type=_at_least(0), default=0, metavar="N", help="threads within an operator")
    add("-y", type=_at_least(0), metavar="N", help="threads of the parallel executor")
    add("-P", action="store_true", help="use the parallel executor")
    add("-e", metavar="PROVIDER", help="cpu (default), openvino, migraphx, cuda...")
    many = {"default": [], "action": "extend", "type": _pairs, "metavar": '"K|V K|V"'}
    add("-i", **many, help="provider options")
    add("-C", **many, help="session config entries")
    for flag, entry in _ENTRIES.items():
        add(flag, dest="C", action="append_const", const=entry, help=f'-C "{"|".join(entry)}"')
    add(
        "-T",
        dest="C",
        action="append",
        type=lambda cores: ("session.intra_op_thread_affinities", cores),
        metavar="CORES",
        help="the cores of the threads within an operator",
    )
    add = parser.add_argument_group("timing").add_argument
    add("-m", choices=("duration", "times"), help="run for a time, or a number of times")
    add("-r", type=_at_least(1), metavar="N", help=f"run N times (-m times: {_DEFAULT_TIMES})")
    add("-t", type=_seconds, metavar="SECONDS", help=f"(default: {_DEFAULT_SECONDS})")
    add("-I", action="store_true", help="generate inputs, with free dimensions of 1 (always on)")
    add("-S", type=int, default=-1, metavar="SEED", help="seed of the inputs")
    add("-n", action="store_true", help="time only the creation of the session")
    add("-s", action="store_true", help="add the latency percentiles to the result file")
    add("-v", action="store_true", help=SUPPRESS)


def provider_of(flags: Namespace) -> str:
    if flags.e and flags.ort_provider:
        raise InputError("-e and --ort-provider both choose the provider. Give one of them.")
    return flags.e or flags.ort_provider or "cpu"


def loop_of(flags: Namespace) -> Loop | None:
    """Return how long to run. As in ORT's tool, -r implies `times`, and -t overrides it."""
    if flags.n:
        return None
    if flags.t is None and (flags.r or flags.m == "times"):
        return Loop(times=flags.r or _DEFAULT_TIMES)
    return Loop(seconds=flags.t or _DEFAULT_SECONDS)


def save_of(flags: Namespace) -> OrtSave | None:
    if flags.u is None:
        return None
    if flags.u.suffix.lower() == ".ort":
        return OrtSave(format="ort")
    if not flags.opt_data:
        return OrtSave()
    min_size = OrtSave.min_size if flags.opt_weight_min_size < 0 else flags.opt_weight_min_size
    data_file = Path(flags.opt_data).as_posix()
    return OrtSave(data_file=data_file, min_size=min_size, prepacks=flags.opt_save_prepacks)


def case_of(flags: Namespace, model: onnx.ModelProto) -> Case:
    for key, _ in flags.C:
        if key.startswith(_SAVE_KEYS):
            raise InputError(f"-C cannot set {key}. Save with -u and the --opt_* flags.")
    overrides = [("name", *pair) for pair in dict(flags.f).items()]
    overrides += [("denotation", *pair) for pair in dict(flags.F).items()]
    options = Options(
        level=_LEVELS[flags.o],
        prepacking=dict(flags.C).get("session.disable_prepacking") != "1",
        config=tuple(dict(flags.C).items()),
        provider_options=tuple(flags.i),
        free_dimensions=tuple(overrides),
        threads=flags.x,
        parallel_threads=(flags.y or 0) if flags.P else None,
        custom_ops=tuple(flags.custom_ops),
    )
    seed = GATE_SEED if flags.S < 0 else flags.S
    steps = filter(None, (save_of(flags), Reload(sizes=((1,),))))
    return Case(_model_file(flags, model), tuple(steps), options, seed)


def _free_dimensions(model: onnx.ModelProto) -> list[Dimension]:
    return [dim for value in fed_inputs(model) for dim in dims_of(value) if is_free(dim)]


def _model_file(flags: Namespace, model: onnx.ModelProto) -> ModelFile:
    """Return the model, with the input sizes that the overrides ask for."""
    by_name, by_denotation = dict(flags.f), {label.lower(): size for label, size in flags.F}

    def fixed_size(dim: Dimension) -> int | None:
        sizes = {by_name.get(dim.dim_param), by_denotation.get(dim.denotation.lower())} - {None}
        if len(sizes) > 1:
            raise InputError(f"-f and -F give the dimension {dim.dim_param!r} two sizes. Keep one.")
        return next(iter(sizes), None)

    fixed = [(dim, size) for dim in _free_dimensions(model) if (size := fixed_size(dim))]
    dims = {name_of(dim): size for dim, size in fixed if name_of(dim)}
    # A dimension with no name can be reached only through its input's whole shape.
    shapes = {
        value.name: tuple(
            fixed_size(dim) or dims.get(name_of(dim), 1) if is_free(dim) else dim.dim_value
            for dim in dims_of(value)
        )
        for value in fed_inputs(model)
        if any(is_free(dim) and not name_of(dim) and fixed_size(dim) for dim in dims_of(value))
    }
    given = described(ModelFile(str(flags.model)), flags)
    dims = once_each([*given.dims, *dims.items()], "--dim, with -f or -F,")
    return replace(given, dims=(*dims.items(),), shapes=(*(shapes | dict(given.shapes)).items(),))


def idle_flags(flags: Namespace, model: onnx.ModelProto, is_cpu: bool) -> Iterator[str]:
    """Yield a warning for each flag that was given and can have no effect."""
    save, free = save_of(flags), _free_dimensions(model)
    no_data_file = "without --opt_data" if save else "without -u"
    if save and save.format == "ort":
        no_data_file = "in the .ort format, which has no data file"
    reasons: dict[str, str] = {}
    if not (save and save.data_file):
        given = {
            "--opt_data": flags.opt_data,
            "--opt_weight_min_size": flags.opt_weight_min_size >= 0,
            "--opt_save_prepacks": flags.opt_save_prepacks,
        }
        reasons |= {flag: no_data_file for flag, value in given.items() if value}
    if flags.y is not None and not flags.P:
        reasons["-y"] = "without -P"
    if flags.i and is_cpu:
        reasons["-i"] = "on the CPU provider, which has no options"
    if flags.v:
        reasons["-v"] = "here: give a result file to get the time of each run"
    if flags.t and flags.r:
        reasons["-r"] = "with -t"
    if flags.m == "times" and flags.t:
        reasons["-m times"] = "with -t"
    if flags.m == "duration" and flags.r and not flags.t:
        reasons["-m duration"] = "with -r"
    if flags.n:
        reasons |= {f"-{flag}": "with -n" for flag in "mrts" if getattr(flags, flag)}
        reasons |= {"the result file": "with -n"} if flags.results else {}
    names = list(dict.fromkeys(dim.dim_param for dim in free if dim.dim_param))
    for label in dict(flags.f).keys() - set(names):
        reasons[f"-f {label}"] = f"here: the inputs' named free dimensions are {names}"
    for label in dict(flags.F):
        if label.lower() not in {dim.denotation.lower() for dim in free}:
            reasons[f"-F {label}"] = "here: no free dimension of an input has that denotation"
    return (f"{flag} has no effect {reason}" for flag, reason in reasons.items())


def idle_in_saved(
    flags: Namespace, saved: onnx.ModelProto, external: int, prepacked: int
) -> Iterator[str]:
    """Yield a warning for each flag that, as the saved model shows, had no effect."""
    if flags.opt_data and not external:
        yield "--opt_data has no effect here: no weight reaches the minimum size"
    elif flags.opt_data and flags.opt_save_prepacks and not prepacked:
        yield "--opt_save_prepacks has no effect here: ORT pre-packed none of them"
    free = _free_dimensions(saved)
    left = [label for label, _ in flags.f if any(dim.dim_param == label for dim in free)]
    left += [label for label, _ in flags.F if any(dim.denotation == label for dim in free)]
    if left:
        yield f"-f and -F have no effect here: the saved model leaves {', '.join(left)} free"
