"""How a reload's session is set up and called: its threads, its memory, and the run routes."""

from collections.abc import Callable, Sequence
from typing import Any

from onnx import TensorProto

from ort_roundtrip.engine.opening import config_line
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.recorder import Recorder, calling
from ort_roundtrip.engine.routes import Routes
from ort_roundtrip.errors import Unsupported
from ort_roundtrip.runtime import callers
from ort_roundtrip.values.arrays import Feed, Sizes
from ort_roundtrip.values.steps import Reload

MAX_SHAPES_KEY = "session.max_shape_override"
SHARED_ARENA_KEY = "session.use_env_allocators"
CONTEXT_KEYS = (
    "ep.context_enable",
    "ep.context_file_path",
    "ep.context_embed_mode",
    "ep.context_model_external_initializers_file_name",
)

# A sequence or a map has no type of its own.
_NOT_PLAIN = {TensorProto.UNDEFINED, TensorProto.STRING, TensorProto.BFLOAT16}
_SEVERAL = "options.intra_op_num_threads = 3"
_NO_ARENA, _NO_PATTERN = "options.enable_cpu_mem_arena = 0", "options.enable_mem_pattern = 0"
_REGISTER_ARENA = """\
if not hasattr(ort, 'has_shared_arena'):
    memory = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    ort.create_and_register_allocator(ort.OrtMemoryInfo('Cpu', *memory), None)
    ort.has_shared_arena = True"""
# Threads that spin while they wait would take the cores from the other tests.
_NO_SPINNING = [config_line(f"session.{pool}_op.allow_spinning", 0) for pool in ("intra", "inter")]
REUSE_FREED_MEMORY = "session = None\nother_work = [b'A' * (1 << bits) for bits in range(4, 22)]"
THREADS = {
    "usual": [],
    "several": [_SEVERAL, *_NO_SPINNING],
    "parallel": [
        "options.execution_mode = ort.ExecutionMode.ORT_PARALLEL",
        "options.inter_op_num_threads = 3",
        *_NO_SPINNING,
    ],
}
_MEMORY = {
    "usual": [],
    "no-arena": [_NO_ARENA],
    "no-pattern": [_NO_PATTERN],
    "neither": [_NO_ARENA, _NO_PATTERN],
    "shared-arena": [_REGISTER_ARENA, config_line(SHARED_ARENA_KEY, 1)],
}

# Each is given the lines that open the session, as a function of further lines for its options,
# and the indices of the inputs. It returns lines that set `session` and `outputs`.
Opening = Callable[[Sequence[str]], list[str]]
RUNS: Routes[Callable[[Recorder, Opening, list[int]], list[str]]] = Routes("run route")


def tuning_script(record: Record, step: Reload, points: Sequence[Sizes]) -> list[str]:
    """Return lines that add to `options`, for a session that gets inputs of these sizes."""
    weights = _overridden(record)
    feeds = [{n: a for n, a in record.feeds[sizes].items() if n not in weights} for sizes in points]
    return [*THREADS[step.threads], *_MEMORY[step.memory], *_max_shapes(step, feeds)]


def _overridden(record: Record) -> list[str]:
    feed = next(iter(record.feeds.values()))
    return [tensor.name for tensor in record.source.model.graph.initializer if tensor.name in feed]


def _max_shapes(step: Reload, feeds: Sequence[Feed]) -> list[str]:
    """The key is a hint and no bound, so inputs may be larger. It takes no dimension of 0."""
    whole = [feed for feed in feeds if all(array.size for array in feed.values())]
    if step.max_shapes == "unset":
        return []
    if not whole:
        raise Unsupported(f"{MAX_SHAPES_KEY} takes no dimension of 0")
    choose = max if step.max_shapes == "largest" else min
    feed = choose(whole, key=lambda feed: sum(array.size for array in feed.values()))
    shapes = (f"{name}:{list(array.shape)}" for name, array in feed.items() if array.ndim)
    return [config_line(MAX_SHAPES_KEY, ";".join(shapes))]


