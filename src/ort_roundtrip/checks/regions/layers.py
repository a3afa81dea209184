"""Rank the regions of a second file by the error that each adds to the first file's values.

Each region of the second file gets the values of the first, so a damaged layer cannot spoil the
figures of those after it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto

from ort_roundtrip.checks.regions.pairs import Pair
from ort_roundtrip.checks.regions.preview import Identical
from ort_roundtrip.checks.regions.sides import OBSTACLES
from ort_roundtrip.checks.regions.walk import Walk, is_tensor, localize, region_of
from ort_roundtrip.checks.regions.weights import constants_of, relative_error, weight_errors
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.shapes.graph import Graph, Part, Values, reads
from ort_roundtrip.values.arrays import Array, arrays
from ort_roundtrip.values.localization import PLAIN_ROUNDING, Localization, Region
from ort_roundtrip.values.rows import LayerRow

_CONVERTERS = ("QuantizeLinear", "DequantizeLinear")
# A quantizer drops an activation whose work the range of a QuantizeLinear does.
_ABSORBED = ("Relu", "Clip", *_CONVERTERS)
# Regions stand out if they add so many times the error of the next, and are at most this share.
_STANDING_OUT, _MOST_STANDING_OUT = 3, 0.25
# A value with a larger error may be damaged, or may have another meaning in the second file.
_FAR = 0.2


def between_files(
    first: Graph, second: Graph, feed: Values, outputs: Collection[str]
) -> Localization:
    """Compare two files region by region and, if they differ by more than rounding, rank those."""
    found = localize(first, second, feed, outputs, None)
    if found.wrong:
        feed = first.by_input(feed)
        with suppress(*OBSTACLES):
            first, second = first.taking_branches(feed), second.taking_branches(feed)
            return _Survey(second, first, feed, outputs).ranked(found)
    return found


class _Survey(Walk):
    """A survey is a walk that no difference stops. Here `ours` is the second file."""

    def __init__(self, second: Graph, first: Graph, feed: Values, outputs: Collection[str]) -> None:
        self._rows: list[LayerRow] = []
        self._regions: list[Region] = []
        self._weights: dict[str, float] = {}
        # For a value that is far from the first file's: the depths of the regions that moved it.
        self._causes: dict[str, set[int]] = {}
        super().__init__(second, first, feed, outputs, None)

    def ranked(self, found: Localization) -> Localization:
        self.to_the_end()
        rows = sorted(self._rows, key=lambda row: -row.error)
        errors = [row.error for row in rows if row.error > PLAIN_ROUNDING]
        for row in rows[: _standing_out(errors)]:
            row.stands_out = True
        worst = self._regions[rows[0].depth] if errors[1:] else None
        if worst and found.wrong and not set(worst.nodes) <= set(found.wrong.nodes):
            # Where many regions differ, as after quantizing, the first of them says nothing.
            found = replace(found, wrong=worst, how="")
        weights = sorted(self._weights.items(), key=lambda each: -each[1])
        return replace(found, layers=tuple(rows), weights=tuple(weights))

    def _shared(self, feed: Values) -> Iterator[Pair]:
        """Pair each value, once it is quantized and dequantized, with the one it stands for."""
        first, second = (each.part(self._outputs, feed) for each in (self._theirs, self._ours))
        known, stems = {*first.made, *feed}, {name: name for name in feed}
        for node in (node for node in second.nodes if not stems.keys().isdisjoint(reads(node))):
            for name in filter(None, node.output):
                stems[name] = name
                if name not in known and node.op_type in _CONVERTERS:
                    stems[name] = stems.get(node.input[0], name)
                elif name not in known and node.op_type.startswith(("QLinear", "QGemm")):
                    stems[name] = name.removesuffix("_quantized")
        readers, others, taken = _readers(second), _readers(first), set(stems.values())
        for name, stem in stems.items():
            is_converted = all(node.op_type in _CONVERTERS for node in readers[name])
            if stem in known and name not in feed and not is_converted:
                while len(others[stem]) == 1 and (after := others[stem][0]).op_type in _ABSORBED:
                    if after.output[0] in taken:
                        break
                    stem = after.output[0]
                yield Pair(name, stem)

    def _accept(self, pairs: list[Pair], identical: list[Identical]) -> dict[str, Any]:
        mine, other = self._parts(pairs)
        self._note(pairs[0], mine, other, 0.0)
        self._causes |= {pair.ours: self._causes_of(mine) for pair in pairs}
        return super()._accept(pairs, identical)

    def _causes_of(self, mine: Part) -> set[int]:
        return {depth for name in mine.inputs for depth in self._causes.get(name, ())}

    def _compare(self, pairs: list[Pair]) -> dict[str, Any]:
        mine, other = self._parts(pairs)
        model = self._ours.model(mine, self._agreed, [pair.ours for pair in pairs])
        feeds = [{name: each[name] for name in mine.inputs} for each in (self._agreed, self._own)]
        causes, runs = self._causes_of(mine), []
        with suppress(WorkerFault):
            runs = self._ours.run(model, feeds) if causes else []
        runs = runs or self._ours.run(model, feeds[:1])
        unknown = [*{pair.theirs: None for pair in pairs if pair.theirs not in self._got}]
        wanted = self._got | (self._theirs.compute(unknown, self._got) if unknown else {})
        measured = [self._measure(pairs, wanted, made, model) for made in runs]
        (errors, shared), own_error = measured[0], max(measured[-1][0], default=0.0)
        error = max(errors, default=0.0)
        if error > PLAIN_ROUNDING and self._split(pairs, mine, other):
            return {}
        if error > _FAR and error > _STANDING_OUT * own_error:
            # This region undoes what earlier ones did, as when a scale is moved between layers.
            error = own_error
            for depth in causes:
                self._rows[depth].error = min(self._rows[depth].error, own_error)
        if errors:
            causes |= {len(self._rows)} if error > _FAR else set()
            self._note(pairs[0], mine, other, error)
        if error and unknown:
            self._weights |= weight_errors(self._theirs.model(other, self._got, unknown), model)
        for pair, value in shared.items():
            self._agreed[pair.ours] = self._own[pair.ours] = value
            self._got[pair.theirs] = wanted[pair.theirs]
            self._unswept += value.nbytes
            if own_error > _FAR:
                self._own[pair.ours], self._causes[pair.ours] = runs[-1][pair.ours], causes
        return {}

    def _measure(
        self, pairs: list[Pair], wanted: Values, made: Values, region: ModelProto
    ) -> tuple[list[float], dict[Pair, Array]]:
        """Return the errors of a region's results, and the first file's values in their place."""
        errors, shared = [], {}
        for pair in pairs:
            want, have = pair.seen(wanted[pair.theirs]), made[pair.ours]
            if is_tensor(want) and is_tensor(have) and want.shape == have.shape:
                shared[pair], have = _in_both_forms(want, have, region)
            elif pair.ours not in self._outputs:
                continue
            each = zip(arrays({"": want}), arrays({"": have}), strict=False)
            errors += [relative_error(one, another) for (_, one), (_, another) in each]
        return errors, shared

    def _note(self, pair: Pair, mine: Part, other: Part, error: float) -> None:
        def rank(node: NodeProto) -> tuple[bool, int]:
            """Put first the node that does the layer's work."""
            return node.op_type.endswith((*_CONVERTERS, "Cast")), -self._ours.load_of(node)

        nodes = sorted((node for node in mine.nodes if node.op_type != "Constant"), key=rank)
        names = [n.name or n.output[0] for n in nodes if n.name or n is nodes[0] or not rank(n)[0]]
        self._rows.append(LayerRow(names or [pair.ours], error, len(self._rows)))
        self._regions.append(region_of(Pair(pair.theirs, pair.ours), other, mine))


