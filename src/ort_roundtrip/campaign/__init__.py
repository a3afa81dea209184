"""One run of the suite or of a command: its cases, their findings and its report."""
