"""Whether anything but the writer's own variable or result can see a write."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from autofix_backward.facts.containers import Container, Object
from autofix_backward.facts.events import Write
from autofix_backward.facts.executions import Execution, Frame, Syntax
from autofix_backward.facts.graph import Distribution, Node, Storage, Tensor, Unknown
from autofix_backward.facts.scopes import Function
from autofix_backward.facts.values import Bound, Method, Value
from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.queries import gaps
from autofix_backward.queries.history import Slot, scopes
from autofix_backward.queries.inplace import writers
from autofix_backward.queries.places import Location, flow_in, frames, is_variable, locate
from autofix_backward.queries.run import Run
from autofix_backward.syntax.calls import arguments, callee
from autofix_backward.syntax.flow import defines, header, uses
from autofix_backward.syntax.names import closure_readers, names_in
from autofix_backward.syntax.nesting import nesting_of

_HOLDING = Tensor | Object | Container | Function | Bound | Method
_REPEATING = ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Reader(NamedTuple):
    name: str  # Quoted.
    is_seen: bool  # Otherwise it is code that was not followed.


def other_reader(
    run: Run, paths: Sequence[Run], write: Write, rebound: ast.expr | None
) -> Reader | None:
    """`rebound` is the variable or entry that a repair gives the new tensor to."""
    own = _slot(run, write, rebound)
    for name, value in _live_variables(run, write, own):
        if _leads_to_storage(run, write, value, own):
            return Reader(f"`{name}`", True)
    if run.start != MAIN and _was_given(run, write, _entry(write)):
        return Reader("the caller", False)
    for execution, call, receiver in run.trace.calls:
        if execution.start < write.time and callee(call) == "numpy" and _shares(write, receiver):
            return Reader(locate(execution, call).quoted, False)
    first = next((x for x in run.trace.stores if _shares(write, x.value)), None)
    if first and (array := _array_behind(first.execution)):
        return Reader(locate(first.execution, array).quoted, False)
    born = first.time if first else write.time
    for gap in gaps.unfollowed(run, paths):
        if born <= gap.time < write.time and _may_keep(gap.site, gap.is_for_effect):
            if any(_shares(write, x) for x in gaps.within_reach(run, gap.values, gap.time)):
                return Reader(locate(gap.execution, gap.site).quoted, False)
    return None


def second_reader(run: Run, paths: Sequence[Run], write: Write) -> Reader | None:
    """The writer may have taken its own variable or entry for a copy of what this one holds."""
    variable, parts = writers.variable(write), set(ast.walk(writers.written(write).syntax))
    loads = (x for x in run.trace.loads if x.execution is write.execution and x.expression in parts)
    own = next((x.expression for x in loads if _shares(write, x.value)), variable)
    if isinstance(own, ast.Name) and not value_reads(write, own):
        return None
    return other_reader(run, paths, write, own) if own else None


def value_reads(write: Write, variable: ast.Name) -> list[ast.stmt]:
    """The later statements that read the writer's variable, and not only its gradient."""
    statement, frame = write.execution.syntax, write.execution.frame
    if not isinstance(statement, ast.stmt):
        return []
    parents = nesting_of(write.execution.source.tree).parents
    reads = flow_in(frame).reads_after(statement, variable.id)
    return [reader for reader, name in reads if getattr(parents[name], "attr", "") != "grad"]


def other_names(run: Run, tensor: Tensor) -> list[Location]:
    """`image = content`, or a view that is changed: one name may be meant to keep the values."""
    stores = [x for x in run.trace.stores if isinstance(x.value, Tensor)]
    first = next((x for x in stores if x.value is tensor), None)
    if first is None:
        return []
    found = [x for x in stores if x.value is tensor and x.holder is first.holder]
    is_stepped = any(x is tensor for each in run.trace.parameter_groups for x, _ in each.tensors)
    if tensor.storage and (
        is_stepped or any(x.storage is tensor.storage for x in run.trace.writes)
    ):
        earlier = (x for x in stores if x.time < first.time)
        found += [x for x in earlier if getattr(x.value, "storage", None) is tensor.storage]
    return [locate(each.execution, each.target) for each in found if each.key != first.key]


def is_hooked(run: Run, node: Node, storage: Storage) -> bool:
    """Code that runs within the saving call, such as a hook, keeps the tensor."""
    statement, own = node.execution, set(ast.walk(node.execution.syntax))
    stores = (x for x in run.trace.stores if statement.covers(x.time) and x.target not in own)
    kept = (x.value for x in stores if isinstance(x.holder, Object | Container))
    return any(getattr(each, "storage", None) is storage for each in kept)


