"""Findings as people read them: the whole story, or one line each."""

from __future__ import annotations

from collections.abc import Iterator

from autofix_backward.findings import Finding
from autofix_backward.report.excerpts import Excerpts
from autofix_backward.report.places import Places
from autofix_backward.report.style import Role, TerminalStyle, visible


def render(finding: Finding, places: Places, style: TerminalStyle, *, fixes: bool = True) -> str:
    """The message, the story and the remedies. Without `fixes`, the caller shows those itself."""
    code, severity = finding.rule.code, finding.severity
    excerpts = Excerpts(finding.trace, places, style, finding)
    rows = [
        style.paragraph(f"{severity}[{code}] ", severity, finding.message, "strong"),
        str(excerpts),
    ]
    offered = remedies(finding) if fixes or not finding.fixes else ()
    for kind, text in (*notes(finding), *offered):
        role: Role = "warning" if kind in ("note", "unsafe") else "good"
        rows.append(style.paragraph(f"{' ' * excerpts.gutter} = {kind}: ", role, text))
    return "\n".join(rows)


def notes(finding: Finding) -> list[tuple[str, str]]:
    """What it rests on and what suppresses it, with the word that introduces it."""
    texts = [f"assuming that {text}" for text in finding.assumed]
    return [("note", text) for text in (*texts, *_suppression(finding))]


def _suppression(finding: Finding) -> list[str]:
    by = "a `# noqa` comment" if finding.suppressed_by == "noqa" else f"`{finding.suppressed_by}`"
    return [f"suppressed by {by}, but shown because of the crash"] if finding.suppressed_by else []


def qualified(finding: Finding) -> str:
    """The message and what it rests on, where there is room for only one sentence."""
    assumed = ", and that ".join(finding.assumed)
    remarks = [f"assuming that {assumed}"] * bool(assumed) + _suppression(finding)
    return f"{finding.message} ({'; '.join(remarks)})" if remarks else finding.message


def remedies(finding: Finding) -> Iterator[tuple[str, str]]:
    """Each fix and the advice, with the word that introduces it."""
    for index, fix in enumerate(finding.fixes):
        # Between two meanings, the title alone is not enough to choose by.
        meaning = f" ({fix.meaning.rstrip('.')})" if len(finding.fixes) > 1 else ""
        yield "or" if index else "fix", fix.title + meaning
        if fix.unsafe_because:
            yield "unsafe", fix.unsafe_because
    if finding.advice:
        yield "help", finding.advice


def concise(finding: Finding, places: Places, style: TerminalStyle) -> str:
    address = style.paint(places.address(finding.span), "strong")
    code = style.paint(finding.rule.code, finding.severity)
    return f"{address}: {code} {visible(qualified(finding))}"
