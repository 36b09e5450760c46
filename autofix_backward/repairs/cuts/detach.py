"""Ways to cut a graph: where a tensor is read, or where it is stored."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

from autofix_backward.facts.containers import Container, Dict, Seq, tensors_in
from autofix_backward.facts.events import Load, Store
from autofix_backward.facts.graph import Distribution, Tensor, Unknown
from autofix_backward.facts.values import Value, is_none
from autofix_backward.queries.history import History, Hop
from autofix_backward.queries.places import is_variable, locate
from autofix_backward.queries.values.expressions import stored_expression
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import Plans, cut_at
from autofix_backward.syntax.names import is_read
from autofix_codemods.plans import (
    CutVariable,
    Each,
    Entries,
    Fields,
    Maybe,
    Named,
    One,
    Shape,
    TensorOrTuple,
)

DETACH, ITEM, LEAF = One("detach"), One("item"), One("leaf")


def shape_of(history: History, value: Value, time: int, cut: One = DETACH) -> Shape | None:
    """How to cut every tensor in a value, and keep its structure."""
    if isinstance(value, Unknown):
        return _guessed_shape(history, value, cut) if value.node else None
    if isinstance(value, Tensor):
        return None if isinstance(value, Distribution) else _fitting(value, cut)
    if not isinstance(value, Container) or getattr(value, "limit", None):
        return None
    if isinstance(value, Seq) and value.kind not in ("tuple", "list"):
        return None
    entries = value.entries_at(time)
    shapes = [shape_of(history, each, time, cut) for each in entries.values()]
    kinds = {shape for shape in shapes if shape}
    blanks = [is_none(x) for x, shape in zip(entries.values(), shapes, strict=True) if not shape]
    if not kinds:
        return None
    if len(kinds) == 1 and all(blanks):
        part = Maybe(*kinds) if blanks else kinds.pop()
        if isinstance(value, Seq) and value.cls:
            return Named(part)
        if isinstance(value, Seq):
            return Each("tuple" if value.kind == "tuple" else "list", part)
        return Each("dict", part)
    if isinstance(value, Dict):
        return Entries(tuple((str(k), s) for k, s in zip(entries, shapes, strict=True) if s))
    is_plain_tuple = isinstance(value, Seq) and value.kind == "tuple" and not value.cls
    return Fields(tuple(shapes)) if is_plain_tuple else None


def _fitting(tensor: Tensor, cut: One) -> One:
    return DETACH if cut == ITEM and not tensor.scalar else cut


def _guessed_shape(history: History, value: Unknown, cut: One) -> Shape:
    """What a model that cannot be read returns is judged by what the program does with it."""
    is_operand = any(value in x.operands[: 1 if x.callee else None] for x in history.trace.nodes)
    if value.scalar or is_operand or (value.owner and value.owner.owner):
        return _fitting(value, cut)
    if 1 in value.parts:
        return Each("tuple", cut)
    for store in history.trace.stores:
        if store.value is value:
            for other in history.stores(store.holder, store.key):
                if type(other.value) is Tensor:
                    return cut
                if isinstance(other.value, Seq) and other.value.items:
                    return Each("tuple" if other.value.kind == "tuple" else "list", cut)
    return TensorOrTuple()


def at_load(history: History, load: Load, cut: One = DETACH) -> Plans | None:
    shape = shape_of(history, load.value, load.time, cut)
    if shape is None or not is_read(load.expression) or _is_written_to(load):
        return None
    if isinstance(load.value, Container) and _is_filled_later(history, load):
        return None
    return [cut_at(locate(load.execution, load.expression), shape)]


def _is_filled_later(history: History, load: Load) -> bool:
    """A cut of a container is a copy, which would get what `observe(record)` stores in it."""
    later = (x for x in history.trace.stores if x.holder is load.value and x.time > load.time)
    return any(
        load.execution.covers(each.time) and each.execution.frame is not load.execution.frame
        for each in later
    )


def _is_written_to(load: Load) -> bool:
    """`bank` in `bank[i] = x` and in `bank.copy_(x)`."""
    is_tensor = type(load.value) is Tensor
    return any(
        (_whole_of(each.value, load.expression) if is_tensor else each.value) is load.expression
        and (isinstance(each.ctx, ast.Store) or getattr(each, "attr", "").endswith(("_", "append")))
        for each in ast.walk(load.execution.syntax)
        if isinstance(each, ast.Attribute | ast.Subscript)
    )


def _whole_of(part: ast.expr, stop: ast.expr) -> ast.expr:
    """`bank`, of `bank[i][j]`."""
    while part is not stop and isinstance(part, ast.Subscript):
        part = part.value
    return part


def _whole_reads(route: Sequence[Hop]) -> list[Load]:
    """Earliest first. Of `outs[j]`, the item and not the list."""
    parts = {getattr(hop.load.expression, "value", None) for hop in route}
    return [hop.load for hop in reversed(route) if hop.load.expression not in parts]


def along(history: History, routes: Sequence[Sequence[Hop]], cut: One = DETACH) -> Iterator[Plans]:
    """One read on each route: first the earliest, which is the call site rather than the helper."""
    options = [
        [plans for load in _whole_reads(route) if (plans := at_load(history, load, cut))]
        for route in routes
    ]
    if options and all(options):
        for level in range(max(map(len, options))):
            yield [plan for each in options for plan in each[min(level, len(each) - 1)]]


def at_store(history: History, store: Store, cut: One = DETACH) -> Plans | None:
    shape = shape_of(history, store.value, store.time, cut)
    expression = stored_expression(store)
    if shape is None or store.target is None:
        return None
    if isinstance(store.value, Seq) and isinstance(expression, ast.Call) and store.value.cls:
        return _in_arguments(history, store, expression, cut)
    if expression is not None:
        return [cut_at(locate(store.execution, expression), shape)]
    if is_variable(store.target) and isinstance(store.execution.syntax, ast.Assign | ast.AugAssign):
        target = locate(store.execution, store.target)
        anchor = InsertionPoint(store.execution, "after").anchor
        return [(target.source, CutVariable(anchor, target.text, shape))]
    return None


def _in_arguments(history: History, store: Store, call: ast.Call, cut: One) -> Plans | None:
    """`memory.append(Transition(state, action))`"""
    assert isinstance(store.value, Seq)
    if any(isinstance(each, ast.Starred) for each in call.args):
        return None
    return [
        cut_at(locate(store.execution, argument), shape)
        for argument, item in zip(call.args, store.value.items, strict=False)
        if any(each.node for each in tensors_in(item))
        and (shape := shape_of(history, item, store.time, cut))
    ] or None


def at_stores(history: History, stores: Iterable[Store]) -> Iterator[Plans]:
    """Detached; then with one, and with all, made leaves again, for what needs a gradient."""
    distinct = list({store.target: store for store in stores}.values())
    choices = [[], *([each] for each in distinct), distinct] if distinct else []
    for leaves in choices:
        parts = [at_store(history, each, LEAF if each in leaves else DETACH) for each in distinct]
        if all(parts):
            yield [plan for part in parts for plan in part or ()]
