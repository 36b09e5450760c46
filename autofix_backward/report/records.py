"""`--format json`, `github` and `gitlab`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from autofix_backward.engine.apply import Choice
from autofix_backward.findings import Edit, FileError, Finding, Fix, Span, Step
from autofix_backward.report.contents import Contents
from autofix_backward.report.places import Places
from autofix_backward.report.stored import located_message, stored_spans
from autofix_backward.report.style import visible
from autofix_backward.report.text import remedies
from autofix_backward.syntax.identity import with_ids

JSON_VERSION = 1
_GITLAB_SEVERITIES = {"error": "major", "warning": "minor"}

Record = dict[str, Any]


def dump(document: object) -> str:
    return json.dumps(document, indent=2) + "\n"


def json_record(contents: Contents) -> Record:
    """`schema.json` describes it."""
    project, findings, errors, warnings, unreached, applied = contents
    places = Places(project)
    record = {
        "version": JSON_VERSION,
        "findings": [_finding(each, places) for each in with_ids(project, findings)],
        "errors": [_file_error(error, places) for error in errors],
        "warnings": [_file_error(warning, places) for warning in warnings],
        "unreached": [{**_place(x.span, places), "reason": x.reason} for x in unreached],
    }
    if applied is not None:
        record["applied"] = [_applied(choice, places) for choice in applied]
    return record


def _file_error(error: FileError, places: Places) -> Record:
    return {"path": places.name(error.path), "message": error.message}


def _finding(finding: Finding, places: Places) -> Record:
    return {
        "id": finding.id,
        **_place(finding.span, places),
        "code": finding.rule.code,
        "rule": finding.rule.name,
        "severity": finding.severity,
        "message": finding.message,
        "assumes": finding.assumed,
        "suppressed_by": finding.suppressed_by,
        "advice": finding.advice,
        "trace": trace(finding.trace, places),
        "fixes": [_fix(fix, places) for fix in finding.fixes],
    }


def trace(steps: Sequence[Step], places: Places) -> list[Record]:
    return [{**_place(step.span, places), "message": step.message} for step in steps]


def _applied(choice: Choice, places: Places) -> Record:
    return {
        "id": choice.finding.id,
        "code": choice.finding.rule.code,
        "title": choice.fix.title,
        "safe": choice.fix.safe,
        "files": list(map(places.name, choice.fix.paths)),
    }


def _fix(fix: Fix, places: Places) -> Record:
    return {
        "title": fix.title,
        "meaning": fix.meaning,
        "safe": fix.safe,
        "unsafe_because": fix.unsafe_because,
        "edits": [_edit(edit, places) for edit in fix.edits],
    }


def _edit(edit: Edit, places: Places) -> Record:
    """In a notebook, the edit as it applies to its cell's own text."""
    source = places.project.source(edit.path)
    cell, local = source.cell_edit(edit)
    start = next((each.start for each in source.cells if each.number == cell), 0)
    span = edit_span(Edit(edit.path, start + local.start, start + local.end, ""), places)
    line = span.line - source.position(start)[0] + 1
    return {**_place_at(span, cell, line, places), "text": local.text}


def edit_span(edit: Edit, places: Places) -> Span:
    source = places.project.source(edit.path)
    return Span(edit.path, *source.position(edit.start), *source.position(edit.end))


def _place(span: Span, places: Places) -> Record:
    return _place_at(span, *places.cell_line(span.path, span.line), places)


def _place_at(span: Span, cell: int | None, line: int, places: Places) -> Record:
    return {
        "path": places.name(span.path),
        "cell": cell,
        "line": line,
        "column": span.column,
        "end_line": line + span.end_line - span.line,
        "end_column": span.end_column,
    }


def as_github(findings: Sequence[Finding], errors: Sequence[FileError], places: Places) -> str:
    return "".join(_annotations(findings, errors, places))


def _annotations(
    findings: Sequence[Finding], errors: Sequence[FileError], places: Places
) -> Iterator[str]:
    stored = stored_spans(findings, places)
    for finding in findings:
        span, rule = stored[finding.span], finding.rule
        at = {"line": span.line, "endLine": span.end_line}
        if span.line == span.end_line:  # GitHub refuses columns on a range of lines.
            at |= {"col": span.column, "endColumn": span.end_column}
        lines = [
            located_message(finding, places),
            *(f"  {places.address(step.span)}: {step.message}" for step in finding.trace),
            *(f"{kind}: {text}" for kind, text in remedies(finding)),
        ]
        yield _command(finding.severity, f"{rule.code} {rule.name}", span.path, at, lines, places)
    for error in errors:
        yield _command("error", "not checked", error.path, {}, [error.message], places)


def _command(
    level: str, title: str, path: Path, at: dict[str, int], lines: list[str], places: Places
) -> str:
    properties = {"title": f"autofix: {title}", "file": places.name(path), **at}
    listed = ",".join(
        f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    message = _escaped("\n".join(map(visible, lines)))
    return f"::{level} {listed}::{message}\n"


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def as_gitlab(findings: Sequence[Finding], places: Places) -> str:
    issues, stored = [], stored_spans(findings, places)
    for finding in with_ids(places.project, findings):
        span = stored[finding.span]
        lines = {"begin": span.line, "end": span.end_line}
        issues.append(
            {
                "description": f"{finding.rule.code}: {located_message(finding, places)}",
                "check_name": finding.rule.code,
                "fingerprint": finding.id,
                "severity": _GITLAB_SEVERITIES[finding.severity],
                "location": {"path": places.name(span.path), "lines": lines},
            }
        )
    return dump(issues)
