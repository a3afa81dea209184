"""Add a bug to a ledger file, or record its fix. The file keeps its comments and its layout."""

import filecmp
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tomlkit
from onnx import numpy_helper
from packaging.version import Version

from ort_roundtrip.engine.record import COST, Record, Runtimes
from ort_roundtrip.engine.run import run_case
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.bundle import Bundle, save_arrays
from ort_roundtrip.report.draft import title_of
from ort_roundtrip.runtime.environments import spec_of_release
from ort_roundtrip.runtime.providers import provider_named
from ort_roundtrip.runtime.releases import RELEASES
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.settings import Settings
from ort_roundtrip.storage.writer import copy_data_files
from ort_roundtrip.triage.causes import signature
from ort_roundtrip.triage.diagnose import diagnosed
from ort_roundtrip.triage.drafting import draft_entry, releases_around
from ort_roundtrip.triage.known_costs import KnownCost
from ort_roundtrip.triage.ledger import (
    LEDGER_FORMAT,
    Entry,
    Ledger,
    open_ledger,
    read_ledger,
    read_pinned,
    shipped_entries,
)
from ort_roundtrip.triage.triage import Triage
from ort_roundtrip.triage.verdict import finding_of, shows
from ort_roundtrip.triage.vocabulary import require_among
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.files import read_case, read_text, write_case, write_text
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.values.steps import Substitute
from ort_roundtrip.workflows.cost_ledger import draft_cost, require_cost_gone

Say = Callable[[str], None]

_EXPERIMENT_SECONDS = 120
_UNSTEADY_TRIES = 20


def add(path: Path, bundle: Bundle, settings: Settings, say: Say) -> None:
    entries = [*shipped_entries(), *(read_ledger(path) if path.exists() else ())]
    finding, seen = bundle.finding, Version(Version(bundle.runtime["version"]).base_version)
    if finding.known:
        raise InputError(f"The ledger has this bug already, as {finding.known}.")
    if finding.stage == COST and not isinstance(bundle.case.model, ModelFile):
        _add_cost(path, bundle, seen, settings.timeout, say)
        return
    if any(isinstance(step, Substitute) for step in bundle.case.steps):
        raise InputError(
            "This bundle compares two model files, and that they differ is no bug of ORT. "
            "If ORT fails on one of them, run `check` on it and add that bundle."
        )
    if finding.symptom in ("slower", "larger"):
        raise InputError(
            "The ledger cannot hold a slowdown or a growth that the cost sweep did not find. "
            "Raise --ort-margin to allow a slowdown."
        )
    for entry in (entry for entry in entries if entry.pinned_case.is_file()):
        is_alike = entry.is_in_release(seen) and entry.looks_like(finding)
        if is_alike and _is_of_bundle(read_pinned(entry.pinned_case), bundle):
            raise InputError(f"The ledger has this case already, as {entry.id}.")
    if not finding.passes and not finding.cures:
        finding = _diagnosed_anew(bundle, settings.runtime or spec_of_release(str(seen)), settings)
    releases = _releases(bundle, seen, settings.timeout, say)
    table = draft_entry(bundle.case, finding, title_of(bundle.case, finding), releases)
    if not provider_named(bundle.runtime["provider"]).is_cpu:
        table["provider"] = bundle.runtime["provider"]
    _append(path, "bug", table, path.parent / "cases", bundle, say)


def _is_of_bundle(pinned: Case, bundle: Bundle) -> bool:
    """Return whether the case is the bundle's. A user's model was pinned as a copy."""
    if isinstance(pinned.model, ModelFile) and bundle.source.path:
        copy = Path(pinned.model.path)
        is_copy = copy.is_file() and filecmp.cmp(copy, bundle.source.path, shallow=False)
        return is_copy and replace(pinned, model=bundle.case.model) == bundle.case
    return pinned == bundle.case


