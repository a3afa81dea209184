"""Where the project's own files are."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def suite_root() -> Path:
    """The folder that holds conftest.py, tests/external, fixtures and models."""
    package = Path(__file__).resolve().parent
    shipped = package / "suite"
    return shipped if shipped.is_dir() else package.parents[1]


def cache_root() -> Path:
    """The folder for environments, which later runs reuse."""
    chosen = os.environ.get("ORT_ROUNDTRIP_CACHE")
    return Path(chosen).absolute() if chosen else user_cache_path("ort-roundtrip")
