"""Draw a model of one operator: a form of the tables, and one choice of each thing that varies."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, count, starmap
from math import prod
from random import Random
from typing import Protocol, TypeVar

from onnx import TensorProto

from ort_roundtrip.generate.mutations.attributes import attribute_domain
from ort_roundtrip.generate.mutations.types import WEIGHT_SPANS
from ort_roundtrip.generate.operators.forms import CHOICE, Call, Form, lines_of, parse_forms
from ort_roundtrip.generate.operators.typed import Operators
from ort_roundtrip.generate.schemas import EXACT_OPERATORS, Operand, Schema, onnx_schema
from ort_roundtrip.generate.sketch import Node, Sketch, can_be_fed, is_float
from ort_roundtrip.generate.sketch_text import text_with_open_outputs
from ort_roundtrip.locations import suite_root
from ort_roundtrip.values.models import Mutant

T = TypeVar("T")
# The table of the operators that none lists.
_UNLISTED = "elementwise"


class Choose(Protocol):
    def __call__(self, axis: Hashable, choices: Sequence[T]) -> T:
        """Return one of the choices that `axis` names."""


_SYMBOL = "[A-HJ-M]"
_TERM = re.compile(rf'(?<![\w"])-?(?:\d+[*+])?{_SYMBOL}(?:[*+-](?:\d+|{_SYMBOL}))*(?![\w="])')
_FREE, _SMALL, _SPATIAL = "ABCD", "EFGH", "JKLM"
_RANKS = ("A,B,C", "A,B,C", "A,B", "A,B", "A", "A,B,C,D", "")
_KINDS_OF_SIZE = (*["usual", "ones", "vector"] * 3, "usual", "empty", "long", "large")
# Around the widths of a processor's vectors, so that each kernel's loop has a remainder or none.
_AROUND_VECTORS = (8, 9, 15, 16, 17, 31, 32, 33, 63, 65)
# Enough elements for ORT to share a kernel's work among threads.
_LARGE = 50_000
_GROWTH = (7, 11, 16, 23, 33, 50, 75, 110, 160, 235)
# A starred line's choices matter in pairs and triples, as those that decide an output's shape do.
_STARRED = 3
_ROLES = ("as written", "as written", "as written", "fed", "mixed", "mixed", "constant")
# In a contrib operator, only these are sure to leave the operands' shapes valid.
_CONTRIB_ATTRIBUTES = ("auto_pad", "pads", "strides", "dilations")


@cache
def tables() -> dict[str, tuple[Form, ...]]:
    paths = sorted((suite_root() / "models" / "operators").glob("*.txt"))
    return {p.stem: tuple(f for line in lines_of(p) for f in parse_forms(line)) for p in paths}


@cache
def forms_by_table(operators: Operators) -> dict[str, list[Form]]:
    """Return the forms that the runtimes have schemas for, and one for each other operator."""
    homes = {form: name for name, forms in tables().items() for form in forms}
    found: dict[str, list[Form]] = {name: [] for name in tables()}
    for form in chain.from_iterable(operators.forms(homes).values()):
        found[homes.get(form, _UNLISTED)].append(form)
    return found


def richness(operators: Operators, form: Form) -> int:
    """Return roughly how many draws it takes to meet each choice of the form once."""
    call, versions = form.calls[0], operators.versions(form.calls[0].op)
    text, schema = repr(form.calls), versions[0]
    optional = sum(each.is_optional for each in (*schema.inputs, *schema.outputs))
    free = len(schema.attributes.keys() - set(re.findall(r"(\w+)=", call.attributes)))
    types = len(operators.bindings(call.op, schema.since, len(call.operands)))
    choices = text.count("|") + text.count(" or ") + min(optional, 5) + min(free, 5)
    return (choices + min(types, 10)) * (_STARRED if form.is_starred else 1)


def draw_operator(operators: Operators, form: Form, choose: Choose) -> Mutant | None:
    """Return a model of the form, or None if no version of the operator takes what was drawn."""
    op, written = form.calls[0].op, form.calls[0]
    is_half = choose((op, "half"), (False, False, True))

    def pick(axis: Hashable, choices: Sequence[T]) -> T:
        """Deal each choice to float16 as well as to the other types."""
        return choose((form, is_half, axis), choices)

    drawn = _with_sizes(_with_alternatives(form, pick), pick)
    if not (versions := [*filter(drawn.calls[0].fits, operators.versions(op))]):
        return None
    schema = pick("version", versions[:1] * len(versions) + versions[1:])
    count = len(drawn.calls[0].operands)
    usual, *others = operators.bindings(op, schema.since, count)
    halves = [each for each in others if "float16" in each.values()]
    others = [each for each in others if each not in halves]
    rest = [usual] * max(len(others) // 2, 1) + others
    binding = choose((op, is_half, schema.since, count), halves if is_half and halves else rest)
    sketch = operators.sketch(drawn, schema, binding)[0]
    if any(
        leaf.type == TensorProto.STRING and prod(leaf.shape) > 999
        for leaf in sketch.sources.values()
    ):
        return None
    if len(sketch.nodes) == 1:
        node = _with_attributes(sketch, written, schema, pick)
        node = _without_some_optionals(node, written, schema, pick)
        sketch = replace(sketch, nodes=(node,), outputs=(*filter(None, node.outputs),)).pruned()
    last = operators.versions(sketch.nodes[-1].op)[0]
    sketch = _with_shapes_read(_with_roles(sketch, pick), last)
    if op == "Identity" and len(drawn.calls) == 1:
        # ORT may hand back an input's or a weight's own memory.
        sketch = replace(sketch, outputs=(*sketch.outputs, *sketch.sources))
    values = choose((op, tuple(binding.values())[:1]), Mutant.axes()["values"])
    types = [leaf.type for leaf in sketch.sources.values()]
    # No wider type holds the sums of these, so each order of the terms overflows in its own way.
    may_overflow = op not in EXACT_OPERATORS and {TensorProto.FLOAT, TensorProto.DOUBLE} & {*types}
    # An integer has no finer steps, and loses its low bits only where it is large.
    is_whole = not any(map(is_float, types[:1]))
    if (values == "ends" and may_overflow) or (values == "fine" and is_whole):
        values = "wide"
    return Mutant(text_with_open_outputs(sketch), "unnamed", values=values, pattern=op)


def _with_alternatives(form: Form, pick: Choose) -> Form:
    """Choose among each operand's alternatives, and give X and Y their symbolic shapes."""
    dims = pick("rank", _RANKS)

    def shape(match: re.Match[str]) -> str:
        sizes = dims.split(",") if dims else []
        if match[0] == "Y":
            sizes = sizes[pick("broadcast rank", (0, 0, 1, 2, 4)) :]
            sizes = [pick("broadcast", (size, size, "1")) for size in sizes]
        return f"[{','.join(sizes)}]"

    def resolved(at: int, call: Call) -> Call:
        chosen = [pick((at, slot), each.split(" or ")) for slot, each in enumerate(call.operands)]
        while chosen and chosen[-1] == "_":
            chosen.pop()
        return call._replace(operands=tuple(re.sub(r"\b[XY]\b", shape, each) for each in chosen))

    return Form(tuple(starmap(resolved, enumerate(form.calls))))


