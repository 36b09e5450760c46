"""The interactive review, in the manner of `git add -p`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial

from autofix_backward.cli.editing import EditableFix
from autofix_backward.cli.session import ApplySession, warn_of_refusal
from autofix_backward.cli.terminal import Failure
from autofix_backward.engine.apply import Choice, FixError, certain_fix, edited_paths
from autofix_backward.findings import Finding, Fix
from autofix_backward.project.source import SourceError
from autofix_backward.report.diff import render_diff
from autofix_backward.report.places import Places
from autofix_backward.report.text import render

_WORDS = {"yes": "y", "no": "n", "all": "a", "quit": "q", "edit": "e"}
_HELP = {
    "y": "apply this fix",
    "n": "leave this finding as it is",
    "a": "apply this fix, and all the others that {kind}have one meaning",
    "q": "quit; the fixes that you accepted stay",
    "e": "edit the fixed code first, in $EDITOR",
}


class _Quit(Exception):
    pass


class Review:
    def __init__(self, session: ApplySession, *, unsafe: bool) -> None:
        self._session = session
        self._terminal = session.terminal
        self._unsafe = unsafe
        self._takes_all = False
        self._drafts: dict[Fix, EditableFix] = {}  # By each proposal and each edit of this finding.

    def run(self) -> None:
        session = self._session
        try:
            while session.repairs.pending:
                self._review(session.repairs.pending[0])
                if self._takes_all:
                    session.accept_all(partial(certain_fix, unsafe=self._unsafe))
                self._terminal.show()
        except _Quit:
            self._terminal.show()

    def _review(self, finding: Finding) -> None:
        """Returns when the finding is fixed or skipped."""
        repairs, style = self._session.repairs, self._terminal.style
        done = len(repairs.applied) + len(repairs.skipped)
        progress = f"-- {done + 1} of {done + len(repairs.pending)} "
        self._terminal.show(style.paint(progress.ljust(style.width or 0, "-"), "faint"))
        self._terminal.show(render(finding, Places(repairs.project), style, fixes=False))
        applied = None
        try:
            applied = self._settle(finding)
        finally:
            self._close_drafts(applied)
        if applied is None:
            self._session.skip(finding)

    def _settle(self, finding: Finding) -> Fix | None:
        """Returns the fix that was applied, if one was."""
        untried = list(finding.fixes)
        fix = next(iter(untried), None)
        while fix and (fix := self._choose(finding, fix)):
            if self._session.accept(finding, fix):
                return fix
            if fix in finding.fixes:  # An edit of the user's is offered again, to be mended.
                untried = [other for other in untried if other != fix]
                fix = next(iter(untried), None)
        return None

    def _close_drafts(self, applied: Fix | None) -> None:
        drafts, self._drafts = dict.fromkeys(self._drafts.values()), {}
        for draft in drafts:
            for copy in draft.close(applied):
                self._terminal.show()
                self._terminal.note(f"your edit is kept in {copy}")

    def _choose(self, finding: Finding, fix: Fix) -> Fix | None:
        """Show fixes, starting with this one, until the user takes one or none."""
        numbered = {str(n): each for n, each in enumerate(finding.fixes, 1)}
        if len(numbered) == 1:
            numbered = {}
        self._show(finding, fix)
        while True:
            answer = self._ask([*_HELP, *numbered, "?"])
            if answer in ("y", "a"):
                self._takes_all |= answer == "a"
                return fix
            if answer == "n":
                return None
            if answer == "q":
                raise _Quit
            if answer == "e":
                fix = self._edit(finding, fix)
            elif answer in numbered:
                fix = numbered[answer]
                self._show(finding, fix)
            elif answer:
                self._help(list(numbered))

    def _ask(self, keys: Sequence[str]) -> str:
        question = f"Apply this fix [{','.join(keys)}]?"
        self._terminal.write(self._terminal.style.paint(question, "story") + " ")
        line = sys.stdin.readline()
        if not line:  # Ctrl-D
            self._terminal.show()
            raise _Quit
        answer = line.strip().lower()
        return _WORDS.get(answer, answer)

    def _help(self, numbers: Sequence[str]) -> None:
        kind = "" if self._unsafe else "are safe and "
        for key, text in _HELP.items():
            self._terminal.say(text.format(kind=kind), f"  {key} - ")
        if numbers:
            self._terminal.say("show the fix with that number", f"  {', '.join(numbers)} - ")
        self._terminal.say("show this help", "  ? - ")

    def _edit(self, finding: Finding, fix: Fix) -> Fix:
        try:
            if fix not in self._drafts:
                self._drafts[fix] = EditableFix(self._session.repairs.project, fix)
            edited = self._drafts[fix].edit()
        except (Failure, SourceError, ValueError, OSError) as error:
            self._terminal.warn(f"{error}; the fix is as it was")
            return fix
        if not edited.edits:
            self._terminal.warn("that leaves the code unchanged; the fix is as it was")
            return fix
        self._drafts[edited] = self._drafts[fix]
        self._show(finding, edited)
        return edited

    def _show(self, finding: Finding, fix: Fix) -> None:
        terminal, repairs = self._terminal, self._session.repairs
        several = len(finding.fixes) > 1
        number = f" {finding.fixes.index(fix) + 1}" if several and fix in finding.fixes else ""
        lead = f"fix{number}: "
        terminal.show()
        terminal.show(terminal.style.paragraph(lead, "good", fix.title, "strong"))
        terminal.say(fix.meaning, " " * len(lead))
        if fix.unsafe_because:
            terminal.say(fix.unsafe_because, "unsafe: ", "warning")
        terminal.show()
        choices = [Choice(finding, fix)]
        try:
            after = repairs.preview(choices)
            places = Places(repairs.project)
            terminal.show(render_diff(places, after, edited_paths(choices), terminal.style))
        except FixError as error:
            warn_of_refusal(terminal, error)
            if fix not in finding.fixes:
                terminal.help("`e` opens your text again")
        terminal.show()
        others = [(n, other) for n, other in enumerate(finding.fixes, 1) if other != fix]
        for n, other in others if several else ():
            lead = f"or {n}: "
            terminal.say(other.title + ("" if other.safe else " (unsafe)"), lead, "good")
            terminal.say(other.meaning, " " * len(lead))
            terminal.show()
