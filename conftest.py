"""Loads the plugin, and says how Hypothesis runs."""

import pytest
from hypothesis import HealthCheck, Phase, settings

from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.providers import provider_named
from ort_roundtrip.strategies import draw_for

pytest_plugins = [
    "ort_roundtrip.plugin",
    "ort_roundtrip.plugin.shipped.collection",
    "ort_roundtrip.plugin.shipped.elsewhere",
    "ort_roundtrip.plugin.shipped.evidence",
    "ort_roundtrip.plugin.shipped.large",
    "ort_roundtrip.plugin.shipped.pinned",
    "ort_roundtrip.plugin.shipped.searches",
    "ort_roundtrip.plugin.shipped.sizes",
]

settings.register_profile(
    "gate",
    max_examples=60,
    stateful_step_count=8,
    # --ort-seed alone decides the examples. Where CI is set, Hypothesis would otherwise
    # derandomize; elsewhere it would replay what an earlier run had saved.
    derandomize=False,
    database=None,
    # The worker has its own time-out, and a busy machine is no failure.
    deadline=None,
    suppress_health_check=list(HealthCheck),
    # A failing case has been shrunk, within a time limit, before Hypothesis hears of it.
    phases=[Phase.explicit, Phase.generate],
    report_multiple_bugs=False,
    print_blob=False,
)
settings.register_profile("thorough", settings.get_profile("gate"), max_examples=600)
settings.register_profile("quick", settings.get_profile("gate"), max_examples=10)
# A provider that compiles its nodes takes ten times as long to open a session.
settings.register_profile("provider", settings.get_profile("gate"), max_examples=20)
settings.load_profile("gate")


def pytest_configure(config):
    try:
        provider = provider_named(config.getoption("ort_provider") or "cpu")
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    draw_for(provider)
    if not provider.is_cpu and not config.getoption("hypothesis_profile"):
        settings.load_profile("provider")
