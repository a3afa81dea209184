"""Choose the cases to run: Hypothesis's draws, mutants, the open search and the cost sweep."""
