"""The cost sweep: screen every workload, group the suspects, and confirm each cause."""