def _standing_out(errors: list[float]) -> int:
    """Return how many of these errors, which are the largest first, lie above a wide gap."""
    following, most = [*errors[1:], 0], max(int(len(errors) * _MOST_STANDING_OUT), 1)
    gaps = (n for n, error in enumerate(errors[:most]) if error >= _STANDING_OUT * following[n])
    return next(gaps, -1) + 1


def _readers(part: Part) -> dict[str, list[NodeProto]]:
    readers = defaultdict(list)
    for node in part.nodes:
        for name in reads(node):
            readers[name].append(node)
    return readers


def _in_both_forms(want: Array, have: Array, region: ModelProto) -> tuple[Array, Array]:
    """Return the first file's value as the second would hold it, and the second's as numbers."""
    is_quantized = want.dtype.kind == "f" and have.dtype.kind in "iu"
    constants, maker = constants_of(region) if is_quantized else {}, region.graph.node[-1:]
    operands = [constants.get(name) for node in maker for name in (*node.input, "")]
    scales = [at for at, each in enumerate(operands) if each is not None and each.dtype.kind == "f"]
    with np.errstate(all="ignore"):
        if have.dtype == np.float16:
            want = want.clip(np.finfo(np.float16).min, np.finfo(np.float16).max)
        if not scales:
            return want.astype(have.dtype, copy=False), have
        # The scale and the zero point of the result come last, in all but this operator.
        at = scales[0 if maker[0].op_type == "QLinearConcat" else -1]
        scale, zero = (np.float32(0 if v is None else v.flat[0]) for v in operands[at : at + 2])
        limits = np.iinfo(have.dtype)
        steps = np.clip(np.rint(want / scale) + zero, limits.min, limits.max)
        return np.asarray(steps, have.dtype), np.asarray((have - zero) * scale)
