"""Fix the free dimensions of a graph. No ORT here, and no large weight is read."""
