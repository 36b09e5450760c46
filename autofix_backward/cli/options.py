"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from autofix_backward.report.formats import Format

_F = TypeVar("_F", bound=Callable[..., Any])

VERIFY_WRITES = "--verify has to write each fix to try it, so it cannot go with --dry-run"
# The checker names an unreadable file and goes on with the others, so click must let it through.
PATH = click.Path(readable=False, path_type=Path)
COUNT = click.IntRange(min=1)


def flag(*names: str, help: str) -> Callable[[_F], _F]:
    return click.option(*names, is_flag=True, help=help)


def repeatable(name: str, metavar: str, help: str) -> Callable[[_F], _F]:
    """None if it is not given, so that the settings count."""
    return click.option(
        name, metavar=metavar, multiple=True, callback=lambda _, __, x: list(x) or None, help=help
    )


def output_format(help: str) -> Callable[[_F], _F]:
    return click.option(
        "--format",
        "output_format",
        metavar="FORMAT",
        type=click.Choice([each.value for each in Format]),
        default=Format.TEXT.value,
        show_default=True,
        callback=lambda _, __, name: Format(name),
        help=help,
    )


output = click.option(
    "--output",
    metavar="FILE",
    type=PATH,
    help="Write the report to this file; only a report is replaced.",
)
yes = flag("--yes", "-y", help="Apply the safe fixes without asking.")
unsafe_fixes = flag("--unsafe-fixes", help="Also take the fixes that are not proved safe.")
dry_run = flag("--dry-run", help="Write nothing; show what --yes would do, as a patch if piped.")
verify_timeout = click.option(
    "--verify-timeout",
    metavar="SECONDS",
    type=COUNT,
    default=300,
    show_default=True,
    help="The time limit of each run of --verify.",
)


def reporting(command: _F) -> _F:
    """The fields of `Reporting`."""
    return _with(
        command,
        output_format(f"How to report findings: {', '.join(Format)}."),
        output,
        flag("--exit-zero", help="Exit with 0 if findings are left."),
        flag("--verbose", help="Also say where the analysis gave up."),
    )


def inputs(command: _F) -> _F:
    """The fields of `Inputs`."""
    return _with(
        command,
        click.argument("paths", nargs=-1, type=PATH),
        click.option(
            "--traceback",
            metavar="FILE|-",
            type=PATH,
            help="Only what explains the crash in this log or pasted traceback.",
        ),
        click.option(
            "--new-since", metavar="REV", help="Only what this git revision did not have."
        ),
        repeatable("--select", "RULES", "Report only these rules, as in AB001,AB002."),
        repeatable("--extend-select", "RULES", "Also report these, as AB901 for an unused noqa."),
        repeatable("--ignore", "RULES", "Do not report these rules."),
        repeatable("--exclude", "PATTERN", "Skip these files, as in a .gitignore."),
        repeatable(
            "--per-file-ignores",
            "PATTERN:RULES",
            "Do not report these rules in these files, as in 'tests/*:AB008'.",
        ),
        click.option(
            "--jobs", metavar="N", type=COUNT, help="Processes; by default all cores, if needed."
        ),
    )


def _with(command: _F, *parameters: Callable[[_F], _F]) -> _F:
    for add in reversed(parameters):
        command = add(command)
    return command
