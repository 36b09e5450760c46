"""`--format sarif`: SARIF 2.1.0, within the rules of GitHub's code scanning."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from autofix_backward import __version__
from autofix_backward.catalogue import RULES
from autofix_backward.catalogue.pages import render_page
from autofix_backward.findings import Edit, FileError, Finding, Fix, Rule, Span
from autofix_backward.report.changes import LineMatcher
from autofix_backward.report.places import Places
from autofix_backward.report.records import Record, dump, edit_span
from autofix_backward.report.stored import located_message, stored_spans
from autofix_backward.syntax.identity import with_ids

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def as_sarif(findings: Sequence[Finding], errors: Sequence[FileError], places: Places) -> str:
    driver = {"name": "autofix", "version": __version__, "rules": [_rule(rule) for rule in RULES]}
    notifications = [
        {
            "level": "error",
            "message": _message(error.message),
            "locations": [
                {"physicalLocation": {"artifactLocation": _artifact(error.path, places)}}
            ],
        }
        for error in errors
    ]
    stored = stored_spans(findings, places)
    run = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "invocations": [
            {"executionSuccessful": not errors, "toolExecutionNotifications": notifications}
        ],
        "results": [_result(each, stored, places) for each in with_ids(places.project, findings)],
    }
    return dump({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(rule: Rule) -> Record:
    page = render_page(rule)
    return {
        "id": rule.code,
        "name": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": rule.summary},
        "help": {"text": page, "markdown": page},
        "defaultConfiguration": {"level": rule.severity},
    }


def _result(finding: Finding, stored: dict[Span, Span], places: Places) -> Record:
    advice = f"\n{finding.advice}" if finding.advice else ""
    result: Record = {
        "ruleId": finding.rule.code,
        "level": finding.severity,
        "message": _message(located_message(finding, places) + advice),
        "locations": [_location(stored[finding.span], finding.label, places)],
        # GitHub works out `primaryLocationLineHash` itself, and warns of any other value.
        "partialFingerprints": {"autofixId/v1": finding.id},
    }
    if finding.assumes:
        result["properties"] = {"assumes": finding.assumed}
    if finding.trace:
        steps = [{"location": _location(stored[s.span], s.message, places)} for s in finding.trace]
        result["codeFlows"] = [{"threadFlows": [{"locations": steps}]}]
    if finding.fixes:
        result["fixes"] = [_fix(fix, places) for fix in finding.fixes]
    return result


def _message(text: str) -> Record:
    """In a SARIF message, `[a](b)` is a link and `{0}` a placeholder."""
    return {"text": re.sub(r"[][\\]", r"\\\g<0>", text).replace("{", "{{").replace("}", "}}")}


def _artifact(path: Path, places: Places) -> Record:
    name = places.name(path)
    return {"uri": path.as_uri() if Path(name).is_absolute() else quote(os.fsencode(name))}


def _region(span: Span) -> Record:
    return {
        "startLine": span.line,
        "startColumn": span.column,
        "endLine": span.end_line,
        "endColumn": span.end_column,
    }


def _location(span: Span, message: str, places: Places) -> Record:
    region = _region(span)
    return {
        "physicalLocation": {"artifactLocation": _artifact(span.path, places), "region": region},
        "message": _message(message),
    }


def _fix(fix: Fix, places: Places) -> Record:
    changes = [
        {
            "artifactLocation": _artifact(path, places),
            "replacements": [
                {"deletedRegion": _region(span), "insertedContent": {"text": text}}
                for span, text in _replacements([e for e in fix.edits if e.path == path], places)
            ],
        }
        for path in fix.paths
    ]
    warning = "" if fix.safe else f" (unsafe: {fix.unsafe_because})"
    return {
        "description": _message(f"{fix.title}: {fix.meaning}{warning}"),
        "artifactChanges": changes,
        "properties": {"safe": fix.safe},
    }


def _replacements(edits: list[Edit], places: Places) -> Iterator[tuple[Span, str]]:
    source = places.project.source(edits[0].path)
    if not source.cells:
        yield from ((edit_span(edit, places), edit.text) for edit in edits)
        return
    # What is replaced in a notebook is lines of its JSON.
    old, new = (s.data.decode("utf-8-sig").split("\n") for s in (source, source.edited(edits)))
    for group in LineMatcher(old, new).get_grouped_opcodes(1):
        first, last = group[0], group[-1]
        span = Span(source.path, first[1] + 1, 1, last[2], len(old[last[2] - 1].rstrip("\r")) + 1)
        yield span, "\n".join(new[first[3] : last[4]]).rstrip("\r")
