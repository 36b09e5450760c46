"""The commands and their options. Each one imports its work when it is called."""

from pathlib import Path
from typing import Annotated

import typer

from autofix_backward import __version__
from autofix_backward.cli import options, run
from autofix_backward.cli.terminal import Failure
from autofix_backward.report.formats import Format

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"autofix {__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Finds and repairs the cause of PyTorch's "Trying to backward through the graph a second
    time", and of its neighbours: in-place writes, updates out of order, cut gradients and weights
    that never train.

    \b
    If you have such an error, go to your project's folder:
      autofix apply           see why, see the diff, and press y
      autofix run train.py    if that finds nothing: run it, and watch the crash
      autofix check           only report, as in CI

    Exit codes: 0 nothing is left, 1 findings are left, 2 autofix could not do its job.
    """


@app.command()
def check(
    paths: options.Paths = None,
    output_format: options.OutputFormat = Format.TEXT,
    output: options.Output = None,
    traceback: options.Traceback = None,
    new_since: options.NewSince = None,
    exit_zero: options.ExitZero = False,
    select: options.Select = None,
    extend_select: options.ExtendSelect = None,
    ignore: options.Ignore = None,
    exclude: options.Exclude = None,
    per_file_ignores: options.PerFileIgnores = None,
    add_noqa: Annotated[
        bool, typer.Option("--add-noqa", help="Silence each finding with a `# noqa` comment.")
    ] = False,
    stdin_filename: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Check standard input (give `-`) as if it were PATH."),
    ] = None,
    jobs: options.Jobs = None,
    verbose: options.Verbose = False,
) -> None:
    """Report each mistake and its story, without running your code.

    PATHS are scripts, notebooks or folders; by default the current folder.

    \b
    autofix check train.py                 a script, and what it imports
    autofix check --traceback crash.log    only what explains this crash
    autofix check --new-since HEAD         only what the last commit did not have
    """
    from autofix_backward.cli import check as command
    from autofix_backward.cli.inputs import Inputs
    from autofix_backward.cli.outcome import Reporting

    inputs = Inputs(
        paths or (), select, extend_select, ignore, exclude, per_file_ignores, jobs,
        traceback, new_since, stdin_filename,
    )  # fmt: skip
    reporting = Reporting(output_format, output, verbose, exit_zero)
    if not add_noqa:
        raise typer.Exit(command.check(inputs, reporting))
    if stdin_filename or output or output_format is not Format.TEXT:
        raise Failure("--add-noqa edits files, and takes no --stdin-filename, --format or --output")
    raise typer.Exit(command.add_noqa(inputs, reporting))


@app.command()
def apply(
    paths: options.Paths = None,
    yes: options.Yes = False,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID[:N]", help="Apply just this finding's best fix, or its Nth, without asking."
        ),
    ] = None,
    unsafe_fixes: options.UnsafeFixes = False,
    dry_run: options.DryRun = False,
    verify: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Keep a fix only if this command then succeeds."),
    ] = None,
    verify_timeout: options.VerifyTimeout = options.VERIFY_SECONDS,
    output_format: options.OutputFormat = Format.TEXT,
    output: options.Output = None,
    traceback: options.Traceback = None,
    new_since: options.NewSince = None,
    exit_zero: options.ExitZero = False,
    select: options.Select = None,
    extend_select: options.ExtendSelect = None,
    ignore: options.Ignore = None,
    exclude: options.Exclude = None,
    per_file_ignores: options.PerFileIgnores = None,
    jobs: options.Jobs = None,
    verbose: options.Verbose = False,
) -> None:
    """Show each mistake and its diff, and ask whether to fix it.

    PATHS are scripts, notebooks or folders; by default the current folder.

    \b
    autofix apply                            review the fixes one by one
    autofix apply --yes                      apply the safe ones
    autofix apply --dry-run > fix.patch      for `git apply`
    autofix apply --only ID --format json    an `id` from `check --format json`
    autofix apply --verify 'python train.py --epochs 1'

    --format and --output go with --yes, --only or --dry-run.
    """
    from autofix_backward.cli import apply as command
    from autofix_backward.cli.inputs import Inputs
    from autofix_backward.cli.outcome import Reporting
    from autofix_backward.cli.verify import VerifyCommand

    if not (yes or only or dry_run) and (output or output_format is not Format.TEXT):
        raise Failure("--format and --output go with --yes, --only or --dry-run")
    if verify is not None and dry_run:
        raise Failure(options.VERIFY_WRITES)
    if verify is not None and not verify.strip():
        raise Failure("--verify needs a command, such as 'python train.py'")
    verifier = VerifyCommand(verify, verify_timeout) if verify else None
    inputs = Inputs(
        paths or (), select, extend_select, ignore, exclude, per_file_ignores, jobs,
        traceback, new_since,
    )  # fmt: skip
    consent = command.Consent(yes, unsafe_fixes, dry_run, verifier=verifier, only=only or ())
    reporting = Reporting(output_format, output, verbose, exit_zero)
    raise typer.Exit(command.apply(inputs, consent, reporting))


_RUN_HELP = "Run a program; on the error, name its cause and offer the fix."
app.command(context_settings=run.CONTEXT, short_help=_RUN_HELP)(run.run)


@app.command()
def explain(
    rule: Annotated[str | None, typer.Argument(metavar="RULE", hidden=True)] = None,
) -> None:
    """Say why a mistake happens, with a before and after.

    RULE is a code or a name, such as AB002 or carried-state. Without it, list the rules.
    """
    from autofix_backward.cli import explain as command

    command.explain(rule)


@app.command()
def lsp(
    stdio: Annotated[
        bool, typer.Option("--stdio", help="Changes nothing; some editors always pass it.")
    ] = False,
) -> None:
    """Start the language server, on standard input and output."""
    from autofix_backward.lsp.server import serve

    serve()
