"""Builds and calls `nn.Module`s, and models their methods."""

from __future__ import annotations

import ast

from autofix_backward.facts.containers import Dict, Object, Seq, holds_graph, identity
from autofix_backward.facts.graph import STATE, Tensor, Unknown, plain
from autofix_backward.facts.values import (
    NONE,
    TRUE,
    Call,
    Const,
    Method,
    Value,
    boolean,
    is_none,
    text_of,
)
from autofix_backward.interpreter import access, loops
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries import native
from autofix_backward.libraries.torch import regions, tensors, wrappers
from autofix_backward.libraries.torch.memory import cuts, gradients, writes
from autofix_backward.libraries.torch.module_tree import (
    is_module,
    leaves_of,
    members,
    parameters,
    set_trainable,
    submodules,
    walk,
)
from autofix_backward.libraries.torch.nn import layers, reparametrised
from autofix_backward.libraries.torch.operations import LAYERS

MODULE = "Module"
MODE = object()  # The key under which `train()` and `eval()` are on record.
_BUFFER = "buffer "  # With its name, a key of `hidden`.
LISTS = ("Sequential", "ModuleList", "ParameterList")
DICTS = ("ModuleDict", "ParameterDict")
CONVERSIONS = frozenset(
    "to cuda cpu float double half bfloat16 type share_memory to_empty compile".split()
)
WALKS = frozenset(
    "parameters named_parameters modules named_modules children named_children".split()
)
_GETTERS = ("get_submodule", "get_parameter", "get_buffer")
_OTHER_METHODS = frozenset(
    """
    __init__ __call__ forward train eval zero_grad requires_grad_ apply add_module register_module
    register_buffer register_parameter register_forward_hook register_forward_pre_hook state_dict
    load_state_dict buffers named_buffers freeze unfreeze flatten_parameters
    """.split()
)


def is_bare(module: Object) -> bool:
    """One of torch's own layers, without hooks: to call it is to run its forward."""
    is_torchs = module.cls is None and "." not in module.library
    is_changed = module.hidden or "forward" in module.attributes
    return is_torchs and not is_changed and is_module(module)


def start(module: Object) -> None:
    module.attributes["training"] = TRUE


def build(m: Machine, kind: str, call: Call) -> Object:
    module = Object(None, kind)
    start(module)
    initialise(m, module, call)
    return module


def initialise(m: Machine, module: Object, call: Call) -> None:
    kind, first = module.library, call.get(0, "modules")
    if kind in wrappers.CLASSES:
        wrappers.initialise(m, module, call)
    elif kind in DICTS or (kind == "Sequential" and isinstance(first, Dict)):
        module.content = Dict()
        if first is not None:
            m.call_method(module.content, "update", call.given([first], {}))
    elif kind == "Sequential":
        module.content = Seq("list", [*call.args, *([m.unknown()] if call.spread else [])])
    elif kind in LISTS:
        given = loops.items_of(m, first, call.site) if first and not is_none(first) else None
        module.content = Seq("list", list(given.items) if given else [], bool(given and given.open))
    elif kind != MODULE:
        layers.initialise(m, module, call)
    _make_parameters(m, module)


def _make_parameters(m: Machine, module: Object) -> None:
    """`ParameterList` and `ParameterDict` wrap the plain tensors that they are given."""
    if module.library.startswith("Parameter") and module.content is not None:
        for tensor in tensors.operands_of([module.content]):
            if leaf := tensor.leaf or tensors.make_leaf(m, tensor).leaf:
                leaf.is_parameter = True


def has_method(name: str) -> bool:
    return name in WALKS or name in CONVERSIONS or name in _OTHER_METHODS or name in _GETTERS


def attribute(m: Machine, module: Object, name: str, site: ast.expr) -> Value | None:
    if has_method(name):
        return Method(module, name)
    if module.library in wrappers.CLASSES and name != "__class__":
        return wrappers.attribute(m, module, name, site)
    if name == wrappers.MODEL:
        return wrappers.unwrapped(m, module, site)
    if name == "__class__" and "." not in module.library:  # Initialisers pick layers by its name.
        cls = Unknown(term=(name, module.library))
        cls.parts["__name__"] = Const(module.library)
        return cls
    if name == "_modules":
        children = access.variables(module, {k: x for k, x in members(module) if is_module(x)})
        children.open = False
        return children
    if name.startswith(("weight_", "bias_")) and (known := layers.first_level(module, name)):
        return known
    return reparametrised.attribute(m, module, name, site)


def invoke(m: Machine, module: Object, call: Call) -> Value:
    given = Seq("tuple", list(call.args))
    if module.hidden:
        reparametrised.before_call(m, module, call.site)
    for hook in _hooks(module, "register_forward_pre_hook"):
        changed = m.call(hook, Call(call.site, [module, given]))
        if isinstance(changed, Seq) or type(changed) is Tensor or holds_graph(changed):
            given = changed if isinstance(changed, Seq) else Seq("tuple", [changed])
            call = call.given(list(given.items))
    own = module.attributes.get("forward")

    def run() -> Value:
        return m.call(own, call) if own else m.call_method(module, "forward", call)

    compiled = module.hidden.get(regions.COMPILED)
    output = (
        regions.as_one(m, call, run, compiled.basis)
        if isinstance(compiled, regions.Compiled)
        else run()
    )
    for hook in _hooks(module, "register_forward_hook"):
        changed = m.call(hook, Call(call.site, [module, given, output]))
        output = output if is_none(changed) else changed
    return output


