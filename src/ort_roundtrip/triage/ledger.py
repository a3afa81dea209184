"""Known faults and limits of ORT, each matched narrowly enough that a new one cannot hide."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ort_roundtrip.errors import InputError
from ort_roundtrip.graphs.features import Part, part_keys, parts_of
from ort_roundtrip.locations import suite_root
from ort_roundtrip.runtime.providers import provider_named
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.files import checked_format, read_text
from ort_roundtrip.values.outcome import Finding, Symptom
from ort_roundtrip.values.steps import Step

LEDGER_FORMAT = 1
_REQUIRED = {"id", "title", "releases", "stages", "symptoms", "message", "trigger"}
_OPTIONAL = {"provider", "system", "upstream", "notes", "unsteady"}
_SYSTEMS = ("Linux", "Windows", "Darwin")


@dataclass(frozen=True)
class Entry:
    id: str
    title: str
    # A limit is behaviour that ORT means to have. A case that meets one is unsupported.
    is_limit: bool
    # Alternatives, for a fault that was fixed and came back.
    releases: tuple[SpecifierSet, ...]
    provider: str
    # The one operating system that has it, if only one does.
    system: str | None
    stages: tuple[str, ...]
    symptoms: tuple[str, ...]
    message: re.Pattern[str]
    trigger: tuple[Part, ...]
    # A memory error: it may not show each time, and it may spoil the process for later cases.
    is_unsteady: bool
    upstream: str
    notes: str
    pinned_case: Path

    def covers(self, version: Version, provider: str) -> bool:
        # A development build counts as the release that it leads to.
        release = Version(version.base_version)
        return provider == self.provider and any(release in span for span in self.releases)

    def describes(self, case: Case, finding: Finding) -> bool:
        return (
            finding.stage in self.stages
            and finding.symptom in self.symptoms
            and self.message.search(" ".join(finding.message.split())) is not None
            and self.is_triggered(case, finding.steps_begun, finding.facts)
        )

    def is_triggered(
        self, case: Case, steps_begun: int | None = None, facts: tuple[str, ...] = ()
    ) -> bool:
        parts = [*parts_of(case, steps_begun), {"part": "files", "have": facts}]
        return all(any(_meets(part, clause) for part in parts) for clause in self.trigger)


def _meets(part: Part, clause: Part) -> bool:
    """Each key of the clause must hold in this one part. A list means any of its values."""
    if "any" in clause:
        return any(_meets(part, alternative) for alternative in clause["any"])
    return all(
        key in part and any(value in _listed(wanted) for value in _listed(part[key]))
        for key, wanted in clause.items()
    )


def _listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


@dataclass(frozen=True)
class Ledger:
    entries: tuple[Entry, ...] = ()

    def on(self, system: str) -> "Ledger":
        return Ledger(tuple(entry for entry in self.entries if entry.system in (None, system)))

    def match(self, case: Case, finding: Finding, version: Version, provider: str) -> Entry | None:
        # Every session has the CPU provider, and the loader and optimizer that go with it.
        present = (provider, provider_named("cpu").name)
        applicable = (e for e in self.entries if any(e.covers(version, name) for name in present))
        return next((entry for entry in applicable if entry.describes(case, finding)), None)

    def may_spoil_worker(self, case: Case, version: Version) -> bool:
        return any(
            entry.is_unsteady and entry.covers(version, entry.provider) and entry.is_triggered(case)
            for entry in self.entries
        )

    def get(self, entry_id: str | None) -> Entry | None:
        return next((entry for entry in self.entries if entry.id == entry_id), None)


def shipped_entries() -> list[Entry]:
    """From known_bugs.toml, and the files beside it for one provider or system."""
    paths = sorted((suite_root() / "fixtures").glob("known_bugs*.toml"))
    return [entry for path in paths for entry in read_ledger(path)]


def open_ledger(choice: str | None) -> Ledger:
    """For `--ort-ledger`: the shipped ledger, with a file's entries added, or `off`."""
    entries = shipped_entries()
    if choice == "off":
        # Limits stay, or what ORT documents would be reported as a fault.
        return Ledger(tuple(entry for entry in entries if entry.is_limit))
    extra = read_ledger(Path(choice)) if choice else []
    return Ledger(tuple({entry.id: entry for entry in entries + extra}.values()))


