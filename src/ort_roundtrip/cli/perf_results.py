"""The result file of `onnxruntime_perf_test`: a line for each run, added to what is there."""

import re
from collections.abc import Iterable
from pathlib import Path

from ort_roundtrip.errors import InputError
from ort_roundtrip.measure.figures import Figures
from ort_roundtrip.report.figures import result_lines
from ort_roundtrip.storage.references import is_same_file
from ort_roundtrip.user_models.delivery import require_place

_NOT_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def require_free(results: Path, taken: Iterable[Path]) -> None:
    """Refuse a result file that is a model, as `perf *.onnx` would make of the second one."""
    if any(is_same_file(results, path) for path in taken) or _is_model_or_data(results):
        raise InputError(
            f"The result file {results} is a model or its data, which the timings would damage. "
            "perf takes one model; name a text file after it, or none."
        )
    require_place("the result file", results)


def _is_model_or_data(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        is_binary = bool(_NOT_TEXT.search(stream.read(1 << 16)))
    return is_binary or path.suffix.lower().startswith((".onnx", ".ort"))


def append_results(results: Path, model: Path, figures: Figures, with_percentiles: bool) -> None:
    # The original names a model after its folder.
    lines = result_lines(model.absolute().parent.name, figures, with_percentiles)
    results.parent.mkdir(parents=True, exist_ok=True)
    with results.open("a", encoding="utf-8", errors="backslashreplace") as stream:
        stream.writelines(f"{line}\n" for line in lines)
