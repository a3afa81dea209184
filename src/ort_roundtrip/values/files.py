"""Versioned JSON documents, written so that a reader never sees half of one."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from ort_roundtrip.errors import InputError
from ort_roundtrip.out_folder import CHECKSUM, require_replaceable, with_checksum
from ort_roundtrip.values.base import to_json
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.decode import decoded

CASE_FORMAT = 1


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
        with suppress(FileNotFoundError):
            shutil.copymode(path, partial)
        partial.replace(path)
    except OSError as error:
        # A failed write names no file, and a failed rename names ours.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if partial.exists():
            partial.unlink()


def read_text(path: Path) -> str:
    """Text as editors and Windows shells save it: with a BOM or without, LF or CR LF."""
    try:
        raw = path.read_bytes()
        encoding = "utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        return raw.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def write_page(path: Path, text: str) -> None:
    """Write HTML or Markdown to the output folder, where it replaces no file of the user's."""
    require_replaceable(path)
    write_text(path, with_checksum(f"{text}\n<!-- {CHECKSUM} -->\n"))


def write_document(path: Path, version: int, content: dict[str, Any]) -> None:
    """Write JSON to the output folder, where it replaces no file of the user's."""
    require_replaceable(path)
    write_text(path, with_checksum(_json_text(version, content | {"written_by": CHECKSUM})))


def _json_text(version: int, content: dict[str, Any]) -> str:
    return json.dumps({"format": version} | content, indent=2, ensure_ascii=False) + "\n"


def read_document(path: Path, newest: int) -> dict[str, Any]:
    try:
        return checked_format(json.loads(read_text(path)), path, newest)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def checked_format(document: Any, path: Path, newest: int) -> dict[str, Any]:
    if not isinstance(document, dict) or type(document.get("format")) is not int:
        raise InputError(f'{path} has no "format" number. The current format is {newest}.')
    if document["format"] > newest:
        raise InputError(
            f"{path} has format {document['format']}, and this ort-roundtrip reads up to "
            f"{newest}. Upgrade ort-roundtrip."
        )
    return document


def write_case(path: Path, case: Case) -> None:
    write_text(path, _json_text(CASE_FORMAT, {"case": to_json(case)}))


def read_case(path: Path) -> Case:
    document = read_document(path, CASE_FORMAT)
    if "case" not in document:
        raise InputError(f"{path} holds no case. Give the case.json of a bundle.")
    return decoded(document["case"], Case, path)
