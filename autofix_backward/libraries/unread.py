"""Calls into code that cannot be read: an argument of unknown class, an undefined name."""

from __future__ import annotations

import ast
import re

from autofix_backward.facts.containers import Container, Dict, Object, Seq, holds_graph, identity
from autofix_backward.facts.graph import (
    ARGUMENT,
    FOREIGN,
    LAYER,
    NUMBER,
    PLAIN,
    VIEW,
    Tensor,
    Unknown,
    plain,
)
from autofix_backward.facts.scopes import Function
from autofix_backward.facts.values import NONE, Call, Const, Count, Value
from autofix_backward.interpreter import access, arithmetic, picks
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.torch import (
    module_tree,
    modules,
    optimizers,
    tensor_methods,
    tensors,
)
from autofix_backward.libraries.torch.memory import gradients
from autofix_backward.libraries.torch.nodes import derive

REPORTING = frozenset(
    """
    print pprint log log_dict log_metric log_metrics info debug warning warn error write flush
    add_scalar add_scalars add_image add_images add_histogram add_text add_figure set_description
    set_postfix set_postfix_str save save_image savefig show plot imshow close format watch
    """.split()
)
# A fragment that never defines `out` shows only by its names that `criterion(out, y)` is given a
# forward's result, and `model(x, y)` is not. That stays an assumption.
_MODEL_NAME = re.compile(r"model|net(work)?$|^net", re.IGNORECASE)
_LOSS_NAME = re.compile(r"crit(erion|eria|$)|loss", re.IGNORECASE)
_PREDICATES = ("is_", "has_", "get", "startswith", "endswith", "exists", "lower", "upper")


def imported(m: Machine, name: str, call: Call, is_network: bool) -> Value:
    """A function or class of a library that has no model here."""
    last = name.rpartition(".")[2]
    operands = tensors.operands_of(call.values)
    if is_network or (last[:1].isupper() and not any(each.node for each in operands)):
        m.gap(call.site, call.values)
        instance = construct(m, call)
        instance.is_model = instance.is_network = is_network
        if callbacks := call.keywords.get("callbacks"):
            instance.parts["callbacks"] = callbacks
        return instance
    if all(isinstance(each, (Const, Count)) for each in call.values):
        return m.unknown()
    callee = m.library_state.get(name)
    if callee is None:
        callee = m.library_state[name] = Unknown()
        callee.name, callee.is_layer = last, name.startswith("einops.")
    return m.call(callee, call)


def inherited(m: Machine, receiver: Object, name: str, call: Call) -> Value:
    """A method of a base class that cannot be read, or a layer that it made."""
    if name == "__init__":
        return NONE
    callee = receiver.guesses.setdefault(name, Unknown(ARGUMENT))
    assert isinstance(callee, Unknown)
    callee.name = name
    if call.discarded and not call.values:
        forget_state(receiver)
        if callee in m.trace.missing:
            m.other_error(call.site)
    if name not in REPORTING:
        m.gap(call.site, [receiver])
    return invoke(m, callee, call)


def too_long(m: Machine, function: Function, call: Call) -> Value:
    """A function of the project that has spent its budget."""
    for given in call.values:
        if isinstance(given, Object):
            forget_state(given)
    m.gap(call.site, [function])
    return m.call(m.library_state.setdefault(function.syntax, Unknown()), call)


def invoke(m: Machine, callee: Unknown, call: Call) -> Value:
    """The result gets a node that counts only if the callee turns out to make graphs."""
    operands = tensors.operands_of(call.values)
    if callee.is_plain or (callee.name in REPORTING and _is_method_call(call)):
        return plain(m.pass_start > 0)
    m.gap(call.site, [callee.owner, *call.values] if callee.owner else call.values)
    if callee.name.startswith(_PREDICATES) and not (operands or call.discarded):
        return arithmetic.symbolic(m, "call", callee, *call.args)
    if callee.name == "__class__":  # `type(record)(*fields)` only holds what it is given.
        record = m.unknown()
        record.node = derive(m, call.site, VIEW, operands, False)
        return record
    if optimizers.is_given_parameters(call) and not (callee.is_model or callee.is_layer):
        return construct(m, call)
    if _LOSS_NAME.search(callee.name) and len(call.values) > 1 and not callee.is_model:
        if isinstance(first := call.get(0), Unknown) and not _MODEL_NAME.search(first.name):
            tensors.out_of_sight(m, first, call.site)
    receiver = m.frame.receiver
    if isinstance(receiver, Object) and receiver.attributes.get(callee.name) is callee:
        callee.is_layer = callee.is_layer or module_tree.is_module(receiver)
    escape(m, call)
    value = m.unknown()
    value.is_by_name = callee.is_by_name
    if not m.grad_enabled and (callee.is_model or any(each.computed for each in operands)):
        own = [module_tree.weights_of(m, callee)] if callee.is_model else []
        m.computed(value, LAYER if own else FOREIGN, [*operands, *own], call.site)
    if not m.grad_enabled or call.discarded:
        return value
    weights = module_tree.leaves_of(m, callee)
    for given in call.values:
        if module_tree.is_module(given) or (isinstance(given, Unknown) and given.is_model):
            weights += module_tree.leaves_of(m, given)
    if callee.owner is not None and callee.owner.node is not None and not callee.owner.weights:
        operands = [callee.owner, *operands]
    node = value.node = derive(m, call.site, LAYER, operands, True, weights)
    if node is not None:
        node.callee = callee
    return value


