"""Inputs for a model that we did not generate."""
