"""The `trigger` of a ledger in format 1, which describes the case's recipe and steps."""

from collections.abc import Iterable
from typing import Any

from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.features import Part, part_keys, parts_of
from ort_roundtrip.triage.vocabulary import choices_of, require_among
from ort_roundtrip.values.case import Case


def is_triggered(
    trigger: Iterable[Part], case: Case, steps_begun: int | None, files: Iterable[str]
) -> bool:
    parts = [*parts_of(case, steps_begun), {"part": "files", "have": tuple(files)}]
    return all(any(_meets(part, clause) for part in parts) for clause in trigger)


def _meets(part: Part, clause: Part) -> bool:
    """Return whether each key of the clause holds in this part. A list means any of its values."""
    if "any" in clause:
        return any(_meets(part, alternative) for alternative in clause["any"])
    return all(
        key in part and any(value in as_tuple(wanted) for value in as_tuple(part[key]))
        for key, wanted in clause.items()
    )


def as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def require_trigger(trigger: Iterable[Any]) -> None:
    """A misspelt name or value would never match, and say nothing."""
    keys_of = part_keys() | {"files": {"have"}}
    for clause in trigger:
        if not isinstance(clause, dict) or not {"part", "any"} & set(clause):
            raise InputError('each trigger is a table such as {part = "save", prepacks = true}.')
        require_trigger(as_tuple(clause.get("any", ())))
        parts = as_tuple(clause.get("part", ()))
        for part in parts:
            require_among(part, keys_of, "part")
            if unknown := sorted(set(clause) - keys_of[part] - {"part"}):
                keys = ", ".join(sorted(keys_of[part]))
                raise InputError(f"part {part!r} has no {unknown[0]!r}; it has {keys}.")
        for key in clause.keys() - {"part", "any"}:
            choices = [choice for part in parts for choice in choices_of(part, key)]
            for value in as_tuple(clause[key]):
                if not choices or (isinstance(value, str) and str in choices):
                    continue
                if isinstance(value, str) or type(value) not in map(type, choices):
                    require_among(value, choices, key)
