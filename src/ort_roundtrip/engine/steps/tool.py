"""The step in which one of ORT's Python tools rewrites the model.

A tool is held to itself: it must do to a model with data files what it does to that model inline.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ort_roundtrip.engine.recorder import Recorder, Refused
from ort_roundtrip.engine.sessions import closing_session, session_script
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.errors import Unsupported
from ort_roundtrip.runtime.worker import LACKING, WorkerFault
from ort_roundtrip.storage.writer import set_apart
from ort_roundtrip.values.arrays import Outputs, Sizes
from ort_roundtrip.values.steps import Tool


class _Call(NamedTuple):
    # Lines that rewrite the file `model` as the file `made`, with a data file if `is_external`.
    lines: str
    # True of the result `proto`, once the tool has had its effect.
    mark: str


_CALLS = {
    "symbolic-shapes": _Call(
        """\
import runpy, sys
sys.argv = ['', '--input', model, '--output', made, '--external_data_location', 'model.data']
sys.argv += ['--save_as_external_data', '--all_tensors_to_one_file'] * is_external
runpy.run_module('onnxruntime.tools.symbolic_shape_infer', run_name='__main__')""",
        "len(proto.graph.value_info) > 0",
    ),
    # With a higher opt_level it needs PyTorch, only to have a session save the model first.
    "transformers": _Call(
        """\
from onnxruntime.transformers.optimizer import optimize_model
optimize_model(model, opt_level=0).save_model_to_file(made, is_external)""",
        "proto.producer_name == 'onnxruntime.transformers'",
    ),
    "pre-process": _Call(
        """\
from onnxruntime.quantization.shape_inference import quant_pre_process
quant_pre_process(
    model, made, save_as_external_data=is_external,
    all_tensors_to_one_file=True, external_data_location='model.data',
)""",
        "any(entry.key == 'onnx.quant.pre_process' for entry in proto.metadata_props)",
    ),
    "quantize": _Call(
        """\
from onnxruntime.quantization import QuantType, quantize_dynamic
quantize_dynamic(
    model, made, weight_type=QuantType.QUInt8, use_external_data_format=is_external
)""",
        "proto.producer_name == 'onnx.quantize'",
    ),
}
_CHECK_MARK = """\
proto = onnx.load(made, load_external_data=False)
if not ({mark}):
    raise RuntimeError('the tool had no effect')
result = operators = sorted(node.op_type for node in proto.graph.node)"""
_CHECK_OPERATORS = """\
if operators != {inline!r}:
    raise RuntimeError('the tool made other nodes than it does of the inline model')"""
_HAS_SYMPY = "import importlib.util\nresult = importlib.util.find_spec('sympy') is not None"


def apply_tool(recorder: Recorder, step: Tool) -> None:
    if not recorder.ask(_HAS_SYMPY):
        raise Unsupported(LACKING["sympy"])
    if step.name == "quantize" and recorder.read.path == recorder.record.source.path:
        raise Unsupported("quantize_dynamic would write a file beside your model")
    operators, outputs = _on_the_inline_model(recorder, step)
    path = recorder.new_path()
    recorder.run(
        *_script(recorder, step, recorder.read.path, path, is_external=True),
        _CHECK_OPERATORS.format(inline=operators),
    )
    recorder.scripted(path, graph_changed=True, expected=outputs if step.changes_values else None)


def _script(
    recorder: Recorder, step: Tool, model: Path, made: Path, is_external: bool
) -> list[str]:
    spell, call = recorder.record.spell, _CALLS[step.name]
    return [
        "import onnx  # ORT's tools need sympy too.",
        f"model, made, is_external = {spell(model)}, {spell(made)}, {is_external}",
        "os.makedirs(os.path.dirname(made))",
        # Symbolic inference leaves files in the working folder when it gives up.
        "os.chdir(root)",
        call.lines,
        _CHECK_MARK.format(mark=call.mark),
    ]


def _on_the_inline_model(recorder: Recorder, step: Tool) -> tuple[list[str], dict[Sizes, Outputs]]:
    """The operators of the tool's result, and its outputs."""
    record, read = recorder.record, recorder.read
    folder = record.root / f"inline-{record.steps_begun + 1}"
    source, result = folder / "model.onnx", Stage(folder / "made" / "model.onnx")
    model = read.editable()
    set_apart(model, read.folder, lambda held: False)
    folder.mkdir()
    source.write_bytes(model.SerializeToString())
    aside = Recorder(record, step.tag, step)
    try:
        operators = aside.run(*_script(recorder, step, source, result.path, is_external=False))
    except WorkerFault as fault:
        raise Refused(f"{step.name} refuses the inline model too: {_kind(fault)}", fault) from None
    try:
        with closing_session(aside):
            opening = session_script(record, replace(result, overrides=read.overrides))
            aside.run_feeds(opening, [read.sizes] if read.sizes else [*record.feeds])
    except WorkerFault as fault:
        raise Refused(f"what {step.name} makes of the inline model does not run", fault) from None
    return operators, dict(aside.outputs)


def _kind(fault: WorkerFault) -> str:
    """The first words, without the names and numbers that would make each reason unique."""
    return re.split(r"[^A-Za-z :]", str(fault))[0][:60].strip(" :")
