"""The commands and their options. Each one imports its work when it is called."""

import sys
from pathlib import Path
from typing import Any

import click

from autofix_backward import __version__
from autofix_backward.cli import options
from autofix_backward.cli.run import run
from autofix_backward.cli.terminal import Exit, Failure
from autofix_backward.report.formats import Format


@click.group(
    commands=[run],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="autofix %(version)s", help="Show the version.")
def app() -> None:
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
@options.reporting
@options.inputs
@options.flag("--add-noqa", help="Silence each finding with a `# noqa` comment.")
@click.option(
    "--stdin-filename",
    metavar="PATH",
    type=options.PATH,
    help="Check standard input (give `-`) as if it were PATH.",
)
def check(
    output_format: Format,
    output: Path | None,
    exit_zero: bool,
    verbose: bool,
    add_noqa: bool,
    **given: Any,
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

    inputs = Inputs(**given)
    reporting = Reporting(output_format, output, verbose, exit_zero)
    if not add_noqa:
        sys.exit(command.check(inputs, reporting))
    if inputs.stdin_filename or output or output_format is not Format.TEXT:
        raise Failure("--add-noqa edits files, and takes no --stdin-filename, --format or --output")
    sys.exit(command.add_noqa(inputs, reporting))


@app.command()
@options.yes
@options.repeatable(
    "--only", "ID[:N]", "Apply just this finding's best fix, or its Nth, without asking."
)
@options.unsafe_fixes
@options.dry_run
@click.option("--verify", metavar="COMMAND", help="Keep a fix only if this command then succeeds.")
@options.verify_timeout
@options.reporting
@options.inputs
def apply(
    yes: bool,
    only: list[str] | None,
    unsafe_fixes: bool,
    dry_run: bool,
    verify: str | None,
    verify_timeout: int,
    output_format: Format,
    output: Path | None,
    exit_zero: bool,
    verbose: bool,
    **given: Any,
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
    consent = command.Consent(yes, unsafe_fixes, dry_run, verifier=verifier, only=only or ())
    reporting = Reporting(output_format, output, verbose, exit_zero)
    sys.exit(command.apply(Inputs(**given), consent, reporting))


@app.command()
@click.argument("rule", required=False)
def explain(rule: str | None) -> None:
    """Say why a mistake happens, with a before and after.

    RULE is a code or a name, such as AB002 or carried-state. Without it, list the rules.
    """
    from autofix_backward.cli import explain as command

    command.explain(rule)


@app.command()
@click.option(
    "--stdio",
    is_flag=True,
    expose_value=False,
    help="Changes nothing; some editors always pass it.",
)
def lsp() -> None:
    """Start the language server, on standard input and output."""
    from autofix_backward.lsp.server import serve

    serve()


def invoke(words: list[str]) -> int:
    """Left to itself, click would answer Ctrl-C with the exit code that means findings."""
    try:
        app(words, prog_name="autofix", standalone_mode=False)
    except click.Abort:
        return Exit.INTERRUPTED
    except click.ClickException as error:
        error.show()
        return Exit.TROUBLE
    return Exit.CLEAN
