"""Hatchling's build backend, with the dependencies that `hook.py` needs for its sample fits.

Hatchling's `require-runtime-dependencies` would install them for editable builds too.
"""

import tomllib
from pathlib import Path
from typing import Any

from hatchling import build
from hatchling.build import *  # noqa: F403

from hook import is_skipped


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = build.get_requires_for_build_wheel(config_settings)
    if is_skipped():
        return requirements
    polars = [name for name in project["optional-dependencies"]["cli"] if name.startswith("polars")]
    return [*requirements, *project["dependencies"], *polars]
