"""Splits `total += term` into a step and a total of that step."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any

import libcst as cst

from autofix_codemods import syntax
from autofix_codemods.codemod import WholeCodemod
from autofix_codemods.excerpt import Excerpt, Row
from autofix_codemods.plans import One
from autofix_codemods.shapes import cut_text, names_in
from autofix_codemods.statements import BreakRow, Reindent, StatementCodemod
from autofix_codemods.syntax import code_of

_SUM = cst.Add | cst.Subtract
_NO_SUM = "the statement does not add to a total"


@dataclass(eq=False)
class SplitIntoStep(StatementCodemod, WholeCodemod):
    """The step has the term's sign, so that it can be differentiated in the total's place."""

    step: str
    kept: One

    def run(self, excerpt: Excerpt) -> None:
        if not syntax.is_name(self.step):
            raise self.declined(f"`{self.step}` is not a name")
        self.inline = self.is_inside_row(excerpt, "after")
        if not self.inline:
            BreakRow(self.source, self.node, "after").run(excerpt)
        super().run(excerpt)

    def edit_row(self, row: Row, index: int) -> Row | cst.FlattenSentinel[Row]:
        old = row.body[index]
        step, text = self._split(old)
        total = syntax.parse_statement(text).body[0].with_changes(semicolon=old.semicolon)
        head = [*row.body[:index], self.excerpt.follow(old, self._realigned(old, step))]
        self.made.append(head[-1])
        if self.inline:
            return self.excerpt.changed(row, body=[*head, total, *row.body[index + 1 :]])
        first = row.with_changes(body=head, trailing_whitespace=cst.TrailingWhitespace())
        return cst.FlattenSentinel([first, row.with_changes(body=[total], leading_lines=())])

    def _split(self, old: cst.BaseSmallStatement) -> tuple[cst.Assign, str]:
        """The step's assignment, and the text of the total's."""
        step, kept = cst.Name(self.step), cut_text(self.step, self.kept)
        match old:
            case cst.AugAssign(total, cst.AddAssign() | cst.SubtractAssign() as operator, term):
                spaces: list[Any] = [operator.whitespace_before, operator.whitespace_after]
                target = cst.AssignTarget(step, *spaces)
                if isinstance(operator, cst.SubtractAssign):
                    term = _negated(self.excerpt, term)
                spelled = "+=".join(" " if "\\" in each.value else each.value for each in spaces)
                text = code_of(total) + spelled + kept
            case cst.Assign([cst.AssignTarget(total) as target], term):
                target = target.with_changes(target=step)
                term, value = self._parted(term, code_of(total), kept)
                text = f"{code_of(total)} = {value}"
            case cst.AnnAssign(total, annotation, cst.BaseExpression() as term):
                target = cst.AssignTarget(step)
                term, value = self._parted(term, code_of(total), kept)
                text = f"{code_of(total)}: {code_of(annotation.annotation)} = {value}"
            case _:
                raise self.declined(_NO_SUM)
        if self.step in names_in(syntax.parse_abstract(code_of(total))):
            raise self.declined(f"the total itself uses `{self.step}`")
        return cst.Assign([target], term), text

    def _parted(self, node: cst.BaseExpression, total: str, kept: str) -> tuple[Any, str]:
        """The other terms of a sum, and the text of the sum with `kept` in their place."""
        rest, first = self._without(node, syntax.meaning(total))
        return rest, f"{total} + {kept}" if first else f"{kept} + {total}"

    def _without(self, node: cst.BaseExpression, total: str | None) -> tuple[Any, bool]:
        """The other terms of a sum, and whether the total came before them."""
        if not isinstance(node, cst.BinaryOperation) or not isinstance(node.operator, _SUM):
            raise self.declined(_NO_SUM)
        sides = (self.excerpt.written(side) for side in (node.left, node.right))
        first, last = (syntax.meaning(f"({side})") == total for side in sides)
        subtracts = isinstance(node.operator, cst.Subtract)
        if not first and (subtracts or not last):
            left, first = self._without(node.left, total)
            return node.with_changes(left=left), first
        if "#" in code_of(node.operator):
            raise self.declined("a comment lies next to the total")
        rest = node.right if first else node.left
        rest = _negated(self.excerpt, rest) if subtracts else rest
        lpar, rpar = [*node.lpar, *rest.lpar], [*rest.rpar, *node.rpar]
        return self.excerpt.changed(rest, lpar=lpar, rpar=rpar), first

    def _realigned(self, old: cst.BaseSmallStatement, step: cst.Assign) -> Any:
        """Keeps the term's further lines under its start, which has moved."""
        assert isinstance(self.node, ast.Assign | ast.AugAssign | ast.AnnAssign)
        assert self.node.value
        start = self.source.range(self.node.value).start
        before, after = code_of(old).splitlines(), code_of(step).splitlines()
        if not 1 < len(before) == len(after) or before[0].endswith(("(", "[", "{", "\\")):
            return step
        margin, width = self.source.margin(self.node), start - self.source.line(start).end("indent")
        new = " " * (width + len(after[0]) - len(before[0]))
        return _Realign(self.excerpt, margin + " " * width, margin + new, margin).of(step)


@dataclass(eq=False)
class _Realign(Reindent):
    margin: str

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        node = super().on_leave(original_node, updated_node)
        if isinstance(node, cst.ParenthesizedWhitespace) and node.indent:
            indent = f"\n{self.margin}{node.last_line.value}".replace(
                "\n" + self.old, "\n" + self.new
            )
            return node.with_changes(last_line=cst.SimpleWhitespace(indent[1 + len(self.margin) :]))
        return node


def _negated(excerpt: Excerpt, term: cst.BaseExpression) -> cst.BaseExpression:
    factor = term  # -a * b is -(a * b), but -a // b is not -(a // b).
    while isinstance(factor, cst.BinaryOperation) and not factor.lpar:
        if not isinstance(factor.operator, cst.Multiply | cst.MatrixMultiply | cst.Divide):
            break
        factor = factor.left
    if syntax.fitted(factor, "-", "") is not factor:
        term = excerpt.follow(term, syntax.parenthesized(term))
    return cst.UnaryOperation(cst.Minus(), term)