def _add_cost(path: Path, bundle: Bundle, seen: Version, timeout: float | None, say: Say) -> None:
    for cost in _whole_ledger(path).costs:
        is_alike = (
            cost.is_in_release(seen) and f"metric={next(iter(cost.growth))}" in bundle.finding.facts
        )
        if is_alike and cost.pinned_case.is_file() and read_case(cost.pinned_case) == bundle.case:
            raise InputError(
                f"The ledger has this case already, as {cost.id}. If it has got worse, raise "
                "that entry's growth."
            )
    table = draft_cost(bundle, seen, timeout, say)
    growth = tomlkit.inline_table()
    growth.update(table["growth"])
    _append(path, "cost", table | {"growth": growth}, path.parent / "cases" / "costs", bundle, say)


def _whole_ledger(path: Path) -> Ledger:
    return open_ledger(str(path) if path.exists() else None)


def _append(
    path: Path, kind: str, table: dict[str, Any], cases: Path, bundle: Bundle, say: Say
) -> None:
    ledger = _whole_ledger(path)
    taken = {*(e.id for e in ledger.entries), *(cost.id for cost in ledger.costs)}
    taken.update(file.stem for file in cases.glob("*"))
    names = (table["id"], *(f"{table['id']}-{number}" for number in range(2, len(taken) + 3)))
    table["id"] = next(name for name in names if name not in taken)
    pinned = cases / f"{table['id']}.json"
    write_case(pinned, _pinned(bundle, pinned.with_suffix("")))
    _edit(path, lambda document: document.setdefault(kind, tomlkit.aot()).append(table))
    say(f"\n[[{kind}]]\n{tomlkit.dumps(table)}")
    say(f"Added to {path}, with the pinned case {pinned}.")
    say("Give it a title that says what goes wrong, and narrow its facts where you can.")


def _provider(settings: Settings, stored: str) -> str:
    """Only a name is stored, and a plugin's library or options may have to be given again."""
    return stored if settings.provider == Settings.provider else settings.provider


@contextmanager
def _run(
    bundle: Bundle, spec: str | None, timeout: float | None, provider: str = "cpu"
) -> Iterator[Record]:
    with (
        open_runtime(spec, provider) as runtime,
        run_case(bundle.case, Runtimes(runtime, runtime, timeout), bundle.source) as record,
    ):
        yield record


def _diagnosed_anew(bundle: Bundle, spec: str | None, settings: Settings) -> Finding:
    """An older bundle has no experiments, and for some faults none helps."""
    provider = _provider(settings, bundle.runtime["provider"])
    with _run(bundle, spec, settings.timeout, provider) as record:
        for failed in record.at_failures():
            if signature(finding := finding_of(failed)) == signature(bundle.finding):
                return diagnosed(failed, finding, _EXPERIMENT_SECONDS)
    raise InputError(
        f"{record.runtimes.runtime} does not show this fault. Name a runtime that does with --ort."
    )


def _releases(bundle: Bundle, seen: Version, timeout: float | None, say: Say) -> str:
    def has_it(version: Version) -> bool:
        with _run(bundle, str(version), timeout) as record:
            is_bad = shows(record, bundle.finding)
        say(f"{version}: {'bad' if is_bad else _how_it_fared(record)}")
        return is_bad

    try:
        if provider_named(bundle.runtime["provider"]).is_cpu and seen in RELEASES and has_it(seen):
            return releases_around(seen, has_it)
    except InputError as error:
        say(f"warning: other releases could not be tried: {str(error).splitlines()[0]}")
    return f"=={seen}"


def _how_it_fared(record: Record) -> str:
    return "good" if record.is_complete else f"cannot tell ({record.unsupported or 'other fault'})"


def _pinned(bundle: Bundle, folder: Path) -> Case:
    """Copy a user's model, inputs and stored outputs, which may all be gone tomorrow."""
    case, source = bundle.case, bundle.source
    if not isinstance(case.model, ModelFile) or source.path is None:
        return case
    folder.mkdir(parents=True)
    shutil.copyfile(source.path, folder / source.path.name)
    copy_data_files(source.model, source.folder, folder)
    # An input that differs from one set to the next was derived, and will be again.
    first, *others = map(source.feeds, bundle.sizes)
    given = {
        name: array
        for name, array in first.items()
        if all(np.array_equal(array, each[name], array.dtype.kind == "f") for each in others)
    }
    inputs = []
    if given:
        save_arrays(folder / "inputs.npz", given)
        inputs.append(f"{folder.name}/inputs.npz")
    for number, (name, array) in enumerate(source.stored.items()):
        onnx.save_tensor(numpy_helper.from_array(array, name), folder / f"output_{number}.pb")
    if source.stored:
        inputs.append(folder.name)
    path = f"{folder.name}/{source.path.name}"
    return replace(case, model=replace(case.model, path=path, inputs=tuple(inputs) or None))


