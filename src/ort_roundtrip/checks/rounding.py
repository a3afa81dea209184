"""The one estimate of rounding: nudge a graph's inner values, and see how far each output moves.

No rule per type holds for any graph, since a sum that cancels or a quantizer turns a last bit into
a large error. The nudges are random, so they are drawn until they cover a difference or plainly
never will. All runs have the optimizer off, so the optimizer cannot widen its own tolerance.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from ort_roundtrip.checks.compare import (
    Difference,
    Tolerance,
    ToleranceOf,
    allowed,
    differences,
    gaps,
    magnitudes,
    usual_tolerance,
)
from ort_roundtrip.checks.flow import Nudge, is_number
from ort_roundtrip.generate.schemas import EXACT_OPERATORS
from ort_roundtrip.shapes.graph import Graph, Runner, Values, reads, renamed
from ort_roundtrip.storage.surgery import subgraphs
from ort_roundtrip.values.arrays import Array, Outputs, arrays

# Further pairs of opposite draws, in the turns in which they are made.
_PAIRS = (2, 6, 24, 96)
# Below 2, so that a result which moves by one step may not move by two.
_MARGIN = 1.5
# After the second turn, further draws will not raise an estimate by this factor.
_HOPELESS = 4
_MOST_BYTES_OF_A_TURN = 1 << 27
# Their results are sums, whose terms are the scale of a tolerance that a user gives.
_SUMS = re.compile("MatMul|Gemm|Conv|Einsum|Attention|LSTM|GRU|RNN|Linear[CR]|SVM")


class Estimate:
    """How far rounding can move each element of a graph's outputs, on one set of inputs."""

    def __init__(self, model: onnx.ModelProto, feed: Values, run: Runner) -> None:
        self._model, self._feed, self._run = model, feed, run
        weights = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
        self._computed = run(_with_all_outputs(model), [feed])[0]
        known = weights | {**feed, **self._computed}
        self.values = {name: value for name, value in known.items() if is_number(value)}
        outputs = {value.name: self._computed[value.name] for value in model.graph.output}
        self._outputs = {n: a for n, a in arrays(outputs) if a.dtype.kind in "fiub"}
        self.moves = {name: np.zeros(array.shape) for name, array in self._outputs.items()}
        self.moves_a_shape = False

    def unexplained(
        self,
        nudges: Sequence[Nudge],
        expected: Outputs,
        got: Outputs,
        tolerance: ToleranceOf = usual_tolerance,
    ) -> list[Difference]:
        """Return the differences that remain once the nudges' effect is allowed too."""
        # A Cast is nudged only because ORT may skip it. When it does run, it is exact.
        rounds = any(node.op_type not in EXACT_OPERATORS for node in self._model.graph.node)

        def widened(name: str, want: Array) -> Tolerance:
            move = self.moves.get(name)
            is_known = move is not None and move.shape == want.shape
            within = tolerance(name, want).at_least(_MARGIN * self.moves[name] if is_known else 0)
            return _or_overflowed(within, want, dict(arrays(got))[name]) if rounds else within

        left, rng = differences(expected, got, widened), np.random.default_rng(0)
        model = _nudged(self._model, nudges, self.values)
        size = sum(self.values[nudge.value].nbytes for nudge in nudges)
        size += sum(array.nbytes for array in self._outputs.values())
        for turn, pairs in enumerate(_PAIRS if nudges else ()):
            if not left or (turn > 1 and any(each.excess > _HOPELESS for each in left)):
                break
            count = min(pairs, max(_MOST_BYTES_OF_A_TURN // (2 * size + 1), 1))
            feeds = [feed for _ in range(count) for feed in self._opposite_feeds(nudges, rng)]
            # With an input in place of a weight ORT may take another kernel, whose own error must
            # not count as rounding. So the moves are measured from a run with nudges of zero.
            still = {n: a if n in self._feed else np.zeros_like(a) for n, a in feeds[0].items()}
            unmoved, *moved = (dict(arrays(each)) for each in self._run(model, [still, *feeds]))
            for outputs in moved:
                self._note(unmoved, outputs)
            left = differences(expected, got, widened)
        return left

    def _opposite_feeds(self, nudges: Sequence[Nudge], rng: np.random.Generator) -> list[Values]:
        drawn = {}
        for number, nudge in enumerate(nudges):
            like = self.values[nudge.value]
            signs = rng.integers(2, size=like.shape, dtype=np.int8) * 2 - 1
            drawn[f"nudge_{number}"] = np.asarray(signs * nudge.size, like.dtype)
        opposite = {name: np.asarray(-array) for name, array in drawn.items()}
        return [{**self._feed, **drawn}, {**self._feed, **opposite}]

    def _note(self, unmoved: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        for name, array in self._outputs.items():
            if all(name in run and run[name].shape == array.shape for run in (unmoved, outputs)):
                # A nudge that overflows says nothing of how far a finite result may be off.
                moved = np.nan_to_num(gaps(unmoved[name], outputs[name]), posinf=0)
                self.moves[name] = np.maximum(self.moves[name], moved)
            else:
                self.moves_a_shape = True


def _or_overflowed(within: Tolerance, want: Array, have: Array) -> Tolerance:
    """Allow an infinity where the tolerance reaches beyond the largest number of the type."""
    if want.dtype.kind != "f" or not np.isinf(have).any():
        return within
    reaches = allowed(want, within) > np.finfo(want.dtype).max - magnitudes(want)
    is_overflow = reaches & np.isinf(have) & (np.sign(have) == np.sign(want))
    return within.at_least(np.where(is_overflow, np.inf, 0))


def beyond_relative_tolerance(
    graph: Graph, feed: Values, expected: Outputs, got: Outputs, tolerance: ToleranceOf
) -> list[Difference]:
    """Compare, taking a relative tolerance as a share of the terms of each element's last sum."""
    left, feed = [], graph.by_input(feed)
    graph = graph.taking_branches(feed)
    for name in expected:
        want, have = {name: expected[name]}, {name: got[name]}
        found = differences(want, have, tolerance)
        share = found and tolerance(found[0].output, dict(arrays(want)).get(found[0].output, _NONE))
        if share and share.relative and all(each.gap for each in found):
            sites = _operands_of_last_sums(graph, name)
            known = graph.compute_in_turns(sites - feed.keys(), feed)
            part = graph.part([name], known)
            inputs = {each: known[each] for each in part.inputs}
            estimate = Estimate(graph.model(part, known, [name]), inputs, graph.run)
            nudges = [
                Nudge(each, share.relative * magnitudes(estimate.values[each]), at)
                for at, node in enumerate(part.nodes)
                for each in set(node.input) & sites & estimate.values.keys()
                if estimate.values[each].dtype.kind == "f"
            ]
            found = estimate.unexplained(nudges, want, have, tolerance)
        left += found
    return left


_NONE = np.zeros(())


def _operands_of_last_sums(graph: Graph, output: str) -> set[str]:
    """Go back from an output to the data of the nearest products, or else to the inputs."""
    sites, seen, pending = set(), set(), [output]
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        if name not in graph.places:
            sites |= {name} - graph.weights.keys()
        elif _SUMS.search((node := graph.nodes[graph.places[name]]).op_type):
            data = [each for each in node.input[:2] if each not in graph.weights][:1]
            # An integer product's terms come from the floats that were quantized for it.
            while data and re.match("(Dynamic)?QuantizeLinear|Q[A-Z]", graph.maker(data[0])):
                data = list(graph.nodes[graph.places[data[0]]].input[:1])
            sites.update(data)
        else:
            pending += reads(node)
    return sites


def _with_all_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = deepcopy(model)
    known = {"", *(value.name for value in model.graph.output)}
    for name in (name for node in model.graph.node for name in node.output if name not in known):
        copy.graph.output.add(name=name)
    return copy


def _nudged(model: onnx.ModelProto, nudges: Sequence[Nudge], values: Values) -> onnx.ModelProto:
    """Return a copy that adds the input `nudge_N` at the place of each nudge."""
    copy = deepcopy(model)
    graph, nodes = copy.graph, [deepcopy(node) for node in model.graph.node]
    before: dict[int, list[NodeProto]] = defaultdict(list)
    after: dict[int, list[NodeProto]] = defaultdict(list)
    makers = {name: at for at, node in enumerate(nodes) for name in node.output}
    for number, (name, _, reader) in enumerate(nudges):
        apart, added = f"apart_{number}", f"nudge_{number}"
        code = helper.np_dtype_to_tensor_dtype(values[name].dtype)
        graph.input.append(helper.make_tensor_value_info(added, code, [None] * values[name].ndim))
        at = makers[name] if reader is None else reader
        if reader is None:
            slot = list(model.graph.node[at].output).index(name)
            after[at].insert(0, helper.make_node("Add", [apart, added], [nodes[at].output[slot]]))
            nodes[at].output[slot] = apart
        elif name in model.graph.node[at].input:
            slot = list(model.graph.node[at].input).index(name)
            before[at].append(helper.make_node("Add", [nodes[at].input[slot], added], [apart]))
            nodes[at].input[slot] = apart
        else:
            # A subgraph captures the value.
            before[at].append(helper.make_node("Add", [name, added], [apart]))
            for body in subgraphs(nodes[at]):
                body.CopyFrom(renamed(body, {name: apart}))
    del graph.node[:]
    graph.node.extend(
        each for at, node in enumerate(nodes) for each in (*before[at], node, *after[at])
    )
    return copy
