"""The steps of a standalone script: the lines that the worker ran, and then one assertion."""

import re
import textwrap
from collections.abc import Callable, Sequence
from itertools import takewhile

import numpy as np
import onnx

from ort_roundtrip.checks.compare import gaps, is_rounded, magnitudes, ordinary
from ort_roundtrip.checks.tolerance import tolerance_for
from ort_roundtrip.engine.opening import CLOSE
from ort_roundtrip.engine.record import Mismatch, Record, StepRecord
from ort_roundtrip.engine.sessions import session_script
from ort_roundtrip.storage.audit import PAGE, Problem
from ort_roundtrip.storage.tensors import byte_size
from ort_roundtrip.storage.walk import bodies, held_tensors
from ort_roundtrip.values.arrays import Array, arrays
from ort_roundtrip.values.outcome import MEMORY, SAVED, Cost

# Gives the expression for an expected output, from its set of inputs, its name and its values.
Spell = Callable[[int, str, Array], str]

_RUNS = re.compile(r"outputs = \[\(i, run\(session, feeds\[i\]\)\) for i in \[([\d, ]+)\]\]")
# The most that rounding does to an element, as a share of it. Quantized values move by whole steps.
_ROUNDING, _ROUNDING_IN_HALF, _ROUNDING_IF_QUANTIZED = 1e-4, 2e-2, 0.25

_EACH_TENSOR = """\
for name, keys, _ in tensors_in(onnx.load({saved}, load_external_data=False)):
    assert name != {name!r} or """
_LAYOUT_CHECKS = {
    "inline": _EACH_TENSOR + "keys, 'it is inline'",
    "external": _EACH_TENSOR + "not keys, keys",
    "unpacked": _EACH_TENSOR + "'prepacked_0' in keys, keys",
    "length": _EACH_TENSOR + "int(keys.get('length', {size})) == {size}, keys",
    "zero-length": _EACH_TENSOR + "keys.get('length') != '0', keys",
    "unaligned": _EACH_TENSOR + f"int(keys.get('offset', 0)) % {PAGE} == 0, keys",
    "outside": _EACH_TENSOR + "not re.search(r'^/|\\\\|:|\\.\\./', keys.get('location', '')), keys",
    "unreferenced": "check_spans({saved}, allows_gaps=False)",
    "growth": """\
old, new = (sum(map(os.path.getsize, {{s[0] for s in spans_of(p)}})) for p in ({before}, {saved}))
assert new <= old, f'the data grew from {{old}} to {{new}} bytes'""",
    **dict.fromkeys(("invalid", "repeated", "unreadable"), "onnx.checker.check_model({saved})"),
    **dict.fromkeys(
        ("changed", "lost"),
        """\
old, new = list(bytes_of({before}, {name!r})), list(bytes_of({saved}, {name!r}))
assert new and all(any(o.startswith(n) for o in old) for n in new), 'it is gone, or has changed'""",
    ),
}


def script_steps(failed: Record, spell: Spell) -> list[str]:
    """Return the paragraphs that follow a script's set-up."""
    failure, earlier = failed.failure, _tidied(failed.stage.script)
    if failure.cost:
        return [earlier * (failure.cost.against != "step"), _cost_check(failed, failure.cost)]
    if failure.mismatch:
        expecting, checking = _output_check(failed, failure.mismatch, spell)
        return [expecting, earlier, checking]
    if failure.problem:
        return [earlier, _layout_check(failed, failure.problem)]
    if failure.check:
        return [
            earlier,
            _tidied([*(line for line in failed.last.lines if line != CLOSE), failure.check]),
        ]
    lines = _tidied(failed.last.lines)
    if is_plain(failed):
        lines = re.sub(f"(?m)^{_RUNS.pattern}$", _only_running, lines)
    return [earlier, lines]


def is_plain(record: Record) -> bool:
    """Return whether numpy has the type of each input and output, so `session.run` will do."""
    graph = record.source.model.graph
    codes = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    dtypes = map(onnx.helper.tensor_dtype_to_np_dtype, codes - {0})
    are_tensors = all(value.type.HasField("tensor_type") for value in graph.input)
    return are_tensors and all(dtype.isbuiltin == 1 for dtype in dtypes)


def expecting_step(failed: Record) -> StepRecord | None:
    """Return the run that gave the expected outputs, if a script can make it again."""
    runs = {"control": failed.steps[0], "untouched": failed.untouched_run}
    return runs.get(failed.failure.basis or "")


def _tidied(lines: Sequence[str]) -> str:
    """Join the worker's lines, without the names that only the worker or another route needs."""
    text = re.sub(r"(?m)^result = (outputs\n?$\n?|(?=\w+ = ))", "", "\n".join(lines))
    text = re.sub(f"(?m)^{CLOSE}$", CLOSE if "compiler = ort" in text else "session = None", text)
    direct = re.sub(
        r"(?m)^model = (.*)\ngiven = model\n((?:options\..*\n)*session = ort\.\w+\()given,",
        r"\2\1,",
        text,
    )
    return (text if re.search(r"\b(given|model)\b(?![./])", direct) else direct).strip()


def _only_running(runs: re.Match[str]) -> str:
    return "\n".join(f"session.run(None, feeds[{index}])" for index in runs[1].split(", "))


