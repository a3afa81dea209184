"""Known faults and limits of ORT. An entry is a suspicion, until its cure bears it out."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from ort_roundtrip.engine.record import BASELINE, CONTROL
from ort_roundtrip.errors import InputError
from ort_roundtrip.graphs.features import Part
from ort_roundtrip.locations import suite_root
from ort_roundtrip.runtime.providers import provider_named
from ort_roundtrip.runtime.releases import range_text
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.triage.experiments import require_experiment
from ort_roundtrip.triage.facts import OUTLINE_FACTS, holds
from ort_roundtrip.triage.known_costs import CostTable, KnownCost, known_cost
from ort_roundtrip.triage.triggers import is_triggered, listed, require_trigger
from ort_roundtrip.triage.vocabulary import require_among, require_fact
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.decode import decoded
from ort_roundtrip.values.files import checked_format, read_case, read_text
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.outcome import Finding, Symptom
from ort_roundtrip.values.steps import Step

LEDGER_FORMAT = 2
STAGES = (CONTROL, BASELINE, *(step.tag for step in Step.__subclasses__()))

Texts = str | tuple[str, ...]


@dataclass(frozen=True)
class _Table:
    """An entry as it is written."""

    id: str
    title: str
    releases: Texts
    symptoms: Symptom | tuple[Symptom, ...]
    stages: Texts = STAGES
    message: str = ""
    facts: Texts = ()
    cure: Texts = ()
    trigger: dict[str, Any] | tuple[Any, ...] = ()
    provider: str = "cpu"
    system: Literal["Linux", "Windows", "Darwin"] | None = None
    unsteady: bool = False
    some_processors: bool = False
    upstream: str = ""
    notes: str = ""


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
    # One fact of each group must hold.
    facts: tuple[tuple[str, ...], ...]
    # Experiments that together remove the failure. A limit needs none, nor does a `trigger`.
    cure: tuple[str, ...]
    trigger: tuple[Part, ...]
    # A memory error: it may not show each time, and it may spoil the process for later cases.
    is_unsteady: bool
    # It hangs on which kernels the processor has, so its pinned case need not show it here.
    is_of_some_processors: bool
    upstream: str
    notes: str
    file: Path

    @property
    def pinned_case(self) -> Path:
        return self.file.parent / "cases" / f"{self.id}.json"

    def is_in_release(self, version: Version) -> bool:
        # A development build counts as the release that it leads to.
        return any(Version(version.base_version) in span for span in self.releases)

    def covers(self, version: Version, provider: str) -> bool:
        return provider == self.provider and self.is_in_release(version)

    def is_in(self, runtime: Runtime) -> bool:
        # Every session has the CPU provider, and the loader and optimizer that go with it.
        present = (runtime.provider.name, provider_named("cpu").name)
        return any(self.covers(runtime.version, name) for name in present)

    def looks_like(self, finding: Finding) -> bool:
        return (
            finding.stage in self.stages
            and finding.symptom in self.symptoms
            and self.message.search(" ".join(finding.message.split())) is not None
        )

    def fits(self, case: Case, finding: Finding, facts: frozenset[str]) -> bool:
        has_facts = all(any(holds(fact, facts) for fact in group) for group in self.facts)
        return has_facts and is_triggered(self.trigger, case, finding.steps_begun, finding.facts)

    def may_fit(self, case: Case, outline: frozenset[str]) -> bool:
        """Before any failure, from the `outline_facts` of the case's model."""
        quick = (group for group in self.facts if all(map(_is_of_outline, group)))
        has_facts = all(any(holds(fact, outline) for fact in group) for group in quick)
        return has_facts and is_triggered(self.trigger, case, None, ())

    @property
    def release_range(self) -> str:
        return range_text(self.releases)


def _is_of_outline(fact: str) -> bool:
    return fact in OUTLINE_FACTS or fact.startswith(("op=", "type=", "ir="))


@dataclass(frozen=True)
class Ledger:
    entries: tuple[Entry, ...] = ()
    costs: tuple[KnownCost, ...] = ()

    def on(self, system: str) -> "Ledger":
        entries = tuple(entry for entry in self.entries if entry.system in (None, system))
        return replace(self, entries=entries)

    def in_every_release(self) -> "Ledger":
        return Ledger(tuple(replace(entry, releases=(SpecifierSet(),)) for entry in self.entries))

    def get(self, entry_id: str | None) -> Entry | None:
        return next((entry for entry in self.entries if entry.id == entry_id), None)

    def title_of(self, entry_id: str | None) -> str | None:
        titled: list[Entry | CostTable] = [*self.entries, *(cost.table for cost in self.costs)]
        return next((each.title for each in titled if each.id == entry_id), None)


