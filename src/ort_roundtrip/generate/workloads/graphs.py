"""Whole graphs: the optimizer's patterns, weights stored in each way, and models at scale."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ort_roundtrip.generate.operators.forms import Form, forms_in, sketch_form
from ort_roundtrip.generate.patterns import Pattern, patterns
from ort_roundtrip.generate.sketch import Leaf, Node, Sketch, sketch_of
from ort_roundtrip.generate.sketch_text import text_with_open_outputs
from ort_roundtrip.generate.workloads.workload import USUAL_METRICS, Workload, case_of
from ort_roundtrip.values.case import Options
from ort_roundtrip.values.outcome import MEMORY, SAVED, SIZES
from ort_roundtrip.values.steps import Externalize, FixShapes, OrtSave, Reload

# Enough weights to stand out from the heap's noise.
_LAYERS = 5
_ROWS_OF_PATTERNS = 1024
# A rewrite lists the versions of each operator that it takes, and may lose one.
_OPSETS = (13, 20)
_NODES_AT_SCALE = (100, 1000)
_NODES_OF_PATTERNS_AT_SCALE = 400
_DEPTHS = (3, 12, 30)
# Up to 1.28 at least, each If inside another doubles the time of a load.
_DEEPEST_IF = 12
_SAVE = OrtSave(data_file="model.data")
_OF_A_LOAD = ("load", "load-memory")


def _sketch(form: Form) -> tuple[Sketch, str]:
    is_blocked = any("block_size" in call.attribute_names for call in form.calls)
    opset = 1 if "." in form.calls[0].op else 21 if is_blocked else 17
    return sketch_form(form, opset, lambda at, slot: "float", [1] * len(form.calls))


def _repeated(sketch: Sketch, count: int, is_chained: bool = False) -> Sketch:
    """Repeat a graph side by side, or in a chain in which each copy reads the one before."""
    nodes, sources, outputs = list[Node](), dict[str, Leaf](), list[str]()
    own = [*sketch.sources, *(name for node in sketch.nodes for name in node.outputs if name)]
    for number in range(count):
        names = {name: f"{name}_{number}" for name in own}
        if is_chained and number:
            names[own[0]] = outputs.pop()
        fresh = list(sketch.sources.items())[is_chained and number > 0 :]
        sources |= {names[name]: source for name, source in fresh}
        nodes += [node.renamed(names) for node in sketch.nodes]
        outputs += [names[name] for name in sketch.outputs]
    return replace(sketch, nodes=tuple(nodes), sources=sources, outputs=tuple(outputs))


def _of_pattern(pattern: Pattern, text: str, label: str, metrics: tuple[str, ...]) -> Workload:
    case = case_of(text, label, Options(config=tuple(pattern.config.items())))
    topics = ("optimizer", *pattern.passes, *pattern.rules, *pattern.config)
    return Workload(case, metrics, family="pattern", topics=topics)


def fusion_workloads(newest_opset: int) -> Iterator[Workload]:
    for name, pattern in patterns().items():
        text = re.sub(r"(?m)^#.*\n", "", pattern.text)
        plain = _of_pattern(pattern, text, f"the pattern {name}", ("nodes",))
        steps = (Reload(sizes=((_ROWS_OF_PATTERNS,),)),)
        yield replace(plain, case=replace(plain.case, steps=steps), metrics=("run", "nodes"))
        yield plain.with_model(shapes="static")
        yield plain.with_model(shapes="static", owner="if", captured=True)
        for opset in sorted({min(each, newest_opset) for each in (*_OPSETS, newest_opset)}):
            if (other := re.sub(r'"" ?: \d+', f'"" : {opset}', text, count=1)) != text:
                label = f"the pattern {name} at opset {opset}"
                yield plain.with_model(text=other, pattern=label, shapes="static")


def _layers() -> Iterator[Workload]:
    for form in forms_in("weights"):
        sketch, label = _sketch(form)
        text = text_with_open_outputs(_repeated(sketch, _LAYERS))
        case = case_of(text, f"{_LAYERS} x {label}")
        yield Workload(
            case, (*USUAL_METRICS, *SAVED), "runtime", "weights", form.operators, ("storage",)
        )


def weight_workloads() -> Iterator[Workload]:
    for number, inline in enumerate(_layers()):
        external = inline.after(Externalize())
        yield from (inline, external, external.with_model(owner="if"))
        yield replace(inline.after(replace(_SAVE, prepacks=True)), metrics=USUAL_METRICS)
        if number:
            continue
        for stored in (inline, inline.after(Externalize(attributes=True))):
            yield from (stored.with_model(owner=owner) for owner in ("if", "loop", "function"))
            yield from (stored.with_model(owner=o, captured=True) for o in ("if", "loop"))
            yield stored.with_model(holder="constant")
            yield stored.with_options(Options(threads=2))
            yield stored.with_options(Options(prepacking=False))
            yield stored.with_options(Options(level="off"))
        yield inline.after(Externalize(alignment=1, file_per_tensor=True))
        yield inline.after(_SAVE)
        yield replace(inline.after(OrtSave(format="ort")), metrics=USUAL_METRICS)


def step_workloads() -> Iterator[Workload]:
    """Yield the workloads in which a step must not make a model cost more than before."""
    for number, layers in enumerate(_layers()):
        inline = replace(layers, against="step", metrics=MEMORY)
        external = inline.after(Externalize())
        if not number:
            whole = replace(external, metrics=SIZES)
            yield from (whole, whole.with_model(owner="if"), whole.after(_SAVE))
            yield whole.with_model(shapes="named").after(FixShapes())
        elif len(layers.operators) == 1 and "float16" not in layers.types:
            yield external


def scale_workloads() -> Iterator[Workload]:
    for form in forms_in("links"):
        sketch, label = _sketch(form)
        for nodes in _NODES_AT_SCALE:
            count = nodes // len(sketch.nodes)
            text = text_with_open_outputs(_repeated(sketch, count, is_chained=True))
            case = case_of(text, f"a chain of {count} x {label}")
            chain = Workload(case, family=f"chain of {nodes}", subjects=form.operators)
            yield chain
        yield replace(chain.with_model(shapes="named"), metrics=_OF_A_LOAD)
        if form is forms_in("links")[1]:
            yield chain.after(Externalize(threshold=0))
            yield chain.with_model(holder="constant")
            yield from (
                chain.with_model(owner=o, captured=True) for o in ("if", "loop", "function")
            )
    for label, text in _structures():
        yield Workload(case_of(text, label), family="structure")
    yield from _patterns_at_scale()


def _patterns_at_scale() -> Iterator[Workload]:
    """Yield many copies of one pattern for each pass and rule."""
    met: set[str] = set()
    for name, pattern in patterns().items():
        if {*pattern.passes, *pattern.rules} - met:
            met.update(pattern.passes, pattern.rules)
            sketch = sketch_of(pattern)
            count = _NODES_OF_PATTERNS_AT_SCALE // len(sketch.nodes)
            text = text_with_open_outputs(_repeated(sketch, count))
            copies = _of_pattern(pattern, text, f"{count} x the pattern {name}", _OF_A_LOAD)
            yield replace(copies.with_model(shapes="static"), family="copies")


def _structures() -> Iterator[tuple[str, str]]:
    def graph(nodes: str, functions: str = "") -> str:
        header = '<ir_version: 8, opset_import: ["" : 17, "local" : 1]>'
        return f"{header}\nmutant (float[4] x, bool c) => (float[4] y) {{\n{nodes}\n}}\n{functions}"

    def branch(result: str, inner: str, made: str) -> str:
        otherwise = f"e () => (float[4] {result}_e) {{ {result}_e = Abs(x) }}"
        taken = f"t () => (float[4] {made}) {{ {inner} }}"
        return f"{result} = If <then_branch = {taken}, else_branch = {otherwise}> (c)"

    def function(number: int, body: str) -> str:
        header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
        return f"{header} F{number} (a) => (b) {{ {body} }}\n"

    for depth in _DEPTHS:
        nested = "v0 = Neg(x)"
        calls = function(0, "b = Neg(a)")
        for n in range(1, depth + 1):
            nested = branch(f"v{n}", nested, f"v{n - 1}")
            calls += function(n, f"c = local.F{n - 1}(a) b = Abs(c)")
        if depth <= _DEEPEST_IF:
            yield f"Ifs {depth} deep", graph(f"{nested}\ny = Neg(v{depth})")
        yield f"functions {depth} deep", graph(f"y = local.F{depth}(x)", calls)
    for count in (nodes // 3 for nodes in _NODES_AT_SCALE):
        last = f"y = Sum({', '.join(f'v{n}' for n in range(count))})"
        ways = {
            "Ifs": [branch(f"v{n}", f"w{n} = Neg(x)", f"w{n}") for n in range(count)],
            "readers of one value": [f"v{n} = Elu <alpha = {n}.0> (x)" for n in range(count)],
            "equal nodes": [f"v{n} = Neg(x)" for n in range(count)],
            "calls of one function": [f"v{n} = local.F0(x)" for n in range(count)],
            "functions": [f"v{n} = local.F{n}(x)" for n in range(count)],
        }
        for way, nodes in ways.items():
            called = sorted({int(n) for n in re.findall(r"local\.F(\d+)", " ".join(nodes))})
            functions = "".join(function(n, "c = Neg(a) b = Abs(c)") for n in called)
            yield f"{count} {way}", graph("\n".join([*nodes, last]), functions)
