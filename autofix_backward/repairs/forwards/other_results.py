"""Checks that repeated statements are the forward: all of it, and nothing beside it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from autofix_backward.facts.containers import Container, Object
from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Tensor
from autofix_backward.facts.scopes import Scope
from autofix_backward.facts.values import Bound, Const, Value, is_none
from autofix_backward.queries.lookup import Lookup
from autofix_backward.queries.places import locate
from autofix_backward.repairs.forwards.slices import Refused, Slice
from autofix_backward.syntax import names

LAYOUT = ("shape", "size", "device", "dtype")  # What every batch has in common.


def without_graph(lookup: Lookup, executions: Sequence[Execution]) -> Iterator[Store]:
    """What they assign that is not all graph, and so may be a snapshot, a counter or a log."""
    last = {
        (store.holder, store.key): store
        for store in lookup.run.trace.stores
        if any(x.covers(store.time) and x.frame is store.execution.frame for x in executions)
        and isinstance(store.target, ast.Name | ast.Attribute | ast.Subscript)
    }
    return (each for each in last.values() if not _is_all_graph(each.value, executions[-1].end))


def _is_all_graph(value: Value, time: int) -> bool:
    if isinstance(value, Tensor):
        return value.node is not None
    if isinstance(value, Container):
        parts = list(value.entries_at(time).values())
    elif isinstance(value, Bound):  # `partial(loss, table=embed(x), scale=2)`
        parts = [x for x in (*value.args, *value.keywords.values()) if not isinstance(x, Const)]
    elif isinstance(value, Object) and not value.library:
        parts = list(value.attributes.values())
    else:
        return False
    parts = [each for each in parts if not is_none(each)]
    return bool(parts) and all(not isinstance(x, Object) and _is_all_graph(x, time) for x in parts)


def made_again(store: Store) -> str:
    return f"{locate(store.execution, store.target).quoted} may be made again as well"


def of_slice(slice_: Slice) -> Iterator[str]:
    yield from _left_behind(slice_)
    for store in without_graph(slice_.lookup, slice_.executions):
        if isinstance(store.value, Object) and store.value.library == "Module":
            if slice_.covers(slice_.lookup.birth(store.value)):
                raise Refused  # To build a model is no part of its forward.
        if not isinstance(store.holder, Scope):
            yield made_again(store)
        elif slice_.evidence.repeats:  # Else the copy's variables get names of their own.
            if not slice_.readers_of([str(store.key)]) <= set(slice_.statements):
                yield made_again(store)


def _left_behind(slice_: Slice) -> Iterator[str]:
    """`hard = logits.argmax()` has no graph, yet the forward goes on from it."""
    results: set[str] = set()
    derived: set[str] = set()
    first, last = slice_.executions[0], slice_.executions[-1]
    for execution in slice_.history.started(first.start, last.start + 1):
        if execution in slice_.executions:
            for name in sorted(names.names_read(execution.syntax) & derived):
                yield f"`{name}` is meant to keep the value that the first forward gave it"
            results |= names.writes(execution.syntax)
            derived -= names.writes(execution.syntax)
        elif execution.frame is slice_.home and not slice_.covers(execution.start):
            is_simple = not hasattr(execution.syntax, "body")
            if is_simple and _values_read(execution) & (results | derived):
                derived |= names.affected(execution.syntax)
                derived -= results


def read_for_layout(statement: ast.AST) -> set[ast.expr]:
    return {each.value for each in names.attributes(statement, ast.Load) if each.attr in LAYOUT}


def _values_read(execution: Execution) -> set[str]:
    """A result's layout is the same for every forward."""
    laid_out = read_for_layout(execution.syntax)
    return {name.id for name in names.reads(execution.syntax) if name not in laid_out}
