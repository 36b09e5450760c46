"""Tries a class by itself, for a crash whose program picks its model or trainer out of sight."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from autofix_backward.facts.containers import Container, Object, holds_graph, tensors_in
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import VIEW, Tensor, Unknown
from autofix_backward.facts.observations import Crash
from autofix_backward.facts.scopes import Class, Function
from autofix_backward.facts.values import Bound, Call, Value
from autofix_backward.findings import Kind
from autofix_backward.interpreter import calls, loops
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.alone import training_step
from autofix_backward.libraries.crashed import state
from autofix_backward.libraries.crashed.library_calls import repeat_step
from autofix_backward.libraries.frameworks import stateful
from autofix_backward.libraries.torch import module_tree, tensors
from autofix_backward.libraries.torch.nodes import derive
from autofix_backward.project.source import SourceError
from autofix_backward.syntax.keepers import FORWARDS, returns_from
from autofix_backward.syntax.scanning import Definition

_SET_UP = ("__init__", "_apply", "to", "cuda", "cpu", "train", "eval")
_CALLED_FOR_EFFECT = re.compile(r"^[ \t]*[\w.\[\]]+\.([a-zA-Z]\w*)\(", re.M)
_RESETS = re.compile(r"^[ \t]*[\w.]*\breset\w*\([^)]", re.M)
_WRITTEN_FROM_OUTSIDE = re.compile(r"^[ \t]*(?!self\.\w+ *=)[\w.\[\]]+\.(\w+) *=[^=]", re.M)


def _methods_to_try(instance: Object, cls: Class, tries_weak: bool) -> list[str]:
    """Its forward, and with `tries_weak` those that keep a value or read the constructor's graph.

    The way from the forward to one of those may be too long to follow.
    """
    built = {name for name, value in instance.attributes.items() if _is_from_weights(value)}
    methods = dict(_methods(cls)) if tries_weak else {}
    keepers = cls.members.keys() & state.keepers(cls.module.source, methods)
    found = [
        name
        for name, code in methods.items()
        if name not in _SET_UP and (name in keepers or returns_from(code, built))
    ]
    forwards = [x for x in FORWARDS if x in cls.members] if _may_keep_a_graph(instance) else []
    return list(dict.fromkeys([*found, *forwards[:1]]))


def _is_from_weights(value: Value) -> bool:
    return any(each.node and each.node.reaches_weights for each in tensors_in(value))


def _may_keep_a_graph(instance: Object) -> bool:
    """Most networks only pass their input on, and their forward is what takes the time.

    Any helper may write to a buffer, and a hook or a stored function may do anything.
    """
    objects, seen = [instance], {instance}
    for each in objects:
        if stateful.neuron(each.library) or _has_state(each):
            return True
        for value in (*dict(module_tree.members(each)).values(), *each.hidden.values()):
            for part in value.entries().values() if isinstance(value, Container) else [value]:
                is_buffer = each.cls and type(part) is Tensor and not part.leaf
                if is_buffer or isinstance(part, Function | Bound) or _is_from_weights(part):
                    return True
                if isinstance(part, Object) and part not in seen:
                    seen.add(part)
                    objects.append(part)
    return False


def _has_state(holder: Object) -> bool:
    if holder.cls is None:
        return False
    methods = dict(_methods(holder.cls))
    called = FORWARDS if module_tree.is_module(holder) else methods.keys() - _SET_UP
    return state.may_be_left(holder.cls.module.source, methods, called)


def _methods(cls: Class) -> Iterator[tuple[str, Definition]]:
    for name in dict.fromkeys(name for each in cls.lineage for name in each.members):
        member = cls.find(name)
        is_method = isinstance(member, Function) and name.isidentifier()  # Not `x.setter`.
        if is_method and isinstance(code := getattr(member, "syntax", None), Definition):
            yield name, code


def _crashed_method(cls: Class, crash: Crash) -> str | None:
    """The outermost one of the traceback that it inherits."""
    for line in crash.reached:
        for base in (each for each in cls.bases if each.module.source.path == line.path):
            for name, member in base.members.items():
                code = member.syntax if isinstance(member, Function) else None
                if code and code.lineno <= line.number <= (code.end_lineno or 0):
                    return name
    return None


def probe(m: Machine, instance: Object, site: Syntax, crash: Crash, tries_weak: bool) -> None:
    cls = instance.cls
    assert cls
    if tries_weak:
        _leave_to_subclasses(instance, cls)
        if module_tree.is_module(instance):  # Gradients are taken in either mode.
            instance.attributes["training"] = calls.argument("training")
    built = [(each, dict(each.attributes)) for _, each in module_tree.submodules(instance)]
    crashed, callers = _crashed_method(cls, crash), _text_of_frames(m, crash)
    for name in [crashed] if crashed else _methods_to_try(instance, cls, tries_weak):
        method = cls.find(name)
        if crashed and name not in FORWARDS and method:
            repeat_step(m, site, partial(m.call, Bound(method, [instance]), Call.unseen(site)))
        elif isinstance(method, Function):
            _train(m, instance, method, site, callers, tries_weak)
        for module, attributes in built:  # What one method has left says nothing of the next.
            module.attributes = dict(attributes)


def _leave_to_subclasses(instance: Object, cls: Class) -> None:
    """An abstract method is code that cannot be read, which may pass a graph on."""
    for name, code in _methods(cls):
        raises = isinstance(code.body[-1], ast.Raise)
        if calls.is_abstract(code.body[:-1] if raises else code.body):
            instance.attributes.setdefault(name, calls.argument(name))


def _train(
    m: Machine,
    model: Object,
    method: Function,
    site: Syntax,
    callers: str,
    tries_weak: bool,
) -> None:
    """With `tries_weak`, all its inputs have graphs."""
    train = training_step(m, model, method, site, tries_weak)

    def step(_: object) -> None:
        train()
        _reset(m, model, callers, site)

    loops.repeat(m, site, step)


def take_for_weight(m: Machine, value: Value, site: Syntax) -> None:
    """A constructor computes with a part of something unread, as in `clip.logit_scale.exp()`."""
    if (
        isinstance(value, Unknown)
        and value.owner
        and not (value.is_plain or value.leaf)
        and (value.node is None or (value.node.callee and not value.node.reaches_weights))
        and is_in_constructor(m)
    ):
        weight = tensors.make_leaf(m, Tensor())
        with m.assuming(m.assume(Kind.TYPE, site, f"`{value.name}` requires grad", True)):
            value.node = derive(m, site, VIEW, [weight], False)


def is_in_constructor(m: Machine) -> bool:
    function = m.frame.function
    return getattr(function and function.syntax, "name", "") == "__init__"


def _text_of_frames(m: Machine, crash: Crash) -> str:
    texts = []
    for path in dict.fromkeys(line.path for line in crash.reached):
        with suppress(SourceError):
            texts.append(m.project.source(path).text)
    return "\n".join(texts)


def _reset(m: Machine, model: Object, callers: str, site: Syntax) -> None:
    """Does all that the crashed code may do to the module between two steps, going by names."""
    methods = dict.fromkeys(_CALLED_FOR_EFFECT.findall(callers))
    if _RESETS.search(callers):  # `reset_net(model)` calls each layer's.
        methods["reset"] = None
    attributes = set(_WRITTEN_FROM_OUTSIDE.findall(callers))
    for _, module in module_tree.submodules(model):
        for name in methods:
            method = module.cls.find(name) if module.cls and name not in FORWARDS else None
            if isinstance(method, Function) and not m.outline.leads_to_backward(name):
                call = Call(site, [])
                call.spread = len(method.syntax.args.args) - len(method.syntax.args.defaults) > 1
                m.call_method(module, name, call)
            elif name.startswith("reset") and stateful.neuron(module.library):
                m.call_method(module, name, Call(site, []))
        for name in attributes & module.attributes.keys():
            if holds_graph(module.attributes[name]):
                module.attributes[name] = m.unknown()
