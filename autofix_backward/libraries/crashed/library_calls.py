"""A traceback shows what a library's call does: it differentiates, or calls the user back."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence

from autofix_backward.facts.containers import Container, Object, Seq, holds_graph
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import LOSS, Backward, Tensor, Unknown
from autofix_backward.facts.observations import Crash, LibraryCall
from autofix_backward.facts.scopes import Function
from autofix_backward.facts.values import Bound, Call, Value
from autofix_backward.findings import Kind, quoted
from autofix_backward.interpreter import loops
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.frameworks import trainers
from autofix_backward.libraries.torch import autograd, module_tree, optimizers, tensors
from autofix_backward.libraries.torch.nodes import derive

_HELD = "what a library's object was made from"


def find(m: Machine, call: Call, crash: Crash) -> LibraryCall | None:
    """It goes by the callee's spelling, which outlasts a repair, and which other calls share."""
    own = [each for each in crash.library_calls if each.path == m.frame.module.source.path]
    callee = ast.unparse(call.site.func) if own and isinstance(call.site, ast.Call) else None
    return next((each for each in own if each.callee == callee), None)


def hold(m: Machine, holder: Value, values: Sequence[Value]) -> None:
    kept = [each for each in values if each is not holder]
    m.library_state.setdefault((_HELD, holder), Seq("tuple", kept))


def _within(m: Machine, values: Sequence[Value]) -> Iterator[Value]:
    """All that a library can get at. A module stands for its submodules."""
    pending, seen = list(values), set()
    for value in pending:
        if value in seen:
            continue
        seen.add(value)
        if isinstance(value, Container):
            pending += value.entries().values()
        elif not (isinstance(value, Unknown) and value.is_plain):
            yield value
        if not holds_graph(value) or getattr(getattr(value, "node", None), "callee", None):
            pending += filter(None, [m.library_state.get((_HELD, value))])
        if isinstance(value, Object) and not module_tree.is_module(value):
            pending += value.attributes.values()
        elif isinstance(value, Unknown) and not value.node:
            pending += filter(None, [value.owner])


def complete(
    m: Machine, seen: LibraryCall, given: list[Value], site: Syntax, start: int, repeats: bool
) -> None:
    """Does what the traceback shows, unless the library's model has done it since `start`."""
    if any(isinstance(each, Backward) and each.time > start for each in m.trace.events):
        return
    values = list(_within(m, given))
    again = f"{quoted(seen.callee)} calls `{seen.calls_back}` in each step"

    def step() -> None:
        if seen.calls_back:
            for callback in _named(values, seen.calls_back):
                with m.assuming(m.assume(Kind.TYPE, site, again)):
                    m.call(callback, Call.unseen(site))
        else:
            _differentiate(m, seen, values, site)

    if m.pass_start and not repeats:
        step()
    else:
        repeat_step(m, site, step)


def repeat_step(m: Machine, site: Syntax, step: Callable[[], object]) -> None:
    """Once is enough for one that turns out to hold the training loop."""
    had_loop = m.trace.has_training_loop

    def goes_on(_: Value) -> bool:
        step()
        return had_loop or not m.trace.has_training_loop

    loops.Loop(m, site).run(lambda _: m.unknown(), goes_on)


def _named(values: Sequence[Value], name: str) -> Iterator[Value]:
    for value in values:
        function = value.callee if isinstance(value, Bound) else value
        if isinstance(function, Function) and getattr(function.syntax, "name", "<lambda>") == name:
            yield value
        elif isinstance(value, Object) and value.cls and (method := value.cls.find(name)):
            yield Bound(method, [value])


def _differentiate(m: Machine, seen: LibraryCall, values: Sequence[Value], site: Syntax) -> None:
    """One step on all that the given models and functions return, and on the given tensors."""
    models = list(filter(module_tree.is_module, values))
    functions = [each for each in values if isinstance(each, (Function, Bound))]
    results = [m.call(each, Call.unseen(site)) for each in (*models, *functions)]
    terms = [x for x in values if isinstance(x, Tensor) and x.node and not x.node.callee]
    callee = quoted(seen.callee)
    with m.assuming(m.assume(Kind.TYPE, site, f"{callee} trains on all that it is given")):
        loss = Tensor(derive(m, site, LOSS, tensors.operands_of([*results, *terms]), True), True)
    autograd.differentiate(m, site, loss).framework = callee
    own = [each for each in values if optimizers.is_optimizer(each)]
    for optimizer in own or [trainers.optimizer_for(m, models, site)]:
        trainers.step_and_clear(m, optimizer, site)
