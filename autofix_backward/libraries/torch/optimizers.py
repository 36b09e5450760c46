"""Optimizers: which weights each one owns, and when it changes them."""

from __future__ import annotations

import math

from autofix_backward.facts.containers import Dict, Object, Seq, identity, tensors_in
from autofix_backward.facts.events import ParameterGroup, Unscaling, Update
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import Backward, Leaf, Tensor, Unknown
from autofix_backward.facts.scopes import Function
from autofix_backward.facts.values import NONE, Bound, Call, Const, External, Stream, Value
from autofix_backward.interpreter import loops
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.torch import tensors
from autofix_backward.libraries.torch.memory import gradients, writes

OPTIMIZER = "Optimizer"
REPEATING = "LBFGS"  # It calls its closure many times in one step.
STEPS = frozenset(
    "step first_step second_step third_step ascent_step descent_step update_lr_and_step".split()
)
_BEFORE, _AFTER = "register_step_pre_hook", "register_step_post_hook"
SCHEDULER = "Scheduler"
PARAMETERS = "param_groups"
ENABLED = "_enabled"  # Of a scaler.


def is_optimizer(value: Value) -> bool:
    return isinstance(value, Object) and value.library in (OPTIMIZER, REPEATING)


def build(m: Machine, kind: str, call: Call) -> Object:
    optimizer = Object(None, REPEATING if kind == REPEATING else OPTIMIZER)
    initialise(m, optimizer, call)
    return optimizer


def initialise(m: Machine, optimizer: Object, call: Call) -> None:
    state = Dict()
    state.factory = External("dict")
    defaults = call.get(1, "defaults")
    optimizer.attributes.update(
        {
            PARAMETERS: Seq("list", []),
            "state": state,
            "defaults": defaults if isinstance(defaults, Dict) else Dict(is_open=True),
        }
    )
    _add_groups(m, optimizer, call.get(0, "params") or m.unknown(), call.site)


def _add_groups(m: Machine, optimizer: Object, given: Value, site: Syntax) -> None:
    groups, defaults = optimizer.attributes.get(PARAMETERS), optimizer.attributes.get("defaults")
    if not isinstance(groups, Seq):
        return
    items: list[Value]
    items = [given] if isinstance(given, (Unknown, Dict)) else loops.items_of(m, given, site).items
    if not any(isinstance(item, Dict) for item in items):
        single = Dict()
        single.put(Const("params"), given if isinstance(given, Unknown) else Seq("list", items))
        items = [single]
    for group in items:
        if isinstance(group, Dict) and isinstance(defaults, Dict):
            group.keys = defaults.keys | group.keys
            group.items = defaults.items | group.items
            members = group.items.get("params", NONE)
            if isinstance(members, Seq | Stream):  # A later change of that list does not count.
                found = loops.items_of(m, members, site)
                members = group.items["params"] = Seq("list", list(found.items), found.open)
            for tensor in tensors_in(members) if isinstance(members, Seq) else ():
                if isinstance(tensor, Unknown) and not tensor.leaf and tensor.owner is None:
                    tensors.make_leaf(m, tensor)
            groups.items.append(group)
            held = [(each, each.node) for each in tensors_in(members)]
            m.trace.parameter_groups.append(
                ParameterGroup(m.tick(), site, m.execution, optimizer, held)
            )


def leaves_of(optimizer: Value) -> list[Leaf] | None:
    """None where some of its parameters are out of sight."""
    holder = optimizer.attributes if isinstance(optimizer, Object) else None
    groups = holder.get(PARAMETERS) if holder else getattr(optimizer, "parts", {}).get(PARAMETERS)
    if not isinstance(groups, Seq):
        return None
    members: list[Tensor] = []
    for group in groups.items:
        members += tensors_in(group.items.get("params", NONE) if isinstance(group, Dict) else group)
    return _leaves(members)


def _leaves(members: list[Tensor]) -> list[Leaf] | None:
    if not members or any(isinstance(each, Unknown) and not each.leaf for each in members):
        return None
    return [each.leaf for each in members if each.leaf]


