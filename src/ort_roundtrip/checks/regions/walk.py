"""Go through two graphs from one shared value to the next."""

from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import onnx

from ort_roundtrip.checks.compare import (
    HALF_PRECISION,
    Difference,
    Tolerance,
    ToleranceOf,
    differences,
    distance,
)
from ort_roundtrip.checks.flow import Flow
from ort_roundtrip.checks.regions.pairs import Pair, pairs_by_content
from ort_roundtrip.checks.regions.preview import Identical, Preview
from ort_roundtrip.checks.regions.saturation import make_weights_unsigned
from ort_roundtrip.checks.rounding import Estimate
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.shapes.graph import Bits, Graph, Part, Values
from ort_roundtrip.values.arrays import Array, whole_name
from ort_roundtrip.values.localization import Drift, Localization, Region

# A right rewrite may give an old name to a value of another scale, padding or range, and pass it
# on through these. So a value that differs is wrong only once the difference has lasted through
# two nodes that compute, or has reached an output.
_PASSING_ON = {
    "Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "QuantizeLinear",
    "Reshape", "Resize", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze",
}  # fmt: skip
_CONVICTING = 2.0
# Two values that were paired by their content may only be alike.
_WEIGHT_OF_A_GUESS = 0.5
# What a quantized product may do depends on where its operands came from.
_NEVER_AN_END = ("Constant", "DequantizeLinear")
_MUCH_NEARER = 8
_MOST_NODES_UNSEARCHED = 6
_BYTES_BETWEEN_SWEEPS = 1 << 26
# A rise by less is not worth a word.
_NOTABLE_RISE = 3
_MOST_MEASURED = 1 << 16
# Real layers sum thousands of products, in an order that each kernel chooses.
_FLOAT = 1e-4


def localize(
    ours: Graph,
    theirs: Graph,
    feed: Values,
    outputs: Collection[str],
    config: Mapping[str, str] | None,
) -> Localization:
    """Hold each region of `theirs` that leads to `outputs` to the same region of `ours`.

    `config` is that of the session whose optimizer made `theirs`. With None, no optimizer did, and
    so nothing may be quantized or approximated in another way.
    """
    feed = ours.by_input(feed)
    ours, theirs = ours.taking_branches(feed), theirs.taking_branches(feed)
    return Walk(ours, theirs, feed, outputs, config).to_the_end()


def kernel_tolerance(maker: str, want: Array) -> Tolerance:
    """Return what two kernels may differ by, from the type of their result and their operator."""
    if want.dtype.kind == "f":
        is_half = want.dtype == np.float16 or isinstance(want, Bits)
        return Tolerance(HALF_PRECISION if is_half else _FLOAT)
    return Tolerance(absolute=float(maker.startswith(("QLinear", "QGemm"))))


class _Suspect(NamedTuple):
    """A value that differs."""

    # Of the evidence so far.
    weight: float
    # Where the difference began, and what it was there.
    region: Region
    how: str
    # What their graph has for it.
    value: Any


