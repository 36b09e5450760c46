"""Which methods may leave a graph for a later call, going by their text."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from autofix_backward.project.source import Source
from autofix_backward.syntax.calls import callee, last_name
from autofix_backward.syntax.keepers import is_keeper, returns_from
from autofix_backward.syntax.names import attributes, changed_in_place
from autofix_backward.syntax.scanning import Definition, statements_in, text_between

Methods = Mapping[str, Definition]

_CACHING = re.compile(r"cache|memo|lazy")
_MEMO = re.compile(r"^\s+(\w+)\[(\w+)\] = .*\n(?:.*\n){0,2}?\s+return \1\[\2\]", re.M)
_EFFECTS = re.compile(r"backward|grad|setattr|setdefault|register_buffer|[a-z]+_")
_GLOBAL_STATE = re.compile(
    r"^\s+(?:global |(?:cls|[A-Z]\w*)\.\w+ = )|^\w+ = (?:\{\}|\[\]|\w*[dD]ict\(\w*\))", re.M
)


def keepers(source: Source, methods: Methods) -> list[str]:
    """Those that may return what an earlier call has stored: itself, by a helper, or in a memo."""
    memos = _memos(source)
    wrapped = {  # `self.lookup = memoised(function)`
        last_name(statement.targets[0])
        for code in (methods.values() if memos else ())
        for statement in ast.walk(code)
        if isinstance(statement, ast.Assign) and callee(statement.value) in memos
    }

    def keeps(name: str, code: Definition) -> bool:
        helpers = _reached(methods, [name])[1:]
        stored = {each.attr for helper in helpers for each in attributes(helper, ast.Store)}
        return is_keeper(code) or _is_cached(code, memos) or returns_from(code, stored | wrapped)

    return [name for name, code in methods.items() if name != "__init__" and keeps(name, code)]


def may_be_left(source: Source, methods: Methods, called: Iterable[str]) -> bool:
    codes = _reached(methods, called)
    has_effects = any(_has_effects(each) or _is_cached(each, _memos(source)) for each in codes)
    return has_effects or bool(_GLOBAL_STATE.search(source.code))


def _reached(methods: Methods, called: Iterable[str]) -> list[Definition]:
    """These methods, and then those that they use."""
    found = [methods[name] for name in called if name in methods]
    for code in found:
        found += [x for name in _used(code) if (x := methods.get(name)) and x not in found]
    return found


@lru_cache(maxsize=1024)
def _used(method: Definition) -> list[str]:
    return sorted({each.attr for each in attributes(method, ast.Load)} - {"__init__"})


@lru_cache(maxsize=16)
def _memos(source: Source) -> frozenset[str]:
    """The functions that answer from a table of earlier results, or make one that does."""
    statements = statements_in(source.tree.body) if _MEMO.search(source.code) else ()
    functions = (each for each in statements if isinstance(each, Definition))
    return frozenset(x.name for x in functions if _MEMO.search(text_between(source, x, x)))


def _is_cached(method: Definition, memos: frozenset[str]) -> bool:
    decorators = [callee(each) or last_name(each) for each in method.decorator_list]
    uses_memo = memos and not memos.isdisjoint(
        [method.name, *decorators, *map(callee, ast.walk(method))]
    )
    return bool(uses_memo) or any(map(_CACHING.search, decorators))


@lru_cache(maxsize=1024)
def _has_effects(method: Definition) -> bool:
    """Whether a call may differentiate, or leave something for the next."""
    changed = {name for statement in method.body for name in changed_in_place(statement)}
    for node in ast.walk(method):
        match node:
            case (
                ast.Attribute(ctx=ast.Store())
                | ast.Subscript(ast.Attribute() | ast.Subscript(), ctx=ast.Store())
                | ast.Expr(ast.Call(ast.Attribute(ast.Attribute() | ast.Subscript())))
            ):
                return True
            case ast.Call(args=given) if (
                "self" in map(last_name, given) and callee(node) != "super"
            ):
                return True
            case ast.Assign([ast.Name(name)], ast.Attribute() | ast.Subscript()) if name in changed:
                return True
            case ast.Name(name) | ast.Attribute(attr=name) if _EFFECTS.fullmatch(name):
                return True
    return False
