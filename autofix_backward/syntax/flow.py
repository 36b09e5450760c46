"""The control flow of one function or module, statement by statement, with definitions and uses."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar

ENTRY, EXIT = ast.Pass(), ast.Pass()
NEW = ast.Pass(lineno=0)  # Stands for the statements that a repair adds.
_Loop = ast.For | ast.AsyncFor | ast.While
_T = TypeVar("_T")


def reachable(starts: Iterable[_T], step: Callable[[_T], Iterable[_T]]) -> set[_T]:
    """Those, and all that any number of steps lead to."""
    found = set(starts)
    pending = list(found)
    for each in pending:
        for following in step(each):
            if following not in found:
                found.add(following)
                pending.append(following)
    return found


class _Jumps(NamedTuple):
    breaks_to: Sequence[ast.stmt] = ()
    continues_to: Sequence[ast.stmt] = ()
    raises_to: Sequence[ast.stmt] = ()  # An error that nothing here handles ends the program.


class Flow:
    """A compound statement stands for its header. Any test may go either way, but `while True`."""

    def __init__(self, body: Sequence[ast.stmt], new: tuple[ast.AST, str] | None = None) -> None:
        """With `new`, the statement NEW stands "before" or "after" that one."""
        self._new = new
        self.interrupted: set[ast.stmt] = set()  # Where `except KeyboardInterrupt` begins.
        self.successors: dict[ast.stmt, list[ast.stmt]] = {EXIT: []}
        self.successors[ENTRY] = self._block(body, [EXIT], _Jumps())

    def after(self, start: ast.stmt, stops: Collection[ast.stmt] = ()) -> set[ast.stmt]:
        """All that can run after `start`. A path ends at one of `stops`, which is included."""
        return reachable(self.successors[start], lambda x: () if x in stops else self.successors[x])

    def before(self, end: ast.stmt, stops: Collection[ast.stmt] = ()) -> set[ast.stmt]:
        """All that can run before `end`, back to one of `stops`, which is included."""
        earlier = self.predecessors
        return reachable(earlier[end], lambda x: () if x in stops else earlier[x])

    def in_a_row_with(self, simple: ast.stmt) -> set[ast.stmt]:
        """What runs next if that statement raises nothing, and has the same handlers."""
        following, *handlers = self.successors[simple]
        is_alike = bool(handlers) and self.successors[following][1:] == handlers
        return {following} if is_alike else set()

    @cached_property
    def predecessors(self) -> dict[ast.stmt, list[ast.stmt]]:
        found = defaultdict(list)
        for statement, following in self.successors.items():
            for each in following:
                found[each].append(statement)
        return found

    def setting(self, name: str) -> set[ast.stmt]:
        return set(self._setters.get(name, ()))

    @cached_property
    def _setters(self) -> dict[str, list[ast.stmt]]:
        found = defaultdict(list)
        for statement in self.successors:
            for name in defines(statement):
                found[name].append(statement)
        return found

    @cached_property
    def _readers(self) -> dict[str, list[tuple[ast.stmt, ast.Name]]]:
        found = defaultdict(list)
        for statement in self.successors:
            for read in uses(statement):
                found[read.id].append((statement, read))
        return found

    def reads_after(self, start: ast.stmt, name: str) -> list[tuple[ast.stmt, ast.Name]]:
        """The reads of the value that a variable holds once `start` has run."""
        reached = self.after(start, self.setting(name))
        return [(each, read) for each, read in self._readers.get(name, ()) if each in reached]

    def _block(
        self, body: Sequence[ast.stmt], then: list[ast.stmt], jumps: _Jumps
    ) -> list[ast.stmt]:
        body = list(body)
        if self._new and isinstance(anchor := self._new[0], ast.stmt) and anchor in body:
            body.insert(body.index(anchor) + (self._new[1] == "after"), NEW)
        for statement in reversed(body):
            self.successors[statement] = [*self._next(statement, then, jumps), *jumps.raises_to]
            then = [statement]
        return then

    def _next(self, statement: ast.stmt, then: list[ast.stmt], jumps: _Jumps) -> Sequence[ast.stmt]:
        match statement:
            case ast.If(_, body, orelse):
                return self._block(body, then, jumps) + self._block(orelse, then, jumps)
            case ast.For() | ast.AsyncFor() | ast.While():
                return self._loop(statement, then, jumps)
            case ast.With(_, body) | ast.AsyncWith(_, body):
                return self._block(body, then, jumps)
            case ast.Try() | ast.TryStar():
                return self._try(statement, then, jumps)
            case ast.Match(_, cases):
                return [x for case in cases for x in self._block(case.body, then, jumps)] + then
            case ast.Break():
                return jumps.breaks_to
            case ast.Continue():
                return jumps.continues_to
            case ast.Return():
                return [EXIT]
            case ast.Raise():
                return ()
        return then

    def _loop(self, loop: _Loop, then: list[ast.stmt], jumps: _Jumps) -> list[ast.stmt]:
        body = self._block(loop.body, [loop], jumps._replace(breaks_to=then, continues_to=[loop]))
        end = self._block(loop.orelse, then, jumps)
        is_endless = isinstance(loop, ast.While) and getattr(loop.test, "value", None) in (True, 1)
        return body if is_endless else body + end

    def _try(
        self, statement: ast.Try | ast.TryStar, then: list[ast.stmt], jumps: _Jumps
    ) -> list[ast.stmt]:
        if statement.finalbody:  # It also runs on the way out, by whichever jump.
            leaving = [*then, *jumps.breaks_to, *jumps.continues_to, EXIT]
            then = self._block(statement.finalbody, leaving, jumps)
            jumps = jumps._replace(raises_to=then)
        handlers = [x for each in statement.handlers for x in self._block(each.body, then, jumps)]
        for each in statement.handlers:
            if getattr(each.type, "id", "") == "KeyboardInterrupt":
                self.interrupted.add(each.body[0])
        guarded = jumps._replace(raises_to=[*handlers, *jumps.raises_to])
        first = self._block(statement.body, self._block(statement.orelse, then, jumps), guarded)
        return first + handlers


@lru_cache(maxsize=64)
def flow_of(owner: ast.Module | ast.FunctionDef | ast.AsyncFunctionDef) -> Flow:
    return Flow(owner.body)


@lru_cache(maxsize=2048)  # Each candidate repair asks about every statement of its scope.
def header(statement: ast.AST) -> tuple[ast.AST, ...]:
    """The nodes that run with a statement itself, without the blocks below it."""
    pending: list[ast.AST] = [statement] if isinstance(statement, ast.stmt) else []
    for node in pending:
        pending += [x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.stmt)]
    return tuple(pending)


def comprehension_variables(nodes: Iterable[ast.AST]) -> set[ast.AST]:
    clauses = (each for each in nodes if isinstance(each, ast.comprehension))
    return {name for clause in clauses for name in ast.walk(clause.target)}


def defines(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {each.asname or each.name.partition(".")[0] for each in statement.names}
    if isinstance(statement, ast.AnnAssign) and statement.value is None:
        return set()
    names = [
        x for x in header(statement) if isinstance(x, ast.Name) and type(x.ctx) is not ast.Load
    ]
    local = comprehension_variables(header(statement)) if names else ()
    return {name.id for name in names if name not in local}


def uses(statement: ast.AST) -> list[ast.Name]:
    """The variables that it reads. A nested function's body is not among them."""
    target = statement.target if isinstance(statement, ast.AugAssign) else None
    names = (each for each in header(statement) if isinstance(each, ast.Name))
    return [name for name in names if isinstance(name.ctx, ast.Load) or name is target]
