"""Which statements may read, change or apply the gradients that a backward has left."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from autofix_backward.facts.containers import tensors_in
from autofix_backward.facts.events import Update, Zeroing
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import ARGUMENT, UNDEFINED, Backward, Leaf, Tensor, Unknown
from autofix_backward.facts.values import Value
from autofix_backward.libraries.torch import module_tree, tensor_methods
from autofix_backward.libraries.torch.operations import OPERATIONS
from autofix_backward.libraries.unread import REPORTING
from autofix_backward.queries.gaps import OpaqueObjects, leaves_within, whole_of, within_reach
from autofix_backward.queries.lookup import Lookup
from autofix_backward.queries.places import Location, locate
from autofix_backward.queries.run import Run
from autofix_backward.syntax.calls import arguments, callee
from autofix_backward.syntax.flow import header

_ONLY_LOOK_UP = frozenset(("optimizers", "lr_schedulers"))  # Lightning's.
_LISTING = ("items", "keys", "values")
_ON_GRADIENTS = ("zero_grad", "unscale")  # Whatever they are given.


class GradientAccess(NamedTuple):
    execution: Execution  # The statement around it.
    syntax: ast.expr

    @property
    def place(self) -> Location:
        return locate(self.execution, self.syntax)


def is_clip(paths: Sequence[Run], call: ast.expr) -> bool:
    """Only a call that no path has made goes by its name."""
    if any(call in run.history.callees for run in paths):
        return any(each.site is call for run in paths for each in run.trace.clippings)
    return callee(call).startswith("clip_grad")


def between(run: Run, first: Backward, last: Backward) -> list[GradientAccess]:
    """From the statement of one backward to that of another, in the branches not taken too."""
    leaves = run.lifetimes.leaves_of(first)
    found = touches(run, leaves, first.execution.end, max(last.time, last.execution.end))
    return [each for each in found if each.syntax is not last.site]


def touches(run: Run, leaves: set[Leaf], since: int, until: int) -> list[GradientAccess]:
    """All that runs within that time, and is not known to leave those gradients alone."""
    executions = run.trace.executions
    window = [each for each in executions if since <= each.start and each.end <= until]
    begun = [each for each in executions if since <= each.start < until < each.end]
    inside, judge = set(window), _GradientUses(run, leaves, window + begun)
    code = [
        (each, list(ast.walk(each.syntax)))
        for each in window
        if each.parent not in inside or (each.parent and each.parent.frame is not each.frame)
    ]
    code += [(x, list(header(x.syntax))) for x in begun]
    found: dict[ast.expr, GradientAccess] = {}
    for execution, nodes in code:
        for syntax in judge.suspects(execution, nodes):
            found.setdefault(syntax, GradientAccess(execution, syntax))
    inner = {x for each in found for x in ast.walk(each) if x is not each}
    return [touch for syntax, touch in found.items() if syntax not in inner]


class _GradientUses:
    def __init__(self, run: Run, leaves: set[Leaf], window: Collection[Execution]) -> None:
        self._run = run
        self._leaves = leaves
        self._opaque = OpaqueObjects(run)
        updates = run.history.events(Update)
        self._optimizers = {each.optimizer for each in updates}
        self._optimizers |= {each.by for each in run.history.events(Zeroing)}
        self._updates = {each.site for each in updates}
        # What is followed is judged by its own statements. The others only compute.
        self._understood = {each.frame.call for each in window}
        for_effect = {x.syntax.value for x in window if isinstance(x.syntax, ast.Expr)}
        used = run.lifetimes.reached_by
        computing = {x.site for x in run.trace.nodes if not x.callee or x in used}
        self._understood |= computing - for_effect
        self._understood |= {each.site for each in run.lifetimes.backwards}

    def suspects(self, execution: Execution, nodes: Sequence[ast.AST]) -> Iterator[ast.expr]:
        callees = {each.func for each in nodes if isinstance(each, ast.Call)}
        for each in nodes:
            if isinstance(each, ast.Call):
                yield from () if self._is_harmless(execution, each) else (each,)
            elif isinstance(each, ast.Name | ast.Attribute):
                is_grad = getattr(each, "attr", "") == "grad" and each not in callees
                if is_grad or self._holds_gradient(execution, each):
                    yield each

    def _holds_gradient(self, execution: Execution, read: ast.expr) -> bool:
        """`grads = [p.grad for p in ...]`, made earlier, shows each new gradient too."""
        kept = self._run.trace.gradients
        value = value_of(self._run, execution, read, execution.start) if kept else None
        return value is not None and not kept.isdisjoint(tensors_in(value, execution.start))

    def _is_harmless(self, execution: Execution, call: ast.Call) -> bool:
        name, function = callee(call), call.func
        if call in self._updates or name.startswith(_ON_GRADIENTS) or is_clip([self._run], call):
            return False
        if call in self._understood:
            return True
        called = value_of(self._run, execution, function)
        if called is not None and module_tree.is_module(called):
            return True
        if isinstance(function, ast.Name) and call not in self._run.history.callees:
            return called is None and hasattr(builtins, name)
        receiver = getattr(function, "value", function)
        is_own = value_of(self._run, execution, receiver) is execution.frame.receiver is not None
        if name in _ONLY_LOOK_UP or (name in REPORTING and (is_own or receiver is function)):
            return True  # A base class's `self.log`, or `print`.
        owner = value_of(self._run, execution, receiver) if name in _LISTING else None
        if owner is not None and module_tree.is_module(owner):
            return True  # A `ModuleDict` only lists its members.
        given = [receiver, *arguments(call)]
        values = [value for each in given for value in _values_in(self._run, execution, each)]
        if name in OPERATIONS or name in REPORTING or tensor_methods.is_method(name):
            values = [each for each in values if not (isinstance(each, Tensor) and each.leaf)]
        elif _is_made_elsewhere(next(values_named(self._run, execution, function), None)):
            return False
        reached = within_reach(self._run, values, execution.end)
        computed = self._run.lifetimes.reached_by
        holders = [each for each in values if getattr(each, "node", None) not in computed]
        return not any(
            each in self._optimizers or (isinstance(each, Tensor) and each.leaf in self._leaves)
            for each in reached | self._opaque.kept_by(holders, execution.end)
        )


def _is_made_elsewhere(value: Value | None) -> bool:
    """A caller's callback, say. Whoever made it may have given it the model."""
    value = value and whole_of(value)
    return isinstance(value, Unknown) and value.origin in (ARGUMENT, UNDEFINED)


