"""Pairs the values of a watched run with the replay's, and makes those that the replay lacks."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path

from autofix_backward.facts.containers import Container, Dict, Object, Seq
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import Tensor, Unknown
from autofix_backward.facts.observations import Observations, Seen
from autofix_backward.facts.scopes import Class, Function, Package, Scope
from autofix_backward.facts.values import Bound, Call, Const, External, Value
from autofix_backward.interpreter import names
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.torch import module_tree, modules, tensors
from autofix_backward.project.source import SourceError
from autofix_backward.syntax.scanning import namesakes

_HOOKS = {
    "_forward_pre_hooks": "register_forward_pre_hook",
    "_forward_hooks": "register_forward_hook",
}
_NUMBERED = ("object", "weight", "graph")


def is_open(value: Value) -> bool:
    """Nothing is known of it, so that nothing is lost if what was seen takes its place."""
    return type(value) is Unknown and not (value.leaf or value.is_model or value.parts)


def package_at(m: Machine, path: Path) -> Package | None:
    """As its own `from . import` would name it."""
    try:
        m.project.source(path)
    except SourceError:
        return None
    return Package(path, "" if path.stem == "__init__" else path.stem, 1)


def whole(kind: str, parts: dict[str | int, Value]) -> Value | None:
    if kind in ("list", "tuple"):
        return Seq(kind, list(parts.values()))
    if kind == "dict":
        entries = Dict()
        for key, value in parts.items():
            entries.put(Const(key), value)
        return entries
    if kind == "namespace":
        holder = Object()
        holder.attributes = {str(key): value for key, value in parts.items()}
        return holder
    callee, args, keywords = parts.values()
    if not (isinstance(args, Seq) and isinstance(keywords, Dict)):
        return None
    return Bound(callee, args.items, {str(k): v for k, v in keywords.items.items()})


class Counterparts:
    def __init__(self, observed: Observations) -> None:
        self._objects = observed.objects
        self._known: dict[tuple[str, int], Value] = {}

    def pair(self, seen: Seen, value: Value) -> None:
        """The latest pair counts, as a pass of the replay stands for any of the real ones."""
        if seen.kind in _NUMBERED:
            if isinstance(value, Tensor) or seen.kind == "object":
                self._known[seen.kind, seen.number] = value
        elif isinstance(value, Container):
            for key, entry in value.entries().items():
                if isinstance(key, str | int) and key in seen.parts:
                    self.pair(seen.parts[key], entry)
        elif isinstance(value, Tensor):  # What cannot be read stands for all its results.
            for part in seen.parts.values():
                if part.kind == "graph":
                    self.pair(part, value)

    def known(self, seen: Seen) -> Value | None:
        return self._known.get((seen.kind, seen.number))

    def behind(self, seen: Seen) -> list[Value]:
        """The tensors from which a library has computed this one."""
        return list(filter(None, (self._known.get(("graph", each)) for each in seen.value or ())))

    def make(self, m: Machine, seen: Seen, site: Syntax) -> Value | None:
        kind = seen.kind
        if (known := self.known(seen)) and not is_open(known):
            return known
        if kind == "constant":
            return Const(seen.value)
        if kind == "library":
            return External(seen.name.removeprefix("builtins."))
        if kind == "tensor":
            return Tensor()
        if kind == "weight":
            weight = tensors.parameter(m, Call(site, [Tensor()]))
            self.pair(seen, weight)
            return weight
        if kind == "object":
            return self._object(m, seen, site) or known
        if seen.path:
            return self._definition(m, seen, site)
        if kind in ("graph", "other"):
            return known
        return whole(kind, self._parts(m, seen, site))

    def _parts(self, m: Machine, seen: Seen, site: Syntax) -> dict[str | int, Value]:
        return {key: self.make(m, each, site) or Unknown() for key, each in seen.parts.items()}

    def _object(self, m: Machine, seen: Seen, site: Syntax) -> Value | None:
        """One whose making the replay has not seen: it was loaded, copied or built by a library."""
        facts = self._objects[seen.number]
        members = dict(facts.parts)
        cls = self.make(m, members.pop("__class__"), site)
        if isinstance(cls, Class):
            m.complete(cls)
            made = Object(cls)
            m.library.prepare(m, made)
        elif facts.value and isinstance(cls, External) and cls.name.startswith("torch.nn."):
            options = {str(k): Const(v.value) for k, v in members.items() if v.kind == "constant"}
            made = modules.build(m, cls.name.rpartition(".")[2], Call(site, [], {**options}))
        else:
            return None
        self.pair(seen, made)
        for name, value in self._parts(m, Seen(parts=members), site).items():
            if name in _HOOKS:
                made.hidden[_HOOKS[str(name)]] = value
            elif isinstance(made.content, Seq) and module_tree.is_module(value):
                made.content.items.append(value)
            elif isinstance(made.content, Dict) and module_tree.is_module(value):
                made.content.put(Const(name), value)
            else:
                made.attributes.setdefault(str(name), value)
        return made

    def _definition(self, m: Machine, seen: Seen, site: Syntax) -> Value | None:
        package = package_at(m, seen.path) if seen.path else None
        imported = names.module_of(m, package) if package else None
        module = m.entry if seen.path == m.entry.source.path else imported  # Perhaps a notebook.
        if module is None or seen.kind == "module":
            return package
        names.exported(m, module, seen.name, set())
        stored = [each.value for each in reversed(m.trace.stores)]
        classes = [each for each in stored if isinstance(each, Class) and each.module is module]
        if seen.kind == "class":
            return next((each for each in classes if each.name == seen.name), None)
        found = namesakes(module.source.tree, seen.name)[seen.number :][:1]
        if not found:
            return None
        closure = Scope(module)
        closure.variables = {str(k): v for k, v in self._parts(m, seen, site).items()}
        for function in _functions(m, stored, classes, found[0]):
            if _closes_over(function, closure):
                return function
        return Function(found[0], module, closure)


def _functions(
    m: Machine, stored: Iterable[Value], classes: Iterable[Class], syntax: ast.AST
) -> Iterator[Function]:
    members: list[Value] = []
    for cls in classes:
        m.complete(cls)
        members += cls.members.values()
    return (x for x in (*stored, *members) if isinstance(x, Function) and x.syntax is syntax)


def _closes_over(function: Function, closure: Scope) -> bool:
    """One decorator's wrappers differ only in the function that each one holds."""
    held = function.closure.variables
    return all(
        getattr(held.get(name), "syntax", value.syntax) is value.syntax
        for name, value in closure.variables.items()
        if isinstance(value, Function)
    )
