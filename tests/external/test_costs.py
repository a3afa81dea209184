"""Nothing costs more than it did: not in time, memory, saved bytes or nodes. See docs/costs.md."""

import pytest

pytestmark = pytest.mark.only_on("cpu")


def test_no_step_adds_memory_bytes_or_nodes(costs):
    costs.assert_none_grows_in_a_step()


@pytest.mark.needs_baseline
def test_no_workload_is_dearer_than_on_the_baseline(costs):
    costs.assert_none_grows_from_the_baseline()
