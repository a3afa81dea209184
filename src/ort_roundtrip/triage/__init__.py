"""From a failure to a finding: the verdict, the ledger, experiments, shrinking and filing."""