def is_given_parameters(call: Call) -> bool:
    """Then a class that cannot be read may be an optimizer."""
    first = call.values[0] if call.values else None
    found = list(tensors_in(first)) if isinstance(first, Seq) else []
    return bool(found) and all(each.leaf for each in found)


def update(m: Machine, optimizer: Value, site: Syntax) -> None:
    _call_hooks(m, optimizer, _BEFORE, site)
    writes.update(m, site, leaves_of(optimizer), optimizer)
    m.marks.append(site)
    _call_hooks(m, optimizer, _AFTER, site)


def _call_hooks(m: Machine, optimizer: Value, kind: str, site: Syntax) -> None:
    hooks = optimizer.hidden.get(kind) if isinstance(optimizer, Object) else None
    for hook in hooks.items if isinstance(hooks, Seq) else ():
        m.call(hook, Call(site, [optimizer, m.unknown(), m.unknown()]))


def zero(m: Machine, optimizer: Value, site: Syntax, to_none: bool = True) -> None:
    gradients.zero(m, site, leaves_of(optimizer), optimizer, to_none)


def clip(m: Machine, name: str, call: Call) -> Tensor:
    """`clip_grad_norm_` and its kin, also as a framework's methods, which may take an optimizer."""
    given = call.get(0, "parameters", "optimizer") or NONE
    if is_optimizer(given):
        leaves = leaves_of(given)
    else:
        items = loops.items_of(m, given, call.site) if isinstance(given, Stream) else given
        leaves = _leaves(list(tensors_in(items)))
    gradients.clip(m, call.site, leaves, _is_infinite(m, call), "norm" in name)
    return Tensor(scalar=True)


def _is_infinite(m: Machine, call: Call) -> bool:
    limit = call.get(1, "max_norm", "clip_value")
    if isinstance(limit, External):
        return limit.name.endswith(".inf")
    return limit is not None and identity(limit) in (math.inf, m.choices.term("number", "inf"))


def scaler(m: Machine, call: Call) -> Value:
    made = m.unknown()
    if enabled := call.keywords.get("enabled"):
        made.parts[ENABLED] = enabled
    return made


def unscale(m: Machine, call: Call) -> Value:
    optimizer = call.get(0, "optimizer") or NONE
    event = Unscaling(m.tick(), call.site, m.execution, leaves_of(optimizer), optimizer)
    m.trace.unscalings.append(event)
    return NONE


def _has_fresh_gradients(m: Machine) -> bool:
    last = next((e for e in reversed(m.trace.events) if isinstance(e, (Backward, Update))), None)
    return isinstance(last, Backward)


def closure_of(call: Call) -> Value | None:
    closure = call.get(0, "closure")
    return closure if isinstance(closure, (Function, Bound)) else None


def step(m: Machine, optimizer: Value, call: Call) -> Value:
    closure = closure_of(call)
    if closure is None:
        update(m, optimizer, call.site)
        return NONE
    results: list[Value] = []

    def evaluate(_: object = None) -> None:
        enabled, m.grad_enabled = m.grad_enabled, True
        results.append(m.call(closure, Call(call.site, [])))
        m.grad_enabled = enabled
        update(m, optimizer, call.site)

    if isinstance(optimizer, Object) and optimizer.library != REPEATING:
        evaluate()
    elif isinstance(optimizer, Unknown) and _has_fresh_gradients(m):
        update(m, optimizer, call.site)  # Sharpness-aware: it moves the weights, then looks again.
        evaluate()
    else:
        loops.repeat(m, call.site, evaluate)
    return results[0]


def method(m: Machine, optimizer: Object, name: str, call: Call) -> Value:
    if name == "__init__":
        initialise(m, optimizer, call)
    elif name in STEPS:
        return step(m, optimizer, call)
    elif name == "zero_grad":
        zero(m, optimizer, call.site, gradients.sets_to_none(call))
    elif name in (_BEFORE, _AFTER):
        hooks = optimizer.hidden.setdefault(name, Seq("list", []))
        m.call_method(hooks, "append", call.given(call.values[:1], {}))
    elif name == "add_param_group":
        _add_groups(m, optimizer, call.get(0, "param_group") or NONE, call.site)
    return m.unknown()