def read_pinned(path: Path) -> Case:
    """Read a pinned case, whose model and inputs are looked for from its own folder."""
    case = read_case(path)
    if isinstance(case.model, ModelFile):
        # Earlier releases left the inputs where they were, as seen from the working folder.
        inputs = tuple(
            str(path.parent / each if (path.parent / each).exists() else each)
            for each in case.model.input_paths
        )
        model = replace(case.model, path=str(path.parent / case.model.path), inputs=inputs or None)
        return replace(case, model=model)
    return case


def shipped_ledgers() -> list[Path]:
    """known_bugs.toml, and the files beside it for one provider, system or part of ORT."""
    return sorted((suite_root() / "fixtures").glob("known_bugs*.toml"))


def shipped_entries() -> list[Entry]:
    return [entry for path in shipped_ledgers() for entry in read_ledger(path)]


def open_ledger(choice: str | None) -> Ledger:
    """For `--ort-ledger`: the shipped ledger, with a file's entries added, or `off`."""
    if choice == "off":
        # Limits stay, or what ORT documents would be reported as a fault.
        return Ledger(tuple(entry for entry in shipped_entries() if entry.is_limit))
    paths = [*shipped_ledgers(), *([Path(choice)] if choice else [])]
    found = {entry.id: entry for path in paths for entry in _read(path)}.values()
    return Ledger(
        tuple(each for each in found if isinstance(each, Entry)),
        tuple(each for each in found if isinstance(each, KnownCost)),
    )


def read_ledger(path: Path) -> list[Entry]:
    """Its bugs and limits."""
    return [each for each in _read(path) if isinstance(each, Entry)]


def _read(path: Path) -> list[Entry | KnownCost]:
    try:
        document = checked_format(tomllib.loads(read_text(path)), path, LEDGER_FORMAT)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    entries: dict[str, Entry | KnownCost] = {}
    for entry in _entries(document, path):
        if entries.setdefault(entry.id, entry) is not entry:
            raise InputError(f"{path} has two entries with the id {entry.id!r}.")
    return list(entries.values())


def _entries(document: dict[str, Any], path: Path) -> Iterator[Entry | KnownCost]:
    for kind, tables in document.items():
        if kind == "format":
            continue
        if kind not in ("bug", "limit", "cost") or not isinstance(tables, list):
            raise InputError(
                f"{path}: {kind!r} is unknown. Entries are [[bug]] or [[limit]], or [[cost]]."
            )
        for number, data in enumerate(tables, 1):
            name = data.get("id", number) if isinstance(data, dict) else number
            place = f"{path}, {kind} {name!r}"
            table = (
                decoded(data, CostTable, place) if kind == "cost" else decoded(data, _Table, place)
            )
            try:
                if isinstance(table, CostTable):
                    yield known_cost(table, path)
                else:
                    yield _entry(table, kind == "limit", path)
            except InvalidSpecifier as error:
                raise InputError(f'{place}: {error}. Write releases as ">=1.21,<1.24".') from None
            except re.error as error:
                raise InputError(f"{place}: message is no regular expression: {error}.") from None
            except InputError as error:
                raise InputError(f"{place}: {error}") from None


def _entry(table: _Table, is_limit: bool, path: Path) -> Entry:
    needed = ["id", "title", "releases", "stages", "symptoms"]
    needed += ["message"] if table.trigger or is_limit else ["cure"]
    if missing := [key for key in needed if not getattr(table, key)]:
        raise InputError(f"it needs {', '.join(missing)}.")
    facts = tuple(tuple(re.split(r"\s+or\s+", text.strip())) for text in listed(table.facts))
    for stage in listed(table.stages):
        require_among(stage, STAGES, "stage")
    for fact in (fact for group in facts for fact in group):
        require_fact(fact)
    for experiment in listed(table.cure):
        require_experiment(experiment)
    require_trigger(listed(table.trigger))
    return Entry(
        id=table.id,
        title=table.title,
        is_limit=is_limit,
        releases=tuple(SpecifierSet(span) for span in listed(table.releases)),
        provider=provider_named(table.provider).name,
        system=table.system,
        stages=listed(table.stages),
        symptoms=listed(table.symptoms),
        message=re.compile(table.message),
        facts=facts,
        cure=listed(table.cure),
        trigger=listed(table.trigger),
        is_unsteady=table.unsteady,
        is_of_some_processors=table.some_processors,
        upstream=table.upstream,
        notes=table.notes,
        file=path,
    )