def _calling(recorder: Recorder, function: Callable[..., Any], *arguments: object) -> list[str]:
    source = recorder.record.source
    kinds = {value.type.tensor_type.elem_type for value in source.model.graph.input}
    if not source.oracle.is_generated and (source.widened or kinds & _NOT_PLAIN):
        raise Unsupported("this way to call a session takes only tensors of numpy's numbers")
    return calling(function, *arguments)


@RUNS.add("plain")
def _plain(recorder: Recorder, opening: Opening, indices: list[int]) -> list[str]:
    return [*opening(()), *recorder.running(indices)]


@RUNS.add("io-binding")
def _io_binding(recorder: Recorder, opening: Opening, indices: list[int]) -> list[str]:
    if any(a.dtype.hasobject for feed in recorder.record.feeds.values() for a in feed.values()):
        raise Unsupported("IOBinding takes no strings")
    return [*opening(()), *_calling(recorder, callers.run_bound, indices)]


@RUNS.add("shared-cache")
def _shared_cache(recorder: Recorder, opening: Opening, indices: list[int]) -> list[str]:
    oracle = recorder.record.oracle
    if not oracle.shares_cache or recorder.read.sizes:
        raise Unsupported("only GroupQueryAttention with free shapes extends its cache in place")
    return [*opening(()), *calling(callers.run_in_place, indices, oracle.cache)]


@RUNS.add("concurrent")
def _concurrent(recorder: Recorder, opening: Opening, indices: list[int]) -> list[str]:
    return [*opening(()), *_calling(recorder, callers.run_at_once, indices)]


@RUNS.add("kept-outputs")
def _kept_outputs(recorder: Recorder, opening: Opening, indices: list[int]) -> list[str]:
    keeping = _calling(recorder, callers.run_and_keep, indices)
    return [*opening(()), *keeping, REUSE_FREED_MEMORY, *opening(())]


@RUNS.add("adapter")
def _adapter(recorder: Recorder, opening: Opening, indices: list[int]) -> list[str]:
    if not (names := _overridden(recorder.record)):
        raise Unsupported("the inputs override no weight, so an adapter has none to carry")
    path = f"at('{recorder.record.steps_begun + 1}.onnx_adapter')"
    return [*opening(()), *_calling(recorder, callers.run_adapted, indices, names, path)]


@RUNS.add("two-sessions")
def _two_sessions(recorder: Recorder, opening: Opening, indices: list[int]) -> list[str]:
    """Open two sessions on one set of options and its weights. The second outlives the first."""
    return [
        *opening(()),
        "first = session",
        recorder.runtime.provider.opening_line(recorder.record.case.options.disabled),
        f"outputs = {recorder.runs(indices, 'first')}",
        "outputs = [(i, {name: v.copy() for name, v in each.items()}) for i, each in outputs]",
        "first = None",
        f"outputs += {recorder.runs(indices)}",
    ]


@RUNS.add("context")
def _context(recorder: Recorder, opening: Opening, indices: list[int]) -> list[str]:
    """The first session writes an EP context model. If there is one then, the next loads that."""
    enable, path, embed, data_file = CONTEXT_KEYS
    folder = f"at('{recorder.record.steps_begun + 1}-context')"
    writing = [
        f"os.makedirs({folder})",
        f"context = os.path.join({folder}, 'model_ctx.onnx')",
        f"options.add_session_config_entry({path!r}, context)",
        *(config_line(enable, 1), config_line(embed, 1), config_line(data_file, "context.data")),
    ]
    return [
        *opening(writing),
        f"outputs = {recorder.runs(indices)}",
        "outputs = [(i, {name: v.copy() for name, v in each.items()}) for i, each in outputs]",
        "if os.path.exists(context):",
        "    session = None",
        *(f"    {line}" for line in "\n".join(opening(["given = context"])).splitlines()),
        f"    outputs += {recorder.runs(indices)}",
    ]
