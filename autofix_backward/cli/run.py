"""`autofix run`: starts the program under the watcher, which calls back if there was a crash."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from autofix_backward.cli import options
from autofix_backward.cli.terminal import Failure, Terminal
from autofix_backward.report.formats import Format

if TYPE_CHECKING:
    from autofix_backward.cli.apply import Consent
    from autofix_backward.cli.rerun import Rerun


@click.command(
    context_settings={"allow_interspersed_args": False},  # What follows SCRIPT is the program's.
    short_help="Run a program; on the error, name its cause and offer the fix.",
)
@click.argument("script")
@click.argument("arguments", metavar="[ARGS]...", nargs=-1)
@options.flag("-m", "module", help="SCRIPT is a module's name.")
@click.option(
    "--python",
    metavar="PATH",
    help="The Python that has torch; by default the active environment's.",
)
@options.yes
@options.unsafe_fixes
@options.dry_run
@click.option(
    "--steps",
    metavar="N",
    type=options.COUNT,
    help="Stop after N optimizer steps, and check for silent faults.",
)
@options.flag("--verify", help="Run the program again, and keep a fix only if it passes.")
@options.verify_timeout
@options.output_format("`json` also writes a report to --output.")
@options.output
@click.option("--evidence", type=options.PATH, hidden=True)
def run(
    script: str,
    arguments: tuple[str, ...],
    module: bool,
    python: str | None,
    yes: bool,
    unsafe_fixes: bool,
    dry_run: bool,
    steps: int | None,
    verify: bool,
    verify_timeout: int,
    output_format: Format,
    output: Path | None,
    evidence: Path | None,
) -> None:
    """Run a program as python would; on the error, name its cause and offer the fix.

    SCRIPT and ARGS are what you would give to python.

    \b
    autofix run train.py --epochs 3
    autofix run --yes -m package.train     autofix's own options go first
    autofix run --steps 5 train.py         a short trial, also if it does not crash
    autofix run --verify train.py          compare the gradients after the fix
    autofix run --format json --output crash.json train.py

    The exit code is the program's, or 0 if --steps stops it.
    """
    from autofix_backward.project.layout import find_root
    from autofix_backward.runtime import launch

    root = find_root([] if module else [Path(script)])
    program = [*["-m"] * module, script, *arguments]
    if evidence:
        from autofix_backward.cli.apply import Consent
        from autofix_backward.cli.rerun import Rerun

        rerun = Rerun([str(python), *program], verify_timeout) if verify else None
        _report(
            evidence,
            root,
            Consent(yes, unsafe_fixes, dry_run, ask=not output),
            rerun,
            steps,
            output,
        )
        return
    if verify and dry_run:
        raise Failure(options.VERIFY_WRITES)
    if output_format is not (Format.JSON if output else Format.TEXT) or output == Path("-"):
        raise Failure(
            "standard output is the program's: for a report, give --format json --output FILE"
        )
    if not module and not Path(script).exists():
        raise Failure(f"{script}: no such file")
    if not module and script.endswith(".ipynb"):
        raise Failure(f"{script}: python cannot run a notebook; give its traceback to --traceback")
    interpreter = launch.find_python(python)
    if interpreter is None:
        raise Failure(f"{python or '$VIRTUAL_ENV'}: no Python there; give one with --python")
    if python is None and _lacks_torch(interpreter):
        Terminal(sys.stderr).warn(f"{interpreter} has no torch; name your Python with --python")
    if output:
        _start_report(output, root)
    folder = launch.evidence_folder()
    flags = {"-m": module, "--yes": yes, "--unsafe-fixes": unsafe_fixes, "--dry-run": dry_run}
    flags |= {
        "--verify": verify,
        f"--steps={steps}": bool(steps),
        f"--output={output}": bool(output),
    }
    # -P: a file of the user's must not stand in for a module that autofix imports.
    call_back = [sys.executable, "-P", "-c", "from autofix_backward.cli import main; main()", "run"]
    call_back += [flag for flag, given in flags.items() if given]
    call_back += [f"--python={interpreter}", f"--verify-timeout={verify_timeout}"]
    call_back += ["--evidence", str(folder), "--", script, *arguments]
    launch.become([interpreter, *program], root, folder, call_back, steps)


def _start_report(output: Path, root: Path) -> None:
    """That of a run in which nothing is seen, as then nothing of autofix's runs afterwards."""
    from autofix_backward.cli.overwriting import check_output, save
    from autofix_backward.project.workspace import Project
    from autofix_backward.report.watched import RunRecord

    if output.exists() and not output.is_file():
        raise Failure(f"{output}: --output needs a regular file, as it may be written twice")
    check_output(output)
    save(output, str(RunRecord(Project(root))))


def _report(
    folder: Path,
    root: Path,
    consent: "Consent",
    rerun: "Rerun | None",
    steps: int | None,
    output: Path | None,
) -> None:
    """The program has ended: first its crash, and then what its first steps have shown."""
    from autofix_backward.cli import first_steps, run_report
    from autofix_backward.cli.overwriting import save
    from autofix_backward.project.workspace import Project
    from autofix_backward.report.watched import RunRecord
    from autofix_backward.runtime.faults import take_first_steps

    project, has_crashed = Project(root), folder.is_dir()
    seen = take_first_steps(folder, project)
    record = RunRecord(project)
    try:
        run_report.report(folder, project, replace(consent, verifier=rerun), record)
        if seen and steps:
            rerun = rerun and replace(rerun, steps=seen.checked)
            consent = replace(consent, verifier=rerun, ask=consent.ask and not seen.distributed)
            first_steps.report(seen, project, consent, record, limit=steps)
        elif steps and not has_crashed:
            Terminal(sys.stderr).warn("no optimizer made a step, so --steps has checked nothing")
    finally:
        if output and record.has_news:  # Another rank may have had some.
            save(output, str(record))


def _lacks_torch(interpreter: str) -> bool:
    """autofix is often installed apart from the project, whose environment may not be active."""
    import subprocess

    probe = "import importlib.util as u, sys; sys.exit(not u.find_spec('torch'))"
    done = subprocess.run([interpreter, "-c", probe], stdin=subprocess.DEVNULL, capture_output=True)
    return done.returncode != 0
