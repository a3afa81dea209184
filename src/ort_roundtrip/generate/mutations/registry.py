"""The registry of mutations, and what each is given to work on."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ort_roundtrip.generate.schemas import UNKNOWN, Schema, onnx_schema
from ort_roundtrip.generate.sketch import Node, Shape, Sketch
from ort_roundtrip.generate.sketch_text import Infos


@dataclass(frozen=True)
class Setting:
    """The random source, schemas and patterns that all mutations of one search share."""

    rng: random.Random
    newest_opset: int
    contrib: Mapping[str, Schema]
    # The graphs that may become a neighbour, by name.
    others: Sequence[tuple[str, Sketch]] = ()


@dataclass(frozen=True)
class Parent:
    """A valid sketch that is to be mutated."""

    sketch: Sketch
    infos: Infos
    setting: Setting

    @property
    def rng(self) -> random.Random:
        return self.setting.rng

    def schema(self, node: Node, opset: int | None = None) -> Schema:
        return self.setting.contrib.get(node.op) or onnx_schema(node.op, opset or self.sketch.opset)

    def is_standard(self, node: Node) -> bool:
        """ONNX checks nothing of any other, and its kernel may read past a misshapen operand."""
        return onnx_schema(node.op, self.sketch.opset) is not UNKNOWN

    def broadcasts(self, node: Node) -> bool:
        """Return whether ONNX checks that the shapes of the node's operands fit."""
        return node.op == "MatMul" or "Broadcasting.md" in self.schema(node).doc

    def shape(self, name: str) -> Shape | None:
        """Return the value's shape, if all of it is known."""
        shape = self.infos[name].shape
        known = tuple(size for size in shape or () if size is not None)
        return known if known == shape else None


class Change(NamedTuple):
    # Where, and what. A sweep visits every site before it returns to one.
    site: str
    choice: object
    sketch: Sketch


Propose = Callable[[Parent], Iterator[Change]]


class Mutation(NamedTuple):
    propose: Propose
    # How many of its changes a sweep takes at a turn. Most go to those that most often leave a
    # graph which a pass still takes for its own.
    share: int


MUTATIONS: dict[str, Mutation] = {}


def mutation(share: int) -> Callable[[Propose], Propose]:
    """Register a function that proposes changes. ONNX's checks weed out the invalid ones."""

    def register(propose: Propose) -> Propose:
        MUTATIONS[propose.__name__.replace("_", "-")] = Mutation(propose, share)
        return propose

    return register
