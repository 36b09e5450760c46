"""Reads and writes attributes and items."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Mapping

from autofix_backward.facts.containers import (
    Dict,
    Object,
    Seq,
    Super,
    cached_slot,
    holds_graph,
    identity,
)
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import ARGUMENT, PLAIN, Tensor, Unknown
from autofix_backward.facts.scopes import Class, Function, Module, Package, Scope
from autofix_backward.facts.values import (
    Bound,
    Call,
    Const,
    Count,
    External,
    Method,
    Residue,
    Value,
    integer_of,
    is_none,
    text_of,
)
from autofix_backward.findings import Kind
from autofix_backward.interpreter import names, picks
from autofix_backward.interpreter.machine import Machine


def attribute(m: Machine, owner: Value, name: str, site: ast.expr) -> Value:
    if type(owner) is Object:
        value = owner.attributes.get(name)
        if value is None:
            return _inherited(m, owner, name, site, None)
        m.loaded(owner, name, value, site)
        return value
    if type(owner) is External:
        return owner.member(name)
    if isinstance(owner, Tensor):
        if isinstance(owner, Unknown) and name in owner.parts:
            return part(m, owner, name, site)
        known = m.library.attribute(m, owner, name, site)
        if known is not None:
            return known
        return part(m, owner, name, site) if isinstance(owner, Unknown) else m.unknown()
    if isinstance(owner, Package):
        if name == "__dict__":
            return variables(owner, {})
        value = names.member(m, owner, name)
        m.loaded(owner.read or owner, name, value, site)
        return value
    if isinstance(owner, Module):
        return variable(m, owner, Const(name), site)
    if isinstance(owner, Super):
        return _inherited(m, owner.receiver, name, site, owner.cls)
    if isinstance(owner, Class):
        if name == "__name__":
            return Const(owner.name)
        m.complete(owner)
        value = owner.find(name)
        if isinstance(value, Function) and value.binding == "classmethod":
            return Bound(value, [owner])
        if value is not None:
            m.loaded(owner, name, value, site)
        return value or Method(owner, name)
    if isinstance(owner, Function) and name in owner.attributes:
        m.loaded(owner, name, owner.attributes[name], site)
        return owner.attributes[name]
    if isinstance(owner, Function) and name == "__name__" and not owner.decorators:
        return Const(getattr(owner.syntax, "name", "<lambda>"))
    if isinstance(owner, Seq) and owner.cls:
        if name in owner.cls.fields:
            return item(m, owner, Const(owner.cls.fields.index(name)), site)
        if isinstance(value := owner.cls.find(name), Function):
            return _bind(m, value, owner, site)
    if isinstance(owner, Dict) and name in owner.items:
        return item(m, owner, Const(name), site)
    if is_none(owner) or (isinstance(owner, (Const, Seq)) and name in ("data", "shape")):
        return m.other_error(site)
    return Method(owner, name)


def _inherited(m: Machine, owner: Object, name: str, site: ast.expr, after: Class | None) -> Value:
    value = owner.cls.find(name, after) if owner.cls else None
    if isinstance(value, Function):
        return _bind(m, value, owner, site)
    if value is not None:
        m.loaded(owner, name, value, site)
        return value
    if name == "__class__" and owner.cls:
        return owner.cls
    if (child := _child(owner, name)) and owner.content:
        return item(m, owner.content, child, site)
    if name == "__dict__":
        return variables(owner, owner.attributes)
    value = m.library.attribute(m, owner, name, site)
    if value is None and after is not None:
        return Method(owner, name)
    if value is None:
        value = owner.guesses.get(name) or _delegated(m, owner, name, site)
    if value is None:
        value = owner.guesses[name] = Unknown(ARGUMENT)
        value.name = name
        if m.library.is_fully_known(owner):
            m.trace.missing.add(value)
    return value


def _child(owner: Object, name: str) -> Const | None:
    """The layers of a `Sequential` and the entries of a `Munch` are their attributes too."""
    if owner.content is None:
        return None
    key = int(name) if name.isdecimal() and isinstance(owner.content, Seq) else name
    return Const(key) if key in owner.content.entries() else None


def _delegated(m: Machine, owner: Object, name: str, site: ast.expr) -> Value | None:
    """What the class's own `__getattr__` finds, unless that is out of sight too."""
    fallback = owner.cls.find("__getattr__") if owner.cls else None
    if not isinstance(fallback, Function):
        return None
    value = m.call(fallback, Call(site, [owner, Const(name)]))
    is_unread = isinstance(value, Unknown) and (not value.node or value.node.callee)
    return None if is_unread or is_none(value) else value


def variables(owner: Value, values: Mapping[str, Value]) -> Dict:
    """`vars(owner)`. What is read or written under a name goes to the owner."""
    entries = Dict(is_open=True)
    entries.names_of = owner
    for name, value in values.items():
        entries.put(Const(name), value)
    return entries


def drawn(m: Machine, value: Value) -> Value:
    """A loop that takes objects in turn goes on, so as to meet one again."""
    if m.pass_start and isinstance(value, Object):
        m.marks.append(value)
    return value


