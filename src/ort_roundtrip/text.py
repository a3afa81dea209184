"""Users' text, made fit to show."""

import re

# Control codes other than tab and line feed, the marks that reorder a line, and lone surrogates,
# which stand for the bytes of a file name that is not UTF-8.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# The folders of an absolute path, apart from those in which ORT's releases are built.
LOCAL_FOLDER = (
    r"(?<![\w./\\>*])(?!//|/onnxruntime_src/)(?:\w:)?[/\\]+"
    r"""(?:[^/\\:'"\n]*[^/\\:'"\s][/\\]+)+"""
)


def plain(text: str) -> str:
    """With a visible escape for each character that could drive a terminal or fail to encode."""
    return _UNSAFE.sub(lambda found: repr(found[0])[1:-1], text)


def is_utf8(name: object) -> bool:
    """The bindings of ORT and onnx take no other path."""
    return not re.search(r"[\ud800-\udfff]", str(name))
