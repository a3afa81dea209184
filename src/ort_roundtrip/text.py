"""Users' text, made fit to show."""

import re
from collections.abc import Callable, Iterable

# Control codes other than tab and line feed, the marks that reorder a line, and lone surrogates,
# which stand for the bytes of a file name that is not UTF-8.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# The folders of an absolute path, apart from those in which ORT's releases are built.
LOCAL_FOLDER = (
    r"(?<![\w./\\>*])(?!//|/onnxruntime_src/)(?:\w:)?[/\\]+"
    r"""(?:[^/\\:'"\n]*[^/\\:'"\s][/\\]+)+"""
)
_MOST_LISTED = 20


def plain(text: str) -> str:
    """Escape each character that could drive a terminal or fail to encode."""
    return _UNSAFE.sub(lambda found: repr(found[0])[1:-1], text)


def is_utf8(name: object) -> bool:
    """The bindings of ORT and onnx take no other path."""
    return not re.search(r"[\ud800-\udfff]", str(name))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def size_text(size: int) -> str:
    for unit, name in ((10**9, "GB"), (10**6, "MB"), (10**3, "kB")):
        if size >= unit:
            return f"{size / unit:.1f} {name}"
    return f"{size} B"


def seconds_text(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def amount_text(metric: str, value: float) -> str:
    if metric == "nodes":
        return counted(int(value), "node")
    return size_text(int(value)) if metric.endswith(("memory", "bytes")) else seconds_text(value)


Say = Callable[[str], None]


def listed(names: Iterable[str]) -> str:
    every = list(dict.fromkeys(names))
    rest = f" and {len(every) - _MOST_LISTED} more" if len(every) > _MOST_LISTED else ""
    return ", ".join(every[:_MOST_LISTED]) + rest