def _output_check(failed: Record, mismatch: Mismatch, spell: Spell) -> tuple[str, str]:
    """Return the paragraph that sets `expected`, and the one that ends in the assertion."""
    name, index = mismatch.output, list(failed.feeds).index(mismatch.sizes)
    outputs = mismatch.expectation.outputs[mismatch.sizes]
    runs = [got for sizes, got in failed.last.outputs if sizes == mismatch.sizes]
    want, *haves = (dict(arrays(each)).get(name) for each in (outputs, *runs))
    is_whole = not any(isinstance(each.get(name, []), list | dict) for each in (outputs, *runs))
    picked = f"values[{name!r}]" if is_whole else f"dict(arrays(values)).get({name!r})"

    def running(done: StepRecord, variable: str, copying: str = "") -> tuple[str, str]:
        """Return the step's lines, which leave the output in `variable`, and the next indent."""
        # The session stays open, since an output may live in memory that it frees.
        lines = _tidied(list(takewhile("result = outputs".__ne__, done.lines)))
        opening, _, last = lines.rpartition("\n")
        # Of the runs that give the expected output, only one matters.
        is_one_run = (found := _RUNS.fullmatch(last)) and (copying or found[1].isdigit())
        if is_one_run and is_whole and is_plain(failed):
            value = f"session.run(None, feeds[{index}])[{list(runs[0]).index(name)}]"
            return f"{opening}\n{variable} = {value}{copying}", ""
        loop = f"for values in [values for i, values in outputs if i == {index}]:"
        return f"{lines}\n{loop}\n    {variable} = {picked}{copying}", "    "

    checking, indent = running(failed.last, "got")
    if want is None:
        return "", f"{checking}\n{indent}np.testing.assert_equal(got, None)"
    if done := expecting_step(failed):
        expecting, _ = running(done, "expected", ".copy()")
    else:
        expecting = f"expected = {spell(index, name, want)}"
    return expecting, f"{checking}\n{indent}{_assertion(failed, mismatch, want, haves)}"


def _assertion(
    failed: Record, mismatch: Mismatch, want: Array, haves: Sequence[Array | None]
) -> str:
    alike = [have for have in haves if have is not None and have.shape == want.shape]
    if len(alike) < len(haves):
        return "np.testing.assert_equal(getattr(got, 'shape', None), expected.shape)"
    if any(have.dtype != want.dtype for have in alike):
        return "np.testing.assert_equal(got.dtype, expected.dtype)"
    if not is_rounded(want.dtype):
        return "np.testing.assert_array_equal(got, expected)"
    rtol, atol = _tolerance(failed, mismatch, want, alike)
    return f"np.testing.assert_allclose(got, expected, rtol={rtol:.2g}, atol={atol:.2g})"


def _tolerance(
    failed: Record, mismatch: Mismatch, want: Array, haves: Sequence[Array]
) -> tuple[float, float]:
    """Return the rtol and the atol that allow rounding, and still fail the reported element.

    A script cannot estimate rounding, so it allows a share of each element. An element near zero
    gets that share of a typical one, which no mask can raise.
    """
    given = tolerance_for(failed, mismatch.expectation.basis)(mismatch.output, want)
    share, sizes = max(_rounding_in(failed.source.model), given.relative), magnitudes(want)
    typical = sizes[ordinary(want) & (sizes > 0)]
    floor = share * float(np.quantile(typical, 0.25) if typical.size else 1)
    if want.dtype.kind != "f":
        share, floor = 0, 2
    at_fault = np.any([gaps(want, have) == mismatch.gap for have in haves], axis=0)
    own = float(sizes[at_fault].max(initial=0))
    rtol = min(share, max(_ROUNDING_IN_HALF, given.relative), mismatch.gap / (4 * own or 1e-300))
    return rtol, min(max(floor, float(np.max(given.absolute))), mismatch.gap * 0.6)


def _rounding_in(model: onnx.ModelProto) -> float:
    nodes = [node for body in bodies(model) for node in body.node]
    if any(re.search("Quantize|^Q[A-Z]|NBits", node.op_type) for node in nodes):
        return _ROUNDING_IF_QUANTIZED
    codes = {held.tensor.data_type for held in held_tensors(model)}
    codes |= {value.type.tensor_type.elem_type for value in model.graph.input}
    codes |= {each.i for node in nodes for each in node.attribute if each.name == "to"}
    is_half = codes & {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}
    return _ROUNDING_IN_HALF if is_half else _ROUNDING


def _layout_check(failed: Record, problem: Problem) -> str:
    read, stage = failed.last.read, failed.stage
    before = read.path if stage.start == read.start else failed.untouched.path
    tensors = held_tensors(stage.model) if problem.kind == "length" else ()
    return _LAYOUT_CHECKS.get(problem.kind, "check_spans({saved})").format(
        saved=failed.spell(stage.path),
        before=failed.spell(before),
        name=problem.tensor,
        size=next((byte_size(held.tensor) for held in tensors if held.name == problem.tensor), 0),
    )


def _cost_check(failed: Record, cost: Cost) -> str:
    stages = {"before": failed.previous} if cost.against == "step" else {}
    lines = []
    for name, stage in (stages := stages | {"after": failed.stage}).items():
        opening = session_script(failed, stage, more_options=["prepare(options)"])
        body = textwrap.indent("\n".join([*opening, "return session"]), "    ")
        lines.append(f"def {name}(prepare=lambda options: None):\n{body}\n")
    feed = f"feeds[{list(failed.feeds).index(failed.main_sizes)}]"
    measure = (
        f"functools.partial({'peak_memory' if cost.metric in MEMORY else 'seconds'}, feed={feed})"
    )
    measure = "saved_size" if cost.metric in SAVED else measure
    arguments = f"[{', '.join(stages)}], {cost.metric!r}, {cost.margin}, {cost.baseline_value}"
    return "\n".join([*lines, f"check_cost({measure}, {arguments})"])
