"""What a model costs to load and run, measured side by side."""
