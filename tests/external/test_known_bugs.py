"""Each case in fixtures/cases fails where the ledger says that it does, and nowhere else."""


def test_pinned_case(assert_as_ledger_says, pinned_case):
    assert_as_ledger_says(pinned_case)


def test_pinned_growth(costs, pinned_cost):
    costs.assert_as_ledger_says(pinned_cost)