def _with_sizes(form: Form, pick: Choose) -> Form:
    """Give each symbol a size, and then choose among each `a|b`."""
    operands = "; ".join(chain(*(call.operands for call in form.calls)))
    sizes, counter = _sizes(operands, form.calls[0].attributes, pick), count()

    def resolved(text: str) -> str:
        text = _evaluated(text, sizes)
        text = CHOICE.sub(lambda each: pick(next(counter), each[0].split("|")), text)
        return re.sub(r"(^|, )\w+=_(?=,|$)", "", text).removeprefix(", ")

    return Form(
        tuple(
            Call(op, resolved(attributes), tuple(map(resolved, operands)), resolved(outputs))
            for op, attributes, operands, outputs in form.calls
        )
    )


def _evaluated(text: str, sizes: dict[str, int]) -> str:
    # A term has only symbols, digits and the signs + - *.
    return _TERM.sub(lambda term: str(eval(term[0], {}, sizes)), text)


def _enlarged(operands: str, sizes: dict[str, int]) -> dict[str, int]:
    """Grow the sizes until an operand is large. Threads share batches and heads, so none is 1."""
    for more in _GROWTH:
        grown = {s: max(size, 2) if s in _SMALL else size + more for s, size in sizes.items()}
        shapes = re.findall(r"\[([\d,]+)\]", _evaluated(operands, grown))
        if any(prod(map(int, shape.split(","))) >= _LARGE for shape in shapes):
            break
    return grown


def _sizes(operands: str, attributes: str, pick: Choose) -> dict[str, int]:
    kind = pick("sizes", _KINDS_OF_SIZE)
    sizes = {symbol: pick(symbol, range(2, 8)) for symbol in _FREE}
    sizes |= {symbol: pick(symbol, (1, 2, 2, 3)) for symbol in _SMALL}
    sizes |= {symbol: pick(symbol, range(4, 12)) for symbol in _SPATIAL}
    free = [symbol for symbol in _FREE if symbol in operands]
    # Values that a line spells out would make a long text of a large tensor.
    if "] {" in operands and kind in ("long", "large"):
        return sizes
    if kind == "large":
        return _enlarged(operands, sizes)
    if kind == "empty":
        # A count of groups or of columns is never zero.
        free = [symbol for symbol in free if f"={symbol}" not in attributes]
    if kind == "usual" or not free:
        return sizes
    if kind == "long":
        is_square = any(len(re.findall(rf"\[[^]]*{s}[^]]*{s}", operands)) for s in free)
        sizes |= {symbol: min(sizes[symbol], 3) for symbol in _FREE}
        return sizes | {pick(("long", *free), free): 130 if is_square else 1030}
    special = {"ones": (1,), "empty": (0,), "vector": _AROUND_VECTORS}[kind]
    chosen = {pick((kind, turn, *free), free) for turn in range(1 if kind == "empty" else 2)}
    return sizes | {symbol: pick(kind, special) for symbol in sorted(chosen)}