def _bind(m: Machine, function: Function, receiver: Object | Seq, site: ast.expr) -> Value:
    if function.binding == "staticmethod":
        return function
    if function.binding == "classmethod" and receiver.cls:
        return Bound(function, [receiver.cls])
    if function.binding not in ("property", "cached_property"):
        return Bound(function, [receiver])
    value = m.call(function, Call(site, [receiver]))
    if function.binding == "cached_property" and isinstance(site, ast.Attribute):
        set_attribute(m, receiver, site.attr, value, site)
    return value


def part(m: Machine, owner: Unknown, key: Hashable, site: ast.expr | None) -> Value:
    """An attribute or item of an unknown value, which shares that value's graph."""
    value = owner.parts.get(key)
    if value is None:
        value = owner.parts[key] = share(owner)
        value.name = key if isinstance(key, str) else owner.name
        value.term = m.choices.term(identity(owner), key)
        if site and owner in m.trace.missing:
            m.other_error(site)
    if site is not None:
        m.loaded(owner, key, value, site)
    return value


def share(owner: Unknown) -> Unknown:
    value = Unknown(owner.origin, owner.varies)
    value.owner, value.node, value.derivative_of = owner, owner.node, owner.derivative_of
    value.is_model = value.is_network = owner.is_network
    value.is_by_name, value.cuts = owner.is_by_name, owner.cuts
    return value


def set_attribute(m: Machine, owner: Value, name: str, value: Value, target: Syntax) -> None:
    if isinstance(owner, Object):
        setter = owner.cls.find(f"{name}.setter") if owner.cls else None
        if setter:
            m.call(setter, Call(target, [owner, value]))
            return
        if (child := _child(owner, name)) and owner.content:
            set_item(m, owner.content, child, value, target)
            return
        m.stored(owner, name, value, target, owner.attributes.get(name))
        owner.attributes[name] = value
        return
    if isinstance(owner, Tensor):
        if m.library.assign(m, owner, name, value, target) or not isinstance(owner, Unknown):
            return
        owner.parts[name] = value
    elif isinstance(owner, Class):
        m.complete(owner)
        owner.members[name] = value
    elif isinstance(owner, Function):
        owner.attributes[name] = value
    elif isinstance(owner, Scope):
        owner.variables[name] = value
    elif isinstance(owner, Package) and (module := names.module_of(m, owner)):
        module.variables[name] = value
        owner = module
    elif isinstance(owner, Dict):
        set_item(m, owner, Const(name), value, target)
        return
    m.stored(owner, name, value, target)


def item(m: Machine, owner: Value, index: Value, site: ast.expr) -> Value:
    if isinstance(owner, Seq):
        if isinstance(index, Seq) and index.kind == "slice":
            return _slice(owner, index)
        position = _position(owner, index)
        if position is None:
            return m.unknown()
        m.loaded(owner, position, owner.items[position], site)
        return drawn(m, owner.items[position]) if type(index) is Residue else owner.items[position]
    if isinstance(owner, Dict):
        return _entry(m, owner, index, site)
    if isinstance(owner, Unknown) and isinstance(index, (Const, Count)):
        return part(m, owner, identity(index), site)
    if isinstance(owner, Unknown) and identity(index) in owner.parts:
        return part(m, owner, identity(index), site)
    if isinstance(owner, Tensor):
        return m.library.operate(m, "index", [owner, index], site)
    if isinstance(owner, Object):
        if owner.cls and owner.cls.find("__getitem__"):
            return m.call_method(owner, "__getitem__", Call(site, [index]))
        if owner.content is not None:
            found = item(m, owner.content, index, site)
            if owner.library == "Sequential" and isinstance(found, Seq):  # `net[:3]`
                return m.library.function(m, "torch.nn.Sequential", Call(site, found.items))
            return found
    if is_none(owner):
        return m.other_error(site)
    if isinstance(owner, External) and owner.name == "sys.modules":
        is_own = index is m.frame.module.variables.get("__name__")
        return m.frame.module if is_own else picks.by_name(m)
    if isinstance(owner, External) and owner.name in ("sys.argv", "os.environ"):
        return Unknown(PLAIN, term=m.choices.term(owner.name, identity(index)))
    return owner if isinstance(owner, (External, Class)) else m.unknown()


def _entry(m: Machine, owner: Dict, index: Value, site: ast.expr) -> Value:
    key = identity(index)
    if owner.names_of is not None:
        return variable(m, owner.names_of, index, site)
    if key not in owner.items:
        if owner.factory is not None:
            set_item(m, owner, index, m.call(owner.factory, Call(site, [])), site)
        elif m.library.tries_weak and (slot := cached_slot(owner, index)):
            m.loaded(owner, slot, owner.items[slot], site)
            text = f"{m.quoted(site)} was stored in an earlier step"
            with m.assuming(m.assume(Kind.PATH, site, text, is_weak=True)):
                return m.library.operate(m, "clone", [owner.items[slot]], site)
        elif isinstance(index, Const) or not owner.items or holds_graph(owner):
            return picks.configured(m, owner, index, site) or _absent(m, owner, key)
        else:  # `MODELS[args.name]`: any of them will do.
            return picks.any_entry(m, owner, index, site)
    m.loaded(owner, key, owner.items[key], site)
    return owner.items[key]


