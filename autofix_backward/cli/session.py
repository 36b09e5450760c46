"""One run of `apply`: each accepted fix goes to disk at once, and is verified if that was asked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autofix_backward.cli.terminal import Failure, Terminal
from autofix_backward.cli.verify import Attempt, Verifier
from autofix_backward.engine.apply import Choice, Chooser, FixError, Repairs, edited_paths
from autofix_backward.findings import FileError, Finding, Fix
from autofix_backward.project.interrupts import held_back_as_ctrl_c
from autofix_backward.project.source import Source, SourceError
from autofix_backward.project.writing import write
from autofix_backward.report.places import Places


class ApplySession:
    """`repairs` is always what the disk holds, so an interruption loses nothing."""

    def __init__(self, repairs: Repairs, terminal: Terminal, verifier: Verifier | None) -> None:
        self.repairs = repairs
        self.terminal = terminal
        self.verifier = verifier
        self.errors: dict[Path, FileError] = {}
        self._is_deciding = False

    def skip(self, finding: Finding) -> None:
        self.repairs = self.repairs.skip([finding])

    def accept(self, finding: Finding, fix: Fix) -> bool:
        """Returns whether the fix was kept. If not, the user has been told why."""
        try:
            self._keep(self.repairs, self.repairs.apply([Choice(finding, fix)]))
        except FixError as error:
            warn_of_refusal(self.terminal, error)
            return False
        return True

    def accept_all(self, choose: Chooser) -> None:
        """Take what `choose` gives, without asking."""
        self._is_deciding = True
        if self.verifier:
            self._accept_in_turn(choose)
        else:
            self._accept_together(choose)
        self._is_deciding = False

    def _accept_together(self, choose: Chooser) -> None:
        known = len(self.repairs.refusals)
        self.repairs = self.repairs.apply_all(choose, self._keep)
        for error in self.repairs.refusals[known:]:
            warn_of_refusal(self.terminal, error)

    def _accept_in_turn(self, choose: Chooser) -> None:
        """Each fix is verified alone. If it fails, the next that `choose` allows is tried."""
        while finding := next(filter(choose, self.repairs.pending), None):
            alone = (choose(replace(finding, fixes=(fix,))) for fix in finding.fixes)
            fixes = filter(None, dict.fromkeys([choose(finding), *alone]))
            if not any(self.accept(finding, fix) for fix in fixes):
                self.skip(finding)

    def _keep(self, before: Repairs, after: Repairs) -> None:
        choices = after.applied[len(before.applied) :]
        pairs = [(before.project.source(p), after.project.source(p)) for p in edited_paths(choices)]
        # The disk, `repairs` and what the user has been told change together.
        with held_back_as_ctrl_c() as signals:
            try:
                write(pairs)
            except SourceError as error:
                self.errors[error.path] = FileError(error.path, error.message)
                blocked = [choice for choice in choices if error.path in choice.fix.paths]
                raise FixError(f"{error.path.name} {error}", blocked) from None
            try:
                attempt = Attempt(before, after, pairs, self.terminal, signals)
                objection = self.verifier and self.verifier.objection(attempt)
            except BaseException:
                self._take_back(pairs)
                raise
            if objection:
                self._take_back(pairs)
                refusal = FixError(f"{objection}, so the fix is taken back", choices)
                if signals:  # They end the run before a caller can tell of it.
                    warn_of_refusal(self.terminal, refusal)
                raise refusal
            self.repairs = after
            self._announce(choices, Places(before.project))

    def _take_back(self, pairs: Sequence[tuple[Source, Source]]) -> None:
        try:
            write((new, old) for old, new in pairs)
        except SourceError as error:
            for old, _ in pairs:  # For the summary that follows Ctrl-C.
                self.errors[old.path] = FileError(old.path, "may still have an unverified fix")
            names = ", ".join(str(old.path) for old, _ in pairs)
            raise Failure(
                f"the fix in {names} cannot be taken back: {error.path.name} {error}"
            ) from None

    def _announce(self, choices: Sequence[Choice], places: Places) -> None:
        for choice in choices:
            finding = choice.finding
            where = f"{places.address(finding.span)} {finding.rule.code}"
            paths = choice.fix.paths
            names = ", ".join(map(places.name, paths))
            edited = "" if paths == [finding.span.path] else f" (in {names})"
            self.terminal.say(f"{where}: {choice.fix.title}{edited}", "fixed ", "good")
            if self._is_deciding:
                explain_choice(self.terminal, choice)


def explain_choice(terminal: Terminal, choice: Choice) -> None:
    """Where autofix decided for the user, say what else it could have meant."""
    fixes = choice.finding.fixes
    if len(fixes) > 1:
        terminal.say(choice.fix.meaning, f"  of {len(fixes)} meanings, this one: ", "story")
    for other in fixes:
        if other is not choice.fix:
            terminal.say(f"{other.title}: {other.meaning}", "  not taken: ", "story")
    if choice.fix.unsafe_because:
        terminal.say(choice.fix.unsafe_because, "  unsafe: ", "warning")


def warn_of_refusal(terminal: Terminal, error: FixError) -> None:
    for choice in error.choices:
        terminal.say(f"{choice.fix.title}: {error}", "not applied: ", "warning")
