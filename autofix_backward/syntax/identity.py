"""Tells a finding by the code that it stands in, and not by its line or its layout."""

from __future__ import annotations

import ast
import hashlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from autofix_backward.findings import Finding, Span
from autofix_backward.project.layout import real, repository
from autofix_backward.project.source import Source, SourceError
from autofix_backward.project.workspace import Project
from autofix_backward.syntax.scanning import Definition, statements_in

_DIGITS = 16

Words = tuple[str, ...]
Scope = tuple[str, ...]  # The names of the classes and functions around something.


@dataclass(frozen=True, eq=False)
class Statement:
    """Of a block, only its header."""

    node: ast.stmt
    scope: Scope
    index: int  # Among those of its scope.
    previous: Statement | None

    @cached_property
    def words(self) -> Words:
        """The same for every way to lay it out."""
        return tuple(word for x in _parts(self.node) for word in (type(x).__name__, *_names(x)))

    @cached_property
    def subject(self) -> Words:
        """What it assigns to, or else what it calls."""
        match self.node:
            case ast.Assign(targets=[x, *_]) | ast.AugAssign(target=x) | ast.AnnAssign(target=x):
                return "=", *_all_names(x)
            case ast.Expr(value=ast.Call(func=x)):
                return "()", *_all_names(x)
        return (type(self.node).__name__,)

    @cached_property
    def names(self) -> frozenset[str]:
        """With its constants."""
        return frozenset(_all_names(self.node))

    def covers(self, other: Statement) -> bool:
        """Whether it is like that one, or like what a repair makes of that one."""
        if self.subject != other.subject:
            return False
        # `total += f(x)` becomes `term = f(x)` and `total += term.item()`.
        match self.previous:
            case Statement(subject=("=", name), names=names) if name in self.names - other.names:
                return other.names <= self.names | names
        return other.names <= self.names


def _parts(top: ast.AST) -> Iterator[ast.AST]:
    parts = [top]
    for part in parts:
        yield part
        inner = ast.iter_child_nodes(part)
        parts += (x for x in inner if not isinstance(x, ast.stmt) and _is_written(x))


def _is_written(node: ast.AST) -> bool:
    """Some versions of Python put an empty string into an f-string."""
    return not (isinstance(node, ast.Constant) and node.value == "")


def _names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Constant):
        # A huge number has no decimal form.
        return [hex(node.value) if type(node.value) is int else ascii(node.value)]
    return [value for _, value in ast.iter_fields(node) if isinstance(value, str)]


def _all_names(top: ast.AST) -> Iterator[str]:
    return (name for part in _parts(top) for name in _names(part))


class Outline:
    """The statements of a file, by scope. It is empty if the file does not parse."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.scopes: dict[Scope, list[Statement]] = defaultdict(list)
        self._in_order: list[Statement] = []
        try:
            blocks: list[tuple[Scope, list[ast.stmt]]] = [((), source.written_tree.body)]
        except SourceError:
            return
        for scope, body in blocks:
            own = self.scopes[scope]
            for node in statements_in(body, nested=False):
                own.append(Statement(node, scope, len(own), own[-1] if own else None))
                self._in_order.append(own[-1])
                if isinstance(node, Definition | ast.ClassDef):
                    blocks.append(((*scope, node.name), node.body))
        self._in_order.sort(key=lambda each: (each.node.lineno, each.node.col_offset))

    def statement(self, span: Span) -> Statement | None:
        """The last that starts no later, so also the one that a comment follows."""
        after = bisect_right(
            self._in_order, _start(span), key=lambda each: _start(self._source.span(each.node))
        )
        return self._in_order[max(0, after - 1)] if self._in_order else None

    def anchor(self, span: Span) -> object:
        """What tells this place from the others of its file."""
        statement = self.statement(span)
        if statement is None:
            return "".join("".join(self._source.lines[span.line - 1 : span.line]).split())
        others = self._by_subject[statement.scope, statement.subject]
        twins = sum(each.covers(statement) for each in others[: others.index(statement)])
        parts = enumerate(_parts(statement.node))
        innermost = max((index for index, part in parts if self._holds(part, span)), default=0)
        return statement.scope, statement.words, twins, innermost

    @cached_property
    def _by_subject(self) -> dict[tuple[Scope, Words], list[Statement]]:
        groups = defaultdict(list)
        for each in self._in_order:
            groups[each.scope, each.subject].append(each)
        return groups

    def _holds(self, node: ast.AST, span: Span) -> bool:
        if not isinstance(node, ast.stmt | ast.expr | ast.keyword):
            return False
        own = self._source.span(node)
        ends = (span.end_line, span.end_column) <= (own.end_line, own.end_column)
        return _start(own) <= _start(span) and ends


def _start(span: Span) -> tuple[int, int]:
    return span.line, span.column


def identities(project: Project, findings: Iterable[Finding]) -> list[str]:
    """The id of each. No two are the same."""
    outline = cache(lambda path: Outline(project.source(path)))
    paths, keys = [], []
    for finding in findings:
        path = finding.span.path
        paths.append(real(path))
        keys.append((finding.rule.code, outline(path).anchor(finding.span)))
    ids = [_digest(_name(path), key) for path, key in zip(paths, keys, strict=True)]
    return list(_distinct(ids, paths))


def with_ids(project: Project, findings: Sequence[Finding]) -> tuple[Finding, ...]:
    pairs = zip(findings, identities(project, findings), strict=True)
    return tuple(replace(finding, id=each) for finding, each in pairs)


def _distinct(ids: Sequence[str], paths: Sequence[Path]) -> Iterator[str]:
    """Two copies of a project may be checked together."""
    uses, seen = Counter(ids), Counter[tuple[str, Path]]()
    for each, path in zip(ids, paths, strict=True):
        seen[each, path] += 1
        yield each if uses[each] == 1 else _digest(each, path.as_posix(), seen[each, path])


def _name(path: Path) -> str:
    """The same in every clone, and from every working directory."""
    packaged = (folder for folder in path.parents if (folder / "pyproject.toml").exists())
    top = repository(path.parent) or next(packaged, None)
    return (path.relative_to(top) if top else path).as_posix()


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:_DIGITS]
