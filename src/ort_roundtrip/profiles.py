"""Our backend and profiles, by name. Hypothesis imports this in every project: keep it light."""

from hypothesis import HealthCheck, Phase, settings
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS

BACKEND = "ort-roundtrip"
# For each property. A provider that compiles its nodes takes ten times as long to open a session.
EXAMPLES = {"quick": 10, "provider": 20, "gate": 60, "thorough": 600}

AVAILABLE_PROVIDERS[BACKEND] = "ort_roundtrip.search.backend.Guide"

for _name, _count in EXAMPLES.items():
    settings.register_profile(
        _name,
        # Not the current one, which has no database where CI is set.
        settings.get_profile("default"),
        backend=BACKEND,
        max_examples=_count,
        stateful_step_count=8,
        # The worker has its own time-out, and a busy machine is no failure.
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=[phase for phase in Phase if phase != Phase.explain],
        report_multiple_bugs=False,
        print_blob=True,
    )