def variable(m: Machine, owner: Value, name: Value, site: ast.expr) -> Value:
    """An attribute of an object or a module, or a variable of a scope, by a computed name."""

    def find(text: str) -> Value:
        if not isinstance(owner, Scope):
            return attribute(m, owner, text, site)
        exported = names.exported(m, owner, text, set()) if isinstance(owner, Module) else None
        value = exported or owner.variables.get(text) or m.unknown()
        m.loaded(owner, text, value, site)
        return value

    may_hold_models = isinstance(owner, (Package, Module)) or text_of(name)
    return (picks.named(m, name, site, find) if may_hold_models else None) or picks.by_name(m)


def _absent(m: Machine, owner: Dict, key: Hashable) -> Value:
    """Code out of sight may have put it there. It is the same each time."""
    value = m.library_state.setdefault(m.choices.term("absent", owner, key), m.unknown())
    if not owner.open:
        m.trace.missing.add(value)
    return value


def _position(owner: Seq, index: Value) -> int | None:
    size = len(owner.items)
    position = integer_of(index)
    if position is None:
        owner.sampled = True
        position = index.ordinal if isinstance(index, Unknown) else 0
    elif isinstance(index, Count) and index.loop:
        index.loop.reach(owner.items)
    return position % size if -size <= position < size else None


def _slice(owner: Seq, bounds: Seq) -> Seq:
    start, stop, step = bounds.items
    exact = all(isinstance(bound, Const) for bound in bounds.items)
    first = integer_of(start)
    if is_none(stop) and not is_none(start) and (first is None or (first < -2 and owner.open)):
        owner.bounded = True  # `history[-n:]`
        return Seq(owner.kind, owner.items[-2:], owner.open)
    if not exact:
        owner.sampled = True
        if first is None or first < 0:
            return Seq(owner.kind, list(owner.items), True)
        return Seq(owner.kind, owner.items[first:][: None if is_none(stop) else 1], True)
    owner.bounded = owner.bounded or (first is not None and first != 0 and is_none(stop))
    chosen = slice(first, integer_of(stop), integer_of(step) or None)
    return Seq(owner.kind, owner.items[chosen], owner.open)


def set_item(m: Machine, owner: Value, index: Value, value: Value, target: Syntax) -> None:
    if isinstance(owner, Object):
        if owner.cls and owner.cls.find("__setitem__"):
            m.call_method(owner, "__setitem__", Call(target, [index, value]))
        elif owner.content is not None:
            set_item(m, owner.content, index, value, target)
    elif isinstance(owner, Dict) and owner.names_of and (name := text_of(index)):
        owner.put(index, value)
        set_attribute(m, owner.names_of, name, value, target)
    elif isinstance(owner, Dict):
        m.changing(owner)
        owner.put(index, value)
        m.stored(owner, identity(index), value, target)
    elif isinstance(owner, Seq):
        _set_element(m, owner, index, value, target)
    elif isinstance(owner, Unknown):
        m.library.overwrite(m, owner, value, target)
        if not owner.is_plain and not isinstance(index, Seq):
            owner.parts[identity(index)] = value
            m.stored(owner, identity(index), value, target)
            if not holds_graph(value) and not text_of(index):
                owner.node = None  # `state[0] = state[0].detach()`
    elif isinstance(owner, Tensor):
        m.library.mutate(m, "setitem", owner, value, target)


def _set_element(m: Machine, owner: Seq, index: Value, value: Value, target: Syntax) -> None:
    if owner.kind == "tuple":
        m.other_error(target)
        return
    m.changing(owner)
    if isinstance(index, Seq):
        owner.items = list(value.items) if isinstance(value, Seq) else []
        owner.open = not isinstance(value, Seq) or value.open
        return
    position = _position(owner, index)
    if position is None:
        position = len(owner.items)
        owner.items.append(value)
    owner.items[position] = value
    m.stored(owner, position, value, target)


def delete_item(m: Machine, owner: Value, index: Value) -> None:
    if isinstance(owner, Dict):
        m.changing(owner)
        owner.bounded = owner.bounded or not isinstance(index, Const)
        if isinstance(owner.names_of, Object):
            owner.names_of.attributes.pop(text_of(index) or "", None)
        owner.items.pop(identity(index), None)
        owner.keys.pop(identity(index), None)
    elif isinstance(owner, Seq):
        m.changing(owner)
        if isinstance(index, Seq):
            owner.bounded = owner.bounded or not all(map(is_none, index.items))
            owner.items = []
        elif (position := _position(owner, index)) is not None:
            owner.bounded = True
            del owner.items[position]
    elif isinstance(owner, Unknown):
        owner.parts.clear()
