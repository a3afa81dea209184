"""The attributes of an ensemble of trees, in the shapes that converters write."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_FEATURES = 16
_TESTS = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")


@dataclass
class _Node:
    tree: int
    id: int
    mode: str = "LEAF"
    feature: int = 0
    value: float = 0.0
    # The true branch and the false one.
    branches: list["_Node"] = field(default_factory=list)


class _Weight(NamedTuple):
    leaf: _Node
    output: int
    value: float


def forest(
    kind: str, trees: str, depth: str, outputs: str, test: str, leaves: str, sign: str, form: str
) -> str:
    """Write the attributes of a `forest(...)` in a table.

    kind: `target` for a regressor, `class` for a classifier, or `ensemble` for TreeEnsemble.
    test: a mode such as `LEQ`; `mixed`; `ladder`, where one branch of each node is a leaf; or
        `set4`, a split on four categories. With `-complete` after it, no node sends a missing value
        to its true branch, which is what ORT asks before it merges a row of tests.
    leaves: which outputs a leaf has weights for: `one`, `first`, `last` or `all`.
    sign: `shares` of a probability, or `signed` weights.
    form: `lists`, or the element type of tensor attributes.
    """
    nodes, count = _grown(int(trees), int(depth), test.removesuffix("-complete")), int(outputs)
    # The leaves of a classifier's trees hold shares of one probability.
    scale, offset = (1 / 8 / int(trees), 0) if sign == "shares" else (1 / 8, 3)
    chosen = {"first": [0], "last": [count - 1], "all": range(count)}
    weights = [
        _Weight(leaf, output, ((leaf.id + leaf.tree + 3 * output) % 7 + 1 - offset) * scale)
        for leaf in nodes
        if not leaf.branches
        for output in chosen.get(leaves, [leaf.id % count])
    ]
    written = _by_places(nodes, weights) if kind == "ensemble" else _by_ids(nodes, weights, kind)
    if test.endswith("-complete"):
        del written["nodes_missing_value_tracks_true"]
    if kind != "ensemble" and form != "lists":
        for name in ("nodes_values", f"{kind}_weights"):
            written[f"{name}_as_tensor"] = _tensor(form, written.pop(name))
    return ", ".join(f"{name}={value}".replace("'", '"') for name, value in written.items())


def _grown(trees: int, depth: int, test: str) -> list[_Node]:
    # A split on a set of categories is several tests in a row, which share their true branch.
    in_a_row = int(test.removeprefix("set")) if test.startswith("set") else 1
    modes = _TESTS if test == "mixed" else ["LEQ" if test == "ladder" else test]
    rng, nodes = random.Random(0), list[_Node]()
    for tree in range(trees):
        first = len(nodes)
        nodes.append(_Node(tree, 0))
        growing = [(nodes[-1], 0)]
        while growing:
            node, level = growing.pop()
            if level == depth:
                continue
            added = [_Node(tree, len(nodes) - first + n) for n in range(in_a_row + 1)]
            nodes += added
            *more, false, true = added
            feature = rng.randrange(_FEATURES)
            for number, each in enumerate([node, *more]):
                each.mode, each.feature = f"BRANCH_{'EQ' if more else rng.choice(modes)}", feature
                each.value = float(number + 1 if more else rng.randrange(32))
                each.branches = [true, added[number]]
            growing += [(false, level + 1), *[(true, level + 1)] * (test != "ladder")]
    return nodes


def _tensor(kind: str, values: Sequence[float]) -> str:
    return f"{kind}[{len(values)}] {{{','.join(map(str, values))}}}"


def _by_ids(nodes: list[_Node], weights: list[_Weight], prefix: str) -> dict[str, Any]:
    """Return the attributes of a TreeEnsembleRegressor or a TreeEnsembleClassifier."""
    return {
        "nodes_treeids": [node.tree for node in nodes],
        "nodes_nodeids": [node.id for node in nodes],
        "nodes_modes": [node.mode for node in nodes],
        "nodes_featureids": [node.feature for node in nodes],
        "nodes_values": [node.value for node in nodes],
        "nodes_truenodeids": [node.branches[0].id if node.branches else 0 for node in nodes],
        "nodes_falsenodeids": [node.branches[1].id if node.branches else 0 for node in nodes],
        "nodes_missing_value_tracks_true": [int(node.feature > 7) for node in nodes],
        f"{prefix}_treeids": [each.leaf.tree for each in weights],
        f"{prefix}_nodeids": [each.leaf.id for each in weights],
        f"{prefix}_ids": [each.output for each in weights],
        f"{prefix}_weights": [each.value for each in weights],
    }


def _by_places(nodes: list[_Node], weights: list[_Weight]) -> dict[str, Any]:
    """Return the attributes of a TreeEnsemble, which lists the tests and the leaves apart."""
    tests, leaves = [node for node in nodes if node.branches], [each.leaf for each in weights]
    place = {id(node): index for some in (tests, leaves) for index, node in enumerate(some)}
    return {
        "tree_roots": [place[id(node)] for node in tests if not node.id],
        "nodes_modes": _tensor("uint8", [_TESTS.index(n.mode.partition("_")[2]) for n in tests]),
        "nodes_featureids": [node.feature for node in tests],
        "nodes_splits": _tensor("float", [node.value for node in tests]),
        "nodes_truenodeids": [place[id(node.branches[0])] for node in tests],
        "nodes_falsenodeids": [place[id(node.branches[1])] for node in tests],
        "nodes_trueleafs": [int(not node.branches[0].branches) for node in tests],
        "nodes_falseleafs": [int(not node.branches[1].branches) for node in tests],
        "nodes_missing_value_tracks_true": [int(node.feature > 7) for node in tests],
        "leaf_targetids": [each.output for each in weights],
        "leaf_weights": _tensor("float", [each.value for each in weights]),
    }
