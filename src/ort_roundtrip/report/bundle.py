"""A bundle: all that it takes to see one finding again, or to report it upstream."""

import hashlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash

from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.source import Source, oracle_of
from ort_roundtrip.errors import InputError
from ort_roundtrip.out_folder import is_unedited, numbered
from ort_roundtrip.report.data_set import write_test_data
from ort_roundtrip.report.draft import draft_report
from ort_roundtrip.report.script import SOURCE, folder_script, stages_read
from ort_roundtrip.report.script_steps import expecting_step
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.writer import copy_data_files
from ort_roundtrip.values.arrays import Array, Sizes, arrays
from ort_roundtrip.values.base import to_json
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.decode import decoded
from ort_roundtrip.values.files import read_document, write_case, write_document, write_text
from ort_roundtrip.values.outcome import COST, TIMING, Cost, Finding
from ort_roundtrip.values.rows import Build
from ort_roundtrip.values.steps import Substitute

BUNDLE_FORMAT = 1
_STORED = "stored-outputs.npz"


@dataclass(frozen=True)
class Bundle:
    case: Case
    finding: Finding
    # The distribution, version and provider that it was seen on.
    runtime: Build
    # The stored model and inputs, so that a replay does not depend on today's generator.
    source: Source
    # The version that gave the expected outputs, if that was another.
    baseline: str | None = None
    processor: str = ""
    # The sizes for which `source` has inputs.
    sizes: tuple[Sizes, ...] = ()


def write_bundle(
    out: Path,
    record: Record,
    finding: Finding,
    repeats: bool | None,
    explanation: Sequence[str] = (),
    is_of_ort: bool = True,
    inline: str | None = None,
) -> Path:
    """Write the bundle of the record at a failure. Only a fault of ORT gets a draft bug report.

    Its script is `inline`, or else one that reads the bundle's files.
    """
    identity = f"{record.case!r} {record.runtime} {finding.stage} {finding.symptom}"
    if finding.cost:
        identity += repr(finding.signature)
    bundles = out / "bundles"
    bundles.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=bundles) as scratch:
        folder = Path(scratch) / "bundle"
        _store_files(record, folder)
        if not record.oracle.is_generated:
            # Such a case has only the model's path, which every reduced model shares.
            identity += _checksum(folder, "files/source/**/*", "inputs-*")
        write_test_data(record, (folder / "files" / SOURCE).with_name("test_data_set_0"))
        write_text(folder / "reproduce.py", script := inline or folder_script(record))
        if is_of_ort:
            doubt = ["The failure did NOT repeat in a fresh process."] * (repeats is False)
            draft = draft_report(record, finding, script, bool(inline), [*explanation, *doubt])
            write_text(folder / "report.md", draft)
        write_case(folder / "case.json", record.case)
        manifest = _manifest(record, finding, repeats) | {"files": _checksum(folder, "**/*")}
        write_document(folder / "bundle.json", BUNDLE_FORMAT, manifest)
        return put_in_place(folder, bundles / hashlib.sha256(identity.encode()).hexdigest()[:8])


def put_in_place(finished: Path, wanted: Path) -> Path:
    """Move a new bundle to `wanted` or, if the bundle there has been edited, beside that one."""
    target = next(each for each in numbered(wanted) if _is_replaceable(each))
    shutil.rmtree(target, ignore_errors=True)
    try:
        finished.rename(target)
    except OSError:
        # A parallel run may have just stored the same finding.
        if not target.is_dir():
            raise
    return target


def _is_replaceable(bundle: Path) -> bool:
    manifest = bundle / "bundle.json"
    with suppress(OSError, InputError):
        if is_unedited(manifest) and not bundle.is_symlink():
            return bool(
                read_document(manifest, BUNDLE_FORMAT)["files"] == _checksum(bundle, "**/*")
            )
    return not os.path.lexists(bundle)


def _checksum(bundle: Path, *patterns: str) -> str:
    """Hash the names and bytes of the files that match, apart from bundle.json."""
    paths = {path for each in patterns for path in bundle.glob(each)} - {bundle / "bundle.json"}
    whole = xxhash.xxh3_64()
    for name in sorted(path.relative_to(bundle).as_posix() for path in paths if path.is_file()):
        whole.update(os.fsencode(name))
        with (bundle / name).open("rb") as stream:
            hashlib.file_digest(stream, lambda: whole)
    return whole.hexdigest()


def _manifest(record: Record, finding: Finding, repeats: bool | None) -> dict[str, Any]:
    return {
        "case": to_json(record.case),
        "finding": to_json(finding),
        "repeats": repeats,
        "runtime": msgspec.to_builtins(record.runtime.build),
        "baseline": msgspec.to_builtins(record.runtimes.baseline.build),
        "environment": record.runtime.environment,
        "sizes": list(record.feeds),
    }


