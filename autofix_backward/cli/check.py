"""`autofix check`."""

from __future__ import annotations

import shlex
import sys
from itertools import groupby

from autofix_backward.catalogue import UNUSED_NOQA
from autofix_backward.cli.inputs import Inputs
from autofix_backward.cli.outcome import Reporting, conclude, fix_counts
from autofix_backward.cli.terminal import Exit, Terminal
from autofix_backward.findings import FileError, count
from autofix_backward.project.noqa import suppressions
from autofix_backward.project.source import SourceError
from autofix_backward.report.places import Places

_PLAIN_TEXT = Reporting()
_LONGEST_PATHS = 50  # A hook may name hundreds of files.


def check(inputs: Inputs, reporting: Reporting = _PLAIN_TEXT) -> Exit:
    analysis = inputs.analyse()
    findings = analysis.result.findings
    stdout = Terminal(sys.stdout)
    reporting.report(analysis.contents, stdout)
    is_read_here = reporting.format.is_for_people and not reporting.file
    terminal = stdout if is_read_here else Terminal(sys.stderr)
    trouble = conclude(analysis, terminal, analysis.tally(findings), verbose=reporting.verbose)
    safe, unsafe = fix_counts(findings)
    if safe + unsafe:
        caveat = f" ({unsafe:,} unsafe)" if unsafe else ""
        terminal.say(
            f"Run {_how_to_apply(inputs)} to review {count(safe + unsafe, 'fix')}{caveat}."
        )
    return reporting.exit_code(analysis, findings, trouble=trouble)


def _how_to_apply(inputs: Inputs) -> str:
    """The command that offers the fixes of this check, and no others."""
    options = {
        "--traceback": [inputs.traceback] if inputs.traceback else None,
        "--new-since": [inputs.new_since] if inputs.new_since else None,
        "--select": inputs.select,
        "--extend-select": inputs.extend_select,
        "--ignore": inputs.ignore,
        "--exclude": inputs.exclude,
        "--per-file-ignores": inputs.per_file_ignores,
    }
    words = [word for flag, values in options.items() for v in values or () for word in (flag, v)]
    command = shlex.join(["autofix", "apply", *map(str, words)])
    paths = [inputs.stdin_filename] if inputs.stdin_filename else inputs.paths
    listed = "".join(f" {shlex.quote(str(path))}" for path in paths)
    if len(listed) > _LONGEST_PATHS:
        return f"`{command}` on the same input"
    return f"`{command}{listed}`"


def add_noqa(inputs: Inputs, reporting: Reporting) -> Exit:
    from autofix_backward.project import ruff
    from autofix_backward.project.interrupts import held_back_as_ctrl_c
    from autofix_backward.project.writing import write

    analysis = inputs.analyse(fixes=False)
    findings = [
        x for x in analysis.result.findings if x.rule != UNUSED_NOQA and not x.suppressed_by
    ]
    errors, added, written, interrupted = [], 0, [], False
    try:
        for path, found in groupby(findings, key=lambda each: each.span.path):
            source = analysis.project.source(path)
            edits = suppressions(source, found)
            if not analysis.project.contains(path) and path not in analysis.result.files.paths:
                message = "is outside the project: name it too, to have it edited"
                errors.append(FileError(path, message))
                continue
            with held_back_as_ctrl_c():
                try:
                    write([(source, source.edited(edits))])
                    added += len(edits)
                    written.append(path)
                except SourceError as error:
                    errors.append(FileError(error.path, error.message))
    except KeyboardInterrupt:
        interrupted = True
    verdict = f"added {count(added, 'noqa comment')}"
    if interrupted and written:
        names = ", ".join(map(Places(analysis.project).name, written))
        verdict += f" before the interruption, in {names}"
    stdout = Terminal(sys.stdout)
    trouble = conclude(analysis, stdout, verdict, verbose=reporting.verbose, errors=errors)
    for path, step in dict(filter(None, map(ruff.advice, written))).items():
        name = Places(analysis.project).name(path)
        stdout.help(f"`ruff check --fix` may delete these comments: in {name}, {step}")
    return Exit.INTERRUPTED if interrupted else reporting.exit_code(analysis, (), trouble=trouble)
