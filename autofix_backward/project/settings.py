"""`[tool.autofix]` in pyproject.toml, and the flags that override it."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autofix_backward.catalogue import RULES, UNUSED_NOQA
from autofix_backward.findings import Rule
from autofix_backward.project.layout import is_repository
from autofix_backward.project.patterns import Patterns
from autofix_backward.project.reading import decode
from autofix_backward.project.source import SourceError

_ALL = frozenset(rule.code for rule in RULES)
_ON_BY_DEFAULT = _ALL - {UNUSED_NOQA.code}
_KEYS = ("select", "extend-select", "ignore", "exclude", "per-file-ignores")


class SettingsError(Exception):
    """`str(error)` is one line that names the file or the flag, and the cause."""


@dataclass(frozen=True)
class _Table:
    select: frozenset[str] | None = None
    extend_select: frozenset[str] = frozenset()
    ignore: frozenset[str] = frozenset()
    exclude: Sequence[Patterns] = ()
    per_file_ignores: Sequence[tuple[Patterns, frozenset[str]]] = ()


class Settings:
    """Each file follows the nearest `[tool.autofix]` above it. Any method may raise SettingsError.

    The keywords are the flags' values, as typed: codes may be joined by commas, and an entry of
    `per_file_ignores` is `PATTERN:CODES`.
    """

    def __init__(
        self,
        root: Path,
        *,
        select: Sequence[str] = (),
        extend_select: Sequence[str] = (),
        ignore: Sequence[str] = (),
        exclude: Sequence[str] = (),
        per_file_ignores: Sequence[str] = (),
    ) -> None:
        self._tables: dict[Path, _Table] = {}
        self._table(root)
        folders = list(dict.fromkeys((root, Path.cwd()))) if exclude or per_file_ignores else []
        flag = "--per-file-ignores"
        pairs = [entry.rpartition(":") for entry in per_file_ignores]
        for pattern, _, codes in pairs:
            if not pattern:
                raise SettingsError(f"{flag}: expected PATTERN:CODES, but got {codes!r}")
        excluded = [pattern for entry in exclude for pattern in entry.split(",")]
        self._flags = _Table(
            _codes(select, "--select", _ON_BY_DEFAULT) if select else None,
            _codes(extend_select, "--extend-select", _ON_BY_DEFAULT),
            _codes(ignore, "--ignore"),
            [_patterns(folder, excluded, "--exclude") for folder in folders],
            [
                (_patterns(folder, [pattern], flag), _codes([codes], flag))
                for pattern, _, codes in pairs
                for folder in folders
            ],
        )

    def reports(self, rule: Rule, path: Path) -> bool:
        """Whether this rule is on in this file."""
        return not self.key_against(rule, path)

    def key_against(self, rule: Rule, path: Path) -> str | None:
        """The setting that turns this rule off in this file."""
        table, flags = self._table(path.parent), self._flags
        chosen = table if flags.select is None else flags
        selected = _ON_BY_DEFAULT if chosen.select is None else chosen.select
        if rule.code not in selected | chosen.extend_select | flags.extend_select:
            return "select"
        if rule.code in chosen.ignore | flags.ignore:
            return "ignore"
        for patterns, codes in (*table.per_file_ignores, *flags.per_file_ignores):
            if rule.code in codes and patterns.covers(path):
                return "per-file-ignores"
        return None

    def excludes(self, file: Path) -> bool:
        return any(patterns.covers(file) for patterns in self.exclusions(file.parent))

    def exclusions(self, folder: Path) -> Sequence[Patterns]:
        """The `exclude` patterns for what lies in this folder."""
        return (*self._table(folder).exclude, *self._flags.exclude)

    def _table(self, folder: Path) -> _Table:
        if folder not in self._tables:
            table = _read_table(folder / "pyproject.toml")
            if table is None:
                is_top = folder == folder.parent or is_repository(folder)
                table = _Table() if is_top else self._table(folder.parent)
            self._tables[folder] = table
        return self._tables[folder]


def _read_table(path: Path) -> _Table | None:
    if not os.path.isfile(path):
        return None
    try:
        data = path.read_bytes()
        # A file that is all about other tools is not ours to judge. UTF-16 has the NULs.
        if b"autofix" not in data.replace(b"\0", b""):
            return None
        import tomllib

        document = tomllib.loads(decode(path, data, "utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from None
    except SourceError as error:
        raise SettingsError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path}: not valid TOML: {error}") from None
    tools = document.get("tool")
    if isinstance(tools, dict) and "autofix" in tools:
        return _validated(tools["autofix"], path)
    misspelt = re.search(rb"(?m)^\s*(\[(?:tools?\.)?autofix(?:[-_]backward)?\])", data)
    if misspelt:
        raise SettingsError(
            f"{path}: unknown table {misspelt[1].decode()}; did you mean [tool.autofix]?"
        )
    return None


def _validated(table: Any, path: Path) -> _Table:
    if not isinstance(table, dict):
        raise SettingsError(f"{path}: tool.autofix must be a table")
    for key in table:
        if key not in _KEYS:
            raise SettingsError(
                f"{path}: unknown key {key!r} in [tool.autofix]; {_hint(key, _KEYS)}"
            )

    def where(key: str) -> str:
        return f"{path}: tool.autofix.{key}"

    def codes(value: Any, key: str, among: Collection[str] = _ALL) -> frozenset[str]:
        return _codes(_strings(value, where(key)), where(key), among)

    key = "per-file-ignores"
    per_file = table.get(key, {})
    if not isinstance(per_file, dict):
        raise SettingsError(f'{where(key)} must be a table, such as {{ "tests/*" = ["AB008"] }}')
    exclude = _strings(table.get("exclude", []), where("exclude"))
    return _Table(
        codes(table["select"], "select", _ON_BY_DEFAULT) if "select" in table else None,
        codes(table.get("extend-select", []), "extend-select", _ON_BY_DEFAULT),
        codes(table.get("ignore", []), "ignore"),
        [_patterns(path.parent, exclude, where("exclude"))] if exclude else [],
        [
            (_patterns(path.parent, [pattern], where(key)), codes(value, f'{key}."{pattern}"'))
            for pattern, value in per_file.items()
        ],
    )


def _strings(value: Any, where: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise SettingsError(f"{where} must be a list of strings, but is {value!r}")
    return value


def _patterns(folder: Path, lines: Iterable[str], where: str) -> Patterns:
    def anchored(line: str) -> str:
        """People write `./build` and `$PWD/build` for what a .gitignore calls `/build`."""
        for prefix in ("./", os.path.join(folder, "")):
            if line.startswith(prefix):
                return "/" + line.removeprefix(prefix)
        return line

    patterns = Patterns(folder, [anchored(line.strip()) for line in lines])
    if patterns.invalid:
        raise SettingsError(f"{where}: {patterns.invalid[0]!r} is not a valid pattern")
    return patterns


def _codes(entries: Iterable[str], where: str, among: Collection[str] = _ALL) -> frozenset[str]:
    """Expands codes and names. A prefix or `ALL` stands only for codes that are among these."""
    codes: set[str] = set()
    for word in (word for entry in entries for word in entry.replace(",", " ").split()):
        prefix = "" if word.lower() == "all" else word.upper()
        matching = {
            rule.code
            for rule in RULES
            if word.lower() in (rule.name, rule.code.lower())
            or (rule.code in among and rule.code.startswith(prefix))
        }
        if not matching:
            is_code = any(character.isdigit() for character in word)
            known = [rule.code if is_code else rule.name for rule in RULES]
            raise SettingsError(f"{where}: unknown rule {word!r}; {_hint(word, known)}")
        codes |= matching
    return frozenset(codes)


def _hint(word: str, known: Collection[str]) -> str:
    from difflib import SequenceMatcher

    def likeness(other: str) -> tuple[float, bool]:
        ratio = SequenceMatcher(None, word.lower(), other.lower()).ratio()
        return ratio, word[-1:] == other[-1:]

    nearest = max(known, key=likeness)
    if likeness(nearest)[0] >= 0.5:
        return f"did you mean {nearest!r}?"
    return f"expected one of {', '.join(known)}"
