"""Experiments: each changes one thing about a case, to see whether its failure goes away.

One is written as its name and any arguments, such as `disable Pad_Fusion`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ort_roundtrip.engine.routes import Routes
from ort_roundtrip.engine.steps.fix_shapes import INPUTS_ONLY
from ort_roundtrip.errors import InputError
from ort_roundtrip.values.arrays import Sizes
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.steps import (
    Compile,
    Externalize,
    FixShapes,
    Move,
    OrtSave,
    Reload,
    Step,
    Tool,
)

Edit = TypeVar("Edit", bound=Callable[..., Case])

_LARGER_THAN_ANY = 1 << 40
_WITHOUT_CALLBACK = {"callback-inline": "inline"}


@dataclass(frozen=True)
class Experiment:
    change: Callable[..., Case]
    # Ends the sentence "It goes away ...". Braces stand for the arguments.
    wording: str
    # It is tried on a new failure that has this fact. One with none needs arguments.
    suits: str | None


EXPERIMENTS: Routes[Experiment] = Routes("cure")


def _experiment(wording: str, suits: str | None = None) -> Callable[[Edit], Edit]:
    def register(change: Edit) -> Edit:
        name = change.__name__.strip("_").replace("_", "-")
        EXPERIMENTS[name] = Experiment(change, wording, suits)
        return change

    return register


def changed_by(case: Case, experiments: Iterable[str]) -> Case:
    """Apply the experiments, which keep the number of steps and are idempotent."""
    for name, *words in map(str.split, experiments):
        case = EXPERIMENTS[name].change(case, *words)
    return case


def worded(experiment: str) -> str:
    name, *words = experiment.split()
    return EXPERIMENTS[name].wording.format(" and ".join(words))


def require_experiment(text: str) -> None:
    name, *words = text.split() or [""]
    if bool(words) != ("{}" in EXPERIMENTS[name].wording):
        raise InputError(f"the cure {name!r} takes {'no' if words else 'an'} argument.")
    if name == "inline-below" and not (len(words) == 1 and words[0].isdecimal()):
        raise InputError("the cure 'inline-below' takes a number of bytes.")


def _steps(case: Case, change: Callable[[Step], Step]) -> Case:
    return replace(case, steps=tuple(map(change, case.steps)))


def _each(case: Case, kinds: Any, **changes: Any) -> Case:
    return _steps(case, lambda step: replace(step, **changes) if isinstance(step, kinds) else step)


def _options(case: Case, **changes: Any) -> Case:
    return replace(case, options=replace(case.options, **changes))


def _edit(case: Case, *words: str) -> Case:
    return replace(case, edits=tuple(dict.fromkeys([*case.edits, " ".join(words)])))


def _edit_files(case: Case, *words: str) -> Case:
    """A generated model starts inline, in a plain file."""
    return _edit(case, *words) if isinstance(case.model, ModelFile) else case


@_experiment("with {} turned off")
def _disable(case: Case, *names: str) -> Case:
    return _options(case, disabled=tuple(dict.fromkeys([*case.options.disabled, *names])))


@_experiment("with the optimizer off", "optimizer")
def _optimizer_off(case: Case) -> Case:
    return _options(case, level="off")


@_experiment("when no buffer is used twice", "outputs")
def _no_memory_reuse(case: Case) -> Case:
    return _options(case, memory_reuse=False)


@_experiment("when kernels do not pre-pack their weights", "outputs")
def _no_prepacking(case: Case) -> Case:
    return _options(case, prepacking=False)


@_experiment("with the weights inline", "external")
def _inline_weights(case: Case) -> Case:
    return _each(_inline_below(case, str(_LARGER_THAN_ANY)), OrtSave, data_file=None)


@_experiment("with the tensors of under {} bytes inline")
def _inline_below(case: Case, size: str) -> Case:
    def raised(step: Step) -> Step:
        if isinstance(step, Externalize):
            return replace(step, threshold=max(step.threshold, int(size)))
        if isinstance(step, OrtSave | Compile):
            return replace(step, min_size=max(step.min_size, int(size)))
        return step

    return _steps(_edit_files(case, "inline", size), raised)


@_experiment("with the tensors of attributes inline", "external-attribute")
def _inline_attributes(case: Case) -> Case:
    return _each(_edit_files(case, "inline", "attributes"), Externalize, attributes=False)


@_experiment("when no pre-packs are saved", "save.prepacks=True")
def _no_prepacks(case: Case) -> Case:
    return _each(case, OrtSave, prepacks=False)


@_experiment("with the shapes left dynamic", "step=fix-shapes")
def _dynamic_shapes(case: Case) -> Case:
    sizes: list[Sizes] = []

    def unfixed(step: Step) -> Step:
        if isinstance(step, FixShapes):
            sizes[:] = [step.sizes]
            return Move()
        # The inputs stay what they were.
        return replace(step, sizes=tuple(sizes)) if sizes and isinstance(step, Reload) else step

    return _steps(case, unfixed)


@_experiment("when ORT's tool does not fix the shapes", "fix-shapes.route=*")
def _our_shape_fix(case: Case) -> Case:
    return _each(case, FixShapes, route=FixShapes.route)


@_experiment("when only the inputs' shapes are fixed", "step=fix-shapes")
def _inputs_only_fix(case: Case) -> Case:
    """Skip the inner shapes, which only a model file gets written."""

    def plain(step: Step) -> Step:
        is_ours = isinstance(step, FixShapes) and step.route == FixShapes.route
        return replace(step, route=INPUTS_ONLY) if is_ours else step  # type: ignore[call-arg]

    return _steps(case, plain) if isinstance(case.model, ModelFile) else case


@_experiment("when the model is loaded by its path", "load=[!p]*")
def _load_by_path(case: Case) -> Case:
    return _each(case, OrtSave | Compile | Reload, load=Reload.load)


@_experiment("when one session is called in the plain way", "reload.run=*")
def _plain_run(case: Case) -> Case:
    return _each(case, Reload, run=Reload.run)


@_experiment("with the baseline's threads", "reload.threads=*")
def _usual_threads(case: Case) -> Case:
    return _each(case, Reload, threads=Reload.threads)


@_experiment("with the session's own arena, and a memory pattern", "reload.memory=*")
def _usual_memory(case: Case) -> Case:
    return _each(case, Reload, memory=Reload.memory)


@_experiment("when ORT is told no largest shapes", "reload.max_shapes=*")
def _no_max_shapes(case: Case) -> Case:
    return _each(case, Reload, max_shapes=Reload.max_shapes)


@_experiment("when no runtime optimizations are saved", "save.runtime_optimizations=True")
def _no_runtime_optimizations(case: Case) -> Case:
    return _each(case, OrtSave, runtime_optimizations=False)


@_experiment("when ORT's Python tool does not rewrite the model", "step=tool")
def _no_tool(case: Case) -> Case:
    return _steps(case, lambda step: Move() if isinstance(step, Tool) else step)


@_experiment("with plain files in place of links", "*link")
def _no_links(case: Case) -> Case:
    return _each(_edit_files(case, "copy"), Move, layout=Move.layout)


@_experiment("with names of files in ASCII", "path-outside-ascii")
def _ascii_names(case: Case) -> Case:
    def renamed(step: Step) -> Step:
        if isinstance(step, Externalize | OrtSave) and not (step.data_file or "").isascii():
            return replace(step, data_file=Externalize.data_file)
        return replace(step, folder=Move.folder) if isinstance(step, Move) else step

    return _steps(case, renamed)


@_experiment("when the model is saved as ONNX", "ort-format")
def _onnx_format(case: Case) -> Case:
    return _each(case, OrtSave, format=OrtSave.format)


@_experiment("when ModelCompiler has no callback", "compile.weights=callback-*")
def _no_callback(case: Case) -> Case:
    def plain(step: Step) -> Step:
        if isinstance(step, Compile) and step.weights.startswith("callback"):
            weights = _WITHOUT_CALLBACK.get(step.weights, "data-file")
            return replace(step, target="file", weights=weights)
        return step

    return _steps(case, plain)


@_experiment("when a session saves the model, and not ModelCompiler", "step=compile")
def _session_save(case: Case) -> Case:
    def by_session(step: Step) -> Step:
        if not isinstance(step, Compile):
            return step
        data_file = None if step.weights.endswith("inline") else Externalize.data_file
        return OrtSave(data_file=data_file, min_size=step.min_size, load=step.load)

    return _steps(case, by_session)


@_experiment("when ORT does not write the model", "step=save")
def _our_writer(case: Case) -> Case:
    def by_us(step: Step) -> Step:
        if not isinstance(step, OrtSave | Compile):
            return step
        return Externalize(threshold=max(step.min_size, Externalize.threshold))

    return _steps(case, by_us)


@_experiment("with the sparse tensors made dense", "sparse")
def _dense_weights(case: Case) -> Case:
    return _edit(case, "dense")


@_experiment("when no initializer is an input too", "overridable")
def _constant_weights(case: Case) -> Case:
    return _edit(case, "constant")


@_experiment("with the provider's option {}")
def _provider_option(case: Case, *pairs: str) -> Case:
    chosen = dict(case.options.provider_options) | dict(p.partition("=")[::2] for p in pairs)
    return replace(case, options=replace(case.options, provider_options=tuple(chosen.items())))


@_experiment("with an Identity before each {}")
def _separate(case: Case, *operators: str) -> Case:
    return _disable(_edit(case, "separate", *operators), "EliminateIdentity")


@_experiment("once the attribute {} is reset")
def _attribute(case: Case, *choices: str) -> Case:
    return _edit(case, "attribute", *choices)


@_experiment("without the outputs that depend on {}")
def _cut(case: Case, *operators: str) -> Case:
    return _edit(case, "cut", *operators)