def retire(path: Path, entry_id: str, settings: Settings, say: Say) -> None:
    """The bug is no longer known from the version of the runtime under test on."""
    ledger = _whole_ledger(path)
    entries: dict[str, Entry | KnownCost] = {e.id: e for e in ledger.entries if not e.is_limit}
    entries |= {cost.id: cost for cost in ledger.costs}
    require_among(entry_id, entries, "bug")
    entry = entries[entry_id]
    kind, provider = ("bug", entry.provider) if isinstance(entry, Entry) else ("cost", "cpu")
    with open_runtime(settings.runtime, _provider(settings, provider)) as runtime:
        fixed = Version(runtime.version.base_version)
        if not any(map(entry.is_in_release, [fixed, *(r for r in RELEASES if r > fixed)])):
            say(f"{entry.id} is not listed for {fixed} or later, so a return would be seen.")
            return
        if isinstance(entry, Entry):
            _require_fixed(entry, ledger, Runtimes(runtime, runtime, settings.timeout), say)
        else:
            require_cost_gone(entry, settings.runtime, settings.timeout, say)
    spans = [_up_to(str(span), fixed) for span in entry.releases]

    def close(document: tomlkit.TOMLDocument) -> None:
        bugs = document.setdefault(kind, tomlkit.aot())
        if entry.file != path:
            bugs.append(_table_of(entry, kind))
            _copy_pinned(
                entry, path.parent / entry.pinned_case.parent.relative_to(entry.file.parent)
            )
        table = next(table for table in bugs if table["id"] == entry.id)
        table["releases"] = spans if len(spans) > 1 else spans[0]

    _edit(path, close)
    say(f"{entry.id} is fixed from {fixed} on, in {path}. If it comes back, the run fails.")


def _up_to(span: str, fixed: Version) -> str:
    return ",".join([*sorted(span.split(","), reverse=True), f"<{fixed}"])


def _require_fixed(entry: Entry, ledger: Ledger, runtimes: Runtimes, say: Say) -> None:
    if not entry.pinned_case.is_file():
        say(f"warning: there is no {entry.pinned_case}, so the fix was not tested")
        return
    others = (each for each in ledger.on(runtimes.runtime.system).entries if each.id != entry.id)
    triage = Triage(runtimes, Ledger((*Ledger((entry,)).in_every_release().entries, *others)))
    for _ in range(_UNSTEADY_TRIES if entry.is_unsteady else 1):
        with triage.verdict(read_pinned(entry.pinned_case)) as verdict:
            if any(finding.known == entry.id for finding, _ in verdict.known):
                state = "still has it"
            elif verdict.outcome.status == "failed":
                state = "fails its pinned case, in a way that the entry does not describe"
            elif verdict.outcome.unsupported:
                state = "cannot run its pinned case"
            else:
                continue
        raise InputError(
            f"{entry.id} stays: {runtimes.runtime} {state}. "
            "Name the runtime that has the fix with --ort."
        )


def _table_of(entry: Entry | KnownCost, kind: str) -> Any:
    """A user's entry takes the place of the shipped one of that id."""
    tables = tomlkit.parse(read_text(entry.file)).unwrap()[kind]
    return next(table for table in tables if table["id"] == entry.id)


def _copy_pinned(entry: Entry | KnownCost, folder: Path) -> None:
    if entry.pinned_case.is_file():
        write_case(folder / entry.pinned_case.name, read_pinned(entry.pinned_case))


def _edit(path: Path, change: Callable[[tomlkit.TOMLDocument], None]) -> None:
    document = tomlkit.parse(read_text(path) if path.exists() else "format = 0\n")
    document["format"] = LEDGER_FORMAT
    change(document)
    write_text(path.resolve(), tomlkit.dumps(document))