class Walk:
    def __init__(
        self,
        ours: Graph,
        theirs: Graph,
        feed: Values,
        outputs: Collection[str],
        config: Mapping[str, str] | None,
    ) -> None:
        self._ours, self._theirs, self._outputs, self._config = ours, theirs, outputs, config
        # Their values; those of them that ours agreed with, by our names; and what ours gives
        # when it is left to itself.
        self._got, self._agreed, self._own = dict(feed), dict(feed), dict(feed)
        self._drift: dict[str, float] = {}
        self._suspects: dict[str, _Suspect] = {}
        self._searched: set[str] = set()
        self._found, self._unswept, self._preview = Localization(), 0, Preview(ours, theirs)
        inner = [pair for pair in self._shared(feed) if pair.ours not in outputs]
        self._queue = deque(self._by_node([*inner, *(Pair(name, name) for name in outputs)]))

    def _shared(self, feed: Values) -> Iterator[Pair]:
        """Yield the values that the graphs share by name."""
        needed = set(self._ours.part(self._outputs, feed).made)
        for name in self._theirs.part(self._outputs, feed).made:
            if name in needed and self._ours.maker(name) not in _NEVER_AN_END:
                yield Pair(name, name)

    def _by_node(self, pairs: list[Pair]) -> Iterator[list[Pair]]:
        def place(pair: Pair) -> int:
            return self._theirs.places.get(pair.theirs, -1)

        return (list(group) for _, group in groupby(sorted(pairs, key=place), place))

    def to_the_end(self) -> Localization:
        results: dict[str, Any] = {}
        while self._queue and not self._found.wrong:
            identical, pairs = self._identical_next(), self._queue.popleft()
            got = self._accept(pairs, identical) if identical else self._compare(pairs)
            results |= {name: value for name, value in got.items() if name in self._outputs}
            if self._unswept > _BYTES_BETWEEN_SWEEPS:
                self._forget_the_dead()
        return replace(self._found, outputs=results)

    def _identical_next(self) -> list[Identical]:
        """Return the next pairs' values if all are known to be identical, or else nothing."""
        pairs, preview = self._queue[0], self._preview
        if pairs[0].ours not in preview.found:
            preview.look(self._queue, self._agreed, self._own, self._got)
        found = [preview.found.pop(pair.ours, None) for pair in pairs]
        return [each for each in found if each] if all(found) else []

    def _accept(self, pairs: list[Pair], identical: list[Identical]) -> dict[str, Any]:
        mine, other = self._parts(pairs)
        before = self._drift_into(mine)
        self._found = replace(self._found, regions=self._found.regions + 1)
        for pair, (value, own) in zip(pairs, identical, strict=True):
            self._got[pair.ours] = self._agreed[pair.ours] = value
            self._own[pair.ours], self._unswept = own, self._unswept + value.nbytes
            self._note_drift(Drift(region_of(pair, mine, other), before, _drift(own, value)))
        return {pair.ours: self._got[pair.ours] for pair in pairs}

    def _parts(self, pairs: list[Pair]) -> tuple[Part, Part]:
        mine = self._ours.part((pair.ours for pair in pairs), self._agreed)
        return mine, self._theirs.part((pair.theirs for pair in pairs), self._got)

    def _drift_into(self, mine: Part) -> float:
        return max((self._drift.get(name, 0.0) for name in mine.inputs), default=0.0)

    def _compare(self, pairs: list[Pair]) -> dict[str, Any]:
        """Compare one region. Return its values in their graph, unless it had to be split."""
        our_names, their_names = [pair.ours for pair in pairs], [pair.theirs for pair in pairs]
        mine, other = self._parts(pairs)
        got = self._theirs.compute(their_names, self._got)
        model = self._ours.model(mine, self._agreed, our_names)
        feeds = [
            {name: values[name] for name in mine.inputs} for values in (self._agreed, self._own)
        ]
        before = self._drift_into(mine)
        runs = self._ours.run(model, feeds[: 1 + bool(before)])
        wanted, own = runs[0], runs[-1]
        # A value of a type that cannot be fed ends no region, unless it is an output.
        pairs = [p for p in pairs if p.ours in self._outputs or is_tensor(got.get(p.theirs))]
        seen = {pair.ours: pair.seen(got[pair.theirs]) for pair in pairs}
        wanted = {name: wanted.get(name) for name in seen}
        differing = self._by_name(differences(wanted, seen, self._tolerance(wanted)), seen)
        if differing and self._split(pairs, mine, other):
            return {}
        if differing:
            differing = self._beyond_rounding(model, feeds[0], wanted, seen)
        if differing and self._only_saturates(pairs, model, feeds[0], other):
            region = region_of(pairs[0], mine, other)
            self._found = replace(self._found, saturated=(*self._found.saturated, region))
            differing = {}
        if not differing:
            self._convict_if_diluted(mine, wanted, seen)
        self._found = replace(self._found, regions=self._found.regions + bool(pairs))
        for pair in pairs:
            name, region = pair.ours, region_of(pair, mine, other)
            if name in differing:
                self._suspect(pair, mine, region, differing[name], seen[name])
            if is_tensor(value := got[pair.theirs]):
                self._got[pair.theirs] = value
                self._unswept += value.nbytes
                if name not in differing:
                    self._agreed[name], self._own[name] = seen[name], own[name]
                    self._note_drift(Drift(region, before, _drift(own[name], seen[name])))
        return got

    def _tolerance(self, wanted: Values) -> ToleranceOf:
        def tolerance(name: str, want: Array) -> Tolerance:
            value, maker = wanted.get(name), self._ours.maker(name)
            if maker == "Resize" and want.dtype in (np.int8, np.uint8):
                # With the channels last it interpolates in fixed point, and otherwise in floats.
                return Tolerance(absolute=1)
            return kernel_tolerance(maker, value if isinstance(value, Bits) else want)

        return tolerance

    def _by_name(self, found: list[Difference], seen: Values) -> dict[str, str]:
        return {whole_name(each.output, seen): f"{each.output!r} {each.how}" for each in found}

    def _beyond_rounding(
        self, model: onnx.ModelProto, feed: Values, wanted: Values, seen: Values
    ) -> dict[str, str]:
        estimate = Estimate(model, feed, self._ours.run)
        flow = Flow(model.graph, estimate.values, self._config or {})
        nudges = flow.float_nudges() if self._config is None else flow.nudges()
        found = estimate.unexplained(nudges, wanted, seen, self._tolerance(wanted))
        return self._by_name(found, seen)

    def _split(self, pairs: list[Pair], mine: Part, other: Part) -> bool:
        """Look in a large region for values that the graphs share under other names."""
        if len(other.nodes) <= _MOST_NODES_UNSEARCHED or pairs[0].theirs in self._searched:
            return False
        settled = {
            *self._suspects,
            *self._outputs,
            *(p.ours for g in (pairs, *self._queue) for p in g),
        }
        ours = [
            n for n in mine.made if n not in settled and self._ours.maker(n) not in _NEVER_AN_END
        ]
        theirs = [n for n in other.made if n not in self._searched | settled | {*self._got}]
        self._searched.update(other.made)
        if not ours or not theirs:
            return False
        inner = pairs_by_content(
            self._ours.compute(ours, self._agreed), self._theirs.compute(theirs, self._got)
        )
        if inner:
            self._queue.extendleft(reversed([*self._by_node(inner), pairs]))
        return bool(inner)

    def _only_saturates(
        self, pairs: list[Pair], model: onnx.ModelProto, feed: Values, other: Part
    ) -> bool:
        counterpart = self._theirs.model(other, self._got, [pair.theirs for pair in pairs])
        if not make_weights_unsigned(counterpart):
            return False
        make_weights_unsigned(model)
        try:
            (got,) = self._theirs.run(counterpart, [{n: self._got[n] for n in other.inputs}])
            (wanted,) = self._ours.run(model, [feed])
        except WorkerFault:
            # No kernel takes signed activations with unsigned weights, and those do not saturate.
            return False
        seen = {pair.ours: pair.seen(got[pair.theirs]) for pair in pairs}
        return not self._beyond_rounding(model, feed, {name: wanted[name] for name in seen}, seen)

    def _suspect(self, pair: Pair, mine: Part, region: Region, how: str, value: Any) -> None:
        """Note a value that differs. Later regions reach back through it, as it is not agreed."""
        earlier = [self._suspects[name] for name in mine.made if name in self._suspects]
        first = max(earlier, key=lambda each: each.weight, default=_Suspect(0.0, region, how, None))
        if earlier and self._computes(mine) and _PASSING_ON.issuperset(region.counterparts):
            # Their fused node took the name of an earlier value, and does this work too.
            fused = replace(region, counterparts=first.region.counterparts + region.counterparts)
            first = first._replace(region=fused, how=how)
        weight = first.weight + (_WEIGHT_OF_A_GUESS if pair.view else self._computes(mine))
        self._suspects[pair.ours] = first._replace(weight=weight, value=value)
        if weight >= _CONVICTING or pair.ours in self._outputs:
            self._found = replace(self._found, wrong=first.region, how=first.how)

    def _convict_if_diluted(self, mine: Part, wanted: Values, seen: Values) -> None:
        """A later value may agree only because a wrong one has a small part in it.

        Then our nodes come much nearer to it from their value than from ours. If that value only
        meant something else in their graph, they come no nearer.
        """
        suspects = {name: self._suspects[name] for name in mine.made if name in self._suspects}
        theirs = {name: each.value for name, each in suspects.items() if is_tensor(each.value)}
        names = [n for n in seen if is_tensor(seen[n]) and distance(wanted[n], seen[n])]
        if not theirs or not names:
            return
        with suppress(WorkerFault):
            again = self._ours.compute(names, self._agreed | theirs)
            if all(_is_much_nearer(again[name], wanted[name], seen[name]) for name in names):
                gravest = max(suspects.values(), key=lambda each: each.weight)
                self._found = replace(self._found, wrong=gravest.region, how=gravest.how)

    def _computes(self, mine: Part) -> bool:
        """Return whether any node computes, after the last value that differed."""
        differed = [at for at, node in enumerate(mine.nodes) if node.output[0] in self._suspects]
        later = mine.nodes[max(differed, default=-1) + 1 :]
        return any(node.op_type not in (*_PASSING_ON, *_NEVER_AN_END) for node in later)

    def _note_drift(self, drift: Drift) -> None:
        if any(kind.startswith("Random") for kind in drift.region.operators):
            # In a quiet copy its draws still differ, but are too faint to change any sum.
            return
        # A value that happens to be equal, such as a scale, does not make the graphs one again.
        self._drift[drift.region.value] = max(drift.before, drift.after)
        found = self._found
        if drift.after and not found.start:
            self._found = replace(found, start=drift)
        elif drift.before and drift.after > _NOTABLE_RISE * drift.before:
            steepest = found.rise.after / found.rise.before if found.rise else 0
            if drift.after / drift.before > steepest:
                self._found = replace(found, rise=drift)

    def _forget_the_dead(self) -> None:
        """A model's inner values can take far more memory than its weights."""
        ahead = [pair for group in self._queue for pair in group]
        part = self._ours.part((pair.ours for pair in ahead), self._agreed)
        ours, made = part.inputs, set(part.made)
        for name in self._suspects.keys() - made:
            self._suspects[name] = self._suspects[name]._replace(value=None)
        theirs = self._theirs.part((pair.theirs for pair in ahead), self._got).inputs
        self._agreed, self._own = ({n: v[n] for n in ours} for v in (self._agreed, self._own))
        self._got, self._unswept = {name: self._got[name] for name in theirs}, 0


def is_tensor(value: Any) -> bool:
    return type(value) is np.ndarray


def _is_much_nearer(one: Array, other: Array, seen: Array) -> bool:
    if one.shape != seen.shape or one.dtype != seen.dtype:
        return False
    near, far = (
        np.nan_to_num(np.abs(a.astype(float) - seen), posinf=0).sum() for a in (one, other)
    )
    return bool(_MUCH_NEARER * near < far)


def _drift(own: Array, seen: Array) -> float:
    is_equal = own is seen or np.array_equal(own, seen)
    if not is_equal and own.shape == seen.shape and own.size > _MOST_MEASURED:
        # This figure is only shown, and on every element it would take a third of a walk's time.
        places = np.random.default_rng(0).integers(own.size, size=_MOST_MEASURED)
        own, seen = own.take(places), seen.take(places)
    return 0.0 if is_equal else distance(own, seen) or float(np.finfo(np.float32).eps)


def region_of(pair: Pair, mine: Part, other: Part) -> Region:
    nodes = [node for node in mine.nodes if node.op_type != "Constant"]
    return Region(
        pair.ours,
        tuple((node.op_type, node.name or node.output[0]) for node in nodes),
        tuple(node.op_type for node in other.nodes if node.op_type != "Constant"),
    )
