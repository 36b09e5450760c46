"""`torch.compile` and `checkpoint`: calls that autograd records as one node for all results."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable
from itertools import combinations, takewhile

from autofix_backward.facts.containers import Object, Seq, identity, tensors_in
from autofix_backward.facts.events import Segment
from autofix_backward.facts.graph import VIEW, Node, Tensor, Unknown, ancestors
from autofix_backward.facts.scopes import Function
from autofix_backward.facts.values import Bound, Call, Const, External, Value, is_none, text_of
from autofix_backward.findings import KNOWN, Basis, Kind
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries import native
from autofix_backward.libraries.torch import tensors
from autofix_backward.libraries.torch.nodes import derive, needs_grad
from autofix_backward.syntax.calls import positional

COMPILED = "compiled"  # The key of a module's `hidden`.
_OWN_KEYWORDS = frozenset(
    "use_reentrant preserve_rng_state context_fn determinism_check debug early_stop".split()
)


class Compiled(Value):
    """With what it takes for the calls of a compiled module to be one node."""

    __slots__ = ("basis",)

    def __init__(self, basis: Basis) -> None:
        self.basis = basis


def compile_callable(m: Machine, call: Call) -> Value:
    target = call.get(0, "model")
    if target is None:  # `@torch.compile(backend=...)`
        return Bound(External("torch.compile"), [], call.keywords)
    if isinstance(target, Object):
        compile_module(m, target, call, _is_replaced(m, call))
    elif isinstance(target, (Function, Bound)) and (basis := _basis(m, call, True)) is not None:
        run = native.function(lambda x: as_one(m, x, lambda: m.call(target, x), basis), target)
        if isinstance(target, Bound) or not isinstance(call.site, ast.expr):
            return run
        compiled = copy.copy(target)  # Still a function, so that it binds as a method does.
        compiled.decorators, compiled.decorated = [call.site], run
        return compiled
    return target


def compile_module(m: Machine, module: Object, call: Call, is_always_used: bool) -> None:
    if (basis := _basis(m, call, is_always_used)) is not None:
        module.hidden[COMPILED] = Compiled(basis)


def _is_replaced(m: Machine, call: Call) -> bool:
    """The module stands for its wrapper here, so a call of the original looks the same."""
    given = next(iter(positional(call.site)), None)
    targets = getattr(m.execution.syntax, "targets", ())
    if given is None or isinstance(given, ast.Call):
        return given is not None
    return ast.unparse(given) in map(ast.unparse, targets)


def _basis(m: Machine, call: Call, is_always_used: bool) -> Basis | None:
    """None where the backend leaves autograd's nodes as they are."""
    backend, disabled = call.keywords.get("backend"), call.keywords.get("disable")
    if text_of(backend) == "eager" or (isinstance(disabled, Const) and disabled.value):
        return None
    is_read = backend is None or text_of(backend) in ("inductor", "aot_eager", "cudagraphs")
    is_read = is_read and is_always_used and not call.spread and not isinstance(disabled, Unknown)
    if is_read and identity(call.keywords.get("fullgraph") or Const(False)) is True:
        return KNOWN
    text = "`torch.compile` makes one graph of the whole call"
    return m.assume(Kind.TYPE, call.site, text, is_weak=not is_read)


def as_one(m: Machine, call: Call, run: Callable[[], Value], basis: Basis) -> Value:
    """What the call returns or stores in an attribute comes out of a single node."""
    start = m.tick()
    result = run()
    stores = takewhile(lambda store: store.time > start, reversed(m.trace.stores))
    results = [result, *(store.value for store in stores if isinstance(store.holder, Object))]
    found = dict.fromkeys(each for value in results for each in tensors_in(value))
    outputs = [each for each in found if each.node and each.node.time > start]
    saving = [_saving(node, start) for node in {each.node for each in outputs if each.node}]
    # Results that share saved tensors anyway need no node that may not be there.
    if any(saving) and any(a.isdisjoint(b) for a, b in combinations(saving, 2)):
        if node := derive(m, call.site, "region", outputs, True):
            for each in outputs:
                each.node = node
                # What is in doubt is not that each has a graph, but that it leads to this node.
                if basis and (link := derive(m, call.site, VIEW, [each], False)):
                    each.node, link.basis = link, link.basis | basis
    return result


def _saving(node: Node, start: int) -> set[Node]:
    return {each for each in ancestors([node]) if each.saves and each.time > start}


def checkpoint(m: Machine, call: Call) -> Value:
    if not call.args:
        return m.unknown()
    keywords = {key: each for key, each in call.keywords.items() if key not in _OWN_KEYWORDS}
    inner, flag = call.given(call.args[1:], keywords), call.keywords.get("use_reentrant")

    def run() -> Value:
        return m.call(call.args[0], inner)

    if isinstance(flag, Const) and flag.value is False:
        return run()
    if not (isinstance(flag, Const) or (is_none(flag) and not call.spread)):
        text = f"{m.quoted(call.site)} is reentrant"
        return as_one(m, call, run, m.assume(Kind.TYPE, call.site, text, is_weak=True))
    given = [each for each in inner.args if isinstance(each, Tensor)]
    if call.spread or any(needs_grad(x) or isinstance(x, Unknown) for x in given):
        start, result = m.tick(), as_one(m, call, run, KNOWN)
        if not call.spread:
            arguments = tuple(tensors.operands_of(inner.args))
            m.trace.segments.append(Segment(start, m.tick(), call.site, m.execution, arguments))
        return result
    enabled, m.grad_enabled = m.grad_enabled, False  # Only its arguments can give it a graph.
    try:
        return run()
    finally:
        m.grad_enabled = enabled


def checkpoint_sequential(m: Machine, call: Call) -> Value:
    layers, value = call.get(0, "functions") or m.unknown(), call.get(2, "input") or m.unknown()
    for layer in layers.items if isinstance(layers, Seq) else [layers]:
        value = m.call(layer, Call(call.site, [value]))
    return value
