"""`ort-roundtrip rewrite IN OUT`."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ort_roundtrip.cli.common import say
from ort_roundtrip.cli.model_options import (
    add_library_option,
    add_shape_options,
    once_each,
    whole_number,
)
from ort_roundtrip.errors import InputError
from ort_roundtrip.values.case import Options
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.steps import Externalize
from ort_roundtrip.workflows.rewrite import Rewrite, rewrite_model


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="IN", help="an ONNX model")
    parser.add_argument(
        "target", metavar="OUT", help="the model to write, beside OUT.data; may be IN"
    )
    add_shape_options(parser)
    add_library_option(parser)
    parser.add_argument(
        "--min-size",
        type=whole_number,
        default=Externalize.threshold,
        metavar="BYTES",
        help="a smaller tensor stays inline (default: %(default)s)",
    )
    parser.add_argument(
        "--checksum",
        action="store_true",
        help="note the data file's SHA-1 in the model, so that `audit` sees a changed byte",
    )
    parser.add_argument(
        "--no-verify",
        dest="verify",
        action="store_false",
        help="write fixed shapes without first running the result against IN",
    )


def main(arguments: Namespace) -> int:
    source, target = arguments.source, Path(arguments.target)
    # A Path forgets the slash at the end.
    if os.path.basename(arguments.target) in ("", ".", ".."):  # noqa: PTH119
        example = target / f"{source.stem}.onnx"
        raise InputError(f"OUT is a folder, not a file. Name the file to write, such as {example}.")
    dims, shapes = once_each(arguments.dim, "--dim"), once_each(arguments.shape, "--shape")
    given = ModelFile(str(source), tuple(dims.items()), tuple(shapes.items()))
    options = Options(custom_ops=tuple(arguments.custom_ops))
    job = Rewrite(given, target, arguments.min_size, arguments.checksum, arguments.verify, options)
    return 0 if rewrite_model(job, say) else 1
