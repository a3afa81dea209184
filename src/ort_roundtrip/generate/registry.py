"""The registry of block kinds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.dtypes import DTYPES
from ort_roundtrip.generate.scope import Result
from ort_roundtrip.generate.site import Site
from ort_roundtrip.values.base import Scalar
from ort_roundtrip.values.models import Block

# An option's choice that stands for all its others at once. It shrinks to one of them.
EVERY = "every"

Builder = TypeVar("Builder", bound=Callable[..., Result | list[Result]])


@dataclass(frozen=True)
class BlockKind:
    build: Callable[..., Result | list[Result]]
    dtypes: Sequence[str]
    options: Mapping[str, Sequence[Scalar]]
    # False where the block has no use for `Block.size`.
    sized: bool
    # How often it is drawn, relative to the others.
    share: int

    def options_of(self, block: Block) -> dict[str, Scalar]:
        return {name: choices[0] for name, choices in self.options.items()} | dict(block.options)


BLOCKS: dict[str, BlockKind] = {}


def block(
    *,
    dtypes: Sequence[str] = ("float32",),
    sized: bool = True,
    share: int = 1,
    **options: Sequence[Scalar],
) -> Callable[[Builder], Builder]:
    """Register a function as a kind of block. List each option's simplest choice first."""

    def register(build: Builder) -> Builder:
        BLOCKS[build.__name__.replace("_", "-")] = BlockKind(build, dtypes, options, sized, share)
        return build

    return register


def kind_of(block: Block) -> BlockKind:
    kind = BLOCKS.get(block.kind)
    if kind is None:
        raise InputError(f"There is no block {block.kind!r}; use one of {', '.join(BLOCKS)}.")
    if block.dtype not in kind.dtypes:
        known = ", ".join(dict.fromkeys(kind.dtypes))
        raise InputError(f"Block {block.kind!r} has no dtype {block.dtype!r}; use one of {known}.")
    for name, value in block.options:
        if value not in kind.options.get(name, ()):
            raise InputError(
                f"Block {block.kind!r} has no {name}={value!r}; it has {kind.options}."
            )
    return kind


def build_block(site: Site) -> list[Result]:
    kind = kind_of(site.block)
    site.require_opset(DTYPES[site.dtype].opset)
    results = kind.build(site, **kind.options_of(site.block))
    return [*(results if isinstance(results, list) else [results]), *site.extra_results]