def _is_method_call(call: Call) -> bool:
    return isinstance(getattr(call.site, "func", None), ast.Attribute)


def construct(m: Machine, call: Call) -> Unknown:
    """An instance of a class that cannot be read."""
    value = m.unknown()
    value.is_layer = True
    if optimizers.is_given_parameters(call):
        group = Dict(is_open=True)
        group.put(Const("params"), call.values[0])
        value.parts[optimizers.PARAMETERS] = Seq("list", [group])
    return value


def escape(m: Machine, call: Call) -> None:
    """What is handed to unreadable code for its effect may have been reset there."""
    if call.discarded:
        for value in call.values:
            if isinstance(value, Object):
                forget_state(value)
            elif isinstance(value, Container) and len(call.values) == 1 and holds_graph(value):
                for tensor in tensors.operands_of([value]):
                    tensor.node = None


def forget_state(holder: Object) -> None:
    for _, each in module_tree.submodules(holder):
        for name, value in each.attributes.items():
            if holds_graph(value):
                each.attributes[name] = Unknown()


def method(m: Machine, receiver: Unknown, name: str, call: Call) -> Value:
    first = call.get(0)
    if receiver.origin is NUMBER:
        return m.other_error(call.site)
    if name == "add_argument":
        picks.note_option(m, call)
    if name in modules.WALKS:
        if name.endswith("parameters"):
            receiver.is_model = True
        return module_tree.walk(m, receiver, name, call)
    if name in ("train", "zero_grad") and (not call.args or isinstance(first, Const)):
        receiver.is_model = True
        if name == "zero_grad":
            optimizers.zero(m, receiver, call.site, gradients.sets_to_none(call))
        return receiver
    if name in ("eval", "apply") or (name in modules.CONVERSIONS and not receiver.node):
        return receiver
    is_module = receiver.is_model or receiver.is_layer
    if name in ("requires_grad_", "freeze") and (is_module or not _enables(m, name, first)):
        module_tree.set_trainable(m, receiver, _enables(m, name, first))
        if not receiver.leaf:
            return receiver
    if name == "unscale_":
        optimizers.unscale(m, call)
    elif name.startswith("clip_grad"):
        optimizers.clip(m, name, call)
    if name in optimizers.STEPS:
        return _step(m, receiver, call)
    if name == "forward":
        return m.call(receiver, call)
    if name in ("values", "items") and not call.args:
        return receiver
    if name in ("get", "pop") and isinstance(first, Const) and receiver.node:
        return access.part(m, receiver, identity(first), None)
    if name in ("reset", "sample") and not receiver.is_model:
        return Tensor() if receiver.node and not call.args else m.unknown()
    if name == "append" and first is not None and not receiver.is_plain:
        m.gap(call.site, call.values)
        return m.unknown()
    if tensor_methods.is_method(name) and not receiver.is_model:
        return _as_tensor(m, receiver, name, call)
    callee = access.part(m, receiver, name, None)
    return m.call(callee, call)


def _enables(m: Machine, name: str, flag: Value | None) -> bool:
    return name != "freeze" and (flag is None or m.choices.truth(flag, False))


def _as_tensor(m: Machine, receiver: Unknown, name: str, call: Call) -> Value:
    if receiver.origin is PLAIN:
        return arithmetic.symbolic(m, name, receiver, *call.args)
    if name in ("detach", "item") and not m.trace.missing.isdisjoint((receiver, receiver.owner)):
        m.other_error(call.site)
    return tensor_methods.method(m, receiver, name, call)


def _step(m: Machine, receiver: Unknown, call: Call) -> Value:
    """An optimizer's, a scaler's, a scheduler's or an environment's."""
    first = call.get(0, "optimizer")
    if first is not None and (optimizers.is_optimizer(first) or "scale" in receiver.parts):
        return m.call_method(first, "step", call.given(call.args[1:], {}))
    if optimizers.closure_of(call) or first is None or isinstance(first, Const):
        return optimizers.step(m, receiver, call)
    m.gap(call.site, [receiver, *call.values])
    return m.unknown()
