"""Names files and lines for a reader: relative paths, notebook cells, the blocks around a line."""

from __future__ import annotations

import re
from pathlib import Path

from autofix_backward.findings import Span
from autofix_backward.project.layout import repository
from autofix_backward.project.workspace import Project
from autofix_backward.report.style import visible

HEADER = re.compile(r"(async\s+)?(for|while|def|class)\b")


class Places:
    """Paths are relative to `base`, by default the current folder."""

    def __init__(self, project: Project, base: Path | None = None) -> None:
        self.project = project
        self._base = base or Path.cwd()
        self._headers: dict[Path, list[tuple[int, ...]]] = {}

    @classmethod
    def in_repository(cls, project: Project) -> Places:
        """CI systems look for a path from the top of the checkout, wherever the job runs."""
        return cls(project, repository(project.root))

    def name(self, path: Path) -> str:
        return (
            path.relative_to(self._base) if path.is_relative_to(self._base) else path
        ).as_posix()

    def cell_line(self, path: Path, line: int) -> tuple[int | None, int]:
        return self.project.source(path).cell_line(line)

    def title(self, path: Path, cell: int | None) -> str:
        return visible(self.name(path)) + ("" if cell is None else f", cell {cell}")

    def address(self, span: Span) -> str:
        """`train.py:14:9`, or `train.ipynb:cell 3:2:9`."""
        cell, line = self.cell_line(span.path, span.line)
        within = "" if cell is None else f":cell {cell}"
        return f"{visible(self.name(span.path))}{within}:{line}:{span.column}"

    def text(self, path: Path, line: int) -> str:
        lines = self.project.source(path).lines
        return lines[line - 1].rstrip("\r\n") if line <= len(lines) else ""

    def headers(self, path: Path, line: int) -> tuple[int, ...]:
        """The first lines of the classes, functions and loops around a line, outermost first."""
        if path not in self._headers:
            self._headers[path] = self._find_headers(path)
        headers = self._headers[path]
        return headers[line - 1] if line <= len(headers) else ()

    def _find_headers(self, path: Path) -> list[tuple[int, ...]]:
        # By indentation: a watched run has a story to tell even where this Python cannot parse.
        headers = []
        blocks: list[tuple[int, int]] = []
        for number, line in enumerate(self.project.source(path).lines, 1):
            code = line.lstrip()
            indent = len(line) - len(code)
            if code and code[0] not in "#)]}":
                while blocks and blocks[-1][0] >= indent:
                    blocks.pop()
            headers.append(tuple(header for _, header in blocks))
            if HEADER.match(code):
                blocks.append((indent, number))
        return headers
