"""What CI systems need to place a finding: its position in the file as it is stored."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from autofix_backward.findings import Edit, Finding, Span
from autofix_backward.project.source import Source
from autofix_backward.report.places import Places
from autofix_backward.report.text import qualified

_PROBE = "autofix-probe-5b1f0c7e"


def stored_spans(findings: Sequence[Finding], places: Places) -> dict[Span, Span]:
    """Where each span of these findings lies. A notebook's lines are those of its JSON."""
    stored: dict[Span, Span] = {}
    spans = {f.span for f in findings} | {step.span for f in findings for step in f.trace}
    for path, group in groupby(sorted(spans), key=lambda span: span.path):
        source = places.project.source(path)
        offsets = {span: source.offsets(span) for span in group}
        wanted = sorted({offset for pair in offsets.values() for offset in pair})
        find = _json_positions(source, wanted) if source.cells else map(source.position, wanted)
        at = dict(zip(wanted, find, strict=True))
        stored |= {span: Span(path, *at[start], *at[end]) for span, (start, end) in offsets.items()}
    return stored


def _json_positions(source: Source, offsets: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Inserts a marker at each offset, and sees where it lands."""
    probed = source.edited(Edit(source.path, offset, offset, _PROBE) for offset in offsets)
    line = column = 1
    for piece in probed.data.decode("utf-8-sig").split(_PROBE)[:-1]:
        line += piece.count("\n")
        column = len(piece) - piece.rfind("\n") if "\n" in piece else column + len(piece)
        yield line, column


def located_message(finding: Finding, places: Places) -> str:
    cell, line = places.cell_line(finding.span.path, finding.span.line)
    message = qualified(finding)
    return message if cell is None else f"cell {cell}, line {line}: {message}"
