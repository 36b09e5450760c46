"""Builds new statements, before they have a place: `Insert`, `CutVariable` and `Repeat`."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import groupby

import libcst as cst

from autofix_codemods import plans, syntax
from autofix_codemods.codemod import transformed
from autofix_codemods.excerpt import Excerpt, Row
from autofix_codemods.expressions import expression_codemods
from autofix_codemods.plans import Cut, CutVariable, Declined, Insert, Repeat, Replace
from autofix_codemods.shapes import cut_text, names_in
from autofix_codemods.source import Node, Source
from autofix_codemods.statements import NO_SEMICOLON, Entry, Reindent, block_of

Addition = Insert | CutVariable | Repeat
Header = ast.If | ast.With | ast.AsyncWith


def new_lines(
    source: Source,
    added: Sequence[Addition],
    company: Collection[ast.stmt],
    margin: str,
    depth: int = 0,
) -> Iterator[Entry]:
    """The lines for one place. Neighbouring copies share their headers."""
    for within, group in groupby(added, lambda plan: getattr(plan, "within", ())[depth:][:1]):
        if within:
            header = source.statement(within[0])
            inner = new_lines(source, list(group), company, margin + source.unit(header), depth + 1)
            yield from _header(source, header, company, margin, inner)
            continue
        for plan in group:
            if isinstance(plan, Repeat):
                yield from _copy(source, plan, company, margin)
                continue
            line = (
                syntax.parse_statement(plan.statement, source.quote)
                if isinstance(plan, Insert)
                else _cut_variable(plan, source.quote)
            )
            if isinstance(plan, Insert) and plan.context:
                line = syntax.under(f"with {plan.context}", cst.IndentedBlock([line]))
            if isinstance(plan, Insert) and plan.test:
                line = syntax.under(f"if {plan.test}", cst.IndentedBlock([line]), source.quote)
            yield (
                syntax.under("for {} in {}".format(*plan.each), cst.IndentedBlock([line]))
                if plan.each
                else line
            )


def _cut_variable(plan: CutVariable, quote: str) -> cst.BaseStatement:
    name = syntax.code_of(syntax.parse_expression(plan.target, quote))
    own = Source(f"{name} = {name}", syntax.parse_abstract(f"{name} = {name}"))
    (assignment,), own.quote = own.tree.body, quote
    assert isinstance(assignment, ast.Assign)
    if any(isinstance(node, ast.Call) for node in ast.walk(assignment)):
        raise Declined(f"cutting `{plan.target}` would evaluate a call twice")
    shape, test = plan.shape, ""
    while isinstance(shape, plans.Maybe):
        shape, test = shape.value, f"if {name} is not None"
    if isinstance(shape, plans.TensorOrNumber):
        test, shape = f"if {shape.torch}.is_tensor({name})", shape.cut
    if isinstance(assignment.value, ast.Tuple | ast.List):  # h, c = h.detach(), c.detach()
        codemods = expression_codemods(own, [Cut(own.range(assignment.value), shape)])
        return transformed(own, codemods, own.statement(own.range(assignment))).module.body[0]
    line = syntax.parse_statement(f"{name} = {cut_text(name, shape, names_in(assignment))}", quote)
    return syntax.under(test, cst.IndentedBlock([line])) if test else line


def headers(source: Source, plan: Repeat) -> list[Header]:
    """The statements of `within`, checked to hold the repeated statement in their bodies."""
    inner = source.statement(plan.statement)
    found: list[Header] = []
    for where in reversed(plan.within):
        header = source.statement(where)
        if not isinstance(header, Header):
            raise source.declined(header, "only the header of a `with` or an `if` can be repeated")
        if not set(header.body) & {inner, *source.ancestors(inner)}:
            raise source.declined(inner, f"it is not in the body of line {header.lineno}")
        found.insert(0, header)
        inner = header
    return found


@lru_cache(maxsize=64)  # Candidate repairs copy the same statements to different places.
def _excerpt(source: Source, replacements: tuple[Replace, ...], *whole: Node) -> Excerpt:
    """Apart from the excerpt that is edited, so that neither shows the other's edits."""
    return transformed(source, expression_codemods(source, replacements), *whole)


def _copy(
    source: Source, plan: Repeat, company: Collection[ast.stmt], margin: str
) -> Iterator[Entry]:
    statement = source.statement(plan.statement)
    if source.has_magic(statement):
        raise source.declined(statement, "a notebook magic cannot be copied or moved")
    for node in (source.expression(each.expression) for each in plan.replacements):
        if statement not in source.ancestors(node):
            raise source.declined(node, "the replacement lies outside the repeated statement")
    excerpt = _excerpt(source, plan.replacements, statement)
    line, copy = excerpt.line(statement), excerpt.find(statement)
    copy = (excerpt.final(copy) if plan.replacements else None) or copy
    if isinstance(line, Row) and isinstance(copy, cst.BaseSmallStatement):
        if len(line.body) == 1 and line.trailing_whitespace.comment:
            copy = cst.SimpleStatementLine([copy], (), line.trailing_whitespace)
        else:
            copy = cst.SimpleStatementLine([excerpt.changed(copy, semicolon=NO_SEMICOLON)])
    yield from excerpt.comment(statement, company)
    yield Reindent(excerpt, source.margin(statement), margin).of(copy)


def _header(
    source: Source,
    statement: ast.stmt,
    company: Collection[ast.stmt],
    margin: str,
    lines: Iterator[Entry],
) -> Iterator[Entry]:
    children = [part for item in getattr(statement, "items", ()) for part in source.children(item)]
    parts = [n for n in (*source.children(statement), *children) if isinstance(n, ast.expr)]
    excerpt = _excerpt(source, (), *parts)
    header = excerpt.find(statement)
    assert isinstance(header, cst.If | cst.With)
    end = getattr(header.body, "header", None)
    block = cst.IndentedBlock([], end if end and end.comment else cst.TrailingWhitespace())
    header = header.with_changes(
        body=block, **({"orelse": None} if isinstance(header, cst.If) else {})
    )
    header = Reindent(excerpt, source.margin(statement), margin).of(header)
    yield from excerpt.comment(statement, company)
    yield header.with_changes(body=block_of(excerpt, block, lines))
