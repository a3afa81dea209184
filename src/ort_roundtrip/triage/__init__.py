"""From a failure to its cause: facts, experiments, the ledger and shrinking."""
