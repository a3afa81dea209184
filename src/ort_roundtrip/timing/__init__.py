"""Judge one session's speed against another's, side by side."""
