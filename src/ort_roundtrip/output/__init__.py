"""What a person gets out: reports, bundles and bisections."""
