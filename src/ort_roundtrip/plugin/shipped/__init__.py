"""Hooks and fixtures that only the shipped suite needs. Its conftest.py loads them."""