def _store_files(record: Record, folder: Path) -> None:
    source = folder / "files" / SOURCE
    source.parent.mkdir(parents=True)
    shutil.copyfile(record.untouched.path, source)
    copy_data_files(record.source.model, record.untouched.folder, source.parent)
    for name in {stage.path.relative_to(record.root).parts[0] for stage in stages_read(record)}:
        shutil.copytree(record.root / name, folder / "files" / name)
    if record.source.stored:
        save_arrays(folder / _STORED, dict(arrays(record.source.stored)))
    mismatch = record.failure.mismatch
    expected = mismatch.expectation.outputs if mismatch and not expecting_step(record) else {}
    for index, (sizes, feed) in enumerate(record.feeds.items()):
        save_arrays(folder / f"inputs-{index}.npz", feed)
        if sizes in expected:
            save_arrays(folder / f"expected-{index}.npz", dict(arrays(expected[sizes])))


def save_arrays(path: Path, tensors: Mapping[str, Array]) -> None:
    """Save arrays by position, as a name need not be a file name, and strings with no pickle."""
    values = [array.astype(str) if array.dtype == object else array for array in tensors.values()]
    np.savez(path, *values, names=np.array(list(tensors), str))


def _load_arrays(path: Path) -> dict[str, Array]:
    with np.load(path) as stored:
        found = {name: stored[f"arr_{i}"] for i, name in enumerate(stored["names"].tolist())}
    return {name: a.astype(object) if a.dtype.kind == "U" else a for name, a in found.items()}


def _with_its_own_files(case: Case, folder: Path) -> Case:
    """The second model of a `compare` is stored too."""
    steps = list(case.steps)
    for at, step in enumerate(steps):
        copy = folder / "files" / f"{at + 1}-{step.tag}" / "model.onnx"
        if isinstance(step, Substitute) and copy.is_file():
            steps[at] = Substitute(str(copy))
    return replace(case, steps=tuple(steps))


def is_bundle(path: Path) -> bool:
    return (path / "bundle.json").is_file()


def read_bundle(folder: Path, custom_ops: Sequence[str] = ()) -> Bundle:
    """Read a bundle. It may be a stranger's, so only `custom_ops` are loaded, not its own."""
    if not is_bundle(folder):
        raise InputError(
            f"{folder} is not a bundle: it has no bundle.json. "
            "Give one of the folders under bundles/ in a run's output."
        )
    manifest = read_document(folder / "bundle.json", BUNDLE_FORMAT)
    path = (folder / "files" / SOURCE).absolute()
    try:
        feeds = {
            tuple(sizes): _load_arrays(folder / f"inputs-{index}.npz")
            for index, sizes in enumerate(manifest["sizes"])
        }
        case = _with_its_own_files(decoded(manifest["case"], Case, folder / "bundle.json"), folder)
        if case.options.custom_ops and not custom_ops:
            raise InputError(
                f"{folder} needs custom operators. Give their library with --custom-ops."
            )
        case = replace(case, options=replace(case.options, custom_ops=tuple(custom_ops)))
        finding = _with_typed_cost(decoded(manifest["finding"], Finding, folder / "bundle.json"))
        model = read_model(path)
        oracle = oracle_of(case, model)
        loadable = None if oracle.is_generated else path
        source = Source(
            model, feeds.__getitem__, oracle, loadable, folder=path.parent, edits=case.edits
        )
        if (folder / _STORED).is_file():
            source = replace(source, stored=_load_arrays(folder / _STORED))
        runtime = msgspec.convert(manifest["runtime"], Build)
        baseline = manifest.get("baseline", manifest["runtime"])["version"]
        other = None if baseline == runtime.version else baseline
        processor = str(manifest.get("environment", {}).get("processor", ""))
        return Bundle(case, finding, runtime, source, other, processor, tuple(feeds))
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"The bundle {folder} is incomplete or damaged: {error!r}") from None


def _with_typed_cost(finding: Finding) -> Finding:
    """Migrate a bundle of 01f8d20 or earlier, which kept a cost as KEY=VALUE facts."""
    if finding.cost or finding.stage not in (COST, TIMING):
        return finding
    facts = dict(fact.split("=", 1) for fact in finding.facts)
    growth = (pair.split(":") for pair in facts.get("growth", "").split())
    cost = Cost(
        "step" if facts["against"] == "step" else "runtime",
        facts["metric"],
        tuple(filter(None, [facts.get("blames")])),
        growth=tuple((metric, float(ratio)) for metric, ratio in growth),
        needs=tuple(filter(None, facts.get("needs", "").split(", "))),
    )
    return replace(finding, facts=(), cost=cost)
