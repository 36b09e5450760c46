"""Differentiation, and the grad modes."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from autofix_backward.analysis.graph import ancestors, derive
from autofix_backward.analysis.outline import text_between
from autofix_backward.analysis.trace import Backward, Syntax, Visit
from autofix_backward.analysis.values import (
    NONE,
    Call,
    Class,
    Const,
    Function,
    GradMode,
    Seq,
    Tensor,
    Unknown,
    Value,
    is_none,
)
from autofix_backward.knowledge import tensors

if TYPE_CHECKING:
    from autofix_backward.analysis.machine import Machine


def differentiate(
    m: Machine,
    site: Syntax,
    outputs: Value,
    retain: Value | None = None,
    create: Value | None = None,
    visit: Visit | None = None,
) -> Backward:
    roots = tensors.operands_of([outputs])
    for root in roots:
        if isinstance(root, Unknown) and not _elides_code(m) and _is_surely_torch(site):
            tensors.out_of_sight(m, root, site, is_differentiated=True)
    if not any(root.node or root.leaf for root in roots):
        m.mishap(site)
    backward = Backward(m.tick(), site, visit or m.visit, [(r, r.node) for r in roots if r.node])
    # A flag that is computed is taken to be right.
    backward.creates_graph = _is_set(create)
    backward.retains = backward.creates_graph if is_none(retain) else _is_set(retain)
    backward.retains = backward.retains or _chooses_to_retain(site)
    m.trace.events.append(backward)
    m.marks.append(backward)
    return backward


def _is_set(flag: Value | None) -> bool:
    return flag is not None and (not isinstance(flag, Const) or bool(flag.value))


def _chooses_to_retain(site: Syntax) -> bool:
    """`retain_graph=False if is_last else True`"""
    keywords = getattr(site, "keywords", ())
    return any(x.arg == "retain_graph" and isinstance(x.value, ast.IfExp) for x in keywords)


def _is_surely_torch(site: Syntax) -> bool:
    """`layer.backward(gradient)` on a value without a graph may be a hand-written layer's."""
    callee = getattr(site, "func", None)
    return getattr(callee, "attr", "") != "backward" or not getattr(site, "args", ())


def _elides_code(m: Machine) -> bool:
    """A `...` before the call stands for the forward."""
    body = getattr(m.visit.parent.syntax if m.visit.parent else None, "body", ())
    return isinstance(body, list) and any(
        isinstance(each, ast.Expr) and getattr(each.value, "value", None) is ... for each in body
    )


def backward(m: Machine, call: Call) -> Value:
    """`torch.autograd.backward`, and `Tensor.backward` with the tensor first."""
    outputs = call.get(0, "tensors") or NONE
    retain = call.get(2, "retain_graph", "retain_variables") or _unread_flag(m, call)
    event = differentiate(m, call.site, outputs, retain, call.get(3, "create_graph"))
    event.is_weighted = not is_none(call.get(1, "gradient", "grad_tensors"))
    if isinstance(outputs, Tensor) and not event.is_weighted:
        outputs.scalar = True
    if inputs := call.keywords.get("inputs"):
        event.inputs = [(each, each.node) for each in tensors.operands_of([inputs])]
    return NONE


def _unread_flag(m: Machine, call: Call) -> Value | None:
    return m.unknown() if call.spread else None


def by_framework(m: Machine, framework: str, call: Call) -> Value:
    retain = call.keywords.get("retain_graph") or _unread_flag(m, call)
    outputs = call.get(0, "loss", "tensor") or NONE
    event = differentiate(m, call.site, outputs, retain, call.keywords.get("create_graph"))
    event.framework = framework
    return NONE


def grad(m: Machine, call: Call) -> Value:
    inputs = call.get(1, "inputs") or NONE
    retain = call.get(3, "retain_graph") or _unread_flag(m, call)
    outputs = call.get(0, "outputs") or NONE
    event = differentiate(m, call.site, outputs, retain, call.get(4, "create_graph"))
    wanted = tensors.operands_of([inputs])
    event.returns = True
    event.inputs = [(each, each.node) for each in wanted]
    if not all(_is_behind(event, each) for each in wanted if type(each) is Tensor):
        m.mishap(call.site)

    def derivative() -> Tensor:
        if not event.creates_graph:
            value = Tensor()
            value.derivative_of = event
            return value
        enabled, m.grad_enabled = m.grad_enabled, True
        node = derive(m, call.site, "grad", [*(root for root, _ in event.roots), *wanted], True)
        m.grad_enabled = enabled
        return Tensor(node)

    is_open = isinstance(inputs, Seq) and inputs.open
    return Seq("tuple", [derivative() for _ in wanted], is_open or isinstance(inputs, Unknown))


def _is_behind(event: Backward, tensor: Tensor) -> bool:
    nodes = ancestors(node for _, node in event.roots)
    return tensor.node in nodes or any(tensor.leaf in node.leaves for node in nodes)


def no_grad(m: Machine, call: Call) -> Value:
    return _mode(m, call, False)


def enable_grad(m: Machine, call: Call) -> Value:
    return _mode(m, call, True)


def _mode(m: Machine, call: Call, enabled: bool) -> Value:
    first = call.get(0, "mode")
    if isinstance(first, Function):
        return GradMode(enabled).decorate(first)
    if first is not None and not m.choices.truth(first, False):  # `inference_mode(False)`
        return GradMode(m.grad_enabled)
    return GradMode(enabled)


def set_grad_enabled(m: Machine, call: Call) -> Value:
    """It acts at once, and is also a context manager."""
    before = m.grad_enabled
    m.grad_enabled = m.choices.truth(call.get(0, "mode") or NONE, True)
    return GradMode(m.grad_enabled, restores=before)


def custom_function(m: Machine, cls: Class, call: Call) -> Value:
    """`MyFunction.apply(...)`"""
    saves = any(
        "save_for_backward" in text_between(step.module.source, step.syntax, step.syntax)
        for name in ("forward", "setup_context")
        if isinstance(step := cls.find(name), Function)
    )
    value = m.unknown()
    value.node = derive(m, call.site, "function", tensors.operands_of(call.args), saves)
    return value
