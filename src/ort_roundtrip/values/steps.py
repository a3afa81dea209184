"""The things that can be done to a model on its round trip."""

from dataclasses import dataclass

from ort_roundtrip.values.base import Value, axis

_DATA_FILES = ("model.data", "model.data", "weights/all.bin", "données légères 重み.bin")
_THRESHOLDS = (1024, 0, 0, 8, 127, 128, 129, 4096, 4097, 1 << 30)


@dataclass(frozen=True, repr=False)
class Step(Value):
    pass


@dataclass(frozen=True, repr=False)
class Externalize(Step):
    """Save with external data, without ORT. Shape inputs stay inline, as ORT requires."""

    tag = "externalize"
    open_axes = ("data_file",)

    writer: str = axis("ours", "ours", "onnx")
    # A tensor of at least this many bytes goes to a data file.
    threshold: int = axis(*_THRESHOLDS[:-1], 0)
    data_file: str = axis(*_DATA_FILES)
    file_per_tensor: bool = axis(False, False, True)
    # Also the tensors in attributes, such as a Constant's value.
    attributes: bool = axis(False, True)
    # The rest is for our writer alone.
    alignment: int = axis(4096, 1, 1, 16, 64, 65_536)
    sparse: bool = axis(False, True)
    reverse: bool = axis(False, True)
    # Leave out the offset and the length, as the format allows for a tensor alone in its file.
    terse: bool = axis(False, False, True)
    # Leave inline what some ORT release fails on when it is external, as `rewrite` does.
    portable: bool = False


@dataclass(frozen=True, repr=False)
class OrtSave(Step):
    """Have a session save its optimized model."""

    tag = "save"
    open_axes = ("data_file",)

    format: str = axis("onnx", "onnx", "onnx", "ort")
    data_file: str | None = axis(None, None, *_DATA_FILES)
    min_size: int = axis(*_THRESHOLDS)
    prepacks: bool = axis(False, True)
    load: str = "path"
    # For the .ort format: leave the fusions undone, and save a note of them for the next load.
    runtime_optimizations: bool = False


@dataclass(frozen=True, repr=False)
class Compile(Step):
    """Save through ModelCompiler."""

    tag = "compile"

    target: str = axis("file", "buffer", "stream")
    # A callback may keep each weight inline, write it to a file, or reuse the place it has.
    weights: str = axis("inline", "data-file", "callback-inline", "callback-file", "callback-reuse")
    min_size: int = axis(*_THRESHOLDS)
    load: str = "path"


@dataclass(frozen=True, repr=False)
class Dump(Step):
    """Have the provider write out the model that it is given, as MIGraphX can."""

    tag = "dump"


@dataclass(frozen=True, repr=False)
class Tool(Step):
    """Have one of ORT's Python tools rewrite the model, and save it with a data file."""

    tag = "tool"

    name: str = axis("symbolic-shapes", "transformers", "pre-process", "quantize")

    @property
    def changes_values(self) -> bool:
        return self.name == "quantize"


@dataclass(frozen=True, repr=False)
class FixShapes(Step):
    """Fix the free dimensions. A later FixShapes reruns from where the first one started."""

    tag = "fix-shapes"

    route: str = "ours"
    # The free dimensions take these in turn.
    sizes: tuple[int, ...] = axis((2,), (1,), (0,), (0,), (3, 5), (17, 1), (4, 0))


@dataclass(frozen=True, repr=False)
class Move(Step):
    """Put the files somewhere else, as people and download tools do."""

    tag = "move"
    open_axes = ("folder",)

    layout: str = "copy"
    folder: str = axis("moved", "with space", "modèle 模型", "a/b.c/d")


@dataclass(frozen=True, repr=False)
class Substitute(Step):
    """Go on with another model file, which should compute the same."""

    tag = "substitute"

    path: str


@dataclass(frozen=True, repr=False)
class Reload(Step):
    """Load from another folder, with all earlier files gone, and compare with the baseline."""

    tag = "reload"

    load: str = "path"
    # One session gets these sizes in a row, unless its shapes were fixed.
    sizes: tuple[tuple[int, ...], ...] = axis(
        ((2,),), ((1,), (3, 5), (1,)), ((17, 1), (2,)), ((2,), (0,), (4, 0))
    )
    # How the session is called. The baseline has neither this nor what follows.
    run: str = "plain"
    threads: str = axis("usual", "several", "parallel")
    memory: str = axis("usual", "no-arena", "no-pattern", "neither", "shared-arena")
    # Which of the inputs' shapes ORT is told to expect at most.
    max_shapes: str = axis("unset", "largest", "smallest")
