"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from autofix_backward.report.formats import Format

VERIFY_SECONDS = 300
VERIFY_WRITES = "--verify has to write each fix to try it, so it cannot go with --dry-run"

# The checker names an unreadable file and goes on with the others, so typer must let it through.
Paths = Annotated[list[Path] | None, typer.Argument(metavar="PATHS", hidden=True, readable=False)]
OutputFormat = Annotated[
    Format,
    typer.Option(
        "--format",
        metavar="FORMAT",
        help=f"How to report findings: {', '.join(Format)}.",
    ),
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output", metavar="FILE", help="Write the report to this file; only a report is replaced."
    ),
]
Select = Annotated[
    list[str] | None,
    typer.Option("--select", metavar="RULES", help="Report only these rules, as in AB001,AB002."),
]
ExtendSelect = Annotated[
    list[str] | None,
    typer.Option(
        "--extend-select", metavar="RULES", help="Also report these, as AB901 for an unused noqa."
    ),
]
Ignore = Annotated[
    list[str] | None, typer.Option("--ignore", metavar="RULES", help="Do not report these rules.")
]
Exclude = Annotated[
    list[str] | None,
    typer.Option("--exclude", metavar="PATTERN", help="Skip these files, as in a .gitignore."),
]
PerFileIgnores = Annotated[
    list[str] | None,
    typer.Option(
        "--per-file-ignores",
        metavar="PATTERN:RULES",
        help="Do not report these rules in these files, as in 'tests/*:AB008'.",
    ),
]
Traceback = Annotated[
    Path | None,
    typer.Option(
        "--traceback",
        metavar="FILE|-",
        help="Only what explains the crash in this log or pasted traceback.",
    ),
]
NewSince = Annotated[
    str | None,
    typer.Option("--new-since", metavar="REV", help="Only what this git revision did not have."),
]
ExitZero = Annotated[bool, typer.Option("--exit-zero", help="Exit with 0 if findings are left.")]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", metavar="N", min=1, help="Processes; by default all cores, if needed."),
]
Verbose = Annotated[bool, typer.Option("--verbose", help="Also say where the analysis gave up.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Apply the safe fixes without asking.")]
UnsafeFixes = Annotated[
    bool,
    typer.Option("--unsafe-fixes", help="Also take the fixes that are not proved safe."),
]
VerifyTimeout = Annotated[
    int, typer.Option(metavar="SECONDS", min=1, help="The time limit of each run of --verify.")
]
DryRun = Annotated[
    bool,
    typer.Option("--dry-run", help="Write nothing; show what --yes would do, as a patch if piped."),
]