def _with_attributes(sketch: Sketch, call: Call, schema: Schema, pick: Choose) -> Node:
    """Set some of the attributes that the line leaves open, each to a value of its domain."""
    (node,), rng = sketch.nodes, Random(pick("lists", range(20)))
    rank = len(sketch.sources[node.inputs[0]].shape) if any(node.inputs[:1]) else 0
    doc, given, more = _doc_of(node, sketch), re.findall(r"(\w+)=", call.attributes), {}
    for name, attribute in sorted(schema.attributes.items()):
        is_safe = "." not in node.op or attribute.type == "FLOAT" or name in _CONTRIB_ATTRIBUTES
        if name not in given and is_safe and pick(("has", name), (False, True)):
            domain = attribute_domain(name, attribute, rank, doc, rng, node.op)
            if domain := [value for value in domain if value != []]:
                more[name] = domain[pick((name, len(domain)), range(len(domain)))]
    if "pads" in given or ("pads" in more and pick("padding", (False, True))):
        more.pop("auto_pad", None)
    elif "auto_pad" in more:
        more.pop("pads", None)
    return node._replace(attributes={**node.attributes, **more})


def _doc_of(node: Node, sketch: Sketch) -> str:
    """Return the prose that lists the words which attributes take. A contrib pool's are Conv's."""
    return onnx_schema(node.op, sketch.opset).doc or onnx_schema("Conv", sketch.opset).doc


def _without_some_optionals(node: Node, call: Call, schema: Schema, pick: Choose) -> Node:
    """Leave optional values out, by an empty name or altogether."""

    def thinned(names: Sequence[str], at: Callable[[int], Operand], side: str) -> tuple[str, ...]:
        is_kept = partial(pick, choices=(True, True, False))
        kept = [
            n if not at(i).is_optional or is_kept((side, i)) else "" for i, n in enumerate(names)
        ]
        keeps_empty_names = pick((side, "empty"), (False, False, True))
        while kept and not kept[-1] and not keeps_empty_names:
            kept.pop()
        return tuple(kept)

    # Where optional values go together, the line says which may be left out.
    is_spelled_out = "." in node.op or any("_" in operand for operand in call.operands)
    inputs = node.inputs if is_spelled_out else thinned(node.inputs, schema.input, "input")
    are_free = not is_spelled_out or "LayerNorm" in node.op
    outputs = thinned(node.outputs, schema.output, "output") if are_free else node.outputs
    extras = [schema.output(slot).is_optional for slot in range(1, len(node.outputs))]
    # Most real models read only the first output, and a kernel often has a path for that.
    if are_free and extras and all(extras) and pick("first output only", (True, False)):
        outputs = node.outputs[:1]
    return node._replace(inputs=inputs, outputs=outputs if any(outputs) else node.outputs)


def _with_roles(sketch: Sketch, pick: Choose) -> Sketch:
    """Feed the weights, so that none is pre-packed, or make the inputs constant, to be folded."""
    roles, leaves = pick("roles", _ROLES), dict(sketch.sources)
    for name, leaf in leaves.items() if roles != "as written" else ():
        if roles == "constant" or (roles == "mixed" and pick(("constant", name), (False, True))):
            leaves[name] = leaf._replace(role="constant")
        elif can_be_fed(leaf.type) and leaf.role == "constant":
            span = leaf.span or WEIGHT_SPANS.get(leaf.type)
            fed = leaf._replace(role="input", span=span)
            leaves[name] = leaf._replace(role="overridable") if leaf.values else fed
    return sketch.with_sources(leaves)


def _with_shapes_read(sketch: Sketch, schema: Schema) -> Sketch:
    """Add a Shape of each result. Once sizes are fixed, ORT folds it to what inference says."""
    readers = []
    for slot, name in enumerate(sketch.nodes[-1].outputs):
        variable = schema.output(slot).variable
        is_tensor = any(
            each.startswith("tensor") for each in schema.types.get(variable, [variable])
        )
        if name and is_tensor and not (sketch.nodes[1:] and sketch.nodes[-1].op == "Identity"):
            readers.append(Node("Shape", (name,), (f"{name}_shape",)))
    outputs = (*sketch.outputs, *(node.outputs[0] for node in readers))
    return replace(sketch, nodes=(*sketch.nodes, *readers), outputs=outputs)