def _with_keywords(m: Machine, hook: Value, is_before: bool) -> Value:
    """Such a hook is also given the call's keywords, which are not followed through it."""

    def run(call: Call) -> Value:
        result = m.call(hook, call.given([*call.args[:2], Dict(is_open=True), *call.args[2:]]))
        return result.items[0] if is_before and isinstance(result, Seq) and result.items else result

    return native.function(run, hook)


def _hooks(module: Object, kind: str) -> list[Value]:
    hooks = module.hidden.get(kind)
    return list(hooks.items) if isinstance(hooks, Seq) else []


def forward(m: Machine, module: Object, call: Call) -> Value:
    if module.library == "Sequential" and module.content is not None:
        value = call.get(0, "input") or NONE
        for layer in module.content.entries().values():
            if isinstance(layer, Unknown):
                layer.is_layer = True
            given = Call(call.site, [value])
            if type(layer) is Object and is_bare(layer):
                value = forward(m, layer, given)
            else:
                value = m.call(layer, given)
        return value
    if module.library in wrappers.CLASSES:
        return wrappers.forward(m, module, call)
    return layers.forward(m, module, call)


def method(m: Machine, module: Object, name: str, call: Call) -> Value | None:
    first = call.get(0, "name", "mode", "requires_grad", "fn", "hook")
    if module.library in wrappers.CLASSES and (own := wrappers.method(module, name)):
        return own
    if name == "__init__":
        initialise(m, module, call)
    elif name == "forward":
        return forward(m, module, call) if module.library != MODULE else None
    elif name == "__call__":
        return invoke(m, module, call)
    elif name in WALKS:
        return walk(m, module, name, call)
    elif name in _GETTERS:
        return _member_at(m, module, text_of(call.get(0, "target")), call)
    elif name in ("train", "eval"):
        mode = boolean(name == "train") if first is None else first
        for _, each in submodules(module):
            each.attributes["training"] = mode
        m.stored(module, MODE, mode, None)
    elif name == "zero_grad":
        gradients.zero(m, call.site, leaves_of(m, module), None, gradients.sets_to_none(call))
    elif name in ("requires_grad_", "freeze", "unfreeze"):
        set_trainable(m, module, name != "freeze" and (not first or m.choices.truth(first, False)))
    elif name == "apply" and first:
        for _, each in reversed(submodules(module)):
            m.call(first, Call(call.site, [each]))
    elif name.endswith("_hook") and first:
        hooks = module.hidden.setdefault(name, Seq("list", []))
        assert isinstance(hooks, Seq)
        if identity(call.keywords.get("with_kwargs") or NONE) is True:
            first = _with_keywords(m, first, name == "register_forward_pre_hook")
        is_first = identity(call.keywords.get("prepend") or NONE) is True
        hooks.items.insert(0 if is_first else len(hooks.items), first)
        handle = Object(None, HANDLE)
        handle.hidden.update(hooks=hooks, hook=first)
        return handle
    elif name.startswith(("register_", "add_module")):
        _register(m, module, call)
        if name == "register_buffer":
            module.hidden[f"{_BUFFER}{text_of(first)}"] = NONE
    elif name in ("buffers", "named_buffers"):
        return _buffers(m, module, name != "buffers", call)
    elif name == "load_state_dict" or (name == "reset_parameters" and module.library in LAYERS):
        writes.update(m, call.site, leaves_of(m, module))
        return plain()
    elif name == STATE:
        return _state(m, module, call)
    elif name == "compile":
        regions.compile_module(m, module, call, True)
    elif name in _OTHER_METHODS:
        return plain()
    elif name not in CONVERSIONS:
        return None
    return module


def _member_at(m: Machine, module: Object, path: str | None, call: Call) -> Value:
    """Where the path cannot be followed, what is done with the result may be done to any part."""
    found: Value | None = None if path is None else module
    for name in path.split(".") if path else ():
        found = dict(members(found)).get(name) if isinstance(found, Object) else None
    if found is None:
        m.gap(call.site, [module])
    return found or m.unknown()


def _buffers(m: Machine, module: Object, are_named: bool, call: Call) -> Seq:
    found = Seq("list", [])
    for path, each in submodules(module):
        for name, value in each.attributes.items():
            if f"{_BUFFER}{name}" in each.hidden and not is_none(value):
                if isinstance(call.site, ast.expr):
                    m.loaded(each, name, value, call.site)
                key = Const(f"{path}.{name}".lstrip("."))
                found.items.append(Seq("tuple", [key, value]) if are_named else value)
    return found


def _state(m: Machine, module: Object, call: Call) -> Dict:
    """Its tensors share the weights' storage, so a write to one is an update."""
    state = Dict(is_open=True)
    for name, tensor in parameters(m, module):
        state.put(name, cuts.cut(m, tensors.detached(tensor), STATE, [tensor], call.site))
    return state


HANDLE = "RemovableHandle"


def remove_hook(handle: Object) -> None:
    hooks = handle.hidden["hooks"]
    assert isinstance(hooks, Seq)
    hooks.items = [hook for hook in hooks.items if hook is not handle.hidden["hook"]]


def _register(m: Machine, module: Object, call: Call) -> None:
    name, value = text_of(call.get(0, "name")), call.get(1, "tensor", "param", "module") or NONE
    if isinstance(module.content, Seq) and isinstance(value, (Object, Unknown)):
        module.content.items.append(value)
    else:
        access.set_attribute(m, module, name or f"#{len(module.attributes)}", value, call.site)
