"""`ort-roundtrip rewrite IN OUT`."""

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx

from ort_roundtrip.cli.common import say
from ort_roundtrip.cli.model_options import add_shape_options, once_each, whole_number
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.wording import size_text
from ort_roundtrip.shapes.dimensions import fed_inputs, is_static, listed, shape_text
from ort_roundtrip.shapes.propagate import fix_and_propagate, unresolved
from ort_roundtrip.storage.intake import read_sound_model
from ort_roundtrip.storage.publish import publish
from ort_roundtrip.storage.refusals import refusals
from ort_roundtrip.storage.stamp import Stamp
from ort_roundtrip.storage.tensors import is_external
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.storage.writer import shipping_layout
from ort_roundtrip.values.steps import Externalize

_SECONDS_BETWEEN_REPORTS = 1.0
# Inference takes about a second on a graph this large.
_MANY_NODES = 5000


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="IN", help="an ONNX model")
    parser.add_argument(
        "target", metavar="OUT", help="the model to write, beside OUT.data; may be IN"
    )
    add_shape_options(parser)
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


def main(arguments: Namespace) -> int:
    source, target = arguments.source, Path(arguments.target)
    # A Path forgets the slash at the end.
    if os.path.basename(arguments.target) in ("", ".", ".."):  # noqa: PTH119
        example = target / f"{source.stem}.onnx"
        raise InputError(f"OUT is a folder, not a file. Name the file to write, such as {example}.")
    dims, shapes = once_each(arguments.dim, "--dim"), once_each(arguments.shape, "--shape")
    layout = shipping_layout(arguments.min_size)
    with Stamp(source).held() as stamp:
        model, _ = read_sound_model(source)
        if dims or shapes:
            if len(model.graph.node) >= _MANY_NODES:
                print(f"inferring the shapes of {len(model.graph.node):,} nodes", file=sys.stderr)
            fix_and_propagate(model, source.parent, shapes, dims)
        data, unused = publish(model, stamp, target, layout, _with_progress, arguments.checksum)
    say(f"wrote {target} ({size_text(target.stat().st_size)})")
    if data:
        places = [is_external(held.tensor) for held in held_tensors(model)]
        share = f"{sum(places):,} of {len(places):,} tensors"
        say(f"wrote {data} ({size_text(data.stat().st_size)}, {share})")
    else:
        say(
            f"no data file: no tensor that may be external has --min-size, {layout.threshold} bytes"
        )
    if unused:
        say(f"no longer used by it, and left in place: {listed(map(str, unused))}")
    if refusal := next(refusals(model, target), None):
        say(f"warning: {refusal.message}")
    say(*_still_dynamic(model, was_inferred=bool(dims or shapes)))
    return 0


def _with_progress(parts: Iterable[bytes], what: str, size: int) -> Iterator[bytes]:
    """Plain lines, which a CI log shows as well as a terminal does."""
    done, reported = 0, time.monotonic()
    for part in parts:
        yield part
        done += len(part)
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            print(f"{what}: {done / max(size, 1):.0%} of {size_text(size)}", file=sys.stderr)
            reported = time.monotonic()


def _still_dynamic(model: onnx.ModelProto, was_inferred: bool) -> list[str]:
    graph, lines = model.graph, []
    for role, values in (("inputs", fed_inputs(model)), ("outputs", graph.output)):
        if dynamic := [f"{v.name} {shape_text(v)}" for v in values if not is_static(v)]:
            lines.append(f"{role} still dynamic: {listed(dynamic)}")
    if was_inferred and (left := list(unresolved(graph))):
        (name, node), made = left[0], sum(bool(n) for each in graph.node for n in each.output)
        lines.append(
            f"{len(left):,} of {made:,} values have no known fixed shape; the first is {name} "
            f"({node.op_type}), so inference stops at the node {node.name or name!r}"
        )
    return lines or ["all shapes are fixed" if was_inferred else "inputs and outputs are fixed"]
