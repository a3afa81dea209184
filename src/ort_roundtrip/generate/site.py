"""What a block is given to build with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ort_roundtrip.generate.dtypes import DTYPES, revealing_values, small_values
from ort_roundtrip.generate.holders import hold
from ort_roundtrip.generate.scope import COLUMNS, Dim, Result, Scope
from ort_roundtrip.values.arrays import Array
from ort_roundtrip.values.models import Block

_MOST_STRINGS = 512
_LARGEST_REPEATED = 30_000


@dataclass
class Site:
    """A place in a graph. `x` names a float32 matrix of `rows` by 32 integers within ±3."""

    block: Block
    scope: Scope
    x: str
    rows: Dim
    # Outputs that the main weight's role adds to the block's own.
    extra_results: list[Result] = field(default_factory=list)

    @property
    def dtype(self) -> str:
        return self.block.dtype

    @property
    def opset(self) -> int:
        return self.scope.draft.opset

    @property
    def rng(self) -> np.random.Generator:
        return self.scope.draft.rng

    @property
    def op(self) -> Callable[..., str]:
        return self.scope.op

    @property
    def elements(self) -> int:
        """The number of elements that gives the main weight its drawn size."""
        size, bits = self.block.size, DTYPES[self.dtype].bits
        count = max(size * 8 // bits, min(size, 1))
        if bits == 4 and size % 2:
            count -= 1  # An odd count leaves half of the last byte unused.
        return min(count, _MOST_STRINGS) if self.dtype == "string" else count

    def matrix_shape(self) -> tuple[int, int]:
        """The main weight as a matrix of at most 32 rows."""
        rows = next(n for n in range(COLUMNS, 0, -1) if self.elements % n == 0)
        return rows, self.elements // rows

    def require_opset(self, opset: int) -> None:
        self.scope.draft.require_opset(opset)

    def weight(self, *shape: int, revealing: bool = False) -> str:
        """The main weight, with random values."""
        draw = revealing_values if revealing else small_values
        return self.main(draw(self.rng, shape, self.dtype), "weight")

    def main(self, values: Array, stem: str = "operand") -> str:
        """The main weight, held as the block says and given its second role."""
        block, home = self.block, self._home()
        dtype = next(name for name, kind in DTYPES.items() if kind.numpy == values.dtype)
        name = hold(home, stem, values, block.holder, block.encoding)
        # Control flow has no kernels for the types that numpy lacks.
        can_leave_body = DTYPES[dtype].native
        # A sparse initializer that is an output is a sparse tensor, which is another type.
        role = "shared" if block.role == "output" and block.holder == "sparse" else block.role
        if role == "output" and home.parent is None:
            home.draft.exposed.append(Result(name, dtype, values.shape))
        elif role == "output" and can_leave_body:
            self.extra_results.append(Result(name, dtype, values.shape))
        elif role == "shared" and can_leave_body:
            self.extra_results.append(self._second_use(name, dtype, values))
        elif role in ("unused", "copy"):
            copy = hold(home, role, values, block.holder, block.encoding)
            if role == "copy" and can_leave_body:
                self.extra_results.append(self._second_use(copy, dtype, values))
        return name

    def _second_use(self, name: str, dtype: str, values: Array) -> Result:
        return Result(self.op("Transpose", name), dtype, values.shape[::-1])

    def constant(self, values: Any, dtype: str = "int64") -> str:
        """A lesser constant, such as a bias or a shape."""
        holder = self.block.holder if self.block.holder.startswith("constant") else "initializer"
        array = np.asarray(values).astype(DTYPES[dtype].numpy)
        return hold(self._home(), "constant", array, holder, self.block.encoding)

    def random(self, *shape: int, dtype: str | None = None) -> str:
        dtype = dtype or self.dtype
        return self.constant(small_values(self.rng, shape, dtype), dtype)

    def _home(self) -> Scope:
        return self.scope.main if self.block.captured else self.scope

    def cast(self, name: str, dtype: str) -> str:
        return self.op("Cast", name, to=DTYPES[dtype].code)

    def input(self, columns: int = COLUMNS, dtype: str | None = None) -> str:
        """`x` with that many columns, in the block's dtype."""
        x, dtype = self.x, dtype or self.dtype
        if columns != COLUMNS:
            x = self.op("Gather", x, self.constant(np.arange(columns) % COLUMNS), axis=1)
        return x if dtype == "float32" else self.cast(x, dtype)

    def spare_rows(self) -> None:
        """Choose the rows of a block that repeats its weight for each. A large weight gets one."""
        if self.block.size > _LARGEST_REPEATED:
            self.x, self.rows = self.op("Sign", self.reduce("ReduceSum", self.x, [0])), 1

    def row_count(self) -> str:
        """The number of rows, as a scalar that is constant once shapes are fixed."""
        return self.op("Gather", self.op("Shape", self.x), self.constant(0))

    def reduce(self, op_type: str, name: str, axes: Sequence[int]) -> str:
        if self.opset >= 18 or op_type == "ReduceSum":
            return self.op(op_type, name, self.constant(axes))
        return self.op(op_type, name, axes=axes)

    def per_row(self, name: str, *shape: Dim, dtype: str | None = None, scale: float = 0) -> Result:
        """A result that has `shape` for each row of `x`."""
        return Result(name, dtype or self.dtype, (self.rows, *shape), scale)
