"""Which model a case starts from: a recipe, a mutated pattern, or a file."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ort_roundtrip.values.base import Scalar, Value, axis

MIB = 1 << 20


@dataclass(frozen=True, repr=False)
class Block(Value):
    """One idea in a graph, and how its weights are held."""

    tag = "block"

    kind: str = "matmul"
    # Bytes of the main weight, as nearly as the block and the dtype allow.
    size: int = axis(
        *(4096, 4096, 0, 0, 4, 8, 124, 127, 128, 132, 1020, 1023, 1024, 1028, 4100, 20_011) * 3,
        # Rarer, because they take most of the time.
        65_536, MIB, MIB + 4, MIB + 4444, MIB + 4444, 3 * MIB + 12,
    )  # fmt: skip
    dtype: str = "float32"
    holder: str = axis(
        "initializer", "initializer", "initializer", "constant", "constant-list", "overridable",
        "overridden", "sparse", "sparse-constant",
    )  # fmt: skip
    encoding: str = axis("raw", "raw", "typed")
    # A second role for the main weight. "unused" and "copy" add a weight beside it.
    role: str = axis("operand", "operand", "operand", "output", "shared", "unused", "copy")
    # The bodies that the block sits in, outermost first: if, loop, scan or function.
    owners: tuple[str, ...] = ()
    # The weights stay in the main graph, and the innermost body captures them.
    captured: bool = axis(False, False, True)
    # Where an If's condition and a Loop's trip count come from.
    condition: str = axis("input", "constant", "shape")
    # Both branches of an If use the same names for their values.
    twin_names: bool = axis(False, True)
    # Read the previous block's result, where it has a suitable one, not the model's input.
    chained: bool = axis(False, True)
    # The choices that this kind of block declares; one left out takes its first choice.
    options: tuple[tuple[str, Scalar], ...] = ()


@dataclass(frozen=True, repr=False)
class Recipe(Value):
    """A generated model. With the case's seed it decides every byte."""

    tag = "recipe"

    blocks: tuple[Block, ...] = (Block(),)
    # Each input is a matrix, given here by its rows: "static", "unnamed" or a dimension's name.
    inputs: tuple[str, ...] = ("batch",)
    columns: str = axis("static", "static", "static", "named", "unnamed")
    static_rows: int = axis(2, 2, 1, 0, 5)
    # Raised to what the blocks need, and lowered to the newest that the runtime takes.
    opset: int = axis(13, *range(14, 29))
    named_nodes: bool = axis(False, True)

    @property
    def is_dynamic(self) -> bool:
        return self.columns != "static" or any(rows != "static" for rows in self.inputs)


@dataclass(frozen=True, repr=False)
class Mutant(Value):
    """A small graph, written as a pattern is. With the case's seed it decides every byte."""

    tag = "mutant"

    text: str
    # Which dimensions of the inputs are free: those that the text names, none, or all.
    shapes: str = axis("declared", "static", "named", "unnamed")
    holder: str = axis("initializer", "constant")
    # The body that the whole graph sits in.
    owner: str = axis("main", "if", "loop", "function")
    # The weights stay in the main graph, and the body captures them.
    captured: bool = axis(False, True)
    named_nodes: bool = axis(False, True)
    # Where the text came from. Building ignores these, so patterns and mutations may change.
    pattern: str = ""
    mutations: tuple[str, ...] = ()
    # An unmutated pattern is valid by construction, and these passes and rules must rewrite it.
    is_valid: bool = False
    fires: tuple[str, ...] = ()
    # What fills the tensors that have no range: even steps, whose sums are exact; every bit of a
    # float; mixed magnitudes; the ends of the type; or few values, so that there are ties.
    values: str = axis("even", "fine", "wide", "ends", "ties")


@dataclass(frozen=True, repr=False)
class ModelFile(Value):
    """A model on disk, which is only ever read, and what its user said about it."""

    tag = "model-file"

    path: str
    dims: tuple[tuple[str, int], ...] = ()
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    # A file of input values, in place of derived ones, or several that each hold some inputs.
    inputs: str | tuple[str, ...] | None = None
    rtol: float | None = None
    # Further tolerances: the output, or "" for all; "rtol", "atol", "cosine" or "top1"; the value.
    tolerances: tuple[tuple[str, str, float], ...] = ()
    # Hold it to the output_N.pb files that lie beside its inputs.
    stored_outputs: bool = False

    def with_tolerances(self, more: Iterable[tuple[str, str, float]]) -> "ModelFile":
        """Add tolerances, each in place of an earlier one for the same output and measure."""
        given = {(name, measure): value for name, measure, value in (*self.tolerances, *more)}
        rtol = given.pop(("", "rtol"), self.rtol)
        return replace(self, rtol=rtol, tolerances=tuple((*k, v) for k, v in given.items()))

    def tolerances_for(self, output: str) -> dict[str, float]:
        """Return the output's own tolerances by measure, or else the ones for all outputs."""
        given = [*self.tolerances, *([] if self.rtol is None else [("", "rtol", self.rtol)])]
        # The items of a sequence or a map are named `output[key]`.
        own = {m: value for name, m, value in given if name and f"{output}[".startswith(f"{name}[")}
        return own or {measure: value for name, measure, value in given if not name}

    @property
    def has_tolerance(self) -> bool:
        return bool(self.tolerances) or self.rtol is not None

    @property
    def input_paths(self) -> list[Path]:
        return list(map(Path, [self.inputs] if isinstance(self.inputs, str) else self.inputs or ()))
