"""Keeps from the analysis whatever a newer Python's trees hold that it was not written for.

A node of an unknown kind, or one that lacks a part which it always had, turns the expression or
the statement around it into `Foreign`. No other code need expect either.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator, Set

NEWEST_KNOWN = (3, 15)
_DICT_UNPACKING = re.compile(r"\{(?:[\s\\]|#.*)*+\*\*")  # `{**a for a in maps}` has no `value`.

# The kinds that the analysis knows, by the parts that it counts on.
_KINDS = {
    "": """Module Constant Return Raise Pass Break Continue Yield Slice ExceptHandler
        MatchSingleton MatchStar MatchAs Load Store Del And Or Add Sub Mult MatMult Div Mod Pow
        LShift RShift BitOr BitXor BitAnd FloorDiv Invert Not UAdd USub Eq NotEq Lt LtE Gt GtE Is
        IsNot In NotIn""",
    "arg": "arg",
    "args body": "Lambda",
    "args defaults posonlyargs kwonlyargs": "arguments",
    "cls patterns kwd_patterns": "MatchClass",
    "context_expr": "withitem",
    "elt generators": "ListComp SetComp GeneratorExp",
    "elts": "List Tuple Set",
    "func args keywords": "Call",
    "id": "Name",
    "key value generators": "DictComp",
    "keys patterns": "MatchMapping",
    "left op right": "BinOp",
    "left ops comparators": "Compare",
    "name": "alias TypeVar ParamSpec TypeVarTuple",
    "name args body decorator_list": "FunctionDef AsyncFunctionDef",
    "name bases keywords body decorator_list": "ClassDef",
    "name value": "TypeAlias",
    "names": "Import ImportFrom Global Nonlocal",
    "op operand": "UnaryOp",
    "op values": "BoolOp",
    "pattern body": "match_case",
    "patterns": "MatchSequence MatchOr",
    "body handlers orelse finalbody": "Try TryStar",
    "items body": "With AsyncWith",
    "subject cases": "Match",
    "target annotation": "AnnAssign",
    "target iter body orelse": "For AsyncFor",
    "target iter ifs": "comprehension",
    "target op value": "AugAssign",
    "target value": "NamedExpr",
    "targets": "Delete",
    "targets value": "Assign",
    "test": "Assert",
    "test body orelse": "If While IfExp",
    "value": "Expr Await YieldFrom Starred keyword MatchValue FormattedValue Interpolation",
    "value attr": "Attribute",
    "value slice": "Subscript",
    "values": "Dict JoinedStr TemplateStr",
}
_REQUIRED = {kind: parts.split() for parts, kinds in _KINDS.items() for kind in kinds.split()}
_ONLY_PARTS = ("Starred", "Slice", "FormattedValue", "Interpolation")  # They cannot stand alone.
_STRINGS = ("JoinedStr", "TemplateStr")


class Foreign(ast.expr):
    """Code that may do anything with the variables that it names."""

    _fields = ("parts", "generators")
    parts: list[ast.expr]
    generators: list[ast.comprehension]
    id: str  # Its text.


Foreign.__name__ = "Name"  # `ast.unparse` goes by this, and so writes `id`.


def may_be_foreign(code: str) -> bool:
    """To look through a tree takes longer than to parse it."""
    running = sys.version_info[:2]
    return running > NEWEST_KNOWN or (running == (3, 15) and bool(_DICT_UNPACKING.search(code)))


def replace_foreign(tree: ast.Module, code: str) -> None:
    unknown: set[ast.AST] = set()
    for node in reversed(list(ast.walk(tree))):  # Its children have had their turn.
        is_known = _is_known(node)
        for name, field in ast.iter_fields(node):
            children = field if isinstance(field, list) else [field]
            for index, child in enumerate(children):
                if not isinstance(child, ast.AST) or child not in unknown:
                    continue
                is_text = type(node).__name__ in _STRINGS
                if isinstance(child, ast.stmt | ast.expr) and _stands_alone(child) and not is_text:
                    children[index] = _replacement(child, unknown, code)
                    setattr(node, name, children if children is field else children[0])
                else:
                    is_known = False
        if not is_known:
            unknown.add(node)


def _is_known(node: ast.AST) -> bool:
    required = _REQUIRED.get(type(node).__name__)
    if required is None:
        return False
    fields = (getattr(node, name, None) for name in required)
    return not any(x is None or (isinstance(x, list) and None in x) for x in fields)


def _stands_alone(node: ast.AST) -> bool:
    is_target = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
    return not is_target and type(node).__name__ not in _ONLY_PARTS


def _replacement(node: ast.stmt | ast.expr, unknown: Set[ast.AST], code: str) -> ast.AST:
    parts = list(_known_parts(node, unknown))
    foreign = Foreign()
    foreign.parts = [each for each in parts if isinstance(each, ast.expr)]
    foreign.generators = [each for each in parts if isinstance(each, ast.comprehension)]
    ast.fix_missing_locations(ast.copy_location(foreign, node))
    text = ast.get_source_segment(code, node) or ""
    foreign.id = text if isinstance(node, ast.stmt) else f"({text})"
    return ast.copy_location(ast.Expr(foreign), node) if isinstance(node, ast.stmt) else foreign


def _known_parts(whole: ast.AST, unknown: Set[ast.AST]) -> Iterator[ast.AST]:
    """Its expressions that are whole, and a target for each variable that it sets."""
    pending = [whole]
    for node in pending:
        name = getattr(node, "asname", None) or getattr(node, "name", None)
        if isinstance(node, ast.Name) and not _stands_alone(node):
            name = node.id
        elif isinstance(node, ast.expr | ast.comprehension) and node not in unknown:
            if _stands_alone(node):
                yield node
                continue
        if isinstance(name, str):
            yield ast.Name(name, ast.Store())
        pending += ast.iter_child_nodes(node)
