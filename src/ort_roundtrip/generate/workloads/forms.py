"""The tables in models/costs: one line for each way to call an operator."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from string import ascii_lowercase
from typing import NamedTuple

import onnx
from onnx import TensorProto, helper

from ort_roundtrip.generate.sketch import Info, Leaf, Node, Sketch, Verbatim
from ort_roundtrip.generate.sketch_text import text_of
from ort_roundtrip.locations import suite_root

DOMAINS = {"ml": "ai.onnx.ml", "ms": "com.microsoft", "nchwc": "com.microsoft.nchwc"}
# The size of N. With it, X and I have 131,072 elements: too many for a CPU to learn their branches.
USUAL_ROWS = 8
_SHAPES = {"X": "[N,32,512]", "I": "[N,16,32,32]"}
_OPSET_BESIDE_OTHERS = 17

_CALL = re.compile(r"([\w. ]+?) (?:<(.*)> )?\(([^()]*)\)(?: -> (\d+))?")
_OPERAND = re.compile(r"(?:(\w+):)?(?:(w?)\[(.*)\](?: (\S+)\.\.(\S+))?|\{(.*)\}|(\S+))")
_VALUE = r'(?:\[[^]]*\]|"[^"]*"|[-\w.]+)'
_CHOICE = re.compile(rf"({_VALUE}(?:\|{_VALUE})+)")
_LISTS: dict[str, Callable[[int], object]] = {
    "ints": lambda index: index,
    "words": lambda index: f'"{index}"',
    "floats": lambda index: f"{random.Random(index).uniform(-1, 1):.4f}",
}


class Call(NamedTuple):
    # With its domain, unless that is ONNX's own.
    op: str
    attributes: str
    operands: tuple[str, ...]
    # None for as few as the schema allows.
    outputs: int | None = None
    # Stands for the attributes in a label, where they are too long to read.
    about: str = ""

    @property
    def attribute_names(self) -> frozenset[str]:
        return _attribute_names(self.attributes)


@dataclass(frozen=True)
class Form:
    """A node, or a few of which each reads the one before."""

    calls: tuple[Call, ...]
    in_every_type: bool = False

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(call.op for call in self.calls))


# The element type of an operand that names none, by the index of its call and its own.
Typing = Callable[[int, int], str]


@cache
def forms_in(table: str) -> tuple[Form, ...]:
    text = (suite_root() / "models" / "costs" / f"{table}.txt").read_text(encoding="utf-8-sig")
    lines = (line.strip() for line in text.splitlines())
    return tuple(form for line in lines if line and line[0] != "#" for form in parse_forms(line))


def parse_forms(line: str) -> Iterator[Form]:
    """Yield a form for each operator that the line names, and each choice of `a|b`."""
    pieces = _CHOICE.split(line.removeprefix("* "))
    choices = [piece.split("|") if index % 2 else [piece] for index, piece in enumerate(pieces)]
    for chosen in product(*choices):
        for calls in product(*map(_calls, "".join(chosen).split(" ; "))):
            yield Form(calls, line.startswith("* "))


def _calls(text: str) -> list[Call]:
    match = _CALL.fullmatch(text)
    assert match, text
    operators, attributes, operands, outputs = match.groups("")
    listed = tuple(filter(None, operands.split(", ")))
    return [
        Call(_with_domain(op), attributes, listed, int(outputs) if outputs else None)
        for op in operators.split()
    ]


def _with_domain(op: str) -> str:
    short, _, name = op.rpartition(".")
    return f"{DOMAINS[short]}.{name}" if short else name


@cache
def _attribute_names(attributes: str) -> frozenset[str]:
    node = onnx.parser.parse_node(f"y = Op {attributes and f'<{_spelled_out(attributes)}>'} ()")
    return frozenset(each.name for each in node.attribute)


@cache
def _spelled_out(attributes: str) -> str:
    def items(match: re.Match[str]) -> str:
        return f"[{','.join(str(_LISTS[match[1]](index)) for index in range(int(match[2])))}]"

    return re.sub(rf"({'|'.join(_LISTS)})\((\d+)\)", items, attributes)


def sketch_form(
    form: Form, opset: int, typing: Typing, outputs: Sequence[int], rows: int = USUAL_ROWS
) -> tuple[Sketch, str]:
    """Return the form's graph and a label. `opset` is that of the first operator's domain."""
    names, nodes, sources, labels = iter(ascii_lowercase), list[Node](), {}, []
    for at, call in enumerate(form.calls):
        inputs, shown = [], []
        for slot, operand in enumerate(call.operands):
            if operand in "_@":
                inputs.append(nodes[-1].outputs[0] if operand == "@" else "")
                shown.append(operand)
            else:
                source, label = _source(operand, typing(at, slot), rows)
                inputs.append(name := next(names))
                sources[name] = source
                shown.append(label)
        made = tuple(f"y{at}{index or ''}" for index in range(call.outputs or outputs[at] or 1))
        spelled = {"": Verbatim(_spelled_out(call.attributes))} if call.attributes else {}
        nodes.append(Node(call.op, tuple(inputs), made, spelled))
        attributes = call.attributes and f"<{call.about or call.attributes}>"
        labels.append(f"{nodes[-1].kind}{attributes}({', '.join(shown)})")
    domains = {call.op.rpartition(".")[0]: 1 for call in form.calls} | {"": _OPSET_BESIDE_OTHERS}
    domains[form.calls[0].op.rpartition(".")[0]] = opset
    sketch = Sketch(tuple(nodes), sources, nodes[-1].outputs, domains.pop(""), domains)
    return sketch, "; ".join(labels)


def _source(operand: str, usual_type: str, rows: int) -> tuple[Leaf, str]:
    operand = re.sub(r"\b[XI]\b", lambda shape: _SHAPES[shape[0]], operand)
    match = _OPERAND.fullmatch(operand.replace("N", str(rows)))
    assert match, operand
    named_type, is_weight, dims, low, high, vector, scalar = match.groups()
    kind = named_type or usual_type
    code = TensorProto.DataType.Value(kind.upper())
    if dims is None:
        numbers = [float(word) for word in (vector or scalar).split(",")]
        values = tuple(str(int(n)) if kind == "string" else n for n in numbers)
        return Leaf(code, (len(values),) if vector else (), values), match[0].split(":")[-1]
    shape = tuple(int(size) for size in dims.split(",") if size)
    span = (float(low), float(high)) if low else None
    if span and kind.startswith("u"):
        span = (max(span[0], 0), span[1])
    # ORT's Python API takes only the types that numpy has.
    is_fed = not is_weight and helper.tensor_dtype_to_np_dtype(code).isbuiltin == 1
    source = Leaf(code, shape, span=span, role="input" if is_fed else "constant")
    return source, f"{'' if is_fed else 'const '}{kind}[{','.join(map(str, shape))}]"


def text_with_open_outputs(sketch: Sketch) -> str:
    """ORT infers their types, also for the operators that only it knows."""
    return text_of(sketch, dict.fromkeys(sketch.outputs, Info()))
