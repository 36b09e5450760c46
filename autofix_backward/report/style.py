"""Colour, width and wrapping for one stream.

`check` writes its own escape codes, because importing rich costs more than checking a script.
"""

from __future__ import annotations

import os
import unicodedata
from dataclasses import dataclass
from typing import Literal, TextIO

Role = Literal["error", "warning", "story", "good", "strong", "faint"]
_CODES: dict[Role, str] = {
    "error": "1;31",
    "warning": "1;33",
    "story": "1;34",
    "good": "1;32",
    "strong": "1",
    "faint": "2",
}
_NARROWEST = 40
_JOINER = "\N{ZERO WIDTH JOINER}"


@dataclass(frozen=True)
class TerminalStyle:
    colour: bool = False
    width: int | None = None  # None in a pipe or a file, where a sentence stays on one line.

    @classmethod
    def of(cls, stream: TextIO) -> TerminalStyle:
        terminal = stream.isatty()
        capable = terminal and os.environ.get("TERM") != "dumb"
        colour = (capable or bool(os.environ.get("FORCE_COLOR"))) and not os.environ.get("NO_COLOR")
        if not terminal:
            return cls(colour)
        return cls(colour, max(_NARROWEST, os.get_terminal_size(stream.fileno()).columns or 80))

    def paint(self, text: str, role: Role | None) -> str:
        return f"\x1b[{_CODES[role]}m{text}\x1b[0m" if self.colour and role and text else text

    def paragraph(self, lead: str, lead_role: Role, text: str, role: Role | None = None) -> str:
        """`lead`, and then `text` with its later lines hanging under its first."""
        indent = cells(lead)
        room = None if self.width is None else self.width - indent
        lines = (self.paint(line, role) for line in wrap(visible(text), room))
        return self.paint(lead, lead_role) + f"\n{' ' * indent}".join(lines)


def visible(text: str) -> str:
    """Spell out what a terminal would obey: escapes, line breaks, changes of direction."""
    if text.isprintable():
        return text
    return "".join(char if _is_harmless(char) else ascii(char)[1:-1] for char in text)


def source_text(line: str) -> str:
    return visible(line.replace("\t", "    "))


def _is_harmless(char: str) -> bool:
    return char.isprintable() or char == _JOINER or unicodedata.category(char) == "Zs"


def cells(text: str) -> int:
    """How many columns of a terminal the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import get_character_cell_size

    # One character at a time, as a long line is cut by the same measure.
    return sum(map(get_character_cell_size, text))


def wrap(text: str, room: int | None) -> list[str]:
    """Break between words. A word is never cut, so a path stays one link.

    `textwrap` counts code points, and would let a line of wide characters overflow.
    """
    if room is None or cells(text) <= room:
        return [text]
    first, *words = text.split(" ")
    lines = [first]
    for word in words:
        if cells(lines[-1]) + 1 + cells(word) <= room:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines
