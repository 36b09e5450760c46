"""The way from text to libcst, with the author's quotes and the parentheses that are needed."""

from __future__ import annotations

import ast
import warnings
from keyword import iskeyword
from typing import TypeVar

import libcst as cst

from autofix_codemods.plans import Declined

TOO_LONG = "a value is too long or too unusual to rewrite exactly"
_LONGEST = 10_000  # In characters that are not spaces. Deep code overflows libcst's parser.
_LONGEST_NEW = 2_000
code_of = cst.Module([]).code_for_node
_Expression = TypeVar("_Expression", bound=cst.BaseExpression)


def parse_module(text: str, longest: int = _LONGEST) -> cst.Module:
    if len("".join(text.split())) > longest:
        raise Declined(TOO_LONG)
    try:
        return cst.parse_module(text)
    except cst.ParserSyntaxError:
        raise Declined(TOO_LONG) from None


def parse_abstract(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise Declined(f"`{text[:80]}` is not valid Python") from None


def _parse_statements(text: str, quote: str = "") -> list[cst.BaseStatement]:
    """Parses a plan's own text. With `quote`, its string literals take that."""
    parse_abstract(text)
    module = parse_module(text, _LONGEST_NEW)
    if quote and {"'", '"'} & set(text) - {quote}:
        module = module.visit(_Requote(quote))
    return list(module.body)


def parse_statement(text: str, quote: str = "") -> cst.SimpleStatementLine:
    match _parse_statements(text.rstrip(), quote):
        case [cst.SimpleStatementLine([_]) as line]:
            return line
    raise Declined(f"`{text[:80]}` is not one simple statement")


def under(header: str, body: cst.IndentedBlock, quote: str = "") -> cst.BaseStatement:
    return _parse_statements(f"{header}: pass", quote)[0].with_changes(body=body)


def parse_expression(text: str, quote: str = "") -> cst.BaseExpression:
    match _parse_statements(text, quote):
        case [cst.SimpleStatementLine([cst.Expr(value)])] if not text.startswith("*"):
            return value
    raise Declined(f"`{text[:80]}` is not an expression")


class _Requote(cst.CSTTransformer):
    def __init__(self, quote: str) -> None:
        self.quote = quote

    def visit_FormattedString(self, node: cst.FormattedString) -> bool:
        return False

    def leave_SimpleString(self, _: cst.SimpleString, node: cst.SimpleString) -> cst.SimpleString:
        if len(node.quote) > 1 or {"'", '"'} & set(node.raw_value):
            return node
        return cst.SimpleString(node.prefix + self.quote + node.raw_value + self.quote)


def is_name(text: str) -> bool:
    return text.isidentifier() and not iskeyword(text)


def is_primary(node: cst.BaseExpression) -> bool:
    return isinstance(node, cst.Name | cst.Attribute | cst.Call | cst.Subscript)


def parenthesized(node: _Expression) -> _Expression:
    return node if node.lpar else node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def fitted(node: _Expression, before: str, after: str) -> _Expression:
    """The node, in parentheses if Python would read it otherwise between these two texts.

    libcst adds none by itself, so Python's own parser is asked.
    """
    if node.lpar or (is_primary(node) and not before[-1:].isalpha()):
        return node
    code = code_of(node)
    same = meaning(before + code + after) == meaning(f"{before}({code}){after}")
    return node if same else parenthesized(node)


def meaning(text: str) -> str | None:
    """Equal for texts that Python reads alike."""
    try:
        return ast.dump(parse_abstract(text))
    except Declined:
        return None


def is_stored(node: ast.AST) -> bool:
    return not isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
