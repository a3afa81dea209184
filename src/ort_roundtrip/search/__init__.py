"""Draw cases, and keep count of what was covered."""
