"""The `Library` for the analysis of a crash."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from autofix_backward.facts.containers import Object, holds_graph
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import Tensor, Unknown
from autofix_backward.facts.observations import Crash
from autofix_backward.facts.scopes import Class, Module
from autofix_backward.facts.values import Call, Value, text_of
from autofix_backward.interpreter.machine import Guide, Machine
from autofix_backward.libraries import unread
from autofix_backward.libraries.crashed import duck_typing, library_calls, observed, probes
from autofix_backward.libraries.crashed.steering import Steering
from autofix_backward.libraries.dispatch import Torch

# What is done to a weight to constrain it. Other operations are as likely done to data.
_COMPUTING = frozenset("exp log sigmoid softmax tanh sqrt norm clamp abs pow square".split())
_HELPER = re.compile(r"torch\.(?:utils|nn\.parallel|nn\.utils|distributed\.nn)[\w.]*\.[a-z_]+")


class Crashed(Torch):
    """With `tries_weak`, a library's call loops even within a loop, and more inputs have graphs."""

    def __init__(self, crash: Crash, tries_weak: bool) -> None:
        super().__init__()
        self._crash = crash
        self.tries_weak = tries_weak
        self._guesses_weights = tries_weak and crash.probes
        self._under_way: set[Syntax] = set()

    def guide(self, entry: Module) -> Guide | None:
        """What was seen fits only the program that ran, from its start."""
        seen, is_main = self._crash.observed, text_of(entry.variables.get("__name__")) == "__main__"
        is_watched = is_main and entry.source.path == self._crash.script
        return Steering(seen, self.tries_weak) if seen and is_watched else None

    def function(self, m: Machine, name: str, call: Call) -> Value:
        if self._guesses_weights and name.removeprefix("torch.") in _COMPUTING and call.args:
            probes.take_for_weight(m, call.args[0], call.site)
        return self._follow(m, [], call, lambda given: self._function(m, name, given))

    def _function(self, m: Machine, name: str, call: Call) -> Value:
        """A helper of torch's that has no model, such as `default_collate`, may pass graphs on."""
        result = super().function(m, name, call)
        is_lost = type(result) is Unknown and not (result.node or result.is_plain)
        if self.tries_weak and is_lost and _HELPER.fullmatch(name) and not call.discarded:
            if any(map(holds_graph, call.values)):
                return unread.imported(m, name, call, False)
        return result

    def method(self, m: Machine, receiver: Value, name: str, call: Call) -> Value:
        model = super().method
        if own := self._own(m, receiver, name, call.site, lambda x: m.call_method(x, name, call)):
            return own
        if name == "__init__":
            library_calls.hold(m, receiver, call.values)
        elif self._guesses_weights and name in _COMPUTING:
            probes.take_for_weight(m, receiver, call.site)
        return self._follow(m, [receiver], call, lambda given: model(m, receiver, name, given))

    def invoke(self, m: Machine, callee: Object | Tensor, call: Call) -> Value:
        model = super().invoke
        return self._follow(m, [callee], call, lambda given: model(m, callee, given))

    def attribute(self, m: Machine, owner: Value, name: str, site: ast.expr) -> Value | None:
        own = self._own(m, owner, name, site, lambda instance: m.attribute(instance, name, site))
        return own or super().attribute(m, owner, name, site)

    def _own(
        self, m: Machine, owner: Value, name: str, site: Syntax, use: Callable[[Value], Value]
    ) -> Value | None:
        if self.tries_weak and isinstance(self._crash, duck_typing.Search):
            return duck_typing.member(m, owner, name, site, self._crash, use)
        return None

    def _follow(
        self, m: Machine, owners: list[Value], call: Call, model: Callable[[Call], Value]
    ) -> Value:
        seen = library_calls.find(m, call, self._crash)
        given = [*owners, *call.values]
        if seen is None or call.site in self._under_way:
            result = model(call)
            if isinstance(result, Unknown) and self._crash.library_calls:
                library_calls.hold(m, result, given)
            return result
        self._under_way.add(call.site)
        try:
            call.discarded = False  # The crash shows that it did not reset what it was given.
            start = m.tick()
            result = model(call)
            library_calls.complete(m, seen, given, call.site, start, self.tries_weak)
            return result
        finally:
            self._under_way.remove(call.site)

    def _unread(self, m: Machine, callee: Unknown, call: Call) -> Value:
        return observed.invoke(m, callee, call, self._crash)

    def is_driven(self, cls: Class) -> bool:
        return self._crash.probes or super().is_driven(cls)

    def drive(self, m: Machine, instance: Object, site: Syntax) -> None:
        if self._crash.probes:
            probes.probe(m, instance, site, self._crash, self.tries_weak)
        if not self._crash.probes or (instance.cls and super().is_driven(instance.cls)):
            super().drive(m, instance, site)