def read_ledger(path: Path) -> list[Entry]:
    try:
        document = checked_format(tomllib.loads(read_text(path)), path, LEDGER_FORMAT)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    entries: dict[str, Entry] = {}
    for kind, tables in document.items():
        if kind == "format":
            continue
        if kind not in ("bug", "limit") or not isinstance(tables, list):
            raise InputError(f"{path}: {kind!r} is unknown. Entries are [[bug]] or [[limit]].")
        for number, table in enumerate(tables, 1):
            try:
                entry = _entry(table, kind == "limit", path)
            except (InputError, ValueError, TypeError, re.error) as error:
                name = table.get("id", number) if isinstance(table, dict) else number
                raise InputError(f"{path}, {kind} {name!r}: {error}") from None
            if entries.setdefault(entry.id, entry) is not entry:
                raise InputError(f"{path} has two entries with the id {entry.id!r}.")
    return list(entries.values())


def _require_known_names(stages: tuple[str, ...], trigger: tuple[Part, ...]) -> None:
    """A misspelt name would never match, and say nothing."""
    known_stages = ["control", "baseline", *(step.tag for step in Step.__subclasses__())]
    if unknown := [stage for stage in stages if stage not in known_stages]:
        raise InputError(f"there is no stage {unknown[0]!r}; use {', '.join(known_stages)}.")
    keys_of = part_keys() | {"files": {"have"}}
    for clause in trigger:
        if not isinstance(clause, dict) or not {"part", "any"} & set(clause):
            raise InputError('each trigger is a table such as {part = "save", prepacks = true}.')
        _require_known_names((), _listed(clause.get("any", ())))
        for part in _listed(clause.get("part", ())):
            if part not in keys_of:
                raise InputError(f"there is no part {part!r}; use {', '.join(keys_of)}.")
            if unknown := sorted(set(clause) - keys_of[part] - {"part"}):
                keys = ", ".join(sorted(keys_of[part]))
                raise InputError(f"part {part!r} has no {unknown[0]!r}; it has {keys}.")


def _entry(table: dict[str, Any], is_limit: bool, path: Path) -> Entry:
    if unknown := set(table) - _REQUIRED - _OPTIONAL:
        raise InputError(f"unknown keys {sorted(unknown)}; use {sorted(_REQUIRED | _OPTIONAL)}.")
    if missing := sorted(key for key in _REQUIRED if not table.get(key)):
        raise InputError(f"it needs {', '.join(missing)}.")
    if not set(_listed(table["symptoms"])) <= set(get_args(Symptom)):
        raise InputError(f"a symptom is one of {', '.join(get_args(Symptom))}.")
    if table.get("system", _SYSTEMS[0]) not in _SYSTEMS:
        raise InputError(f"a system is one of {', '.join(_SYSTEMS)}.")
    trigger = _listed(table["trigger"])
    _require_known_names(_listed(table["stages"]), trigger)
    return Entry(
        id=table["id"],
        title=table["title"],
        is_limit=is_limit,
        releases=tuple(SpecifierSet(span) for span in _listed(table["releases"])),
        provider=provider_named(table.get("provider", "cpu")).name,
        system=table.get("system"),
        stages=_listed(table["stages"]),
        symptoms=_listed(table["symptoms"]),
        message=re.compile(table["message"]),
        trigger=trigger,
        is_unsteady=bool(table.get("unsteady")),
        upstream=table.get("upstream", ""),
        notes=table.get("notes", ""),
        pinned_case=path.parent / "cases" / f"{table['id']}.json",
    )
