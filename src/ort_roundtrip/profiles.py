"""Our backend and profiles, by name.

`import hypothesis` runs this module in every project, so it must stay light and must never raise.
"""

from contextlib import suppress

# For each property. A provider that compiles its nodes takes ten times as long to open a session.
EXAMPLES = {"quick": 10, "provider": 20, "gate": 60, "thorough": 600}

# With a Hypothesis that has changed these, only a test that asks for one of our names fails.
with suppress(Exception):
    from hypothesis import HealthCheck, Phase, settings
    from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS

    AVAILABLE_PROVIDERS["ort-roundtrip"] = "ort_roundtrip.search.backend.Backend"
    for _name, _count in EXAMPLES.items():
        settings.register_profile(
            _name,
            # Not the current one, which has no database where CI is set.
            settings.get_profile("default"),
            backend="ort-roundtrip",
            max_examples=_count,
            stateful_step_count=8,
            # The worker has its own time-out, and a busy machine is no failure.
            deadline=None,
            suppress_health_check=list(HealthCheck),
            phases=[phase for phase in Phase if phase != Phase.explain],
            report_multiple_bugs=False,
            print_blob=True,
        )
