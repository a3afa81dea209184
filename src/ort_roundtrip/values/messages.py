"""Read ORT's messages: their innermost error, and the words that stay from case to case."""

import re

from ort_roundtrip.text import LOCAL_FOLDER

# ORT wraps an error once for each node, subgraph and file that it passed through.
_WRAPPING = re.compile(
    r".*(Status Message:|failed:| , Error |initialization:|\[ONNXRuntimeError\] : \d+ : \w+ :"
    r"|\[\w+InferenceError\])"
)
_VARYING = re.compile(
    "|".join(
        [
            r"/onnxruntime_src/\S+ [^(]*\(\S*(,? [^\s()]+)*\)+",  # a C++ function
            r"\[with [^]]*\]",  # its template arguments
            r"name: \S* ?OpType: \w+",  # a node
            r"""<tmp>[^"',]*|\S*_MEM_ADDR_/\*""",  # a path in the scratch folder
            f"{LOCAL_FOLDER}|<folder>/",  # the folder of any other path
            r"""'[^']*'|"[^"]*"|\([\w()/]*\)""",  # a name or a type
            r"[\[{(][-\d, ]*[\]})]",  # a shape or an index
            r"\S*\.(onnx|ort|data|bin)\b",  # a file
            r"[\w.+-]*[^\x00-/:-\x7f][\w.+-]*",  # a number, or a word with a digit or an accent
        ]
    )
)


_CPP_FUNCTION = re.compile(
    r"/onnxruntime_src/\S*/(\S+:\d+) [^(]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^]]*\])?"
)


def gist(message: str) -> str:
    """Return the innermost error of a message, on one line."""
    return _WRAPPING.sub("", " ".join(message.partition("==> Context")[0].split())).strip()


def headline(message: str) -> str:
    """Return the innermost error, with only the file and line of the C++ function behind it."""
    return _CPP_FUNCTION.sub(r"\1", gist(message))


def steady_words(message: str) -> list[str]:
    return _VARYING.sub("\0", gist(message)).split("\0")
