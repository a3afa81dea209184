"""A case as plain parts: what ledger triggers match, and what coverage counts."""

from dataclasses import fields
from typing import Any

import ort_roundtrip.generate.blocks  # noqa: F401 (registers the blocks)
from ort_roundtrip.generate.registry import BLOCKS, kind_of
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.base import Value
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.models import Block, ModelFile, Mutant, Recipe
from ort_roundtrip.values.steps import Step

Part = dict[str, Any]


def parts_of(case: Case, steps_begun: int | None = None) -> list[Part]:
    parts = [{"part": value.tag} | _choices(value) for value in _values(case, steps_begun)]
    return [part | {"depth": len(part["owners"])} if "owners" in part else part for part in parts]


def part_keys() -> dict[str, set[str]]:
    """The keys that each kind of part can have."""
    kinds: tuple[type[Value], ...] = (
        Recipe,
        Mutant,
        Architecture,
        ModelFile,
        Block,
        Options,
        *Step.__subclasses__(),
    )
    keys = {kind.tag: {field.name for field in fields(kind)} for kind in kinds}
    keys[Block.tag].update(option for kind in BLOCKS.values() for option in kind.options)
    keys[Block.tag].add("depth")
    return keys


def feature(tag: str, name: str, choice: Any) -> str:
    # A load route is the same thing in whichever step it appears.
    return f"load={choice}" if name == "load" else f"{tag}.{name}={choice}"


def features_of(
    case: Case, steps_begun: int | None = None, without_defaults: bool = False
) -> set[str]:
    """Return each choice that the case makes, such as `block.dtype=int4`."""
    found = {f"step={step.tag}" for step in case.steps[:steps_begun]}
    for value in _values(case, steps_begun):
        for name, chosen in _choices(value, without_defaults).items():
            is_many = name in ("owners", "inputs", "mutations", "config") and isinstance(
                chosen, tuple
            )
            found.update(feature(value.tag, name, c) for c in (chosen if is_many else [chosen]))
    return found


def _values(case: Case, steps_begun: int | None) -> list[Value]:
    """The model, each block, the options and each step that began."""
    blocks = case.model.blocks if isinstance(case.model, Recipe) else ()
    return [case.model, *blocks, case.options, *case.steps[:steps_begun]]


def _choices(value: Value, without_defaults: bool = False) -> Part:
    choices = value.non_default() if without_defaults else dict(vars(value))
    choices.pop("blocks", None)
    if isinstance(value, Mutant):
        del choices["text"]
        choices["mutations"] = tuple(each.partition(":")[0] for each in value.mutations)
        if without_defaults:
            # A smallest case has no need of where it came from.
            choices = {k: v for k, v in choices.items() if k not in ("pattern", "mutations")}
    if isinstance(value, Options) and value.config:
        choices["config"] = tuple(map("=".join, value.config))
    if isinstance(value, Block):
        choices.pop("options", None)
        choices |= dict(value.options) if without_defaults else kind_of(value).options_of(value)
    return choices
