"""The options by which a user describes a model's inputs, as people type them."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from ort_roundtrip.errors import InputError
from ort_roundtrip.shapes.dimensions import LARGEST_SIZE
from ort_roundtrip.values.models import ModelFile

T = TypeVar("T")

_SEPARATOR = re.compile(r"\s*[,xX*\N{MULTIPLICATION SIGN}]\s*|\s+")


def whole_number(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,19}\s*", text) or int(text) > LARGEST_SIZE:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _split(text: str, example: str) -> tuple[str, str]:
    """At the last `=`, or else at the last `:`, which ORT's own tools take."""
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


def _tolerance(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number of 0 or more, such as 1e-4")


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


def add_model_options(parser: ArgumentParser) -> None:
    add_shape_options(parser)
    parser.add_argument(
        "--inputs",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="an .npz file or a test_data_set folder; repeatable (default: derived from the graph)",
    )
    parser.add_argument(
        "--rtol",
        type=_tolerance,
        metavar="X",
        help="the largest difference allowed, as a share of the output's largest value "
        "(default: from the model's own spread)",
    )


def once_each(pairs: Iterable[tuple[str, T]], flag: str) -> dict[str, T]:
    given: dict[str, T] = {}
    for name, value in pairs:
        if given.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name!r} both {given[name]} and {value}. Choose one.")
    return given


def model_file_of(path: Path, arguments: Namespace) -> ModelFile:
    return ModelFile(
        str(path),
        tuple(once_each(arguments.dim, "--dim").items()),
        tuple(once_each(arguments.shape, "--shape").items()),
        tuple(dict.fromkeys(str(each.expanduser()) for each in arguments.inputs)) or None,
        arguments.rtol,
    )
