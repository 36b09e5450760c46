"""`run --steps`: reports the silent faults that the first steps have shown."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from autofix_backward.catalogue import RULES
from autofix_backward.cli.apply import Consent, repair_after_run
from autofix_backward.cli.inputs import InitialCheck
from autofix_backward.cli.terminal import Terminal
from autofix_backward.engine.check import Checker
from autofix_backward.findings import count
from autofix_backward.project.discovery import Files
from autofix_backward.project.noqa import is_suppressed
from autofix_backward.project.settings import Settings
from autofix_backward.project.workspace import Project
from autofix_backward.report.contents import Contents
from autofix_backward.report.places import Places
from autofix_backward.report.text import render
from autofix_backward.report.watched import RunRecord
from autofix_backward.runtime.faults import FirstSteps
from autofix_backward.runtime.watcher.sitecustomize.faults import FEWEST_GRAPHS


def report(
    seen: FirstSteps, project: Project, consent: Consent, run: RunRecord, *, limit: int
) -> None:
    """`project` has the files as they ran. A crash may have been repaired since."""
    terminal, settings = Terminal(sys.stderr), Settings(project.root)
    paths = [line.path for fault in seen.faults for line in fault.stack]
    paths = list(dict.fromkeys([Path(seen.main), *paths] if seen.main else paths))
    faults = [
        f for f in seen.faults if not f.stack or settings.reports(f.rules[0], f.stack[-1].path)
    ]
    rules = {rule for fault in faults for rule in fault.rules}
    rules |= {rule for rule in RULES if rule.family == "untrained" and seen.leaves_out}
    codes = [rule.code for rule in rules if any(settings.reports(rule, path) for path in paths)]
    analysis = _analyse(project.root, codes, paths) if codes else None
    # Also those that a `noqa` has silenced.
    reports = analysis.result.reports.values() if analysis else ()
    known = {finding.rule for each in reports for finding in each.findings}
    found = {finding.rule for finding in analysis.result.findings} if analysis else set()
    shown, messages = [], []
    for fault in faults:
        finding = fault.finding(project) if known.isdisjoint(fault.rules) else None
        if finding and not is_suppressed(project.source(finding.span.path), finding):
            shown.append(finding)
        if finding in shown or not fault.stack or not found.isdisjoint(fault.rules):
            messages.append(fault.message)
    if found and not messages:
        messages.append("some weights get a gradient, but no optimizer holds them")
    summary = f"{_ending(seen, limit)} {_outcome(seen, messages)}"
    run.add_first_steps(seen, summary, messages)
    run.add(Contents(project, shown))
    terminal.show()
    terminal.say(summary, "autofix: ")
    for finding in shown:
        terminal.show("\n" + render(finding, Places(project), terminal.style))
    if analysis and found:
        terminal.show()
        run.add(repair_after_run(consent, analysis))


def _analyse(root: Path, codes: Sequence[str], paths: Sequence[Path]) -> InitialCheck:
    checker, project = Checker(Settings(root, select=codes)), Project(root)
    return InitialCheck(checker, project, checker.check(project, Files(tuple(paths))))


def _ending(seen: FirstSteps, limit: int) -> str:
    how = "stopped" if seen.steps >= limit else "the program ended"
    return f"{how} after {count(seen.steps, 'optimizer step')}."


def _outcome(seen: FirstSteps, messages: Sequence[str]) -> str:
    if seen.broken:
        return f"The steps could not be checked: {seen.broken}"
    which = f"In the first {seen.checked:,}" if seen.checked < seen.steps else "In this run"
    if messages:
        return f"{which}, {'; '.join(messages)}."
    if seen.rounds < FEWEST_GRAPHS:
        return f"No fault was seen, but some take {FEWEST_GRAPHS} steps of one optimizer to show."
    return f"{which}, no growing graph, uncleared gradient or forgotten weight was found."