def may_have_hooked(run: Run, leaves: set[Leaf], until: int) -> bool:
    """Whether unread code, other than a forward, has been handed those weights."""
    lifetimes = run.lifetimes
    known = {x.site for x in lifetimes.reached_by} | {x.site for x in lifetimes.backwards}
    return any(
        leaves & leaves_within(run, values_named(run, gap.execution, argument), gap.time)
        for gap in run.trace.gaps
        if gap.time < until and isinstance(gap.site, ast.Call) and gap.site not in known
        for argument in (*gap.site.args, *gap.site.keywords)
    )


def value_of(run: Run, execution: Execution, expression: ast.expr, time: int = 0) -> Value | None:
    """What it holds at that time, or once the statement has run."""
    return Lookup(run).value(execution.frame.scope, expression, time or execution.end)


def _values_in(run: Run, execution: Execution, expression: ast.AST) -> Iterator[Value]:
    """An inner call is judged by itself."""
    return outermost(expression, partial(value_of, run, execution), (ast.Call, ast.Attribute))


def values_named(run: Run, execution: Execution, expression: ast.AST) -> Iterator[Value]:
    """Those of the longest chains of attributes in it that hold one, in inner calls too."""
    return outermost(expression, partial(value_of, run, execution))


def outermost(
    code: ast.AST, find: Callable[[ast.expr], Value | None], stops: tuple[type, ...] = ()
) -> Iterator[Value]:
    """The values of the outermost parts for which one is found. It does not look into `stops`."""
    if isinstance(code, ast.expr) and (value := find(code)):
        yield value
    elif not isinstance(code, stops):
        for part in ast.iter_child_nodes(code):
            yield from outermost(part, find, stops)


def hooks(paths: Sequence[Run]) -> list[Location]:
    """The calls that register something to run in each backward."""
    return [
        locate(execution, call)
        for run in paths
        for execution, call, _ in run.trace.calls
        if (name := callee(call)).startswith("register_")
        and name.endswith("hook")
        and "forward" not in name
    ]
