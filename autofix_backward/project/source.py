"""A script or a notebook, as text to analyse and as the bytes that it is saved in."""

from __future__ import annotations

import ast
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

from autofix_backward.findings import Edit, Span
from autofix_backward.project.syntax import ParseError, parse, split_lines, without_margin

MAX_CODE_SIZE = 5_000_000
_T = TypeVar("_T")


class SourceError(Exception):
    """A file that cannot be read, parsed or written. `str(error)` is the cause, on one line."""

    def __init__(self, path: Path, message: str) -> None:
        super().__init__(path, message)
        self.path = path
        self.message = message

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Cell:
    """A Python cell of a notebook."""

    number: int  # From 1, counting Markdown cells too.
    start: int  # Its offset in `Source.text`.
    text: str  # Without the line break that `Source.text` adds where it has none.


class Source:
    """An immutable script."""

    cells: Sequence[Cell] = ()

    def __init__(self, path: Path, text: str, data: bytes, encoding: str) -> None:
        check_size(path, len(text), MAX_CODE_SIZE)
        self.path = path
        self.text = text
        self.data = data
        self._encoding = encoding
        self._derived: dict[object, Any] = {}

    def derived(self, work_out: Callable[[Source], _T]) -> _T:
        """What depends on this text alone is worked out once, for all the programs that read it."""
        if work_out not in self._derived:
            self._derived[work_out] = work_out(self)
        result: _T = self._derived[work_out]
        return result

    @staticmethod
    def from_text(path: Path, text: str) -> Source:
        """An editor's buffer of a script."""
        text = text.removeprefix("\ufeff")
        return Source(path, text, text.encode(errors="replace"), "utf-8")

    @cached_property
    def code(self) -> str:
        """`text` as plain Python, with the same length and the same line breaks."""
        return without_margin(self.text)

    @property
    def skipped(self) -> Sequence[str]:
        """One line for each notebook cell that does not parse, and is blank in `code`."""
        return ()

    @cached_property
    def tree(self) -> ast.Module:
        """In a notebook, it also has the function and the loop around what `%timeit` runs."""
        return self._parse()

    @property
    def written_tree(self) -> ast.Module:
        """Only the nodes that have a text, which an edit can change."""
        return self.tree

    def _parse(self) -> ast.Module:
        try:
            return parse(self.code)
        except ParseError as error:
            raise SourceError(self.path, f"cannot be parsed: {error}") from None

    @property
    def is_parsed(self) -> bool:
        return "tree" in self.__dict__

    @cached_property
    def lines(self) -> Sequence[str]:
        return split_lines(self.text)

    @cached_property
    def _line_starts(self) -> Sequence[int]:
        """Ends with the length of the text."""
        return list(accumulate(map(len, self.lines), initial=0))

    def span(self, node: ast.expr | ast.stmt | ast.keyword) -> Span:
        assert node.end_lineno is not None and node.end_col_offset is not None
        column = self._column(node.lineno, node.col_offset)
        end_column = self._column(node.end_lineno, node.end_col_offset)
        return Span(self.path, node.lineno, column, node.end_lineno, end_column)

    def _column(self, line: int, utf8_offset: int) -> int:
        if self.text.isascii():
            return utf8_offset + 1
        start = self._line_starts[line - 1]
        return len(self.code[start : start + utf8_offset].encode()[:utf8_offset].decode()) + 1

    def offset(self, line: int, column: int) -> int:
        return self._line_starts[line - 1] + column - 1

    def offsets(self, span: Span) -> tuple[int, int]:
        return self.offset(span.line, span.column), self.offset(span.end_line, span.end_column)

    def position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._line_starts, offset)
        if line > len(self.lines) > 0 and not self.text.endswith(("\n", "\r")):
            line -= 1
        return line, offset - self._line_starts[line - 1] + 1

    def cell_line(self, line: int) -> tuple[int | None, int]:
        """The number of the cell (None in a script), and the line within it."""
        return None, line

    def line_name(self, line: int) -> str:
        """As the user counts it, for a message."""
        cell, number = self.cell_line(line)
        return f"line {number}" if cell is None else f"line {number} of cell {cell}"

    def is_benchmark(self, line: int) -> bool:
        """Whether `%timeit` or `%prun` runs this line, for its time and not for its result."""
        return False

    def cell_edit(self, edit: Edit) -> tuple[int | None, Edit]:
        """The number of the cell (None in a script), and the same edit on that cell's text."""
        return None, edit

    def edited(self, edits: Iterable[Edit]) -> Source:
        """Applies those of the edits that name this file. Every other byte stays as it was."""
        own = sorted((edit for edit in edits if edit.path == self.path), key=_range)
        return self._edited(own) if own else self

    def _edited(self, edits: Sequence[Edit]) -> Source:
        text = apply_edits(self.text, edits)
        try:
            if self.text.encode(self._encoding) == self.data:
                return Source(self.path, text, text.encode(self._encoding), self._encoding)
        except UnicodeEncodeError:
            pass
        raise SourceError(self.path, f"cannot be edited as {self._encoding}: save it as UTF-8")

    def __getstate__(self) -> dict[str, object]:
        """Copies and pickles leave the tree behind: it is large, and quick to parse again."""
        kept = {name: x for name, x in self.__dict__.items() if not name.endswith("tree")}
        return {**kept, "_derived": {}}


def is_notebook(path: Path) -> bool:
    return path.name.lower().endswith(".ipynb")


def apply_edits(text: str, edits: Sequence[Edit]) -> str:
    """The edits are sorted."""
    pieces, done = [], 0
    for edit in edits:
        if not done <= edit.start <= edit.end <= len(text):
            raise ValueError(f"{edit} overlaps another edit, or lies outside the text")
        pieces += [text[done : edit.start], edit.text]
        done = edit.end
    return "".join([*pieces, text[done:]])


def _range(edit: Edit) -> tuple[int, int]:
    """A sort key that keeps two insertions at one place in the order given."""
    return edit.start, edit.end


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise SourceError(
            path, f"too large: {size / 1e6:.1f} MB, and the limit is {limit // 10**6} MB"
        )
