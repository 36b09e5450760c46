"""What `check` and `apply` say at the end: the report, the files in error, and the summary."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from autofix_backward.cli.inputs import STDIN, InitialCheck
from autofix_backward.cli.overwriting import check_output, save
from autofix_backward.cli.terminal import Exit, Terminal
from autofix_backward.findings import FileError, Finding, count
from autofix_backward.report.contents import Contents
from autofix_backward.report.formats import Format
from autofix_backward.report.places import Places
from autofix_backward.report.style import TerminalStyle

_MOST_LISTED = 5


@dataclass(frozen=True)
class Reporting:
    format: Format = Format.TEXT
    output: Path | None = None
    verbose: bool = False
    exit_zero: bool = False

    @property
    def file(self) -> Path | None:
        return None if self.output == STDIN else self.output

    @property
    def takes_stdout(self) -> bool:
        """A program reads it, so it holds nothing else."""
        return not self.format.is_for_people and not self.file

    def report(self, contents: Contents, terminal: Terminal) -> None:
        """Write it to the file of `--output`, to a program, or else to the terminal."""
        if self.file:
            save(self.file, self.format.render(contents, TerminalStyle()))
        else:
            terminal = Terminal(sys.stdout) if self.takes_stdout else terminal
            terminal.write(self.format.render(contents, terminal.style))

    def exit_code(self, analysis: InitialCheck, left: Sequence[Finding], *, trouble: bool) -> Exit:
        if trouble:
            return Exit.TROUBLE
        fails = (left or analysis.is_unexplained) and not self.exit_zero
        return Exit.FINDINGS if fails else Exit.CLEAN

    def __post_init__(self) -> None:
        if self.file:
            check_output(self.file)


def conclude(
    analysis: InitialCheck,
    terminal: Terminal,
    verdict: str,
    *,
    verbose: bool,
    errors: Iterable[FileError] = (),
) -> bool:
    """Print the errors and the summary. Returns whether a file could not be read or written."""
    result, places, stderr = analysis.result, Places(analysis.project), Terminal(sys.stderr)
    errors = [*result.errors, *errors]
    for note in (*result.cut_short, *result.notes) if verbose else ():
        stderr.note(note)
    skipped = [f"{places.name(each.path)}: {each.message}" for each in result.warnings]
    _list(stderr, skipped, "warning: ", verbose)
    missed = [f"{places.address(each.span)}: {each.reason}" for each in result.unreached]
    _list(stderr, missed, "not reached: ", verbose)
    for error in errors:
        stderr.error(f"{places.name(error.path)}: {error.message}")
    if analysis.advice and not analysis.checker.crash:
        stderr.warn("the traceback shows no line of these files, so it does not narrow the search")
    if analysis.is_unexplained:
        verdict = "no finding explains this crash"
    unread = {each.path for each in (*result.errors, *result.warnings)}
    files = len(set(result.files.paths) - unread)
    calls = count(result.backward_calls + len(result.unreached), "backward call")
    if result.unreached:
        calls = f"{result.backward_calls:,} of {calls}"
    failed = (
        f" {count(len({error.path for error in errors}), 'file')} had an error." if errors else ""
    )
    old = f" Not shown: {count(len(analysis.old), 'old finding')}." if analysis.old else ""
    also = f", {count(len(result.importers), 'importer')}" if result.importers else ""
    terminal.say(f"Analysed {count(files, 'file')}{also} and {calls}: {verdict}.{old}{failed}")
    if result.cut_short and not verbose:
        stderr.warn(
            f"the analysis ran out of its budget in {count(len(result.cut_short), 'place')}, "
            "so it may have missed a mistake: --verbose says where"
        )
    # A crash with no frames here, such as one from C++, may have a cause that no file shows.
    if analysis.advice and (analysis.is_unexplained or not analysis.checker.crash):
        terminal.help(analysis.advice)
    elif not (result.backward_calls or result.unreached or result.findings or old or errors):
        stderr.warn(
            "no backward call was found, so this says nothing about your training code. "
            "Name the script that trains, or its folder."
        )
    return bool(errors)


def _list(terminal: Terminal, lines: Sequence[str], lead: str, verbose: bool) -> None:
    shown = lines if verbose or len(lines) <= _MOST_LISTED else lines[: _MOST_LISTED - 1]
    for line in shown:
        terminal.say(line, lead, "warning")
    if len(shown) < len(lines):
        terminal.say(f"{len(lines) - len(shown):,} more, which --verbose lists", lead, "warning")


def fix_counts(findings: Sequence[Finding]) -> tuple[int, int]:
    """How many have a best fix that is safe, and how many one that is not."""
    best = [finding.fixes[0] for finding in findings if finding.fixes]
    safe = sum(fix.safe for fix in best)
    return safe, len(best) - safe
