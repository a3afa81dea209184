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

import numpy as np
import xxhash
from onnx import helper

from ort_roundtrip.engine.checks import expected_of
from ort_roundtrip.engine.compare import arrays
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.source import Sizes, Source
from ort_roundtrip.errors import InputError
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.inputs.containers import is_container
from ort_roundtrip.out_folder import is_unedited, numbered
from ort_roundtrip.report.draft import draft_report
from ort_roundtrip.report.script import expecting_step, standalone_script
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.writer import copy_data_files
from ort_roundtrip.values.base import to_json
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.decode import decoded
from ort_roundtrip.values.files import read_document, write_case, write_document, write_text
from ort_roundtrip.values.outcome import Finding
from ort_roundtrip.values.steps import Substitute

BUNDLE_FORMAT = 1
_SOURCE = "source/model.onnx"
_STORED = "stored-outputs.npz"
_RAW_TYPES = {
    code
    for code in helper.get_all_tensor_dtypes()
    if helper.tensor_dtype_to_np_dtype(code).isbuiltin != 1
}


@dataclass(frozen=True)
class Bundle:
    case: Case
    finding: Finding
    # The distribution, version and provider that it was seen on.
    runtime: dict[str, str]
    # The stored model and inputs, so that a replay does not depend on today's generator.
    source: Source
    # The version that gave the expected outputs, if that was another.
    baseline: str | None = None
    processor: str = ""
    # The sizes for which `source` has inputs.
    sizes: tuple[Sizes, ...] = ()


def write_bundle(
    out: Path, record: Record, finding: Finding, repeats: bool, releases: Sequence[str] = ()
) -> Path:
    """Write the bundle of the record at a failure, and return its folder."""
    identity = f"{record.case!r} {record.runtimes.runtime} {finding.stage} {finding.symptom}"
    if finding.symptom in ("slower", "larger"):
        identity += repr(finding.facts)
    bundles = out / "bundles"
    bundles.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=bundles) as scratch:
        folder = Path(scratch) / "bundle"
        _store_files(record, folder, _folders_needed(record, finding))
        if not record.source.is_generated:
            # Such a case has only the model's path, which every reduced model shares.
            identity += _checksum(folder, "files/source/**/*", "inputs-*")
        graph = record.source.model.graph
        has_raw_outputs = any(map(is_container, graph.input)) or any(
            value.type.tensor_type.elem_type in _RAW_TYPES
            for value in (*graph.input, *graph.output)
        )
        script = standalone_script(record, finding, _SOURCE, has_raw_outputs)
        write_text(folder / "reproduce.py", script)
        write_text(folder / "report.md", draft_report(record, finding, script, repeats, releases))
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


def _manifest(record: Record, finding: Finding, repeats: bool) -> dict[str, Any]:
    inexact = record.source.inexact
    return {
        "case": to_json(record.case),
        "finding": to_json(finding),
        "repeats": repeats,
        "runtime": record.runtimes.runtime.to_json(),
        "baseline": record.runtimes.baseline.to_json(),
        "environment": record.runtimes.runtime.environment,
        "sizes": list(record.feeds),
        "inexact": None if inexact is None else sorted(inexact),
    }


def _folders_needed(record: Record, finding: Finding) -> set[Path]:
    """Return the folders that the script reads, besides the source model's."""
    if finding.stage != "timing" and "against=step" not in finding.facts:
        return set(filter(None, [record.stage.start]))
    timed = [record.previous, record.stage] if "against=step" in finding.facts else []
    paths = [stage.path for stage in timed if stage.path != record.untouched.path]
    return {record.root / path.relative_to(record.root).parts[0] for path in paths}


def _store_files(record: Record, folder: Path, others: set[Path]) -> None:
    source = folder / "files" / _SOURCE
    source.parent.mkdir(parents=True)
    shutil.copyfile(record.untouched.path, source)
    copy_data_files(record.source.model, record.untouched.folder, source.parent)
    for other in others:
        shutil.copytree(other, folder / "files" / other.name)
    if record.source.stored:
        save_arrays(folder / _STORED, dict(arrays(record.source.stored)))
    is_stored = record.failure.check.startswith("check_outputs") and not expecting_step(record)
    expected = expected_of(record) if is_stored else {}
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


def read_bundle(folder: Path) -> Bundle:
    if not is_bundle(folder):
        raise InputError(
            f"{folder} is not a bundle: it has no bundle.json. "
            "Give one of the folders under bundles/ in a run's output."
        )
    manifest = read_document(folder / "bundle.json", BUNDLE_FORMAT)
    path = (folder / "files" / _SOURCE).absolute()
    try:
        feeds = {
            tuple(sizes): _load_arrays(folder / f"inputs-{index}.npz")
            for index, sizes in enumerate(manifest["sizes"])
        }
        source = Source(read_model(path), feeds.__getitem__, path, folder=path.parent)
        if manifest["inexact"] is not None:
            source = replace(source, path=None, inexact=frozenset(manifest["inexact"]))
        if (folder / _STORED).is_file():
            source = replace(source, stored=_load_arrays(folder / _STORED))
        case = _with_its_own_files(decoded(manifest["case"], Case, folder / "bundle.json"), folder)
        finding = decoded(manifest["finding"], Finding, folder / "bundle.json")
        runtime = {key: manifest["runtime"][key] for key in ("distribution", "version", "provider")}
        baseline = manifest.get("baseline", runtime)["version"]
        other = None if baseline == runtime["version"] else baseline
        processor = str(manifest.get("environment", {}).get("processor", ""))
        source = replace(source, edits=case.edits)
        return Bundle(case, finding, runtime, source, other, processor, tuple(feeds))
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"The bundle {folder} is incomplete or damaged: {error!r}") from None
