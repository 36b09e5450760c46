"""`# noqa` comments: reading them, adding them, and taking codes out of them."""

from __future__ import annotations

import re
import tokenize
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from autofix_backward.findings import Edit, Finding, Span
from autofix_backward.project.source import Source
from autofix_backward.project.syntax import split_lines

_CODE = r"[\s,]*([A-Za-z]+[0-9]+)\b"
_NOQA = rf"(?i)#\s*noqa\b(?P<colon>\s*:)?(?P<codes>(?:{_CODE})*)"
_LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT)


@dataclass(frozen=True)
class _Ending:
    """The end of a physical line, where a comment stands or can stand."""

    offset: int  # Of the comment, or of the line break.
    comment: str
    statement: int  # The first line of the simple statement or the header that it is in.


class Directive(NamedTuple):
    """One `# noqa` that lists codes."""

    span: Span
    codes: Sequence[str]  # In capitals.


def is_suppressed(source: Source, finding: Finding) -> bool:
    """A bare `# noqa` is mostly meant for another tool, so it speaks only for its own line."""
    if not _mentions_noqa(source):
        return False
    own = re.finditer(_NOQA, _endings(source)[finding.span.line].comment)
    is_bare = any(not match["colon"] and not match["codes"] for match in own)
    return is_bare or any(finding.rule.code in x.codes for x in directives_for(source, finding))


def directives_for(source: Source, finding: Finding) -> Sequence[Directive]:
    """Those on any line of its statement, as a formatter moves a comment when it wraps a line."""
    return _directives(source).get(_endings(source)[finding.span.line].statement, ())


def directives(source: Source) -> Iterator[Directive]:
    for found in _directives(source).values():
        yield from found


def suppressions(source: Source, findings: Iterable[Finding]) -> list[Edit]:
    """The sorted edits that suppress these findings of this file, one for each line."""
    codes: dict[_Ending, set[str]] = {}
    for finding in findings:
        if finding.span.path == source.path and not is_suppressed(source, finding):
            codes.setdefault(_endings(source)[finding.span.line], set()).add(finding.rule.code)
    return sorted(_addition(source, end, ", ".join(sorted(new))) for end, new in codes.items())


def removal(source: Source, directive: Directive, codes: Sequence[str]) -> Edit:
    """Takes these codes out. Other codes stay, and so does the rest of the comment."""
    span = directive.span
    line = source.lines[span.line - 1].rstrip("\r\n")
    start, end = span.column - 1, span.end_column - 1
    before, after = line[:start], line[end:]
    written = list(re.finditer(_CODE, line[start:end]))
    if kept := [each for each in written if each[1].upper() not in codes]:
        start += written[0].start(1)
        text = kept[0][1] + "".join(each[0] for each in kept[1:])
    elif remark := after.lstrip(" \t,;:-"):
        end, text = len(line) - len(remark), "" if remark.startswith("#") else "# "
    else:
        start, end, text = len(before.rstrip()), len(line), ""
    first = source.offset(span.line, 1)
    if not before.strip() and not text and end == len(line):
        end = _whole_line(source, span.line)
    return Edit(source.path, first + start, first + end, text)


def _whole_line(source: Source, line: int) -> int:
    """Its length with its line break, which the last line of a cell may only seem to have."""
    first, length = source.offset(line, 1), len(source.lines[line - 1])
    ends = (cell.start + len(cell.text) - first for cell in source.cells if cell.start <= first)
    return min(length, max(ends, default=length))


def _addition(source: Source, ending: _Ending, codes: str) -> Edit:
    existing = next((m for m in re.finditer(_NOQA, ending.comment) if m["codes"]), None)
    if existing:
        offset, text = ending.offset + existing.end(), f", {codes}"
    else:
        offset, text = ending.offset + len(ending.comment), f"  # noqa: {codes}"
    return Edit(source.path, offset, offset, text)


@lru_cache(maxsize=4)
def _mentions_noqa(source: Source) -> bool:
    return "noqa" in source.text.lower()


@lru_cache(maxsize=4)
def _directives(source: Source) -> dict[int, list[Directive]]:
    """By the first line of their statement."""
    found: dict[int, list[Directive]] = {}
    for ending in dict.fromkeys(_endings(source).values()):
        for match in re.finditer(_NOQA, ending.comment):
            if codes := re.findall(_CODE, match["codes"].upper()):
                start, end = (source.position(ending.offset + each) for each in match.span())
                directive = Directive(Span(source.path, *start, *end), codes)
                found.setdefault(ending.statement, []).append(directive)
    return found


@lru_cache(maxsize=4)
def _endings(source: Source) -> dict[int, _Ending]:
    """For each line, the ending that speaks for it.

    A line that ends in a backslash or inside a string has none, and takes the next one.
    """
    lines = [line.rstrip("\r\n") for line in split_lines(source.code)]
    endings: dict[int, _Ending] = {}
    statement = None
    for token in tokenize.generate_tokens(iter(f"{line}\n" for line in lines).__next__):
        row, column = token.start
        if token.type in (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE) and row > len(endings):
            comment = token.string.rstrip() if token.type == tokenize.COMMENT else ""
            ending = _Ending(source.offset(row, column + 1), comment, statement or row)
            endings.update(dict.fromkeys(range(len(endings) + 1, row + 1), ending))
        if token.type not in _LAYOUT:
            statement = None if token.type == tokenize.NEWLINE else statement or row
    return endings
