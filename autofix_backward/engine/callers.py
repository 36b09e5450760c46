"""Runs the programs, anywhere in the project, that use a definition."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from autofix_backward.engine.files import ProjectFiles
from autofix_backward.engine.mentions import Defined, Mention, Mentions
from autofix_backward.facts.containers import Object
from autofix_backward.facts.gaps import Gap
from autofix_backward.facts.scopes import Function
from autofix_backward.interpreter.starts.entry_points import MAIN, Start
from autofix_backward.project.source import Source, SourceError
from autofix_backward.project.workspace import Project
from autofix_backward.queries.run import Run
from autofix_backward.syntax.scanning import Definition, definitions

if TYPE_CHECKING:
    from autofix_backward.rules.diagnosis import Diagnosis

# For the callers of one definition. Those that lie beyond either count as not followed.
_MOST_DEFINITIONS = 60
_MOST_STATEMENTS = 60_000
_MOST_HELD = 120_000  # With those that budgets do not count, as they still take memory.

Diagnose = Callable[[Sequence[Run]], list["Diagnosis"]]


class Program:
    """The paths from one start."""

    def __init__(self, runs: Sequence[Run], diagnose: Diagnose) -> None:
        self.runs = runs
        self._diagnose = diagnose

    @cached_property
    def diagnoses(self) -> list[Diagnosis]:
        return self._diagnose(self.runs)

    @property
    def size(self) -> int:
        return sum(len(run.trace.executions) for run in self.runs)

    @cached_property
    def ran(self) -> set[ast.AST]:
        return {execution.syntax for run in self.runs for execution in run.trace.executions}

    @cached_property
    def entered(self) -> set[ast.AST]:
        return set().union(*(run.trace.entered for run in self.runs))

    @cached_property
    def _gaps(self) -> list[Gap]:
        return [gap for run in self.runs for gap in run.trace.gaps]

    @cached_property
    def _lost(self) -> dict[ast.AST, set[ast.AST]]:
        """The functions that are given to unread code, or take too long, and where that is."""
        lost: dict[ast.AST, set[ast.AST]] = {}
        for gap in self._gaps:
            for value in gap.values:
                if isinstance(value, Function):
                    lost.setdefault(value.syntax, set()).add(gap.site)
        return lost

    def follows(self, mention: Mention) -> bool:
        if mention.is_base:
            return self.runs[0].start == mention.within
        sites = {site for each in mention.functions for site in self._lost.get(each, ())}
        if sites and (mention.call is None or mention.call in sites):
            return False
        return mention.statement in self.ran and self.enters(mention.functions)

    def enters(self, functions: Sequence[Definition]) -> bool:
        """Any of them. A variable has none to enter."""
        return not functions or not self.entered.isdisjoint(functions)

    def hands_over(self, cls: str) -> bool:
        """Whether it gives an instance to code that it does not follow."""
        given = (value for gap in self._gaps for value in gap.values)
        classes = {each.cls for each in given if isinstance(each, Object) and each.cls}
        return any(each.name == cls for made in classes for each in made.lineage)


class Users(NamedTuple):
    programs: list[Program]
    unfollowed: list[str]  # As `path:line`: the places that may use it, and that no run followed.


def entry_of(run: Run) -> Path:
    return run.modules[0].source.path


def defined_at(source: Source, line: int) -> tuple[Defined, Definition] | None:
    """The function of the module, or the method, that holds this line."""
    for function, cls in definitions(source.tree.body):
        if function.lineno <= line <= (function.end_lineno or 0):
            return Defined(source.path, cls.name if cls else "", function.name), function
    return None


def starts_in(run: Run, defined: Defined) -> bool:
    """In that function or its class. Such a run already stands for the callers out of sight."""
    cls, name = run.start
    return entry_of(run) == defined.path and (cls or name) == (defined.cls or defined.name)


class Callers:
    """Of one state of the project."""

    def __init__(
        self,
        project: Project,
        files: ProjectFiles,
        explore: Callable[[Project, Path, Start], Program],
        diagnose: Diagnose,
    ) -> None:
        self.project = project
        self.memo = files.memo
        self._explore = explore
        self._diagnose = diagnose
        self._mentions = Mentions(project, files)
        self._programs: dict[tuple[Path, Start], Program] = {}
        self._users: dict[tuple[Defined, Program], Users] = {}

    def know(self, runs: Sequence[Run]) -> Program:
        key = entry_of(runs[0]), runs[0].start
        return self._programs.setdefault(key, Program(runs, self._diagnose))

    def of(self, defined: Defined, besides: Sequence[Run]) -> Users:
        """The programs other than this one, and what neither they nor it have followed."""
        own = self.know(besides)
        if (defined, own) not in self._users:
            self._users[defined, own] = self._find(defined, own)
        return self._users[defined, own]

    def sources(self, defined: Defined) -> set[Source]:
        """The files that may lead to it, whether or not a run gets there."""
        return {mention.source for mention in self._leading_to(defined)[0]}

    def _find(self, defined: Defined, own: Program) -> Users:
        mentions, unfollowed = self._leading_to(defined)
        functions = self._mentions.functions(defined)
        programs: dict[Program, Mention | None] = {own: None}
        left, room = _MOST_STATEMENTS, _MOST_HELD
        # Scripts first, and then the outermost functions: they give the others real arguments.
        mentions.reverse()
        for mention in sorted(mentions, key=lambda each: each.within != MAIN):
            is_start = mention.within == MAIN or mention.is_base
            if is_start or not any(mention.statement in each.ran for each in programs):
                program = self._program(mention) if left > 0 and room > 0 else None
                if program and program not in programs:
                    programs[program] = mention
                    left -= sum(run.trace.cost for run in program.runs)
                    room -= program.size
            if not any(each.follows(mention) for each in programs):
                unfollowed.append(self._place(mention))
        for program, cause in programs.items():
            if cause and not program.enters(functions):
                gave_up = any(run.trace.gave_up for run in program.runs)
                if gave_up or (defined.cls and program.hands_over(defined.cls)):
                    unfollowed.append(self._place(cause))
        if not starts_in(own.runs[0], defined):
            unfollowed += map(self._place, self._mentions.of_any_module(defined))
        users = [p for p in programs if p is not own and p.enters(functions)]
        return Users(users, unfollowed)

    def _leading_to(self, defined: Defined) -> tuple[list[Mention], list[str]]:
        """Its mentions, those of the definitions that hold them, and so on. And what is left."""
        mentions: list[Mention] = []
        left: list[str] = []
        pending: list[tuple[Defined, Mention | None]] = [(defined, None)]
        seen = {defined}
        for count, (each, cause) in enumerate(pending):
            if cause and count >= _MOST_DEFINITIONS:
                left.append(self._place(cause))
                continue
            is_variable = not each.cls and not self._mentions.functions(each)
            is_alias = is_variable and cause is not None and cause.call is None
            for mention in self._mentions.of(each):
                if is_variable and not is_alias and mention.source.path == each.path:
                    continue  # The file's own program has made it, and is followed as it is.
                if cause and is_alias:
                    mention = mention._replace(functions=cause.functions)
                holders = list(_holders(mention))
                if holders == [each]:
                    continue
                # `TRAINERS = {"gru": fit}` runs nothing: what reads `TRAINERS` does.
                if mention.within != MAIN or not holders or _has_call(mention.statement):
                    mentions.append(mention)
                pending += [(holder, mention) for holder in holders if holder not in seen]
                seen.update(holders)
            left += map(self.name, self._mentions.unparsed.get(each, ()))
        return mentions, left

    def _program(self, mention: Mention) -> Program | None:
        key = mention.source.path, mention.within
        if key not in self._programs:
            try:
                self._programs[key] = self._explore(self.project, *key)
            except SourceError:
                return None
        return self._programs[key]

    def _place(self, mention: Mention) -> str:
        cell, line = mention.source.cell_line(mention.syntax.lineno)
        return f"{self.name(mention.source.path)}:{f'cell {cell}:' if cell else ''}{line}"

    def name(self, path: Path) -> str:
        root = self.project.root
        return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _holders(mention: Mention) -> Iterator[Defined]:
    """Whoever uses these comes to use what is mentioned."""
    path, statement = mention.source.path, mention.statement
    if mention.within != MAIN:
        yield Defined(path, *mention.within)
    elif isinstance(statement, Definition) and statement in mention.source.tree.body:
        yield Defined(path, "", statement.name)  # In a default value, or as a decorator.
    elif isinstance(statement, ast.Assign | ast.AnnAssign):
        for target in (
            statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        ):
            while isinstance(target, ast.Subscript):
                target = target.value
            if isinstance(target, ast.Name):
                yield Defined(path, "", target.id)


def _has_call(statement: ast.stmt) -> bool:
    return any(isinstance(each, ast.Call) for each in ast.walk(statement))
