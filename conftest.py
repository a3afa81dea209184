"""Loads the plugin, and says how Hypothesis runs."""

import pytest
from hypothesis import settings
from hypothesis.errors import InvalidArgument

from ort_roundtrip.errors import InputError
from ort_roundtrip.profiles import EXAMPLES
from ort_roundtrip.runtime.providers import provider_named

pytest_plugins = [
    "ort_roundtrip.plugin",
    "ort_roundtrip.plugin.shipped.quiet_header",
    "ort_roundtrip.plugin.shipped.collection",
    "ort_roundtrip.plugin.shipped.remote_workers",
    "ort_roundtrip.plugin.shipped.evidence",
    "ort_roundtrip.plugin.shipped.large",
    "ort_roundtrip.plugin.shipped.pinned",
    "ort_roundtrip.plugin.shipped.searches",
    "ort_roundtrip.plugin.shipped.model_files",
]

settings.load_profile("gate")


def pytest_configure(config):
    try:
        provider = provider_named(config.getoption("ort_provider") or "cpu")
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    try:
        settings.get_profile(config.getoption("hypothesis_profile") or "gate")
    except InvalidArgument as error:
        raise pytest.UsageError(f"{error}. Use one of {', '.join(EXAMPLES)}.") from None
    if not provider.is_cpu and not config.getoption("hypothesis_profile"):
        settings.load_profile("provider")
