"""Patterns for paths, written as in a .gitignore and matched as git does."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

# Whatever hides both of these hides every script and notebook in their folder.
ANY_CODE = ("\ue000.py", "\ue000.ipynb")

_TOKEN = re.compile(r"\\.|\*+|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^]\\])*+\]|.", re.S)
_MEMBER = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.S)
_NOTHING = "(?!)"
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


class Patterns:
    """A line that is no pattern matches nothing, as in git. `invalid` lists those."""

    def __init__(self, folder: Path, lines: Iterable[str]) -> None:
        self._folder = folder
        self._prefix = os.path.join(folder, "")
        self._lines: list[str] = []
        self.invalid: list[str] = []
        expressions = []
        for line in reversed([x for x in lines if x.strip() and not x.startswith("#")]):
            try:
                expressions.append(f"({_translate(line.removeprefix('!'))})")
                self._lines.append(line)
            except ValueError:
                self.invalid.append(line)
        self._last_first = re.compile("|".join(expressions), re.S)

    def sparing(self, folder: Path) -> Patterns:
        """Without the patterns that hide all of this folder, which the user has named."""

        def hides_all(patterns: Patterns) -> bool:
            return all(patterns.verdict(folder / name) for name in ANY_CODE)

        if folder == self._folder or not hides_all(self):
            return self
        kept = (x for x in reversed(self._lines) if not hides_all(Patterns(self._folder, [x])))
        return Patterns(self._folder, kept)

    def verdict(self, path: Path, *, is_folder: bool = False) -> bool | None:
        """True if the path itself matches, False if a `!` pattern takes it back, else None."""
        name = str(path)
        if not name.startswith(self._prefix):
            return None
        name = name.removeprefix(self._prefix).replace(os.sep, "/")
        match = self._last_first.fullmatch(("d" if is_folder else "f") + name)
        if not (match and match.lastindex):
            return None
        return not self._lines[match.lastindex - 1].startswith("!")

    def covers(self, file: Path) -> bool:
        """Whether it matches, or else the nearest folder around it that a pattern speaks of."""
        verdicts = (self.verdict(each, is_folder=each != file) for each in (file, *file.parents))
        return next((each for each in verdicts if each is not None), False)


def _translate(pattern: str) -> str:
    """An expression for `d` or `f`, as the path is a folder or a file, and then the path."""
    tokens = _TOKEN.findall(pattern)
    while tokens[-1:] == [" "]:
        tokens.pop()
    names: list[list[str]] = [[]]
    for token in tokens:
        if token == "/":
            names.append([])
        else:
            names[-1].append(token)
    only_folders = not names[-1]
    if only_folders:
        names.pop()
    if not names:
        raise ValueError(pattern)
    if len(names) == 1:
        names.insert(0, ["**"])
    elif not names[0]:
        names.pop(0)
    *folders, last = names
    inner = "".join("(?:[^/]+/)*" if _is_any_depth(x) else f"{_name(x)}/" for x in folders)
    return ("d" if only_folders else ".") + inner + (".+" if _is_any_depth(last) else _name(last))


def _is_any_depth(tokens: list[str]) -> bool:
    return len(tokens) == 1 and tokens[0].startswith("**")


def _name(tokens: list[str]) -> str:
    """What lies between two stars is taken where it first fits, or `*a*a*a*b` would take long."""
    pieces = [""]
    for token in tokens:
        if token.startswith("*"):
            pieces.append("")
        else:
            pieces[-1] += _character(token)
    first, *rest = pieces
    middle = "".join(f"(?>[^/]*?{piece})" for piece in rest[:-1])
    return f"{first}{middle}[^/]*{rest[-1]}" if rest else first


def _character(token: str) -> str:
    if token == "\\":
        raise ValueError(token)
    if token == "[":
        return _NOTHING
    if not token.startswith("["):
        return "[^/]" if token == "?" else re.escape(token[-1])
    is_negated = token[1] in "!^"
    members = ""
    for name, first, last in _MEMBER.findall(token[1 + is_negated : -1]):
        if name and name not in _CLASSES:
            return _NOTHING
        members += _CLASSES.get(name) or f"{re.escape(first)}-{re.escape(max(first, last))}"
    return f"(?!/)[{'^' * is_negated}{members}]"
