"""The words that a ledger may use. A misspelt one would never match, and say nothing."""

import re
from collections.abc import Iterable
from dataclasses import fields
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

import onnx

from ort_roundtrip.engine.serving import RUNS
from ort_roundtrip.engine.sessions import LOADS
from ort_roundtrip.engine.steps.fix_shapes import REWRITES
from ort_roundtrip.engine.steps.move import FOLDER_LAYOUTS
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.dtypes import DTYPES
from ort_roundtrip.generate.owners import OWNERS
from ort_roundtrip.generate.registry import BLOCKS
from ort_roundtrip.generate.workloads.workload import SETTING_KEYS
from ort_roundtrip.shapes.types import dtype_name
from ort_roundtrip.triage.facts import CASE_FACTS, OUTLINE_FACTS
from ort_roundtrip.triage.file_facts import FILE_FACTS
from ort_roundtrip.triage.node_facts import QUANTIZATION_FACTS
from ort_roundtrip.values.base import Value
from ort_roundtrip.values.case import Options
from ort_roundtrip.values.models import Block, Recipe
from ort_roundtrip.values.steps import Step

_STEPS = {step.tag: step for step in Step.__subclasses__()}
# Any operator's name will do, as a provider or a model may bring its own.
_OF_A_NODE = re.compile(r"(op=|config=|provider-option=|ir=)\S+|[A-Z*][\w*]*[>:.]\S+")
_MOST_OFFERED = 12


def require_among(value: Any, choices: Iterable[Any], what: str) -> None:
    known = list(dict.fromkeys(map(str, choices)))
    if not (isinstance(value, str) and any(fnmatchcase(choice, value) for choice in known)):
        is_long = len(known) > _MOST_OFFERED
        near = (is_long and get_close_matches(str(value), known)) or known
        raise InputError(f"there is no {what} {value!r}; use {', '.join(near)}.")


def choices_of(tag: str, name: str) -> list[Any]:
    """The values that a field takes. `str` stands for any text, and nothing for any value."""
    registered: dict[tuple[str, str], Iterable[Any]] = {
        (tag, "load"): LOADS,
        ("fix-shapes", "route"): REWRITES,
        ("reload", "run"): RUNS,
        ("move", "layout"): FOLDER_LAYOUTS,
        ("block", "kind"): BLOCKS,
        ("block", "dtype"): DTYPES,
        ("block", "owners"): OWNERS,
        ("files", "have"): FILE_FACTS,
    }
    kinds: dict[str, type[Value]] = {**_STEPS, "block": Block, "recipe": Recipe, "options": Options}
    if tag in kinds and name in kinds[tag].open_axes:
        return [str]
    axis = kinds[tag].axes().get(name, ()) if tag in kinds else ()
    options = (c for kind in BLOCKS.values() if tag == "block" for c in kind.options.get(name, ()))
    found = [*registered.get((tag, name), axis), *options]
    return [] if any(isinstance(choice, tuple) for choice in found) else found


def require_fact(fact: str) -> None:
    fact = fact.removeprefix("not ")
    key, _, value = fact.partition("=")
    tag, _, name = key.partition(".")
    if _OF_A_NODE.fullmatch(fact):
        return
    if key == "type":
        dtypes = map(dtype_name, onnx.helper.get_all_tensor_dtypes())
        require_among(value, [*dtypes, "sequence", "map", "optional", "sparse_tensor"], key)
    elif key in ("step", "load"):
        require_among(value, _STEPS if key == "step" else LOADS, key)
    elif tag in _STEPS and value:
        require_among(name, (field.name for field in fields(_STEPS[tag])), f"{tag} option")
        choices = choices_of(tag, name)
        if choices and all(isinstance(choice, str | bool) for choice in choices):
            require_among(value, choices, key)
    else:
        require_among(fact, (*FILE_FACTS, *OUTLINE_FACTS, *CASE_FACTS, *QUANTIZATION_FACTS), "fact")


def require_cost_fact(fact: str) -> None:
    keys = ("type", *SETTING_KEYS, "step", "prepacks", "format")
    require_among(fact.removeprefix("not ").partition("=")[0], keys, "fact")
