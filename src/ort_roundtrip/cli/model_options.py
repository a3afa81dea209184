"""The options by which a user describes a model's inputs, as people type them."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from ort_roundtrip.errors import InputError
from ort_roundtrip.settings import OPTIONS, add_options
from ort_roundtrip.shapes.dimensions import LARGEST_SIZE
from ort_roundtrip.user_models.plan import (
    MEASURES,
    SKIPPABLE,
    STEP_SECONDS,
    Plan,
    level_named,
    library_at,
    limit_of,
    samples_of,
    step_named,
    threads_of,
)
from ort_roundtrip.values.models import ModelFile

T = TypeVar("T")

_SEPARATOR = re.compile(r"\s*[,xX*\N{MULTIPLICATION SIGN}]\s*|\s+")


def whole_number(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,19}\s*", text) or int(text) > LARGEST_SIZE:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _split(text: str, example: str) -> tuple[str, str]:
    """Split a name from its value at the last `=`, or else at the last `:`, as ORT's tools do."""
    name, _, value = text.rpartition("=" if "=" in text else ":")
    if not name.strip():
        raise ArgumentTypeError(f"{text!r} is not of the form {example}")
    return name.strip(), value.strip()


def _dim(text: str) -> tuple[str, int]:
    name, size = _split(text, "NAME=SIZE, such as batch_size=1")
    return name, whole_number(size)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    example = "INPUT=SIZES, such as input_ids=1,128"
    name, sizes = _split(text, example)
    if sizes[:1] + sizes[-1:] in ("[]", "()"):
        sizes = sizes[1:-1].strip().removesuffix(",")
        if not sizes:
            return name, ()
    try:
        return name, tuple(map(whole_number, _SEPARATOR.split(sizes)))
    except ArgumentTypeError as error:
        raise ArgumentTypeError(f"in {text!r}, {error}; use {example}") from None


def argument_type(read: Callable[[str], T]) -> Callable[[str], T]:
    def parse(text: str) -> T:
        try:
            return read(text)
        except InputError as error:
            raise ArgumentTypeError(str(error)) from None

    return parse


def _tolerance(measure: str, text: str) -> tuple[str, str, float]:
    output, _, number = text.rpartition("=")
    return output.strip(), measure, limit_of(measure, number.strip())


def _config_entry(text: str) -> tuple[str, str]:
    """Split a key from its value at the first `=`, or at the `|` of onnxruntime_perf_test."""
    key, separator, value = text.partition("=" if "=" in text else "|")
    if not key.strip() or not separator:
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE, such as session.disable_prepacking=1")
    return key.strip(), value.strip()


def add_shape_options(parser: ArgumentParser) -> None:
    for flag, kind, metavar, about in (
        ("--dim", _dim, "NAME=SIZE", "the size of a named dimension"),
        ("--shape", _shape, "INPUT=1,128", "the whole shape of an input"),
    ):
        parser.add_argument(
            flag,
            type=kind,
            action="append",
            default=[],
            metavar=metavar,
            help=f"{about}; repeatable",
        )


def add_library_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--custom-ops",
        type=argument_type(library_at),
        action="append",
        default=[],
        metavar="LIBRARY",
        help="a shared library of custom operators that the model needs; repeatable",
    )


def add_model_options(parser: ArgumentParser) -> None:
    add_shape_options(parser)
    add_library_option(parser)
    parser.add_argument(
        "--inputs",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="an .npz file or a test_data_set folder; repeatable (default: derived from the graph)",
    )
    for measure, about in MEASURES.items():
        parser.add_argument(
            f"--{measure}",
            type=argument_type(partial(_tolerance, measure)),
            action="append",
            dest="tolerances",
            default=[],
            metavar="[OUTPUT=]X",
            help=f"{about}; repeatable",
        )


def add_plan_options(parser: ArgumentParser) -> None:
    """Add the options that `check` and `compare` share."""
    add_model_options(parser)
    parser.add_argument(
        "--samples",
        type=argument_type(lambda text: samples_of(whole_number(text))),
        metavar="N",
        help="how many sets of inputs to derive (default: 2)",
    )
    parser.add_argument(
        "--level",
        type=argument_type(level_named),
        help="the optimizer's: off, basic, extended, layout or all (default: all)",
    )
    parser.add_argument(
        "--threads",
        type=argument_type(lambda text: threads_of(whole_number(text))),
        metavar="N",
        help="within an operator; at 0, ORT chooses (default: 1)",
    )
    parser.add_argument(
        "--config",
        type=_config_entry,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a session config entry; repeatable",
    )
    parser.add_argument(
        "--skip",
        type=argument_type(lambda text: [*map(step_named, text.split(","))]),
        action="extend",
        default=[],
        metavar="STEP",
        help=f"leave out a step: {', '.join(SKIPPABLE)}; repeatable",
    )
    parser.add_argument(
        "--timing-seconds",
        type=whole_number,
        default=STEP_SECONDS,
        metavar="N",
        help="about the longest that one step is timed for; 0 times nothing (default: %(default)s)",
    )
    unused = ("--ort-model", "--ort-explore")
    add_options(parser.add_argument, (name for name in OPTIONS if name not in unused))


def once_each(pairs: Iterable[tuple[str, T]], flag: str) -> dict[str, T]:
    given: dict[str, T] = {}
    for name, value in pairs:
        if given.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name!r} both {given[name]} and {value}. Choose one.")
    return given


def described(model: ModelFile, arguments: Namespace) -> ModelFile:
    """Return `model` with the command line's sizes, inputs and tolerances in place of its own."""
    inputs = tuple(dict.fromkeys(str(each.expanduser()) for each in arguments.inputs))
    return replace(
        model,
        dims=tuple((dict(model.dims) | once_each(arguments.dim, "--dim")).items()),
        shapes=tuple((dict(model.shapes) | once_each(arguments.shape, "--shape")).items()),
        inputs=inputs or model.inputs,
    ).with_tolerances(arguments.tolerances)


def with_arguments(plan: Plan, arguments: Namespace) -> Plan:
    options = replace(
        plan.options,
        level=arguments.level or plan.options.level,
        threads=plan.options.threads if arguments.threads is None else arguments.threads,
        config=tuple((dict(plan.options.config) | once_each(arguments.config, "--config")).items()),
        custom_ops=tuple(dict.fromkeys(arguments.custom_ops)) or plan.options.custom_ops,
    )
    model, skipped = described(plan.model, arguments), plan.skipped.union(arguments.skip)
    samples = arguments.samples or plan.samples
    return replace(plan, model=model, options=options, skipped=skipped, samples=samples)
