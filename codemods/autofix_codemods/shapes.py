"""Spells the expression that cuts a value of a given shape, and keeps its structure."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from itertools import chain, count

from autofix_codemods import plans
from autofix_codemods.plans import Declined, Each, Entries, Fields, Maybe, One, Shape

_METHODS = {
    "detach": ".detach()",
    "item": ".item()",
    "leaf": ".detach().requires_grad_()",
    "clone": ".clone()",
}
_SEQUENCES = (ast.Tuple, ast.List, ast.ListComp)
_DICTS = (ast.Dict, ast.DictComp)
_Parts = Sequence[tuple[ast.expr, Shape | None]]


def literal_parts(node: ast.expr, shape: Shape) -> _Parts | None:
    """The elements to cut in place, or None if the value is not spelled out."""
    if not isinstance(node, _SEQUENCES + _DICTS):
        return None
    match node, shape:
        case _, Maybe(inner):
            return literal_parts(node, inner)
        case _, One():
            kind = Each("dict", shape) if isinstance(node, _DICTS) else Each("list", shape)
            return literal_parts(node, kind)
        case ast.Tuple(elements) | ast.List(elements), Each("tuple" | "list", part):
            return [(element, part) for element in elements]
        case ast.Tuple(elements) | ast.List(elements), Fields(parts):
            if any(isinstance(element, ast.Starred) for element in elements):
                return None
            if len(elements) == len(parts):
                return list(zip(elements, parts, strict=True))
        case ast.ListComp(ast.Starred()), _:
            return None
        case ast.ListComp(value), Each("tuple" | "list", part):
            return [(value, part)]
        case ast.DictComp(_, value), Each("dict", part):
            return [(value, part)]
        case ast.Dict(keys, values), Each("dict", part):
            return [(v, part if k else shape) for k, v in zip(keys, values, strict=True)]
        case ast.Dict(keys, values), Entries(entries):
            if not all(isinstance(key, ast.Constant) for key in keys):
                return None
            named = dict(zip((getattr(key, "value", None) for key in keys), values, strict=True))
            if all(name in named for name, _ in entries):
                return [(named[name], part) for name, part in entries]
        case (ast.ListComp(), Fields()) | (ast.DictComp(), Entries()):
            return None
        case ast.Tuple(), _ if not isinstance(shape, Each | Entries):
            return literal_parts(node, getattr(shape, "part", One()))
    raise Declined(f"line {node.lineno}: the literal does not have the shape that the plan expects")


def cut_text(value: str, shape: Shape | None, taken: frozenset[str] = frozenset()) -> str:
    """`taken` are the names that a comprehension's variable must not shadow."""
    match shape:
        case None:
            return value
        case One(method):
            return value + _METHODS[method]
        case Each("dict", part):
            key = _fresh(taken, "k", "key")
            item = _fresh(taken | {key}, "v", "value")
            cut = cut_text(item, part, taken | {key, item})
            return f"{{{key}: {cut} for {key}, {item} in {value}.items()}}"
        case Each(kind, part):
            loop = _loop(value, part, taken)
            return f"[{loop}]" if kind == "list" else f"tuple({loop})"
        case plans.Named(part):
            return f"type({value})(*({_loop(value, part, taken)}))"
        case Fields(parts):
            cuts = [cut_text(f"{value}[{n}]", part, taken) for n, part in enumerate(parts)]
            return f"({', '.join(cuts)}{',' * (len(cuts) == 1)})"
        case Entries(entries):
            cuts = [f"{k!r}: {cut_text(f'{value}[{k!r}]', part, taken)}" for k, part in entries]
            return f"{{{', '.join([f'**{value}', *cuts])}}}"
        case Maybe(present):
            cut = cut_text(value, present, taken)
            is_test = isinstance(present, Maybe | plans.TensorOrTuple | plans.TensorOrNumber)
            return f"{f'({cut})' if is_test else cut} if {value} is not None else None"
        case plans.TensorOrTuple():
            cut = cut_text(value, Each("tuple", One()), taken)
            return f"{cut} if isinstance({value}, tuple) else {value}.detach()"
        case plans.TensorOrNumber(one, torch):
            return f"{cut_text(value, one)} if {torch}.is_tensor({value}) else {value}"


def names_in(node: ast.AST) -> frozenset[str]:
    return frozenset(each.id for each in ast.walk(node) if isinstance(each, ast.Name))


def _fresh(taken: frozenset[str], *liked: str) -> str:
    names = chain(liked, (f"{liked[0]}{number}" for number in count(2)))
    return next(name for name in names if name not in taken)


def _loop(value: str, part: Shape, taken: frozenset[str]) -> str:
    is_tensor = isinstance(part.value if isinstance(part, Maybe) else part, One)
    name = _fresh(taken, "t", "v") if is_tensor else _fresh(taken, "part", "group")
    return f"{cut_text(name, part, taken | {name})} for {name} in {value}"
