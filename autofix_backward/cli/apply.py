"""`autofix apply`: by review, without asking, or as a dry run."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from autofix_backward.cli.inputs import STDIN, InitialCheck, Inputs
from autofix_backward.cli.outcome import Reporting, conclude, fix_counts
from autofix_backward.cli.selection import Selection
from autofix_backward.cli.session import ApplySession, explain_choice, warn_of_refusal
from autofix_backward.cli.terminal import Exit, Terminal, has_keyboard
from autofix_backward.cli.verify import Verifier
from autofix_backward.engine.apply import Chooser, Repairs, best_fix
from autofix_backward.engine.check import Checker
from autofix_backward.facts.observations import Crash
from autofix_backward.findings import FileError, count
from autofix_backward.project.discovery import Files
from autofix_backward.project.layout import real, repository
from autofix_backward.project.settings import Settings
from autofix_backward.project.workspace import Project
from autofix_backward.report.contents import Contents
from autofix_backward.report.patch import patch
from autofix_backward.report.places import Places
from autofix_backward.runtime.advice import WATCH
from autofix_backward.syntax.identity import with_ids


@dataclass(frozen=True)
class Consent:
    """What the user has allowed."""

    yes: bool = False
    unsafe_fixes: bool = False
    dry_run: bool = False
    ask: bool = True
    verifier: Verifier | None = None
    only: Sequence[str] = ()  # To name a fix is to say yes to it.


def apply(inputs: Inputs, consent: Consent, reporting: Reporting) -> Exit:
    analysis = inputs.analyse()
    if inputs.traceback == STDIN:
        # `python train.py 2>&1 | autofix apply --traceback -` can still ask.
        with suppress(OSError), open("CONIN$" if os.name == "nt" else "/dev/tty") as keyboard:
            os.dup2(keyboard.fileno(), sys.stdin.fileno())
    is_for_reader = sys.stdout.isatty() and reporting.format.is_for_people
    is_taken = reporting.takes_stdout or (consent.dry_run and not is_for_reader)
    terminal = Terminal(sys.stderr if is_taken else sys.stdout)
    status, _ = _repair(analysis, consent, reporting, terminal)
    # Whoever asks for a repair at a terminal probably has the error. A hook or a job does not.
    result = analysis.result
    has_backward = result.backward_calls or result.unreached
    found_nothing = status is Exit.CLEAN and not (result.findings or analysis.old)
    if found_nothing and terminal.stream.isatty() and has_backward:
        terminal.help(f"if you still get the error, {WATCH}")
    return status


def repair_crash(
    project: Project, consent: Consent, crash: Crash, entries: Sequence[Path]
) -> Contents:
    """`apply` for the findings that explain a crash of these programs, on standard error."""
    checker = Checker(Settings(project.root), crash=crash)
    analysis = InitialCheck(checker, project, checker.check(project, Files(tuple(entries))))
    if analysis.result.findings:
        return repair_after_run(consent, analysis)
    for error in analysis.result.errors:
        Terminal(sys.stderr).warn(f"{error.path}: {error.message}")
    return analysis.contents


def repair_after_run(consent: Consent, analysis: InitialCheck) -> Contents:
    return _repair(analysis, consent, Reporting(), Terminal(sys.stderr))[1]


def _repair(
    analysis: InitialCheck, consent: Consent, reporting: Reporting, terminal: Terminal
) -> tuple[Exit, Contents]:
    project, result = analysis.project, analysis.result
    result = replace(result, findings=with_ids(project, result.findings))
    repairs = Repairs.start(analysis.checker, project, result, analysis.old or ())
    unsafe = consent.unsafe_fixes
    selection = Selection(consent.only, repairs, unsafe=unsafe) if consent.only else None
    choose: Chooser = selection.choose if selection else partial(best_fix, unsafe=unsafe)
    if consent.dry_run:
        status = _dry_run(analysis, repairs.apply_all(choose), selection, reporting, terminal)
        return status, analysis.contents

    session = ApplySession(repairs, terminal, consent.verifier)
    decides = consent.yes or bool(selection)
    reviews = consent.ask and not decides and has_keyboard() and terminal.stream.isatty()
    if consent.verifier and (reviews or decides) and any(f.fixes for f in repairs.pending):
        terminal.warn(consent.verifier.warning)
        terminal.show()
    interrupted = False
    try:
        if reviews:
            from autofix_backward.cli.review import Review

            Review(session, unsafe=unsafe).run()
        elif decides:
            session.accept_all(choose)
            if session.repairs.applied:
                terminal.show()
    except KeyboardInterrupt:
        interrupted = True
        terminal.show("\n")

    repairs = session.repairs
    applied, left = repairs.applied, repairs.findings
    errors = list(session.errors.values())
    if selection and not interrupted:
        errors += _account_for(selection, repairs, terminal)
    contents = Contents(
        repairs.project, left, (*result.errors, *errors), result.warnings,
        repairs.result.unreached, applied,
    )  # fmt: skip
    # Whoever reviews or interrupts has seen enough. A program has not.
    if not (reviews or interrupted) or reporting.takes_stdout or reporting.file:
        reporting.report(contents, terminal)
    verdict = analysis.tally(left)
    if applied:
        files = count(len(repairs.paths), "file")
        verdict = f"{count(len(applied), 'fix')} applied in {files}, {verdict} left"
    trouble = conclude(analysis, terminal, verdict, verbose=reporting.verbose, errors=errors)
    if consent.yes and not selection:
        _offer_unsafe(terminal, repairs)
    elif not (reviews or decides) and any(finding.fixes for finding in left):
        cause = ", as there is no terminal to ask on" if consent.ask else ""
        terminal.say(
            f"Nothing was written{cause}. "
            "Pass --yes to apply the safe fixes, or --dry-run to print them as a patch."
        )
    if consent.verifier and applied:
        terminal.say(consent.verifier.closing)
    status = reporting.exit_code(analysis, left, trouble=trouble)
    return Exit.INTERRUPTED if interrupted else status, contents


def _account_for(selection: Selection, repairs: Repairs, terminal: Terminal) -> list[FileError]:
    """No fix that was named is passed over in silence."""
    for name in selection.ended_by_others(repairs):
        terminal.note(f"{name} is no longer found, after another finding's fix")
    return list(selection.failures(repairs))


def _offer_unsafe(terminal: Terminal, repairs: Repairs) -> None:
    _, unsafe = fix_counts(repairs.pending)
    if unsafe:
        terminal.say(
            f"Pass --unsafe-fixes for {count(unsafe, 'fix')} that you would have to check."
        )


def _dry_run(
    analysis: InitialCheck,
    repairs: Repairs,
    selection: Selection | None,
    reporting: Reporting,
    terminal: Terminal,
) -> Exit:
    errors = _account_for(selection, repairs, terminal) if selection else []
    contents = analysis.contents
    reporting.report(contents._replace(errors=(*contents.errors, *errors)), terminal)
    for choice in repairs.applied:
        if len(choice.finding.fixes) > 1:
            terminal.say(choice.fix.title, "would fix: ", "good")
            explain_choice(terminal, choice)
    for error in repairs.refusals:
        warn_of_refusal(terminal, error)
    if repairs.applied and not reporting.takes_stdout:
        if sys.stdout.isatty():
            from autofix_backward.report.diff import render_diff

            stdout, places = Terminal(sys.stdout), Places(analysis.project)
            stdout.show(render_diff(places, repairs.project, repairs.paths, stdout.style) + "\n")
        else:
            _print_patch(analysis.project, repairs, terminal)
    verdict = analysis.tally(contents.findings)
    if contents.findings:
        verdict += f"; {'--only' if selection else '--yes'} would apply "
        verdict += (
            f"{count(len(repairs.applied), 'fix')} and leave {analysis.tally(repairs.findings)}"
        )
    trouble = conclude(analysis, terminal, verdict, verbose=reporting.verbose, errors=errors)
    if not selection:
        _offer_unsafe(terminal, repairs)
    return reporting.exit_code(analysis, contents.findings, trouble=trouble)


def _print_patch(original: Project, repairs: Repairs, terminal: Terminal) -> None:
    """git reads the paths from the top of the repository, and does not follow a symlink."""
    here = real(Path.cwd())
    targets = {real(path): path for path in repairs.paths}
    common = Path(os.path.commonpath(target.parent for target in targets))
    top = repository(common) or (here if common.is_relative_to(here) else common)
    for target, path in targets.items():
        before, after = (project.source(path).data for project in (original, repairs.project))
        Terminal(sys.stdout).write(patch(target.relative_to(top).as_posix(), before, after))
    if not (here.is_relative_to(top) and common.is_relative_to(here)):
        terminal.note(f"run `git apply` in {top}: from here it would miss files")
