"""The submodules and the weights of a model, also of one that cannot be read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from autofix_backward.facts.containers import Container, Object, Seq, identity
from autofix_backward.facts.graph import Leaf, Tensor, Unknown, plain
from autofix_backward.facts.values import TRUE, Call, Const, Value, text_of
from autofix_backward.interpreter import access
from autofix_backward.interpreter.machine import Machine, Reads


def is_module(value: Value) -> bool:
    return type(value) is Object and "training" in value.attributes


def members(module: Object) -> Iterable[tuple[str, Value]]:
    if module.content is None:
        return module.attributes.items()
    entries = module.content.entries()
    return [*module.attributes.items(), *zip(map(str, entries), entries.values(), strict=True)]


def submodules(module: Object, prefix: str = "") -> list[tuple[str, Object]]:
    """Depth first, as torch lists them: a slice of `parameters()` depends on that."""
    found, pending, seen = [], [(prefix, module)], set()
    while pending:
        path, parent = pending.pop()
        if parent not in seen:
            seen.add(parent)
            found.append((path, parent))
            pending += [
                (f"{path}.{name}" if path else name, child)
                for name, child in members(parent)
                if type(child) is Object and is_module(child)
            ][::-1]
    return found


def parameters(m: Machine, model: Value, depth: int = 4) -> list[tuple[Value, Tensor]]:
    """With their names. Whatever cannot be read stands for its own weights."""
    found: dict[Leaf | None, tuple[Value, Tensor]] = {}
    if isinstance(model, Unknown):
        parts: list[tuple[Value, Tensor]] = [(plain(), weights_of(m, model))]
        for part in model.parts.values():
            if depth and (is_module(part) or (isinstance(part, Unknown) and _has_weights(part))):
                parts += parameters(m, part, depth - 1)
        return list({tensor.leaf: (name, tensor) for name, tensor in parts}.values())
    assert isinstance(model, Object)
    for path, module in _visited(m, model):
        for name, member in members(module):
            if isinstance(member, Tensor) and member.leaf:
                if member.leaf.is_parameter or module.content or isinstance(member, Unknown):
                    found.setdefault(member.leaf, (Const(f"{path}.{name}".lstrip(".")), member))
            elif isinstance(member, Unknown) and not member.is_plain and depth:
                inner = parameters(m, member, depth - 1)
                found.update({each.leaf: (key, each) for key, each in inner})
        for guess in module.guesses.values():
            if isinstance(guess, Unknown) and guess.weights:
                found[guess.weights.leaf] = plain(), guess.weights
    return list(found.values())


def _visited(m: Machine, model: Object) -> list[tuple[str, Object]]:
    found = submodules(model)
    if m.reads is not None:
        for _, module in found:
            _read_members(m.reads, module)
    return found


def _read_members(reads: Reads, module: Object) -> None:
    reads.update({(module, name): each for name, each in module.attributes.items()})


def _has_weights(model: Unknown) -> bool:
    return bool(model.weights or any(getattr(x, "weights", None) for x in model.parts.values()))


def weights_of(m: Machine, model: Unknown) -> Tensor:
    if model.weights is None:
        model.weights = Tensor()
        leaf = model.weights.leaf = m.new_leaf(model)
        owner = model.owner
        while owner is not None and owner.weights is None:
            owner = owner.owner
        if owner and owner.weights and owner.weights.leaf:
            leaf.requires_grad = owner.weights.leaf.requires_grad
            leaf.frozen_in = owner.weights.leaf.frozen_in
            leaf.part_of = owner.weights.leaf
    return model.weights


def leaves_of(m: Machine, model: Value) -> list[Leaf]:
    if isinstance(model, Unknown) and not model.parts and (leaf := weights_of(m, model).leaf):
        return [leaf]  # Each call of a function that cannot be read asks this.
    return [tensor.leaf for _, tensor in parameters(m, model) if tensor.leaf]


def set_trainable(m: Machine, model: Value, trainable: bool) -> None:
    for leaf in leaves_of(m, model):
        m.set_trainable(leaf, trainable)


def _note_unregistered(model: Object, registered: set[Leaf | None]) -> None:
    for _, module in submodules(model):
        for name, member in module.attributes.items() if module.cls else ():
            if isinstance(member, (Tensor, Container)):
                for leaf in _held(member):
                    leaf.unregistered_in = None if leaf in registered else (module, name)


def _held(value: Value, depth: int = 3) -> Iterator[Leaf]:
    """The leaves in it, through plain lists and dicts too."""
    if isinstance(value, Tensor) and value.leaf:
        yield value.leaf
    elif isinstance(value, Container) and depth:
        for each in value.entries().values():
            yield from _held(each, depth - 1)
    elif isinstance(value, Object) and is_module(value):
        for _, module in submodules(value):
            yield from (x.leaf for _, x in members(module) if isinstance(x, Tensor) and x.leaf)


def walk(m: Machine, model: Object | Unknown, name: str, call: Call) -> Seq:
    named: list[tuple[Value, Value]]
    if name.endswith("parameters"):
        found = parameters(m, model)
        if isinstance(model, Object):
            _note_unregistered(model, {each.leaf for _, each in found})
            if identity(call.get(1 if "_" in name else 0, "recurse") or TRUE) is False:
                found = [(key, each) for key, each in found if "." not in (text_of(key) or "")]
        named = list(found)
    elif isinstance(model, Unknown):
        named = [(plain(), access.part(m, model, position, None)) for position in range(2)]
    elif name.endswith("modules"):
        named = [(Const(path), each) for path, each in _visited(m, model)]
    else:
        named = [(Const(key), each) for key, each in members(model) if is_module(each)]
        if m.reads is not None:
            _read_members(m.reads, model)
    if name.startswith("named_"):
        return Seq("list", [Seq("tuple", list(pair)) for pair in named])
    return Seq("list", [value for _, value in named])
