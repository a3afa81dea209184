"""Ensembles of trees, in the shapes that converters write."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from ort_roundtrip.generate.workloads.forms import Call, Form

_FEATURES, _CLASSES = 16, 3
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")


class Shape(NamedTuple):
    name: str
    trees: int
    depth: int
    modes: tuple[str, ...] = _MODES[:1]
    # A split on a set of categories is this many tests in a row, which share their true branch.
    tests: int = 1
    # Each split's true branch is a leaf.
    is_ladder: bool = False


_SHAPES = (
    Shape("a forest", 16, 6),
    Shape("many stumps", 600, 1),
    Shape("one deep tree", 1, 11),
    Shape("a ladder", 1, 400, is_ladder=True),
    Shape("mixed tests", 16, 5, _MODES),
    Shape("few categories", 16, 3, ("BRANCH_EQ",), tests=4),
    Shape("many categories", 1, 4, ("BRANCH_EQ",), tests=32),
)


@dataclass
class _Node:
    tree: int
    id: int
    mode: str = "LEAF"
    feature: int = 0
    value: float = 0.0
    branches: list["_Node"] = field(default_factory=list)


def _grown(shape: Shape) -> list[_Node]:
    rng, nodes = random.Random(0), list[_Node]()
    for tree in range(shape.trees):
        first = len(nodes)
        nodes.append(_Node(tree, 0))
        growing = [(nodes[-1], 0)]
        while growing:
            node, depth = growing.pop()
            if depth == shape.depth:
                continue
            added = [_Node(tree, len(nodes) - first + n) for n in range(shape.tests + 1)]
            nodes += added
            *more_tests, false, true = added
            feature = rng.randrange(_FEATURES)
            for number, test in enumerate([node, *more_tests]):
                test.mode, test.feature = rng.choice(shape.modes), feature
                test.value = float(number + 1 if more_tests else rng.randrange(32))
                test.branches = [true, added[number]]
            growing += [(false, depth + 1), *[(true, depth + 1)] * (not shape.is_ladder)]
    return nodes


def _attributes(**lists: object) -> str:
    return ", ".join(f"{name}={value}".replace("'", '"') for name, value in lists.items())


def _by_ids(nodes: list[_Node], prefix: str) -> str:
    """Write the attributes of a TreeEnsembleRegressor or a TreeEnsembleClassifier."""
    leaves = [node for node in nodes if not node.branches]
    return _attributes(
        nodes_treeids=[node.tree for node in nodes],
        nodes_nodeids=[node.id for node in nodes],
        nodes_modes=[node.mode for node in nodes],
        nodes_featureids=[node.feature for node in nodes],
        nodes_values=[node.value for node in nodes],
        nodes_truenodeids=[node.branches[0].id if node.branches else 0 for node in nodes],
        nodes_falsenodeids=[node.branches[1].id if node.branches else 0 for node in nodes],
        **{
            f"{prefix}_treeids": [leaf.tree for leaf in leaves],
            f"{prefix}_nodeids": [leaf.id for leaf in leaves],
            f"{prefix}_ids": [leaf.id % _CLASSES * (prefix == "class") for leaf in leaves],
            f"{prefix}_weights": [leaf.id % 7 / 8 for leaf in leaves],
        },
    )


def _by_places(nodes: list[_Node]) -> str:
    """Write the attributes of a TreeEnsemble, which lists the tests and the leaves apart."""
    tests, leaves = [n for n in nodes if n.branches], [n for n in nodes if not n.branches]
    place = {id(node): index for some in (tests, leaves) for index, node in enumerate(some)}

    def tensor(kind: str, values: list[float] | list[int]) -> str:
        return f"{kind}[{len(values)}] {{{', '.join(map(str, values))}}}"

    return _attributes(
        tree_roots=[place[id(node)] for node in tests if not node.id],
        nodes_modes=tensor("uint8", [_MODES.index(node.mode) for node in tests]),
        nodes_featureids=[node.feature for node in tests],
        nodes_splits=tensor("float", [node.value for node in tests]),
        nodes_truenodeids=[place[id(node.branches[0])] for node in tests],
        nodes_falsenodeids=[place[id(node.branches[1])] for node in tests],
        nodes_trueleafs=[int(not node.branches[0].branches) for node in tests],
        nodes_falseleafs=[int(not node.branches[1].branches) for node in tests],
        leaf_targetids=[0] * len(leaves),
        leaf_weights=tensor("float", [leaf.id % 7 / 8 for leaf in leaves]),
    )


@cache
def tree_forms() -> tuple[Form, ...]:
    return tuple(form for shape in _SHAPES for form in _forms(shape))


def _forms(shape: Shape) -> Iterator[Form]:
    nodes = _grown(shape)
    operators = {
        "TreeEnsembleRegressor": f"n_targets=1, {_by_ids(nodes, 'target')}",
        "TreeEnsembleClassifier": f"classlabels_int64s=[0, 1, 2], {_by_ids(nodes, 'class')}",
    }
    # Tests that share a branch are no tree to this one, and from 1.30 ORT refuses them.
    if shape.tests == 1:
        operators["TreeEnsemble"] = f"n_targets=1, {_by_places(nodes)}"
    for op, attributes in operators.items():
        # One row takes another path than a batch does.
        for rows in (128, 1) if shape.trees > 100 else (128,):
            kind = "" if shape is _SHAPES[0] else "float:"
            operand = f"{kind}[{rows},{_FEATURES}] 0..32"
            yield Form((Call(f"ai.onnx.ml.{op}", attributes, (operand,), about=shape.name),))
