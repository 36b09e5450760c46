"""What is shown below a traceback, and below `%autofix`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from autofix_backward.ipython.explanation import Explanation, Offer
from autofix_backward.report.diff import render_diff
from autofix_backward.report.excerpts import Excerpts
from autofix_backward.report.html import to_html
from autofix_backward.report.style import Role, TerminalStyle
from autofix_backward.report.text import render

_COLUMNS = 100

Rows = Callable[[TerminalStyle], Iterable[str]]


def show(shell: Any, rows: Rows) -> None:
    """The front end takes the form that it can show."""
    plain = TerminalStyle.of(sys.stdout) if sys.stdout.isatty() else TerminalStyle()
    coloured = TerminalStyle(colour=True, width=_COLUMNS)
    text, painted = ("\n".join(rows(style)) for style in (plain, coloured))
    shell.display_pub.publish({"text/plain": text, "text/html": to_html(painted)})


def say(shell: Any, text: str, lead: str = "autofix: ", role: Role = "strong") -> None:
    show(shell, lambda style: [style.paragraph(lead, role, text)])


def story(explanation: Explanation, style: TerminalStyle) -> Iterator[str]:
    places, offers = explanation.program.places, explanation.offers
    if explanation.cause:
        yield style.paragraph("autofix: ", "strong", explanation.cause)
    if explanation.steps:
        yield str(Excerpts(explanation.steps, places, style))
    if explanation.advice:
        yield style.paragraph("help: ", "good", explanation.advice)
    for error in explanation.errors:
        yield style.paragraph("warning: ", "warning", f"{places.name(error.path)}: {error.message}")
    for index, finding in enumerate(explanation.findings):
        yield from [""] * bool(index)
        yield render(finding, places, style, fixes=False)
        for number, offer in enumerate(offers, 1):
            if offer.finding is finding:
                is_best = offer.fix is finding.fixes[0]
                lead = "fix" if is_best else "or"
                yield ""
                yield from summary(offer, f"{lead} {number}: " if offers[1:] else "fix: ", style)
                yield from ("", diff(explanation, offer, style)) if is_best else ()
    if offers:
        what = "write this fix" if offers[0].files else "get the repaired cell"
        other = ", or `%autofix 2` for fix 2" if offers[1:] else ""
        yield ""
        yield style.paragraph("next: ", "good", f"Run `%autofix` to {what}{other}.")


def summary(offer: Offer, lead: str, style: TerminalStyle) -> Iterator[str]:
    yield style.paragraph(lead, "good", offer.fix.title, "strong")
    yield style.paragraph(" " * len(lead), "strong", offer.fix.meaning)
    if offer.fix.unsafe_because:
        yield style.paragraph("unsafe: ", "warning", offer.fix.unsafe_because)


def diff(explanation: Explanation, offer: Offer, style: TerminalStyle) -> str:
    paths = offer.fix.paths
    return render_diff(explanation.program.places, offer.after, paths, style)
