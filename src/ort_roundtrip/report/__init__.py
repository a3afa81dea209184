"""What a person gets out: reports and bundles."""
