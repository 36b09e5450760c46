"""Differentiation."""

from __future__ import annotations

import ast

from autofix_backward.facts.containers import Object, Seq
from autofix_backward.facts.executions import Execution, Syntax
from autofix_backward.facts.graph import Backward, Tensor, Unknown, ancestors
from autofix_backward.facts.scopes import Class, Function
from autofix_backward.facts.values import NONE, Call, Const, Value, is_none
from autofix_backward.findings import KNOWN, Basis
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries import native
from autofix_backward.libraries.torch import dtypes, tensors
from autofix_backward.libraries.torch.memory import gradients
from autofix_backward.libraries.torch.nodes import derive, save_output
from autofix_backward.syntax.calls import callee, positional
from autofix_backward.syntax.names import parameters, writes
from autofix_backward.syntax.scanning import text_between

FUNCTION = "torch.autograd.Function"


def differentiate(
    m: Machine,
    site: Syntax,
    outputs: Value,
    retain: Value | None = None,
    create: Value | None = None,
    execution: Execution | None = None,
) -> Backward:
    roots = tensors.operands_of([outputs])
    for root in roots:
        if isinstance(root, Unknown) and not _elides_code(m) and _is_surely_torch(site):
            tensors.out_of_sight(m, root, site, is_differentiated=True)
    if not any(root.node or root.leaf for root in roots):
        m.other_error(site)
    backward = Backward(
        m.tick(), site, execution or m.execution, [(r, r.node) for r in roots if r.node]
    )
    backward.outputs = roots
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
    return getattr(callee, "attr", "") != "backward" or not positional(site)


def _elides_code(m: Machine) -> bool:
    """A `...` before the call stands for the forward."""
    body = getattr(m.execution.parent.syntax if m.execution.parent else None, "body", ())
    return isinstance(body, list) and any(
        isinstance(each, ast.Expr) and getattr(each.value, "value", None) is ... for each in body
    )


def backward(m: Machine, call: Call) -> Value:
    """`torch.autograd.backward`, and `Tensor.backward` with the tensor first."""
    event, outputs = _backward(m, call), call.get(0, "tensors")
    if isinstance(outputs, Tensor) and not event.is_weighted:
        outputs.scalar = True
    return NONE


def _backward(m: Machine, call: Call) -> Backward:
    outputs = call.get(0, "tensors") or NONE
    retain = call.get(2, "retain_graph", "retain_variables") or _unread_flag(m, call)
    event = differentiate(m, call.site, outputs, retain, call.get(3, "create_graph"))
    gradients.fill(m, event)
    event.is_weighted = not is_none(call.get(1, "gradient", "grad_tensors"))
    if (inputs := call.get(4, "inputs")) and not is_none(inputs):
        event.inputs = [(each, each.node) for each in tensors.operands_of([inputs])]
    return event


def _unread_flag(m: Machine, call: Call) -> Value | None:
    return m.unknown() if call.spread else None


def by_framework(m: Machine, framework: str, call: Call, basis: Basis = KNOWN) -> Value:
    """What follows the loss goes on to `Tensor.backward`. Fabric takes a `model` beside it."""
    loss = call.get(0, "loss", "tensor") or NONE
    event = _backward(m, call.given([loss, *call.args[1:]]))
    event.framework = framework
    for _, root in event.roots:
        root.basis |= basis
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
        m.other_error(call.site)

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


def custom_function(m: Machine, cls: Class, call: Call) -> Value:
    """`MyFunction.apply(...)`, or `MyFunction()(...)` in older code."""
    saves = any(
        "save_for_backward" in text_between(step.module.source, step.syntax, step.syntax)
        for name in ("forward", "setup_context")
        if isinstance(step := cls.find(name), Function)
    )
    value = m.unknown()
    value.node = derive(m, call.site, "function", tensors.operands_of(call.args), saves)
    if value.node and _saves_its_result(cls):
        result = Tensor(value.node)
        save_output(value.node, result)
        return result
    if (differentiable := _differentiable_results(m, cls, call)) is None:
        return value
    return Seq("tuple", [Tensor(value.node if each else None) for each in differentiable])


def _saves_its_result(cls: Class) -> bool:
    """`ctx.save_for_backward(y)`, and then `return y`, where `y` is no argument."""
    forward = cls.find("forward")
    if not isinstance(forward, Function) or isinstance(forward.syntax, ast.Lambda):
        return False
    *body, last = forward.syntax.body
    name = getattr(last.value, "id", None) if isinstance(last, ast.Return) else None
    if name is None or name in parameters(forward.syntax):
        return False
    if any(isinstance(x, ast.Return) for each in body for x in ast.walk(each)):
        return False
    for statement in reversed(body):
        match statement:
            case ast.Expr(ast.Call(args=args) as call) if callee(call) == "save_for_backward":
                return any(isinstance(each, ast.Name) and each.id == name for each in args)
        if name in writes(statement):
            break
    return False


def _differentiable_results(m: Machine, cls: Class, call: Call) -> list[bool] | None:
    """For a `forward` that returns several: not its integers, nor those that it marks."""
    forward, set_up = cls.find("forward"), cls.find("setup_context")
    if not isinstance(forward, Function) or isinstance(forward.syntax, ast.Lambda):
        return None
    if not isinstance(getattr(forward.syntax.body[-1], "value", None), ast.Tuple):
        return None
    marked: list[Value] = []

    def mark(given: Call) -> Value:
        marked.extend(given.args)
        return NONE

    context = Object()
    context.attributes["mark_non_differentiable"] = native.function(mark)
    context.attributes["save_for_backward"] = native.function(lambda given: NONE)
    enabled, m.grad_enabled = m.grad_enabled, False
    try:
        results = m.call(forward, call.given(call.args if set_up else [context, *call.args]))
        if set_up:
            m.call(set_up, call.given([context, Seq("tuple", call.args), results]))
    finally:
        m.grad_enabled = enabled
    if not isinstance(results, Seq):
        return None
    return [each not in marked and not dtypes.is_integer(m, each) for each in results.items]
