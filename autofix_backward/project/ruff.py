"""Whether ruff may delete autofix's `# noqa` comments, as codes that it does not know."""

from __future__ import annotations

import os
import tomllib
from pathlib import Path
from typing import Any

from autofix_backward.project.layout import absolute, up_to_repository

_NAMES = (".ruff.toml", "ruff.toml", "pyproject.toml")  # In the order in which ruff looks.


def advice(file: Path) -> tuple[Path, str] | None:
    """Where to tell ruff of these codes, and how. None if it is not used here, or knows them."""
    folders = list(up_to_repository(file.parent))
    candidates = (folder / name for folder in folders for name in _NAMES)
    path = next((each for each in candidates if _table(each) is not None), None)
    if path is None and "ruff" in _text(folders[-1] / ".pre-commit-config.yaml"):
        path = folders[-1] / "pyproject.toml"
    if path is None or any("AB".startswith(str(each)) for each in _external(path)):
        return None
    table = "tool.ruff.lint" if path.name == "pyproject.toml" else "lint"
    if _external(path):
        return path, f'add "AB" to `external` under [{table}]'
    return path, f'set `external = ["AB"]` under [{table}]'


def _external(path: Path) -> list[Any]:
    """The nearest `external` along the files that it extends."""
    chain = [path]
    for each in chain:
        table = _table(each) or {}
        for section in (table.get("lint"), table):  # Older versions have it at the top.
            if isinstance(section, dict) and isinstance(section.get("external"), list):
                return list(section["external"])
        if isinstance(base := table.get("extend"), str):
            extended = absolute(each.parent / os.path.expandvars(os.path.expanduser(base)))
            chain += [] if extended in chain else [extended]
    return []


def _table(path: Path) -> dict[str, Any] | None:
    """None also for a file that ruff itself would refuse."""
    if not os.path.isfile(path):
        return None
    try:
        table: Any = tomllib.loads(_text(path))
    except (ValueError, RecursionError):
        return None
    for key in ("tool", "ruff") if path.name == "pyproject.toml" else ():
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else None


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", errors="replace")
    except OSError:
        return ""
