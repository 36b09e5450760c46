"""Where to look for a crash that no program explains, and which of the suspects to show."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from autofix_backward.engine import crashes
from autofix_backward.engine.entries import imported_files, is_script
from autofix_backward.facts.observations import Crash
from autofix_backward.findings import Assumption, Finding, Kind, Report, Span
from autofix_backward.interpreter.outline import Outline
from autofix_backward.libraries.crashed import state
from autofix_backward.libraries.crashed.duck_typing import Search, is_telling
from autofix_backward.libraries.dispatch import DIFFERENTIATING
from autofix_backward.libraries.unread import REPORTING
from autofix_backward.project.source import SourceError
from autofix_backward.project.workspace import Project
from autofix_backward.queries.run import Explorer, Run
from autofix_backward.rules.diagnosis import Diagnosis, by_mistake
from autofix_backward.syntax.backwards import is_other_framework, may_call_backward
from autofix_backward.syntax.keepers import FORWARDS
from autofix_backward.syntax.scanning import calls_any, definitions, statements_in, text_between

_CLASS = re.compile(r"^class (\w+)(\([^)]*)?", re.M)
_HAS_WEIGHTS = re.compile(r"Parameter\(|requires_grad|\.weight\b")
_CACHES = re.compile(r"^\s+self\.\w+\[\w+\] = ", re.M)
_GETTER = re.compile(r"^[ \t]+def ([a-zA-Z]\w*)\(self\)", re.M)
_TEST = re.compile(r"tests?$|test_|.*_test\.py$")
_MOST_FILES = 200  # Of each round.
_MOST_ALIKE = 2
_MOST_TRAINERS = 8
_MOST_SHOWN = 5


class Suspect(NamedTuple):
    finding: Finding
    entry: Path
    crash: Crash  # As the entry was analysed with it.


def rounds(
    project: Project, paths: Sequence[Path], reports: Mapping[Path, Report], crash: Crash
) -> Iterator[tuple[Crash, list[Path]]]:
    """Programs, and then classes: those that the crashed code imports, nearest first, and the
    others, any of which a registry may load.
    """
    frames = list(dict.fromkeys(line.path for line in crash.reached))
    near = frames.copy()
    for path in near:
        with suppress(SourceError):
            near += [x for x in dict.fromkeys(imported_files(project, path)) if x not in near]
    others = [x for x in paths if x not in near and not _is_test(project, x)]
    others = [x for x in others if not is_other_framework(_text(project, x))]
    trainers = [x for x in frames or others if may_call_backward(_text(project, x))]
    trainers.sort(key=partial(is_script, project))  # Beside a library, scripts are its examples.
    search = Search(
        **vars(crash),
        trainers=frozenset(trainers[:_MOST_TRAINERS]),
        steps=_files_by_member(trainers, partial(_steps, project)),
        getters=_files_by_member([*near, *others], partial(_getters, project)),
    )
    if not frames:
        yield search, _programs(project, others, reports, search.steps.keys())
    elif frames[-1] not in {x.path for x in reports.get(frames[0], Report()).backward_calls}:
        yield search, frames[: len(frames) > 1]  # It has lost the way to the code that crashed.
    names = _crashed_classes(project, crash)
    for files in (near, others):
        tried = [
            path
            for path in files
            if path in search.trainers or _is_worth_trying(project, path, names)
        ]
        yield replace(search, probes=True), tried[:_MOST_FILES]


def _programs(
    project: Project, paths: Sequence[Path], reports: Mapping[Path, Report], steps: Set[str]
) -> list[Path]:
    """Scripts that share a training loop differ in their models, which are tried by themselves."""
    alike: dict[frozenset[Span], list[Path]] = {}
    for path in paths:
        reached = reports.get(path, Report()).backward_calls
        if reached or (calls_any(_text(project, path), steps) and is_script(project, path)):
            alike.setdefault(reached, []).append(path)
    return [path for group in alike.values() for path in group[:_MOST_ALIKE]]


def _files_by_member(
    paths: Sequence[Path], members: Callable[[Path], Iterable[str]]
) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for path in paths:
        with suppress(SourceError):
            for name in filter(is_telling, sorted(set(members(path)))):
                found.setdefault(name, []).append(path)
    return found


def _steps(project: Project, path: Path) -> list[str]:
    source = project.source(path)
    outline = Outline(DIFFERENTIATING, REPORTING)
    outline.learn(source)
    methods = (code for code, cls in definitions(source.tree.body) if cls)
    return [each.name for each in methods if outline.differentiates(source, each.body)]


def _getters(project: Project, path: Path) -> list[str]:
    text = project.source(path).text
    return _GETTER.findall(text) if _HAS_WEIGHTS.search(text) else []


def programs(
    project: Project, path: Path, explorer: Explorer, crash: Crash, tries_weak: bool
) -> Iterator[list[Run]]:
    """The classes that have a forward, may inherit a crashed method or keep a value; and steps."""
    source, crashed = project.source(path), _crashed_classes(project, crash)
    for cls in statements_in(source.tree.body, nested=False):
        if isinstance(cls, ast.ClassDef):
            methods = {method.name: method for method, _ in definitions([cls])}
            start, text = (cls.name, ""), text_between(source, cls, cls)
            if tries_weak and ("training_step" in methods or state.keepers(source, methods)):
                yield explorer.combined(start, text)
            elif (
                not methods.keys().isdisjoint(FORWARDS)
                or (crashed and cls.bases)
                or (tries_weak and _HAS_WEIGHTS.search(text))
            ):
                yield explorer.paths(start)
    if tries_weak and isinstance(crash, Search) and path in crash.trainers:
        yield from explorer.under_options()


def mistakes(found: Sequence[Diagnosis]) -> list[list[Diagnosis]]:
    """On its default path a step has been run already, and with its real arguments."""
    return [
        group
        for group in by_mistake(found)
        if crashes.is_of_a_class(group[0]) or all(x.run is not x.paths[0] for x in group)
    ]


def suspects(
    reports: Mapping[Path, Report], shown: Iterable[Finding], crash: Crash
) -> list[Suspect]:
    """`shown` are the findings of these reports as they are merged."""
    causes = {each.span: each.suppressed_by for each in shown}
    return [
        Suspect(replace(finding, suppressed_by=causes[finding.span]), entry, crash)
        for entry, report in reports.items()
        for finding in report.findings
        if finding.raises and finding.span in causes
    ]


def likeliest(project: Project, found: Sequence[Suspect]) -> list[Suspect]:
    """Those that assume least come first."""

    def doubt(suspect: Suspect) -> tuple[bool, int, bool]:
        uses_torch = "torch" in _text(project, suspect.entry)
        weight = sum(map(_weight, suspect.finding.assumes))
        return not uses_torch, weight, bool(suspect.finding.suppressed_by)

    places: dict[object, Suspect] = {}
    for suspect in sorted(found, key=doubt):
        places.setdefault(suspect.finding.span, suspect)
    return list(places.values())[:_MOST_SHOWN]


def _weight(assumption: Assumption) -> int:
    """Little unread code makes a graph. A rare path is no surprise: the usual one was tested."""
    if assumption.kind is Kind.PATH:
        return 1
    return (3 if assumption.kind is Kind.MAKES_GRAPH else 1) + assumption.is_weak


def _is_test(project: Project, path: Path) -> bool:
    inner = path.relative_to(project.root) if path.is_relative_to(project.root) else Path(path.name)
    return any(map(_TEST.match, inner.parts))


def _text(project: Project, path: Path) -> str:
    try:
        return project.source(path).text
    except SourceError:
        return ""


def _crashed_classes(project: Project, crash: Crash) -> set[str]:
    paths = {line.path for line in crash.reached}
    return {name for path in paths for name, _ in _CLASS.findall(_text(project, path))}


def _is_worth_trying(project: Project, path: Path, crashed: set[str]) -> bool:
    """It defines a module or a class that may keep tensors, or derives from a crashed class."""
    text = _text(project, path)
    found = _CLASS.findall(text)
    if any(name in bases for _, bases in found for name in crashed):
        return True
    return bool(found and ("def forward(" in text or "torch" in text or _CACHES.search(text)))
