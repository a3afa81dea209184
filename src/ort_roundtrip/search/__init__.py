"""Draw cases, shrink the failing ones, and keep count of what was covered."""
