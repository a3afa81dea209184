"""Loads the plugin, and says how Hypothesis runs."""

from hypothesis import HealthCheck, Phase, settings

pytest_plugins = ["ort_roundtrip.plugin", "ort_roundtrip.plugin.suite"]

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
settings.load_profile("gate")
