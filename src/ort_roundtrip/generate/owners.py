"""Bodies that a block can sit in: If, Loop, Scan and local functions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.registry import build_block
from ort_roundtrip.generate.scope import COLUMNS, Result, Scope
from ort_roundtrip.generate.site import Site

_ITERATIONS = 2
Owners = tuple[str, ...]


def build_within(site: Site, owners: Owners) -> list[Result]:
    """Build the site's block inside `owners`, and return its results as `site` sees them."""
    if not owners:
        return build_block(site)
    if owners[0] not in OWNERS:
        raise InputError(f"There is no owner {owners[0]!r}; use one of {', '.join(OWNERS)}.")
    return OWNERS[owners[0]](site, owners[1:])


def _body(site: Site, is_function: bool = False) -> Site:
    return replace(site, scope=Scope(site.scope.draft, site.scope, is_function), extra_results=[])


def _if(site: Site, inner: Owners) -> list[Result]:
    truth = np.array(site.rng.random() < 0.5)
    if site.block.condition == "input":
        condition = site.scope.add_input("flag", truth)
    elif site.block.condition == "constant":
        condition = site.constant(truth, "bool")
    else:
        condition = site.op("Greater", site.row_count(), site.constant(1))
    draft, branches = site.scope.draft, {}
    first_name = draft.body_names
    for branch in ("then_branch", "else_branch"):
        if site.block.twin_names:
            draft.body_names = first_name
        body = _body(site)
        results = build_within(body, inner)
        branches[branch] = body.scope.graph(branch, [], results)
    names = site.scope.ops("If", len(results), condition, **branches)
    return [result._replace(name=name) for result, name in zip(results, names, strict=True)]


def _loop(site: Site, inner: Owners) -> list[Result]:
    if site.block.condition == "input":
        trips = site.scope.add_input("trips", np.array(_ITERATIONS, np.int64))
    elif site.block.condition == "constant":
        trips = site.constant(_ITERATIONS)
    else:
        columns = site.op("Gather", site.op("Shape", site.x), site.constant(1))
        trips = site.op("Div", columns, site.constant(COLUMNS // _ITERATIONS))
    start = site.constant(True, "bool") if site.block.condition == "constant" else ""
    body, state, next_state = _iterated_body(site)
    counter = Result(body.scope.name("counter"), "int64", ())
    going = Result(body.scope.name("going"), "bool", ())
    still_going = going._replace(name=body.op("Identity", going.name))
    results = build_within(body, inner)
    graph = body.scope.graph(
        "loop_body",
        [counter.info(), going.info(), state.info()],
        [still_going, next_state, *results],
    )
    names = site.scope.ops("Loop", 1 + len(results), trips, start, site.x, body=graph)
    return _stacked(results, names[1:])


def _scan(site: Site, inner: Owners) -> list[Result]:
    ticks = site.constant(np.arange(_ITERATIONS), "float32")
    body, state, next_state = _iterated_body(site)
    tick = Result(body.scope.name("tick"), "float32", ())
    results = build_within(body, inner)
    graph = body.scope.graph("scan_body", [state.info(), tick.info()], [next_state, *results])
    names = site.scope.ops("Scan", 1 + len(results), site.x, ticks, body=graph, num_scan_inputs=1)
    return _stacked(results, names[1:])


def _iterated_body(site: Site) -> tuple[Site, Result, Result]:
    """A body that carries `x` and negates it, so that its iterations differ."""
    body = _body(site)
    body.x = body.scope.name("state")
    state = Result(body.x, "float32", (site.rows, COLUMNS))
    return body, state, state._replace(name=body.op("Neg", body.x))


def _stacked(results: list[Result], names: list[str]) -> list[Result]:
    pairs = zip(results, names, strict=True)
    return [result._replace(name=name, shape=(None, *result.shape)) for result, name in pairs]


def _function(site: Site, inner: Owners) -> list[Result]:
    draft, body = site.scope.draft, _body(site, is_function=True)
    results = build_within(body, inner)
    # A function captures nothing, so whatever it uses from outside becomes an argument.
    arguments = list(dict.fromkeys(_free_names(body.scope.nodes, set())))
    name, attributes = f"Function{len(draft.functions)}", body.scope.attributes
    names = site.scope.ops(f"local.{name}", len(results), *arguments, **attributes)
    outputs = [result.name for result in results]
    draft.functions.append(
        helper.make_function(
            "local",
            name,
            arguments,
            outputs,
            body.scope.nodes,
            draft.opset_imports(),
            [*attributes],
        )
    )
    return [result._replace(name=name) for result, name in zip(results, names, strict=True)]


def _free_names(nodes: Iterable[onnx.NodeProto], bound: set[str]) -> Iterator[str]:
    for node in nodes:
        yield from (name for name in node.input if name and name not in bound)
        for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            own = [*graph.input, *graph.initializer, *(s.values for s in graph.sparse_initializer)]
            yield from _free_names(graph.node, bound | {value.name for value in own})
        bound = bound | set(node.output)


OWNERS: dict[str, Callable[[Site, Owners], list[Result]]] = {
    "if": _if,
    "loop": _loop,
    "scan": _scan,
    "function": _function,
}
