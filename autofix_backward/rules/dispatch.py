"""Walks the catalogue, and loads each rule whose trigger fires.

A rule's module has `diagnose(rule, program)`; or, if it reads a file's text and no run,
`find(rule, project, path, fixes)`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from autofix_backward.catalogue import RULES
from autofix_backward.findings import Finding, Rule

if TYPE_CHECKING:
    from autofix_backward.project.workspace import Project
    from autofix_backward.queries.run import Run
    from autofix_backward.rules.diagnosis import Diagnosis


def diagnoses(runs: Sequence[Run], tries_weak: bool = False) -> list[Diagnosis]:
    """With repeats: several paths, and several backwards, may show one mistake."""
    rules = _triggered("runs", lambda trigger: any(map(trigger, runs)))
    if not rules:
        return []
    from autofix_backward.rules.diagnosis import Program

    program = Program(runs, tries_weak)
    # Wasted memory comes last, as it is not reported where it is part of another mistake.
    for rule in sorted(rules, key=lambda rule: rule.only_wastes_memory):
        program.found += list(_module(rule).diagnose(rule, program))
    return sorted(program.found, key=lambda each: each.order)


def text_rules(project: Project, path: Path) -> list[Rule]:
    return _triggered("text", lambda trigger: trigger(project, path))


def text_findings(project: Project, path: Path, fixes: bool) -> Iterator[Finding]:
    for rule in text_rules(project, path):
        yield from _module(rule).find(rule, project, path, fixes)


def _triggered(reads: str, fires: Callable[[Callable[..., object]], object]) -> list[Rule]:
    fired = {trigger for trigger in _triggers(reads) if fires(trigger)}
    rules = (rule for trigger in fired for rule in _triggers(reads)[trigger])
    return sorted(rules, key=RULES.index)


@cache
def _triggers(reads: str) -> dict[Callable[..., object], list[Rule]]:
    module = import_module(f"autofix_backward.queries.triggers.{reads}")
    found: dict[Callable[..., object], list[Rule]] = {}
    for rule in RULES:
        if rule.reads == reads:
            found.setdefault(getattr(module, rule.trigger), []).append(rule)
    return found


def _module(rule: Rule) -> ModuleType:
    return import_module(f"autofix_backward.rules.{rule.family}.{rule.name.replace('-', '_')}")
