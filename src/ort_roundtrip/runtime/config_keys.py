"""Catch a misspelt key of the session config, which ORT would ignore in silence."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from ort_roundtrip.errors import InputError
from ort_roundtrip.locations import suite_root
from ort_roundtrip.runtime.runtime import Runtime

_SECONDS = 120
_SIMILARITY = 0.85
# ORT has no call that lists its keys, but its library holds the text of nearly all of them.
_HAS_KEY = r"""
from onnxruntime.capi import onnxruntime_pybind11_state as state
with open(state.__file__, 'rb') as stream:
    result = b'\0' + key.encode('ascii', 'replace') + b'\0' in stream.read()
"""


def check_config_keys(runtime: Runtime, keys: Iterable[str]) -> Iterator[str]:
    """Refuse a key that is nearly one of ORT's, and yield a warning for any other unknown one."""
    released = (suite_root() / "fixtures" / "config_keys.txt").read_text(encoding="utf-8").split()
    # Whole keys would all look alike, by their first word.
    by_ending = {key.partition(".")[2]: key for key in released}
    for key in keys:
        if key in released or runtime.worker.call(_HAS_KEY, _SECONDS, key=key):
            continue
        for ending in (key.partition(".")[2], key):
            if close := get_close_matches(ending.lower(), by_ending, 1, _SIMILARITY):
                raise InputError(
                    f"ORT has no config key {key!r}, and would ignore it. "
                    f"Did you mean {by_ending[close[0]]!r}?"
                )
        yield f"ORT has no config key {key!r}: only a provider or a custom operator can read it"
