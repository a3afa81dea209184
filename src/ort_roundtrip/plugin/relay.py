"""From pytest-xdist's workers to its controller: reports and bundles, with no shared disk.

A message is a kind and a payload: `bytes` of a zipped bundle, `bundle` with the name of the one
just sent, and `report` with all that the worker has found so far.
"""

import json
import re
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ort_roundtrip.report.bundle import put_in_place
from ort_roundtrip.values.report import Report, report_of

Message = tuple[str, Any]

# The worker has finished, or gone.
END: Message = ("end", None)
_CHUNK_BYTES = 2**22


class Sender:
    def __init__(self, out: Path, send: Callable[[Message], None]) -> None:
        self._out, self._send = out, send

    def flush(self, report: Report, is_last: bool = False) -> None:
        """Bundles go first, so that no report names one that has not arrived."""
        for bundle in sorted(self._out.glob("bundles/[!.]*")):
            self._send_bundle(bundle)
            shutil.rmtree(bundle)
        coverage = report.coverage.to_json() if is_last else {"met": {}}
        # As JSON, because execnet refuses the lone surrogates of an undecodable file name.
        self._send(("report", json.dumps({"report": report.to_json(), "coverage": coverage})))

    def _send_bundle(self, bundle: Path) -> None:
        with tempfile.TemporaryFile(dir=self._out) as stream:
            with zipfile.ZipFile(stream, "w", strict_timestamps=False) as archive:
                for path in bundle.rglob("*"):
                    archive.write(path, path.relative_to(bundle))
            stream.seek(0)
            while chunk := stream.read(_CHUNK_BYTES):
                self._send(("bytes", chunk))
        self._send(("bundle", bundle.name))


class Receiver:
    """Takes one worker's messages, in execnet's thread, where an exception would go unseen."""

    def __init__(self, out: Path) -> None:
        self._bundles = out / "bundles"
        self._arriving: tempfile.TemporaryDirectory[str] | None = None
        self._problems: list[str] = []
        # A bundle gets another name than its worker gave it, if the user has edited the last one.
        self._stored_as: dict[str, str] = {}
        self.latest: Report | None = None
        self.has_finished = threading.Event()

    def receive(self, message: Message) -> None:
        kind, payload = message
        try:
            if kind == "report":
                sent = json.loads(payload)
                self.latest = report_of(sent["report"], "a worker's report")
                self.latest.coverage.merge(sent["coverage"])
            elif kind == "bytes":
                with (self._scratch() / "bundle.zip").open("ab") as stream:
                    stream.write(payload)
            elif kind == "bundle":
                self._unpack(payload)
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            self._problems.append(f"a worker's bundle could not be stored: {error}")
        if kind in ("bundle", "end") and self._arriving:
            self._arriving.cleanup()
            self._arriving = None
        if kind == "end":
            self.has_finished.set()

    def _scratch(self) -> Path:
        if self._arriving is None:
            self._bundles.mkdir(parents=True, exist_ok=True)
            self._arriving = tempfile.TemporaryDirectory(
                prefix=".partial-", dir=self._bundles, ignore_cleanup_errors=True
            )
        return Path(self._arriving.name)

    def _unpack(self, name: str) -> None:
        if not re.fullmatch(r"[0-9a-f]+", name):
            raise ValueError(f"{name!r} is no name of a bundle")
        with zipfile.ZipFile(self._scratch() / "bundle.zip") as archive:
            archive.extractall(self._scratch() / "bundle")
        stored = put_in_place(self._scratch() / "bundle", self._bundles / name)
        self._stored_as[f"bundles/{name}"] = f"bundles/{stored.name}"

    def merge_into(self, report: Report) -> None:
        report.warn(*self._problems)
        if self.latest is None:
            return
        theirs = self.latest
        for row in theirs.findings:
            row.bundle = self._stored_as.get(row.bundle or "", row.bundle)
        report.merge(theirs)
        if (theirs.runtime, theirs.system) != (report.runtime, report.system):
            report.warn(f"a worker ran {theirs.runtime} on {theirs.system}, unlike its controller")
