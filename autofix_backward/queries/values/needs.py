"""What the later uses of a value ask of it. It is followed on the syntax, so on every branch."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import lru_cache

from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.libraries.dispatch import DIFFERENTIATING
from autofix_backward.libraries.torch.operations import OPERATIONS, Effect
from autofix_backward.project.source import Source
from autofix_backward.queries.callers import CallSites
from autofix_backward.queries.run import Run
from autofix_backward.queries.values.aliases import aliased_containers, names_from_torch
from autofix_backward.syntax.calls import callee, keyword_value
from autofix_backward.syntax.flow import flow_of
from autofix_backward.syntax.names import declared, parameters
from autofix_backward.syntax.nesting import Owner, nesting_of


class Need(IntEnum):
    """The later one prevails."""

    NUMBER = 0  # A float will do.
    TENSOR = 1
    OUTSIDE = 2  # Code of another file may get at it.
    UNSEEN = 3  # It goes where it cannot be followed.
    GRAPH = 4  # It is differentiated.


# Where the value lies within an expression's: the keys that lead to it, outermost first.
Keys = tuple[Hashable, ...]
ANY = ...
_DEEPEST = 4
_ARITHMETIC = ast.Add | ast.Sub | ast.Mult | ast.Div
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
_NEW_CONTAINERS = ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp | ast.Constant
_MAKE_CONTAINERS = frozenset("list dict deque defaultdict OrderedDict Counter".split())
_CONSUME = frozenset("print float int str repr format len bool".split())
_REDUCE = frozenset("sum min max abs round".split())
_KEEP = frozenset("list tuple sorted reversed dict deque".split())
_NUMERIC = frozenset("math np numpy statistics".split())
_REPORT = frozenset(
    """
    add_scalar add_scalars debug error format info log log_dict log_metric log_metrics plot
    set_postfix warning
    """.split()
)


class Needs:
    def __init__(self, paths: Sequence[Run]) -> None:
        self._callers = CallSites(paths)
        self._entry = paths[0].modules[0].source if paths[0].start == MAIN else None
        self._seen: set[tuple[ast.AST, Keys]] = set()
        self._aliased = {each for run in paths for each in aliased_containers(run)}

    def on(
        self, source: Source, expression: ast.AST, keys: Keys = (), but: Iterable[ast.AST] = ()
    ) -> Need:
        self._seen = {(each, ()) for each in but}
        return max(self._follow(source, expression, keys), default=Need.NUMBER)

    def on_target(self, source: Source, target: ast.expr, but: Iterable[ast.AST]) -> Need:
        """On what is assigned to it, leaving some of its reads aside."""
        self._seen = {(each, ()) for each in but}
        return max(self._bind(source, target, ()), default=Need.NUMBER)

    def _follow(self, source: Source, node: ast.AST, keys: Keys) -> Iterator[Need]:
        if (node, keys) in self._seen:
            return
        self._seen.add((node, keys))
        if len(keys) > _DEEPEST:
            yield Need.UNSEEN
            return
        parents = nesting_of(source.tree).parents
        parent = parents[node]
        match parent:
            case ast.Expr() | ast.FormattedValue() | ast.If() | ast.While() | ast.Assert():
                pass
            case ast.Lambda() if getattr(parents[parent], "arg", None) == "key":
                pass  # It is only compared.
            case ast.IfExp(test) if test is node:
                pass
            case ast.BinOp(ast.Constant(str()) | ast.JoinedStr(), ast.Mod()):
                pass
            case ast.BinOp(_, operator, right):
                # Floats raise where tensors give `inf` or `nan`.
                divides = isinstance(operator, ast.Div) and (
                    right is node or _may_be_zero(source, right)
                )
                if divides or not isinstance(operator, _ARITHMETIC):
                    yield Need.TENSOR
                yield from self._follow(source, parent, _unordered(keys))
            case ast.Compare():
                yield from (min(x, Need.TENSOR) for x in self._follow(source, parent, ()))
            case ast.UnaryOp(ast.Invert()):
                yield Need.TENSOR  # `~True` is -2.
                yield from self._follow(source, parent, keys)
            case ast.UnaryOp() | ast.BoolOp() | ast.IfExp():
                yield from self._follow(source, parent, keys)
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                is_placed = isinstance(parent, ast.Tuple) and not _has_star(items)
                key = next(i for i, each in enumerate(items) if each is node) if is_placed else ANY
                yield from self._follow(source, parent, (key, *keys))
            case ast.Dict(names, values) if node in values:
                name = next(k for k, v in zip(names, values, strict=True) if v is node)
                yield from self._follow(source, parent, (_key(name), *keys) if name else keys)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                yield from self._follow(source, parent, (ANY, *keys))
            case ast.Starred():
                yield from self._follow(source, parent, keys[1:])
            case ast.For(target, iterable) | ast.comprehension(target, iterable):
                yield from self._bind(source, target, keys[1:]) if iterable is node else ()
            case ast.Assign(targets):
                for target in targets:
                    yield from self._bind(source, target, keys)
            case ast.AugAssign(target) | ast.AnnAssign(target):
                yield from self._bind(source, target, keys)
            case ast.Subscript(value, index) if value is node:
                yield from self._item(source, parent, index, keys)
            case ast.Attribute():
                yield from self._attribute(source, parent, keys)
            case ast.Call(function) if function is not node:
                yield from self._argument(source, parent, node, keys)
            case ast.keyword() if isinstance(call := parents[parent], ast.Call):
                yield from self._argument(source, call, parent, keys)
            case ast.Return():
                yield from self._return(source, nesting_of(source.tree).owner(parent), keys)
            case _:
                yield Need.UNSEEN

    def _item(
        self, source: Source, item: ast.Subscript, index: ast.expr, keys: Keys
    ) -> Iterator[Need]:
        if not keys:
            yield Need.TENSOR
        is_read = isinstance(item.ctx, ast.Load)
        if is_read and isinstance(index, ast.Slice):
            yield from self._follow(source, item, _unordered(keys))
        elif is_read and (not keys or _may_match(_key(index), keys[0])):
            yield from self._follow(source, item, keys[1:])

    def _attribute(self, source: Source, member: ast.Attribute, keys: Keys) -> Iterator[Need]:
        call = nesting_of(source.tree).parents[member]
        name = member.attr
        if not isinstance(call, ast.Call) or call.func is not member:
            yield Need.TENSOR if name in ("data", "shape", "device", "dtype") else Need.UNSEEN
        elif name in DIFFERENTIATING:
            yield Need.GRAPH
        elif keys and name in ("get", "pop", "popleft", "setdefault"):
            yield from self._follow(source, call, keys[1:])
        elif keys and name in ("values", "copy"):
            yield from self._follow(source, call, _unordered(keys))
        elif keys and name == "items":
            yield from self._follow(source, call, (ANY, 1, *keys[1:]))
        elif not (keys and name in ("append", "extend", "clear", "keys", "update", "insert")):
            yield from self._operation(source, call, name)

    def _operation(self, source: Source, call: ast.Call, name: str) -> Iterator[Need]:
        effect = OPERATIONS.get(name.removesuffix("_"))
        yield Need.TENSOR if effect else Need.UNSEEN
        if effect not in (Effect.CUTS, Effect.READS):
            yield from self._follow(source, call, ())

    def _argument(
        self, source: Source, call: ast.Call, given: ast.AST, keys: Keys
    ) -> Iterator[Need]:
        name, package = callee(call), ast.unparse(call.func).partition(".")[0]
        position = next((i for i, each in enumerate(call.args) if each is given), ANY)
        if name in DIFFERENTIATING:
            yield Need.GRAPH
        elif receivers := self._callers.parameters(call, given):
            for home, function, parameter in receivers:
                if parameter is None:
                    yield Need.UNSEEN
                for read in _reads(function, parameter or ""):
                    yield from self._follow(home, read, keys)
        elif package in ("torch", "F") or package in names_from_torch(source):
            yield from [Need.TENSOR] if name == "save" else self._operation(source, call, name)
        elif isinstance(call.func, ast.Name):
            yield from self._builtin(source, call, name, position, keys)
        elif package in _NUMERIC:
            pass  # The result is a number or an array either way.
        elif isinstance(call.func, ast.Attribute) and name in ("append", "appendleft", "extend"):
            inner = keys[1:] if name == "extend" else keys
            yield from self._fill(source, call.func.value, (ANY, *inner))
        elif name == "step" and len(call.args) == 1:  # A scheduler's, which takes a metric.
            yield Need.TENSOR
        elif name not in _REPORT:
            yield Need.UNSEEN

    def _builtin(
        self, source: Source, call: ast.Call, name: str, position: Hashable, keys: Keys
    ) -> Iterator[Need]:
        if keyword_value(call, "key"):
            yield from self._sort_key(source, call, keys[1:])
        if name in _REDUCE:
            yield from self._follow(source, call, keys[1:])
        elif name in _KEEP and position == 0:
            yield from self._follow(source, call, _unordered(keys))
        elif name in ("zip", "enumerate"):
            place = position if name == "zip" else 1
            yield from self._follow(source, call, (ANY, place, *keys[1:]))
        elif name not in _CONSUME:
            yield Need.UNSEEN

    def _sort_key(self, source: Source, call: ast.Call, keys: Keys) -> Iterator[Need]:
        match keyword_value(call, "key"):
            case ast.Lambda(ast.arguments(args=[parameter]), body) if len(call.args) == 1:
                for read in _reads(body, parameter.arg):
                    yield from self._follow(source, read, keys)
            case _:
                yield Need.UNSEEN

    def _return(self, source: Source, function: Owner, keys: Keys) -> Iterator[Need]:
        calls = self._callers.of(function)
        if source is not self._entry:
            yield Need.OUTSIDE
        if calls is None:
            yield Need.UNSEEN
        for home, call in calls or ():
            yield from self._follow(home, call, keys)

    def _bind(self, source: Source, target: ast.expr, keys: Keys) -> Iterator[Need]:
        match target:
            case ast.Tuple(parts) | ast.List(parts):
                if not keys or _has_star(parts):
                    yield Need.UNSEEN
                for position, part in enumerate(parts if keys else ()):
                    if _may_match(position, keys[0]):
                        yield from self._bind(source, part, keys[1:])
            case ast.Name():
                yield from self._variable(source, target, keys, is_replaced=True)
            case ast.Subscript(container, index):
                yield from self._fill(source, container, (_key(index), *keys))
            case _:
                yield from self._fill(source, target, keys)

    def _fill(self, source: Source, holder: ast.expr, keys: Keys) -> Iterator[Need]:
        """It is put where other names may get at it, also those given before."""
        if holder in self._aliased:
            yield Need.OUTSIDE
        match holder:
            case ast.Name(name):
                if not _is_made_here(_home(source, holder), name):
                    yield Need.OUTSIDE
                yield from self._variable(source, holder, keys, is_replaced=False)
            case ast.Subscript():
                yield from self._bind(source, holder, keys)
            case ast.Attribute(_, name):
                if source is not self._entry or self._callers.may_look_up(name):
                    yield Need.OUTSIDE
                for home, read in self._callers.attribute_reads(name):
                    yield from self._follow(home, read, keys)
            case _:
                yield Need.UNSEEN

    def _variable(
        self, source: Source, name: ast.Name, keys: Keys, is_replaced: bool
    ) -> Iterator[Need]:
        nesting = nesting_of(source.tree)
        home, statement = _home(source, name), nesting.statement(name)
        loops = (each for each in nesting.outwards(name) if isinstance(each, _COMPREHENSIONS))
        comprehension = next(loops, None) if is_replaced else None
        reads = _reads(comprehension or home, name.id)
        flow = flow_of(home)
        if is_replaced and not comprehension and statement in flow.successors:
            reached = {read for _, read in flow.reads_after(statement, name.id)}
            nested = [x for x in reads if nesting.owner(x) is not home and _home(source, x) is home]
            reads = [each for each in reads if each in reached] + nested
        if isinstance(home, ast.Module) and source is not self._entry:
            yield Need.OUTSIDE
        for read in reads:
            yield from self._follow(source, read, keys)


def _reads(scope: ast.AST, name: str) -> list[ast.Name]:
    return _reads_by_name(scope).get(name, [])


@lru_cache(maxsize=64)
def _reads_by_name(scope: ast.AST) -> dict[str, list[ast.Name]]:
    added_to = {each.target for each in ast.walk(scope) if isinstance(each, ast.AugAssign)}
    found: dict[str, list[ast.Name]] = {}
    for each in ast.walk(scope):
        if isinstance(each, ast.Name) and (isinstance(each.ctx, ast.Load) or each in added_to):
            found.setdefault(each.id, []).append(each)
    return found


def _home(source: Source, name: ast.Name) -> Owner:
    """The function or module whose variable it is."""
    nesting = nesting_of(source.tree)
    owner = nesting.owner(name)
    while not isinstance(owner, ast.Module):
        flow = flow_of(owner)
        shared = declared(flow.successors, ast.Global) | declared(flow.successors, ast.Nonlocal)
        if (flow.setting(name.id) or _is_parameter(owner, name.id)) and name.id not in shared:
            break
        owner = nesting.owner(owner)
    return owner


def _may_be_zero(source: Source, divisor: ast.expr) -> bool:
    """A count that does not grow in every step: `if mask.any(): n += 1`, or `n += valid`."""
    if not isinstance(divisor, ast.Name):
        return False
    nesting = nesting_of(source.tree)
    return any(
        isinstance(nesting.parents[each], ast.If) or not _is_size(each.value)
        for each in flow_of(_home(source, divisor)).setting(divisor.id)
        if isinstance(each, ast.AugAssign)
    )


def _is_size(amount: ast.expr) -> bool:
    match amount:
        case ast.Constant() | ast.Subscript(ast.Attribute(attr="shape")):
            return True
        case ast.Call(ast.Name("len") | ast.Attribute(attr="size" | "numel")):
            return True
    return False


def _is_parameter(owner: Owner, name: str) -> bool:
    return not isinstance(owner, ast.Module) and name in parameters(owner)


def _is_made_here(home: Owner, name: str) -> bool:
    def is_new(value: ast.AST | None) -> bool:
        if isinstance(value, ast.Tuple):
            return all(map(is_new, value.elts))
        return isinstance(value, _NEW_CONTAINERS) or callee(value) in _MAKE_CONTAINERS

    values = [getattr(each, "value", None) for each in flow_of(home).setting(name)]
    return bool(values) and all(map(is_new, values)) and not _is_parameter(home, name)


def _key(index: ast.expr) -> Hashable:
    return index.value if isinstance(index, ast.Constant) else ANY


def _may_match(first: Hashable, second: Hashable) -> bool:
    return first is ANY or second is ANY or first == second


def _unordered(keys: Keys) -> Keys:
    return (ANY, *keys[1:]) if keys else ()


def _has_star(items: Sequence[ast.expr]) -> bool:
    return any(isinstance(each, ast.Starred) for each in items)
