"""pytest-benchmark gets our timings, and prints its tables, only when it is asked to."""

import pytest

_RESULTS = ("enable", "verbose", "save", "autosave", "json", "compare", "histogram")
_LOOKS = ("--benchmark-columns", "--benchmark-sort", "--benchmark-group-by", "--benchmark-name")


def asks_for_benchmarks(config: pytest.Config) -> bool:
    # A project's configuration may say how the tables look without wanting them each time.
    has_typed = any(str(word).startswith(_LOOKS) for word in config.invocation_params.args)
    return has_typed or any(config.getoption(f"benchmark_{name}", None) for name in _RESULTS)