def is_made_here(run: Run, write: Write) -> bool:
    """No caller has the tensor: the function that writes it computed it, or had it computed."""
    return not _was_given(run, write, write.execution.frame)


def _entry(write: Write) -> Frame:
    """The outermost call."""
    called = [each for each in frames(write.execution) if each.function]
    return called[-1] if called else write.execution.frame


def _was_given(run: Run, write: Write, frame: Frame) -> bool:
    given = gaps.within_reach(run, frame.scope.arguments.values(), frame.start)
    return any(_shares(write, each) for each in given)


def _may_keep(site: Syntax, is_for_effect: bool) -> bool:
    """An unread layer's result is taken for a new tensor, as it is everywhere."""
    return is_for_effect or isinstance(site, ast.stmt) or callee(site)[:1].isupper()


def _array_behind(birth: Execution) -> ast.expr | None:
    """A tensor shares its memory with the array that it wraps."""
    calls = (
        x
        for x in header(birth.syntax)
        if isinstance(x, ast.Call) and callee(x) in ("from_numpy", "as_tensor")
    )
    return next((x for call in calls for x in arguments(call)[:1] if is_variable(x)), None)


def _shares(write: Write, value: Value) -> bool:
    if not isinstance(value, Tensor) or value.storage is not write.storage:
        return False
    own, other = write.split, value.split
    # The parts of one `chunk` do not overlap.
    return not (own and other and own is not other and own.site is other.site)


def _slot(run: Run, write: Write, rebound: ast.expr | None) -> Slot | None:
    if isinstance(rebound, ast.Name):
        scope = write.execution.frame.scope
        return Slot(scope.home_of(rebound.id), rebound.id)
    stores = (x for x in run.trace.stores if x.execution is write.execution and x.target is rebound)
    loads = (
        x for x in run.trace.loads if x.execution is write.execution and x.expression is rebound
    )
    slots = [Slot(x.holder, x.key) for x in stores] or [Slot(x.holder, x.key) for x in loads]
    return slots[0] if slots and rebound else None


def _leads_to_storage(run: Run, write: Write, value: Value, own: Slot | None) -> bool:
    if _shares(write, value):
        return True
    holders = gaps.within_reach(run, [value], write.time)
    kept = (x for each in holders for x in _kept_by(each))
    if any(_shares(write, each) for each in gaps.within_reach(run, kept, write.time)):
        return True
    return any(
        _shares(write, held) and Slot(holder, key) != own
        for holder in holders
        if isinstance(holder, Object | Container | Unknown)
        for key, held in run.history.held(holder, write.time).items()
    )


def _kept_by(value: Value) -> Iterable[Value]:
    """What it holds under no key that a repair could rebind."""
    if isinstance(value, Distribution) and value.node:
        return value.node.operands
    if isinstance(value, Function):
        return [value, *(value.defaults or {}).values()]
    return [value] if isinstance(value, Bound | Method) else []


def _live_variables(run: Run, write: Write, own: Slot | None) -> Iterator[tuple[str, Value]]:
    """Those of all the calls under way that may be read once the write is done."""
    under_way: dict[Frame, tuple[Execution, Syntax | None]] = {}
    call: Syntax | None = write.site
    for execution in write.execution.outwards():
        if execution.frame not in under_way and execution.is_statement:
            under_way[execution.frame] = execution, call
            call = execution.frame.call
    running = {frame.scope for frame in under_way}
    for frame, (execution, site) in under_way.items():
        for scope in scopes(frame.scope):
            for key, value in run.history.held(scope, write.time).items():
                if Slot(scope, key) == own or not isinstance(value, _HOLDING):
                    continue
                if scope not in running or (
                    scope is frame.scope and _is_read_later(execution, site, str(key))
                ):
                    yield str(key), value


def _is_read_later(execution: Execution, site: Syntax | None, name: str) -> bool:
    """What `site` itself reads, it has read before the write."""
    statement, flow = execution.syntax, flow_in(execution.frame)
    if not isinstance(statement, ast.stmt) or statement not in flow.successors:
        return True
    done = set(ast.walk(site)) if site else set()
    repeated = (each for each in header(statement) if isinstance(each, _REPEATING))
    if name in names_in(*repeated) or any(x.id == name and x not in done for x in uses(statement)):
        return True
    if closure_readers(flow.successors, name):
        return True
    is_replaced = name in defines(statement) and not isinstance(statement, ast.AugAssign)
    return not is_replaced and bool(flow.reads_after(statement, name))
