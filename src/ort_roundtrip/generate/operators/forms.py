"""The tables in models/operators and models/costs: one line for each way to call an operator."""

import math
import random
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from string import Template, ascii_lowercase
from typing import NamedTuple

from onnx import TensorProto

from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.operators.trees import forest
from ort_roundtrip.generate.schemas import Schema
from ort_roundtrip.generate.sketch import Leaf, Node, Sketch, Verbatim, can_be_fed
from ort_roundtrip.locations import suite_root
from ort_roundtrip.values.files import read_text

DOMAINS = {"ml": "ai.onnx.ml", "ms": "com.microsoft", "nchwc": "com.microsoft.nchwc"}
# The size of N. With it, X and I have 131,072 elements: too many for a CPU to learn their branches.
USUAL_ROWS = 8
_SHAPES = {"X": "[N,32,512]", "I": "[N,16,32,32]"}
_OPSET_BESIDE_OTHERS = 17

_CALL = re.compile(r"([\w. ]+?) (?:<(.*)> )?\(([^()]*)\)(?: -> (\S+))?")
_OPERAND = re.compile(r"(?:(\w+):)?(?:(w?)\[(.*)\] ?)?(?:(\S+?)\.\.(\S+)|\{(.*)\}|(\S+))?")
_VALUE = r'(?:\[[^]]*\]|\{[^}]*\}|"[^"]*"|[-\w.]+)'
CHOICE = re.compile(rf"({_VALUE}(?:\|{_VALUE})+)")


def _listed(item: Callable[[int], object]) -> Callable[[str], str]:
    return lambda count: f"[{','.join(str(item(index)) for index in range(int(count)))}]"


@cache
def _body(name: str, phase: str) -> str:
    """Return a subgraph of bodies.toml, with the parts that it names filled in."""
    parts = tomllib.loads(read_text(suite_root() / "models" / "operators" / "bodies.toml"))
    text: str = parts[name]
    while "$" in text:
        text = Template(text).substitute(parts, phase=phase)
    return " ".join(text.split())


_MACROS: dict[str, Callable[..., str]] = {
    "ints": _listed(int),
    "words": _listed('"{}"'.format),
    "floats": _listed(lambda index: f"{random.Random(index).uniform(-1, 1):.4f}"),
    "forest": forest,
    "body": _body,
}


class Call(NamedTuple):
    # With its domain, unless that is ONNX's own.
    op: str
    attributes: str = ""
    operands: tuple[str, ...] = ()
    # How many outputs it has, or "" for as few as the schema allows.
    outputs: str = ""

    @property
    def attribute_names(self) -> frozenset[str]:
        return frozenset(re.findall(r"(?:^|, )(\w+)=", _spelled_out(self.attributes)))

    def fits(self, schema: Schema) -> bool:
        required = {name for name, each in schema.attributes.items() if each.is_required}
        has_inputs = schema.fewest_inputs <= len(self.operands) <= schema.most_inputs
        return has_inputs and required <= self.attribute_names <= schema.attributes.keys()


@dataclass(frozen=True)
class Form:
    """A node, or a few of which each reads the one before."""

    calls: tuple[Call, ...]
    is_starred: bool = False

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(call.op for call in self.calls))


# The element type of an operand that names none, by the index of its call and its own.
Typing = Callable[[int, int], str]


def lines_of(path: Path) -> list[str]:
    lines = (line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines())
    return [line for line in lines if line and line[0] != "#"]


@cache
def forms_in(table: str) -> tuple[Form, ...]:
    """Return the forms of a table in models/costs, one for each choice of `a|b`."""
    lines = lines_of(suite_root() / "models" / "costs" / f"{table}.txt")
    return tuple(form for line in lines for form in every_form(line))


def every_form(line: str) -> Iterator[Form]:
    pieces = CHOICE.split(line)
    for chosen in product(
        *(each.split("|") if at % 2 else [each] for at, each in enumerate(pieces))
    ):
        yield from parse_forms("".join(chosen))


def parse_forms(line: str) -> Iterator[Form]:
    """Yield a form for each operator that the line names."""
    for calls in product(*map(_calls, line.removeprefix("* ").split(" ; "))):
        yield Form(calls, line.startswith("* "))


def _calls(text: str) -> list[Call]:
    if not (match := _CALL.fullmatch(text)):
        raise InputError(f"A table of operators has a malformed line: {text}")
    operators, attributes, operands, outputs = match.groups("")
    listed = tuple(filter(None, operands.split(", ")))
    return [Call(_with_domain(op), attributes, listed, outputs) for op in operators.split()]


def _with_domain(op: str) -> str:
    short, _, name = op.rpartition(".")
    return f"{DOMAINS[short]}.{name}" if short else name


@lru_cache(maxsize=256)
def _spelled_out(attributes: str) -> str:
    macro = rf"({'|'.join(_MACROS)})\((.*?)\)"
    return re.sub(macro, lambda match: _MACROS[match[1]](*match[2].split()), attributes)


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
                source, label = _leaf(operand, typing(at, slot), rows)
                inputs.append(name := next(names))
                sources[name] = source
                shown.append(label)
        made = tuple(f"y{at}{n or ''}" for n in range(int(call.outputs or outputs[at] or 1)))
        spelled = {"": Verbatim(_spelled_out(call.attributes))} if call.attributes else {}
        nodes.append(Node(call.op, tuple(inputs), made, spelled))
        attributes = call.attributes and f"<{call.attributes}>"
        labels.append(f"{nodes[-1].kind}{attributes}({', '.join(shown)})")
    domains = {call.op.rpartition(".")[0]: 1 for call in form.calls} | {"": _OPSET_BESIDE_OTHERS}
    domains[form.calls[0].op.rpartition(".")[0]] = opset
    sketch = Sketch(tuple(nodes), sources, nodes[-1].outputs, domains.pop(""), domains)
    return sketch, "; ".join(labels)


def _leaf(operand: str, usual_type: str, rows: int) -> tuple[Leaf, str]:
    operand = re.sub(r"\b[XI]\b", lambda shape: _SHAPES[shape[0]], operand)
    match = _OPERAND.fullmatch(operand.replace("N", str(rows)))
    assert match, operand
    named_type, is_weight, dims, low, high, vector, scalar = match.groups()
    kind = named_type or usual_type
    code = TensorProto.DataType.Value(kind.upper())
    numbers = [float(word) for word in (vector or scalar or "").split(",") if word]
    if kind not in ("float16", "float", "double"):
        numbers = [abs(n) if kind[0] == "u" else n for n in numbers if math.isfinite(n)]
    values = tuple(str(int(n)) if kind == "string" else n for n in numbers)
    if dims is None:
        return Leaf(code, (len(values),) if vector else (), values), match[0].split(":")[-1]
    shape = tuple(int(size) for size in dims.split(",") if size)
    span = (float(low), float(high)) if low else None
    if span and kind[0] == "u":
        span = (max(span[0], 0), span[1]) if span[1] >= 0 else (-span[1], -span[0])
    is_fed = not is_weight and not values and can_be_fed(code)
    leaf = Leaf(code, shape, values, span, "input" if is_fed else "constant")
    return leaf, f"{'' if is_fed else 'const '}{kind}[{','.join(map(str, shape))}]"
